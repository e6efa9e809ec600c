"""dbt's selectors, on a graph that is linked once and only walked near the selection."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from typing import Any

import networkx as nx
from dbt.graph import Graph
from dbt.graph.selector_methods import MethodName, PathSelectorMethod, QualifiedNameSelectorMethod

from workbench.dbt_runtime.graph import ProjectGraph
from workbench.errors import WorkbenchError
from workbench.traversal import find_reachable


class CachedGraph(Graph):
    def __init__(
        self,
        graph: nx.DiGraph,
        manifest: Any,
        project: ProjectGraph | None = None,
        tests_block: bool = False,
    ) -> None:
        super().__init__(graph)
        self._manifest, self._tests_block = manifest, tests_block
        self._project = project
        self._order = nx.DiGraph()

    def attach_to(self, selector: Any) -> Any:
        """Point a selector at this graph, less the tests that dbt disabled for a missing model."""
        off = {key for key, node in self._manifest.nodes.items() if not node.config.enabled}
        selector.full_graph = self
        selector.graph = self.subgraph(self.nodes() - off) if off else self
        selector.SELECTOR_METHODS = selector.SELECTOR_METHODS | _METHODS
        return selector

    def get_subset_graph(self, selected: Iterable[Any]) -> Graph:
        """The order to run in. Only nodes between two selected ones can affect it."""
        selected = set(selected)
        order = nx.DiGraph()
        order.add_nodes_from(selected)
        if len(selected) > 1:
            upstream = find_reachable(selected, self.graph.predecessors)
            order.add_edges_from((p, key) for key in upstream for p in self.graph.pred[key])
            if self._tests_block:
                self._add_test_edges(order, selected)
            self._add_view_edges(order, selected)
            order.remove_nodes_from(set(order) - find_reachable(selected, order.successors))
        self._order = order
        return Graph(order).get_subset_graph(selected)

    def _add_view_edges(self, order: nx.DiGraph, selected: set[str]) -> None:
        """A view fills its target before anything reads it. To dbt they are siblings."""
        every = self._project.view_targets if self._project else {}
        targets = {view: target for view, target in every.items() if view in selected}
        for view, target in targets.items():
            earlier = nx.ancestors(order, view)
            readers = [
                k for k in order.succ[target] if targets.get(k) != target and k not in earlier
            ]
            order.add_edges_from((view, reader) for reader in readers)

    def _add_test_edges(self, order: nx.DiGraph, selected: set[str]) -> None:
        """In `build`, a test runs before whatever is downstream of all that it reads."""
        edges = []
        for test in (key for key in selected if key.startswith("test.")):
            parents = list(order.pred[test])
            if len(parents) == 1:
                blocked = set(order.succ[parents[0]])
            else:
                below = [nx.descendants(order, parent) for parent in parents]
                blocked = set.intersection(*below) if below else set()
            edges += [
                (test, key)
                for key in blocked
                if key in self._manifest.nodes and not key.startswith("test.")
            ]
        order.add_edges_from(edges)

    def get_dependent_nodes(self, node: Any) -> Any:
        return nx.descendants(self._order if node in self._order else self.graph, node)


class _ByName(QualifiedNameSelectorMethod):
    def search(self, included_nodes: Any, selector: str) -> Iterator[Any]:
        if selector.isidentifier():
            # A plain word can only match a node that has it somewhere in its name or path.
            included_nodes = included_nodes - {
                key
                for key, node in self.manifest.nodes.items()
                if selector not in "_".join(node.fqn)
            }
        return super().search(included_nodes, selector)

    def node_is_match(self, selector: str, fqn: list[str], is_versioned: bool) -> bool:
        """`stg_*` matches a model in any directory. dbt-core 1.12.0 to 1.12.5 miss nested ones."""
        name = fqn[-2] if is_versioned else fqn[-1]
        is_bare_match = "." not in selector and fnmatch(name, selector)
        return is_bare_match or super().node_is_match(selector, fqn, is_versioned)


class _ByPath(PathSelectorMethod):
    def search(self, included_nodes: Any, selector: str) -> Iterator[Any]:
        try:
            yield from super().search(included_nodes, selector)
        except NotImplementedError, ValueError, IndexError:  # pathlib's refusals of a pattern
            raise WorkbenchError(
                f"Cannot select {selector!r}. Give a path inside the project, such as models/marts."
            ) from None


_METHODS = {MethodName.FQN: _ByName, MethodName.Path: _ByPath}
