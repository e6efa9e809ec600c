"""Cheap copies of a manifest. The kept one is never changed: dbt works on a copy."""

import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from dbt.contracts.graph.manifest import Manifest

_GRAPH_SECTIONS = (
    "exposures",
    "functions",
    "groups",
    "metrics",
    "nodes",
    "sources",
    "semantic_models",
    "saved_queries",
    "unit_tests",
)


def fork_manifest(manifest: Manifest) -> Any:
    """A manifest whose nodes can be replaced. The nodes themselves are shared."""
    copy = object.__new__(Manifest)
    vars(copy).update(vars(manifest), nodes=dict(manifest.nodes))
    return copy


def copy_nodes_into(manifest: Manifest, unique_ids: Iterable[str]) -> None:
    """Give a fork its own copies of these nodes, and of the ephemeral models inlined in them."""
    nodes, pending = manifest.nodes, set(unique_ids)
    done = set()
    while pending:
        done.add(unique_id := pending.pop())
        node = manifest.expect(unique_id)
        if unique_id in nodes:
            nodes[unique_id] = clone_node(node)
        pending.update(
            parent
            for parent in node.depends_on_nodes
            if parent not in done and parent in nodes and nodes[parent].is_ephemeral_model
        )


def clone_node(node: Any) -> Any:
    return pickle.loads(pickle.dumps(node))  # several times faster than deepcopy


class NodeCache:
    """Remembers a function of each node until that node is replaced."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute
        self._known: dict[str, tuple[Any, Any, Any]] = {}

    def __call__(self, node: Any) -> Any:
        known = self._known.get(node.unique_id)
        stamp = getattr(node, "created_at", None)  # moves when dbt applies YAML to it in place
        if known is None or known[0] is not node or known[1] != stamp:
            known = self._known[node.unique_id] = node, stamp, self._compute(node)
        return known[2]


class _GraphSection(Mapping[str, Any]):
    """As dbt's view of one section of `graph`: each access gives a new dict for a node."""

    def __init__(self, name: str, manifest: Manifest, kept: Manifest, pickled: NodeCache) -> None:
        self._name, self._kept, self._pickled = name, getattr(kept, name), pickled
        self._manifest = weakref.proxy(manifest)  # or each fork would wait for the collector

    def __getitem__(self, unique_id: str) -> Any:
        node = getattr(self._manifest, self._name)[unique_id]
        if node is self._kept.get(unique_id):
            return pickle.loads(self._pickled(node))
        return clone_node(node.to_dict(omit_none=False))

    def __iter__(self) -> Iterator[str]:
        return iter(getattr(self._manifest, self._name))

    def __len__(self) -> int:
        return len(getattr(self._manifest, self._name))


def attach_jinja_graph(manifest: Any, kept: Manifest, pickled: NodeCache) -> None:
    """Give a fork its `graph` variable. A template cannot change `kept` through it."""
    manifest.flat_graph = {
        name: _GraphSection(name, manifest, kept, pickled) for name in _GRAPH_SECTIONS
    }
    manifest.build_flat_graph = lambda: None  # The sections follow the fork.
