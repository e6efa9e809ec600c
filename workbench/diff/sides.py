"""The two sides of a diff: what a table stores, and what a rebuild from disk would store."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.cluster import count_shards
from workbench.clickhouse.merging import build_merged_select, build_merged_select_from
from workbench.clickhouse.relations import Column, Table, fetch_storage_table, fetch_tables
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import Node
from workbench.diff.view_sides import ViewSides
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, Statement, extract_names, quote_name


@dataclass(frozen=True)
class Side:
    sql: str  # merged and finalized
    columns: dict[str, str]  # the types that `sql` gives
    declared: dict[str, str]  # the table's own, before states are finalized


@dataclass(frozen=True)
class Sides:
    node: Node
    table: Table
    before: Side
    after: Side
    settings: dict[str, Any]  # that the model's SQL is meant to run with
    remarks: tuple[str, ...] = ()

    def apply_filter(self, condition: str) -> Sides:
        before, after = (
            replace(side, sql=f"SELECT * FROM ({side.sql}) WHERE (\n{condition}\n)")
            for side in (self.before, self.after)
        )
        return replace(self, before=before, after=after)


def build_sides(project: Project, warehouse: Warehouse, node: Node, against: str | None) -> Sides:
    if node.resource_type != "model":
        raise WorkbenchError(f"diff compares models, and {node.name} is a {node.resource_type}.")
    # A view that writes to another model's table is compared there, beside its fellow writers.
    targets, models = project.load_graph().view_targets, project.load_graph()
    node = models[targets.get(node.unique_id, node.unique_id)]
    writers = [models[view] for view, target in targets.items() if target == node.unique_id]
    relation = Relation.parse(against) if against else project.resolve_relation(node)
    if not against and not fetch_tables(warehouse, [relation]):
        raise WorkbenchError(f"{node.name} is not built yet. Run it first, or use --against.")
    table = fetch_storage_table(warehouse, relation)
    settings = dict(node.get_config("query_settings") or {})
    # FINAL may keep a row whose sums are all zero, so both sides are merged by the same SQL.
    stored = (
        build_merged_select_from(table, f"{table.relation} FINAL")
        if table.sums_rows
        else build_merged_select(table)
    )
    before = Side(
        stored, warehouse.fetch_column_types(stored, settings), _get_declared_types(table)
    )
    own, *written = (_wrap_query(sql) for sql in project.compile_many([node, *writers]))
    try:
        future = _as_configured(table, node, warehouse.fetch_column_types(own, settings))
        if written:
            views = ViewSides(warehouse, replace(future, ttl=""), written)
            own += f" UNION ALL {views.build_recomputed_select()}"
        rebuilt = build_merged_select_from(future, f"({own})")
        after = Side(
            rebuilt, warehouse.fetch_column_types(rebuilt, settings), _get_declared_types(future)
        )
    except QueryError as error:
        raise project.locate_error(error, node) from None
    remarks = _list_remarks(node, writers)
    if (count := count_shards(warehouse, table)) > 1:
        remarks += (f"{table.relation.label} has {count} shards, and this is one node's.",)
    sides = Sides(node, table, before, after, settings, remarks)
    return sides if against else _exclude_expired_rows(warehouse, sides)


def _wrap_query(sql: str) -> str:
    return f"SELECT * FROM (\n{Statement.parse(sql).text}\n)"


def _get_declared_types(table: Table) -> dict[str, str]:
    return {column.name: column.type for column in table.selected_columns}


def _as_configured(table: Table, node: Node, columns: dict[str, str]) -> Table:
    """The table that a rebuild would make: the edit may have changed its engine and key too."""
    family, arguments = node.engine_family
    return replace(
        table,
        family=family,
        family_arguments=arguments,
        sorting_key=node.get_key_config("order_by"),
        partition_key=", ".join(node.get_key_config("partition_by")),
        columns=tuple(Column(*column) for column in columns.items()),
    )


def _exclude_expired_rows(warehouse: Warehouse, sides: Sides) -> Sides:
    """Without the rows that the table's TTL deletes, which a rebuild would only seem to add."""
    condition = ViewSides(warehouse, sides.table, []).condition
    needed = sides.before.columns.keys() & extract_names(condition)
    if not needed or not needed <= sides.after.columns.keys():
        return sides
    names = ", ".join(map(quote_name, sorted(needed)))
    remark = f"Rows past the table's TTL on {names} are left out."
    return replace(sides.apply_filter(condition), remarks=(*sides.remarks, remark))


def _list_remarks(node: Node, writers: list[Node]) -> tuple[str, ...]:
    if writers:
        names = ", ".join(sorted(view.name for view in writers))
        return (f"{node.name} is compared with what its views give from all their input: {names}.",)
    if node.is_incremental:
        return ("This is what --full-refresh would change. A plain run keeps the older rows.",)
    return ()
