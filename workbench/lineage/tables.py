"""Columns that no model's SQL gives: those of sources and seeds, and a snapshot's own."""

import csv
from collections.abc import Iterable
from dataclasses import replace

from workbench.clickhouse import relations
from workbench.dbt_runtime.node import Node, get_resource_type
from workbench.lineage.flow import DataFlowGraph
from workbench.lineage.origin import Origin, TableTrace, combine_origins
from workbench.sql.text import WILDCARD, Relation, extract_names


def fetch_tables(flow: DataFlowGraph, keys: Iterable[str]) -> dict[str, relations.Table]:
    """The tables of the nodes in `keys` that exist in the warehouse."""
    node_relations = {key: flow.nodes[key].relation for key in keys}
    found = relations.fetch_tables(flow.project.warehouse, node_relations.values())
    return {key: found[relation] for key, relation in node_relations.items() if relation in found}


def fetch_column_names(flow: DataFlowGraph, keys: Iterable[str]) -> dict[str, list[str]]:
    """Only the names of their columns, which for a whole project is several times quicker."""
    node_relations = {key: flow.nodes[key].relation for key in keys}
    rows = flow.project.warehouse.fetch_rows(
        "SELECT database, table, groupArray(name) FROM system.columns "
        "WHERE database IN {databases:Array(String)} GROUP BY database, table",
        {"databases": list({relation.database for relation in node_relations.values()})},
    )
    found = {Relation(database, table): names for database, table, names in rows}
    return {key: found[relation] for key, relation in node_relations.items() if relation in found}


def trace_leaves(flow: DataFlowGraph, keys: list[str]) -> dict[str, TableTrace]:
    sources = [key for key in keys if get_resource_type(key) == "source"]
    built = fetch_tables(flow, sources)
    seeds = {key: _trace_seed(flow.nodes[key]) for key in keys if get_resource_type(key) == "seed"}
    return seeds | {key: _trace_source(flow.nodes[key], built.get(key)) for key in sources}


def _trace_source(node: Node, table: relations.Table | None) -> TableTrace:
    if table:
        selected = {column.name: Origin() for column in table.selected_columns}
        hidden = {column.name: Origin() for column in table.columns if column.name not in selected}
        return TableTrace(list(selected.items()), hidden=hidden)
    if node.columns:  # YAML often lists only some
        return TableTrace([(name, Origin()) for name in [*node.columns, WILDCARD]])
    return TableTrace.make_unresolved(
        f"{node.label} is not in the warehouse and its YAML has no columns"
    )


def _trace_seed(node: Node) -> TableTrace:
    path = node.seed_path
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        header = next(csv.reader(file, delimiter=node.get_config("delimiter")), [])
    return TableTrace([(name, Origin()) for name in header])


def find_named_columns(expressions: Iterable[str], trace: TableTrace) -> list[str]:
    """The columns of `trace` that `expressions`, such as those of `order_by`, name."""
    return [name for text in expressions for name in extract_names(text) if name in trace.by_name]


def trace_snapshot(node: Node, trace: TableTrace) -> TableTrace:
    """The query's columns, and those that dbt adds to distinguish versions of a row."""

    def trace_config(key: str) -> Origin:
        is_all = node.get_config(key) == "all"
        names = trace.by_name if is_all else find_named_columns(node.get_key_config(key), trace)
        return combine_origins(trace.by_name[name] for name in names)

    key, time = trace_config("unique_key"), trace_config("updated_at")
    added = {"dbt_scd_id": combine_origins([key, time])}
    added |= dict.fromkeys(("dbt_updated_at", "dbt_valid_from", "dbt_valid_to"), time)
    if node.get_config("hard_deletes") == "new_record":
        added["dbt_is_deleted"] = key
    names = node.get_config("snapshot_meta_column_names")
    columns = [(getattr(names, name, None) or name, origin) for name, origin in added.items()]
    version = combine_origins([key, time, trace_config("check_cols")])
    row_origin = combine_origins([version.as_indirect("groups"), trace.row_origin])
    return replace(trace, columns=trace.columns + columns, row_origin=row_origin)
