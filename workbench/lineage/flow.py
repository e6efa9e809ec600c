"""The project as a graph whose edges follow the data."""

import re
from collections.abc import Iterable
from typing import Any

import networkx as nx

from workbench.dbt_runtime import NodeResult, Project
from workbench.dbt_runtime.node import TABLE_TYPES, TEST_TYPES, get_resource_type
from workbench.errors import WorkbenchError
from workbench.traversal import find_reachable

_TERM = re.compile(r"(?P<at>@)?(?:(?P<up>\d*)\+)?(?P<method>.*?)(?:\+(?P<down>\d*))?")
_STATUS_SEVERITY = ("error", "runtime error", "fail", "warn", "skipped", "not run", "pass")


class DataFlowGraph:
    """One parse of the project. dbt has a view's target as its parent; here it is a child."""

    def __init__(self, project: Project) -> None:
        self.project, self.nodes = project, project.load_graph()
        self.targets = self.nodes.view_targets
        self.graph = nx.DiGraph()
        self.graph.add_nodes_from(self.nodes)
        self.graph.add_edges_from((p, key) for key in self.nodes for p in self.list_inputs(key))
        self.graph.add_edges_from(self.targets.items())
        self.tests = self.nodes.tests_by_subject

    def list_inputs(self, key: str) -> list[str]:
        """What a node's own SQL reads."""
        parents = dict.fromkeys(self.nodes[key].parent_ids)
        return [p for p in parents if p != self.targets.get(key) and p in self.nodes]

    def list_writers(self, key: str) -> list[str]:
        return [parent for parent in self.graph.pred[key] if self.targets.get(parent) == key]

    def find_upstream(self, keys: Iterable[str], depth: int | None = None) -> set[str]:
        return find_reachable(keys, self.graph.predecessors, depth)

    def find_downstream(self, keys: Iterable[str], depth: int | None = None) -> set[str]:
        return find_reachable(keys, self.graph.successors, depth)

    def list_downstream_tables(self, key: str) -> list[str]:
        return [k for k in self.find_downstream([key]) if get_resource_type(k) in TABLE_TYPES]

    def get_label(self, key: str) -> str:
        return self.nodes[key].label

    def select_nodes(self, selector: str) -> set[str]:
        """dbt picks the nodes, and `+` and `@` then follow this graph instead of dbt's."""
        return set().union(
            *(
                set.intersection(*map(self._select_term, group.split(",")))
                for group in selector.split()
            )
        )

    def _select_term(self, text: str) -> set[str]:
        term = _TERM.fullmatch(text)
        if not term or not term["method"] or (term["at"] and term["down"] is not None):
            raise WorkbenchError(f"{text!r} is not a selector. Try +NAME, NAME+ or tag:TAG.")
        picked = {key for key in self.project.select_ids(term["method"]) if key in self.nodes}
        # dbt adds the tests of what it picks, and their other parents are not ours.
        picked = {key for key in picked if get_resource_type(key) not in TEST_TYPES} or picked
        if term["at"]:
            below = self.find_downstream(picked)
            return self.find_upstream(
                key for key in below if get_resource_type(key) not in TEST_TYPES
            )
        directions = [(self.find_upstream, term["up"]), (self.find_downstream, term["down"])]
        return picked.union(
            *(reach(picked, int(n) if n else None) for reach, n in directions if n is not None)
        )

    def get_attributes(self, key: str, results: dict[str, NodeResult]) -> dict[str, Any]:
        node, last = self.nodes[key], results.get(key)
        outcomes = [results.get(test.unique_id) for test in self.tests.get(key, ())]
        return {
            "unique_id": key,
            "name": node.label,
            "kind": get_resource_type(key),
            "layer": node.layer,
            "folder": node.directory,
            "materialization": node.materialization,
            "engine": "" if key in self.targets else node.engine,
            "owner": self.nodes.find_owner(node),
            "access": node.access,
            "status": last and last.status,
            "seconds": last and last.seconds,
            "finished_at": last and last.finished_at,
            "tests": len(outcomes),
            "tests_status": _find_worst_status([o.status if o else "not run" for o in outcomes]),
        }

    def build_subgraph(self, keys: Iterable[str], streams: set[tuple[str, str]]) -> nx.DiGraph:
        """These nodes, with the paths through hidden ones kept as edges."""
        graph, results = nx.DiGraph(), self.project.last_results()
        shown = sorted(key for key in keys if self.nodes[key].is_shown)
        graph.add_nodes_from((key, self.get_attributes(key, results)) for key in shown)

        def list_parents(key: str, is_streaming: bool) -> list[tuple[str, bool]]:
            return [(p, is_streaming and (p, key) in streams) for p in self.graph.pred[key]]

        def skip_hidden(state: tuple[str, bool]) -> list[tuple[str, bool]]:
            return [] if self.nodes[state[0]].is_shown else list_parents(*state)

        for key in shown:
            # Sorted, so that a streaming path overwrites one that is not.
            for parent, is_streaming in sorted(
                find_reachable(list_parents(key, True), skip_hidden)
            ):
                if parent in graph and parent != key:
                    graph.add_edge(parent, key, streaming=is_streaming)
        return graph


def _find_worst_status(statuses: list[str]) -> str:
    return next((each for each in _STATUS_SEVERITY if each in statuses), "pass" if statuses else "")


def sort_topologically(graph: nx.DiGraph) -> list[Any]:
    """Upstream first. A view that reads its own target makes a cycle, which stays together."""
    groups = nx.condensation(graph)
    members = {group: sorted(keys) for group, keys in groups.nodes(data="members")}
    order = nx.lexicographical_topological_sort(groups, key=members.get)
    return [key for group in order for key in members[group]]
