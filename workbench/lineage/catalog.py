"""The lineage operations on a project. Each first reloads what changed on disk."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import networkx as nx

from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import TABLE_TYPES, get_resource_type
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.lineage import tables
from workbench.lineage.flow import DataFlowGraph
from workbench.lineage.impact import Impact
from workbench.lineage.origin import UNUSED, ColumnRef, Origin, combine_origins
from workbench.lineage.page import Page, build_page
from workbench.lineage.picture import Lineage
from workbench.lineage.traces import Traces, find_streaming_edges, get_column_origin, trace_nodes
from workbench.sql.text import WILDCARD
from workbench.traversal import find_reachable

if TYPE_CHECKING:
    from pandas import DataFrame

    from workbench.lineage.search import SearchIndex


class Catalog:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._flow: DataFlowGraph | None = None
        self._index: SearchIndex | None = None

    def load_graph(self) -> DataFlowGraph:
        if self._flow is None or self._flow.nodes is not self.project.load_graph():
            self._flow = DataFlowGraph(self.project)
        return self._flow

    @contextmanager
    def pin_graph(self) -> Iterator[DataFlowGraph]:
        """Use one snapshot of the project's files for a whole operation."""
        with self.project.pin_snapshot():
            yield self.load_graph()

    def build_lineage(self, select: str | None = None, exclude: str | None = None) -> Lineage:
        with self.pin_graph() as flow:
            keys = (flow.select_nodes(select) if select else set(flow.nodes)) - flow.select_nodes(
                exclude or ""
            )
            if graph := flow.build_subgraph(keys, find_streaming_edges(flow)):
                return Lineage(graph, self)
        subject = repr(select) if select else "The project"
        raise WorkbenchError(f"{subject} has no model, source, seed, snapshot or exposure to show.")

    def trace_columns(self, name: str) -> dict[str, Origin]:
        """A node's columns in order. A column `*` stands for any that could not be listed."""
        with self.pin_graph() as flow:
            key = self.project.find_node(name).unique_id
            trace = trace_nodes(flow, [key]).get(key)
        return (
            {c: o for c, o in trace.by_name.items() if c != WILDCARD or o.unknown} if trace else {}
        )

    def build_column_lineage(
        self, name: str, column: str, indirect: bool = False, downstream: bool = False
    ) -> Lineage:
        with self.pin_graph() as flow:
            start = self.project.find_node(name).unique_id, column
            traces = _trace_column(flow, start)
            graph = _build_column_graph(traces, [start], indirect)
            if downstream:
                impact = Impact(flow, start[0], [column], whole=False)
                descendants = [
                    ref for ref, e in impact.columns.items() if e.dependency != "indirect"
                ]
                graph.update(
                    _build_column_graph(traces | impact.traces, descendants, indirect).subgraph(
                        descendants
                    )
                )
            results, streams = self.project.last_results(), find_streaming_edges(flow)
        for (key, _), data in graph.nodes(data=True):
            data.update(flow.get_attributes(key, results))
        for parent, child, data in graph.edges(data=True):
            data["streaming"] = (parent[0], child[0]) in streams
        return Lineage(graph, self)

    def compute_impact(self, name: str) -> DataFrame:
        with self.pin_graph() as flow:
            key, column = self.split_column_name(name)
            if column:
                _trace_column(flow, (key, column))
            columns = [column] if column else list(self.trace_columns(key))
            return Impact(flow, key, columns, whole=not column).to_frame()

    def search_nodes(self, text: str) -> DataFrame:
        """Columns come from the warehouse, and from the SQL of what is not built."""
        from workbench.lineage.search import SearchIndex

        with self.pin_graph() as flow:
            keys = [key for key in flow.nodes if get_resource_type(key) in TABLE_TYPES]
            columns = tables.fetch_column_names(flow, keys)
            traced = trace_nodes(flow, [key for key in keys if key not in columns])
        columns |= {key: list(trace.by_name) for key, trace in traced.items()}
        if not self._index or (self._index.flow, self._index.columns) != (flow, columns):
            self._index = SearchIndex(flow, columns)
        return self._index.search_nodes(text)

    def describe_node(self, name: str) -> Page:
        with self.pin_graph() as flow:
            key = self.project.find_node(name).unique_id
            return build_page(
                flow, key, [column for column in self.trace_columns(key) if column != WILDCARD]
            )

    def split_column_name(self, text: str) -> ColumnRef:
        """NAME or NAME.COLUMN as (unique_id, column). Both parts may hold dots themselves."""
        parts = text.split(".")
        for length in range(len(parts), 0, -1):
            with suppress(WorkbenchError):
                node = self.project.find_node(".".join(parts[:length]))
                return node.unique_id, ".".join(parts[length:])
        return self.project.find_node(text.rpartition(".")[0] or text).unique_id, ""


def _trace_column(flow: DataFlowGraph, ref: ColumnRef) -> Traces:
    """The traces upstream of a column, which must exist."""
    key, column = ref
    traces = trace_nodes(flow, [key])
    known = traces[key].by_name if key in traces else {}
    if column in known or (WILDCARD in known and known[WILDCARD].unknown):
        return traces
    if WILDCARD in known:  # YAML may leave out a column that models read
        descendants = trace_nodes(flow, flow.list_downstream_tables(key)).values()
        origins = (
            origin
            for trace in descendants
            for origin in (trace.row_origin, *trace.by_name.values())
        )
        if any(ref in origin.direct or ref in origin.indirect for origin in origins):
            return traces
    raise make_not_found_error(
        f"column of {flow.get_label(key)}", column, known.keys() - {WILDCARD}
    )


def _build_column_graph(traces: Traces, columns: list[ColumnRef], indirect: bool) -> nx.DiGraph:
    """These columns and all that they come from."""

    @cache
    def get_parents(ref: ColumnRef) -> dict[ColumnRef, str]:
        origin = get_column_origin(traces, *ref)
        roles = combine_origins([origin, traces[ref[0]].row_origin]).indirect if indirect else {}
        parents = {parent: role for parent, role in roles.items() if role != UNUSED}
        return parents | {parent: origin.format_steps(parent) for parent in origin.direct}

    graph = nx.DiGraph()
    for ref in [*columns, *sorted(find_reachable(columns, get_parents).difference(columns))]:
        origin = get_column_origin(traces, *ref)
        reasons = "; ".join(origin.unknown)
        graph.add_node(ref, column=ref[1], expression=origin.format_steps(), unknown=reasons)
        for parent, label in get_parents(ref).items():
            graph.add_edge(parent, ref, expression=label, indirect=parent not in origin.direct)
    return graph
