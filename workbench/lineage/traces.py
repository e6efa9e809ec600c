"""Column lineage of a project's nodes, each traced again only when its SQL or inputs change."""

from collections.abc import Iterable
from dataclasses import replace
from graphlib import TopologicalSorter

from workbench.dbt_runtime.node import EPHEMERAL_PREFIX, TABLE_TYPES, Node, get_resource_type
from workbench.lineage import tables
from workbench.lineage.compiled import CompiledSql, compile_nodes
from workbench.lineage.flow import DataFlowGraph
from workbench.lineage.origin import Origin, TableTrace, combine_origins, copy_column, union_origins
from workbench.sql.text import WILDCARD
from workbench.traversal import find_reachable

Traces = dict[str, TableTrace]


def trace_nodes(flow: DataFlowGraph, keys: Iterable[str]) -> Traces:
    """The columns of these nodes and of all that is upstream of them."""
    needed = [k for k in flow.find_upstream(keys) if get_resource_type(k) in (*TABLE_TYPES, "test")]
    traces = tables.trace_leaves(flow, needed)
    sql = compile_nodes(flow.project, (key for key in needed if key not in traces))
    parent_ids = {
        key: [p for p in flow.list_inputs(key) if get_resource_type(p) in TABLE_TYPES]
        for key in needed
    }
    for key in TopologicalSorter(parent_ids).static_order():
        if key not in traces:
            traces[key] = _get_cached_trace(
                flow, key, sql[key], {p: traces[p] for p in parent_ids[key]}
            )
    for key in traces.keys() & flow.targets.values():
        views = {view: traces[view] for view in flow.list_writers(key)}
        traces[key] = _add_view_origins(traces[key], views)
    return traces


def find_streaming_edges(flow: DataFlowGraph) -> set[tuple[str, str]]:
    """The edges along which an insert travels. A view fires only for its leftmost table."""
    edges: set[tuple[str, str]] = set()

    def visit_node(key: str) -> list[str]:
        parents: Iterable[str] = flow.list_inputs(key)
        if len(flow.list_inputs(key)) > 1:
            sql = compile_nodes(flow.project, [key])[key]
            inputs = dict.fromkeys(parents, TableTrace([]))
            parents = _get_cached_trace(flow, key, sql, inputs).trigger_ids
        edges.update((parent, key) for parent in parents)
        return [parent for parent in parents if flow.nodes[parent].is_ephemeral]

    views = [key for key, node in flow.nodes.items() if node.is_streaming]
    find_reachable(views, visit_node)
    edges.update((view, flow.targets[view]) for view in views if view in flow.targets)
    return edges


def get_column_origin(traces: Traces, key: str, column: str) -> Origin:
    if get_resource_type(key) == "source" and column != WILDCARD:
        return Origin()
    return traces[key].get_origin(column)


def _get_cached_trace(
    flow: DataFlowGraph, key: str, sql: CompiledSql, parents: Traces
) -> TableTrace:
    if sql.error:
        return TableTrace.make_unresolved(f"it does not compile: {' '.join(sql.error.split())}")
    node = flow.nodes[key]
    inputs = {parent: trace.as_input(parent) for parent, trace in parents.items()}
    cache_key = node, inputs
    if sql.derived.get("trace_key") != cache_key:
        sql.derived.update({"trace_key": cache_key, "trace": _trace_node(flow, node, sql, inputs)})
    return sql.derived["trace"]


def _trace_node(flow: DataFlowGraph, node: Node, sql: CompiledSql, inputs: Traces) -> TableTrace:
    from workbench.lineage.queries import trace_query  # a graph of models needs no parser

    names = {name: trace for key, trace in inputs.items() for name in _list_table_names(flow, key)}
    settings = node.get_config("query_settings") or {}
    prefers_columns = str(settings.get("prefer_column_name_to_alias")).lower() in ("1", "true")
    trace = trace_query(sql.sql, names, prefers_columns)
    if node.resource_type == "snapshot":
        return tables.trace_snapshot(node, trace)
    if sql.incremental is None:
        return trace
    # What an incremental model parent_ids from own_table came from the same parents.
    own_table = TableTrace([(name, combine_origins([origin])) for name, origin in trace.columns])
    incremental = trace_query(
        sql.incremental,
        names | {(node.relation.database, node.relation.name): own_table},
        prefers_columns,
    )
    columns = [
        (name, union_origins([o, incremental.by_name.get(name, o)])) for name, o in trace.columns
    ]
    return replace(
        trace,
        columns=columns,
        row_origin=combine_origins([trace.row_origin, incremental.row_origin]),
    )


def _list_table_names(flow: DataFlowGraph, key: str) -> list[tuple[str, str]]:
    """The (database, name) by which compiled SQL may refer to a node."""
    node = flow.nodes[key]
    if node.is_ephemeral:
        return [("", EPHEMERAL_PREFIX + node.relation.name)]
    names = [(node.relation.database, node.relation.name), ("", node.relation.name)]
    if flow.project.options.defer:
        relation = flow.project.resolve_relation(node)
        names.append((relation.database, relation.name))
    return names


def _add_view_origins(target: TableTrace, views: Traces) -> TableTrace:
    """A view writes into its target's columns by name."""
    columns = []
    for name, own in target.columns:
        origins = [
            copy_column((k, name))
            for k, v in views.items()
            if name in v.by_name or v.find_unlisted(name)
        ]
        is_placeholder = origins and not own.direct and not own.unknown
        columns.append((name, union_origins(origins if is_placeholder else [own, *origins])))
    return replace(target, columns=columns)
