"""Compare a refreshable view's table with its query."""

import re

from workbench.clickhouse.relations import (
    MaterializedView,
    build_relation_filter,
    fetch_table,
    fetch_tables,
)
from workbench.diff.buckets import BucketComparison
from workbench.diff.view_sides import ViewSides
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, mask_sql
from workbench.streaming.streams import Streams


def compare_refreshed_table(
    streams: Streams, target: Relation
) -> tuple[bool | None, int | None, list[str]]:
    """Return `ok`, the count of differing rows, and notes."""
    warehouse, view = streams.warehouse, streams.refreshed[target]
    [(exception, refreshed_at)] = warehouse.fetch_rows(
        "SELECT max(exception), toUInt32(ifNull(max(last_success_time), toDateTime(0))) "
        f"FROM system.view_refreshes WHERE {build_relation_filter([view.relation], 'view')}"
    )
    if exception:
        return False, None, [f"Its last refresh failed: {exception.splitlines()[0]}"]
    if reason := _find_obstacle(streams, view):
        return None, None, [f"Not compared: {reason}."]
    comparison = BucketComparison(
        ViewSides(warehouse, fetch_table(warehouse, target), [view.query])
    )
    if not (buckets := comparison.find_unequal_buckets()):
        return True, 0, []
    # Until its first refresh, the table holds what dbt inserted when it created it.
    refreshed_at = refreshed_at or warehouse.fetch_value(
        "SELECT toUInt32(metadata_modification_time) FROM system.tables "
        f"WHERE {build_relation_filter([target])}"
    )
    if _may_have_changed(streams, view.query, refreshed_at):
        return None, None, ["It differs, and its input may have changed since its last refresh."]
    return False, comparison.count_differences(buckets).rows, []


def refresh_view(streams: Streams, target: Relation) -> None:
    view = streams.refreshed[target]
    if reason := _find_obstacle(streams, view):
        raise WorkbenchError(f"Did not refresh {view.relation.label}: {reason}.")
    streams.warehouse.run_command(f"SYSTEM REFRESH VIEW {view.relation}")
    streams.warehouse.run_command(f"SYSTEM WAIT VIEW {view.relation}")


def _find_obstacle(streams: Streams, view: MaterializedView) -> str | None:
    definition = mask_sql(fetch_table(streams.warehouse, view.relation).create_query)
    if " APPEND " in definition.partition(" AS ")[0]:
        return "APPEND keeps the results of earlier refreshes"
    if view.target in streams.layers:
        return "another view also writes to its table"
    return None


def _may_have_changed(streams: Streams, query: str, timestamp: int) -> bool:
    """False only if `query` reads MergeTree tables alone, with no part written at or after it."""
    names = re.findall(r"\b(?:FROM|JOIN|IN) \(?(\w+)\.(\w+)", query)
    inputs = fetch_tables(streams.warehouse, (Relation(*name) for name in names))
    if not inputs or re.search(r"\b(now\w*|today|yesterday|rand\w*|dictGet\w*)\(", query):
        return True
    return not all(each.family and not each.local for each in inputs.values()) or bool(
        streams.warehouse.fetch_value(
            f"SELECT countIf(modification_time >= {timestamp}) FROM system.parts "
            f"WHERE {build_relation_filter(inputs, 'table')} AND active"
        )
    )
