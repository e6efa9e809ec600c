"""The nodes' compiled SQL, cached until something that it depends on changes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from workbench.dbt_runtime import Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import Node
from workbench.errors import WorkbenchError
from workbench.progress import report_progress
from workbench.traversal import find_reachable

# Jinja whose output can change with no edit. It reads the warehouse, the clock, or any node at all.
_VOLATILE_JINJA = re.compile(
    r"\badapter\s*\.\s*(?!dispatch|quote|type)\w|\bstatement\s*\(|\b(?:graph|context)\s*[.[]"
    r"|\b(?:run_started_at|invocation_id|modules\.datetime)\b"
)
_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_BATCH_SIZE = 200


@dataclass(frozen=True)
class CompiledSql:
    sql: str = ""  # of a full build
    incremental: str | None = (
        None  # of incremental_sql runs; empty if that needs a table that is not built
    )
    error: str = ""  # why there is no SQL
    derived: dict[object, Any] = field(default_factory=dict, compare=False)  # a cache for callers


def compile_nodes(project: Project, keys: Iterable[str]) -> dict[str, CompiledSql]:
    """The SQL of these nodes as the project is now, by unique_id."""
    with project.pin_snapshot():
        return _caches.setdefault(project, _CompilationCache()).get_compiled(project, list(keys))


class _CompilationCache:
    def __init__(self) -> None:
        self._graph: ProjectGraph | None = None
        self._shared_inputs: list[str] = []  # what else any node's SQL may depend on
        self._dependencies: dict[str, list[Node]] = {}  # what each node's own SQL depends on
        self._compiled: dict[str, CompiledSql] = {}
        self._volatile_macros: set[str] = set()

    def get_compiled(self, project: Project, keys: list[str]) -> dict[str, CompiledSql]:
        graph = project.load_graph()
        if graph is not self._graph:
            self._invalidate(graph)
        dependencies = {key: _list_dependencies(graph, graph[key]) for key in keys}
        stale = [graph[key] for key in keys if dependencies[key] != self._dependencies.get(key)]
        for node, new in zip(stale, _compile_in_batches(project, stale), strict=True):
            key = node.unique_id
            self._dependencies.pop(key, None)
            if new != self._compiled.get(key):  # else what was derived from it still holds
                self._compiled[key] = new
            inlined = [node, *(other for other in dependencies[key] if other.is_ephemeral)]
            # With --defer, the warehouse decides which table a ref() names.
            if not (project.options.defer or any(map(self._is_volatile, inlined))):
                self._dependencies[key] = dependencies[key]
        return {key: self._compiled[key] for key in keys}

    def _invalidate(self, graph: ProjectGraph) -> None:
        shared = [macro.sql for macro in graph.macros.values()]
        # dbt knows of no source() that only an incremental run reaches.
        shared += [source.relation_name for source in graph.list_nodes("source")]
        if (
            self._graph is None
            or graph.config is not self._graph.config
            or shared != self._shared_inputs
        ):
            self._dependencies, self._volatile_macros = {}, _find_volatile_macros(graph)
        for key in self._compiled.keys() - set(graph):
            del self._compiled[key]
            self._dependencies.pop(key, None)
        self._graph, self._shared_inputs = graph, shared

    def _is_volatile(self, node: Node) -> bool:
        """Also searches the text, since dbt records only the macros that ran while it parsed."""
        jinja = " ".join(_JINJA.findall(node.raw_code))
        names = {*re.findall(r"\w+", jinja), *(k.split(".")[-1] for k in node.macro_ids)}
        return bool(_VOLATILE_JINJA.search(jinja) or names & self._volatile_macros)


_caches: WeakKeyDictionary[Project, _CompilationCache] = WeakKeyDictionary()


def _list_dependencies(graph: ProjectGraph, node: Node) -> list[Node]:
    """A node, the ephemeral models that are inlined in it, and the parents of those."""

    def get_parent_ids(key: str) -> list[str]:
        return graph[key].parent_ids if graph[key].is_ephemeral else []

    return [node, *(graph[key] for key in sorted(find_reachable(node.parent_ids, get_parent_ids)))]


def _find_volatile_macros(graph: ProjectGraph) -> set[str]:
    """The names of the macros that have volatile Jinja, or call one that does."""
    # We answer is_incremental() ourselves.
    macros = {key: macro for key, macro in graph.macros.items() if macro.name != "is_incremental"}
    callers = defaultdict(list)
    for key, macro in macros.items():
        for callee in macro.macro_ids:
            callers[callee].append(key)
    readers = [key for key, macro in macros.items() if _VOLATILE_JINJA.search(macro.sql)]
    return {macros[key].name for key in find_reachable(readers, callers.__getitem__)}


def _compile_in_batches(project: Project, stale: list[Node]) -> Iterator[CompiledSql]:
    for start in range(0, len(stale), _BATCH_SIZE):
        report_progress("Compiling", start, len(stale))
        batch = stale[start : start + _BATCH_SIZE]
        incremental_sql = iter(
            _compile_batch(project, [n for n in batch if n.is_incremental], incremental=True)
        )
        for node, full in zip(
            batch, _compile_batch(project, batch, incremental=False), strict=True
        ):
            incremental = next(incremental_sql).sql if node.is_incremental else None
            yield CompiledSql(full.sql, incremental, full.error)


def _compile_batch(project: Project, batch: list[Node], incremental: bool) -> list[CompiledSql]:
    """A batch that fails is bisected, to find the nodes that do not compile."""
    try:
        return list(map(CompiledSql, project.compile_many(batch, incremental))) if batch else []
    except WorkbenchError as error:
        if len(batch) == 1:
            return [CompiledSql(error=str(error))]
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [one for half in halves for one in _compile_batch(project, half, incremental)]
