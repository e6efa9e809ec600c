"""Whether a layer holds history that could not be computed from its source again."""

from workbench.clickhouse import Warehouse
from workbench.clickhouse.ddl import alter_table
from workbench.clickhouse.relations import (
    MaterializedView,
    Table,
    build_relation_filter,
    fetch_tables,
)
from workbench.diff.buckets import DifferenceCounts
from workbench.diff.view_sides import list_expiry_rules
from workbench.sql.text import Relation, quote_value
from workbench.streaming.reconcile import provenance
from workbench.streaming.streams import Layer, Streams

_KEEP_ROWS = {"Memory", "Log", "TinyLog", "StripeLog", "Join", "File"}
_READ_THROUGH = {"Distributed", "Buffer", "View", "Merge"}
# A view's comment says so when its history was computed by another query. It goes with the view.
_EARLIER = "\nOlder rows were computed by: "


def keeps_rows(table: Table) -> bool:
    return bool(table.family) or table.engine in _KEEP_ROWS | _READ_THROUGH


def explain_unreadable_source(layer: Layer, facts: dict[Relation, Table]) -> str | None:
    """Why a layer's source cannot be read again. Reading a queue would even consume it."""
    for source in filter(None, map(facts.get, sorted(layer.sources))):
        if not keeps_rows(source):
            return f"{source.relation.label} is a {source.engine} table, which keeps no rows"
    return None


def explain_lost_rows(
    streams: Streams, layer: Layer, tally: DifferenceCounts, *, wary: bool
) -> str | None:
    """Why the rows that only the layer has may be history, and not mistakes.

    If `wary`, a row that the source lacks is history even with no sign of a deletion.
    """
    if not tally.unexplained:
        return None
    follows = provenance.is_derived_from_sources(streams.warehouse, layer)
    if reason := _find_removed_rows(streams, layer, follows):
        return reason
    if tally.vanished and (wary or not follows or not _has_whole_roots(streams, layer)):
        sources = " and ".join(sorted(source.label for source in layer.sources))
        return f"{tally.vanished:,} of its rows no longer come from {sources}"
    return None


def _find_removed_rows(streams: Streams, layer: Layer, follows: bool) -> str | None:
    """A sign that a layer's sources lack rows that they once passed on.

    Unless the layer `follows` these very tables, any of them may have been rebuilt since.
    """
    warehouse = streams.warehouse
    for source, table in fetch_tables(warehouse, sorted(layer.sources)).items():
        if list_expiry_rules(table):
            return f"rows of {source.label} expire (TTL {table.ttl})"
        was_cut = _has_removed_rows(warehouse, table)
        if above := streams.layers.get(source):
            # A layer that was repaired or rebuilt has only what its own source has.
            if (was_cut or not follows) and (
                reason := explain_unreadable_source(above, streams.fetch_tables(above))
                or _find_removed_rows(streams, above, follows=False)
            ):
                return reason
        elif not follows and provenance.is_landing(warehouse, source):
            return f"dbt makes {source.label} anew, without the rows that were inserted into it"
        elif was_cut:
            return f"rows were removed from {source.label}"
    return None


def _has_removed_rows(warehouse: Warehouse, table: Table) -> bool:
    """Whether rows were deleted, or the first part that the table ever had is gone.

    What dbt deletes in order to insert it again is no loss, and may well empty that part. In a
    table with partitions, though, a missing part may also have been dropped.
    """
    where = build_relation_filter([table.relation], "table")
    deletes = (
        f"SELECT count() FROM system.mutations WHERE {where} AND "
        "match(command, '^\\\\(?(DELETE|UPDATE _row_exists)') AND "
    )
    by_dbt = "position(command, '__dbt_new_data') > 0"
    excused = "0" if table.partition_key else f"({deletes} {by_dbt}) > 0"
    return bool(table.family and not table.local) and warehouse.fetch_value(
        f"SELECT ({deletes} NOT ({by_dbt})) > 0 OR count() = 0 "
        f"OR (min(min_block_number) > 1 AND NOT ({excused})) "
        f"FROM system.parts WHERE {where} AND active"
    )


def _has_whole_roots(streams: Streams, layer: Layer) -> bool:
    """Whether each row that ever reached a layer can be shown to be in its roots still."""
    warehouse, upstream = streams.warehouse, streams.find_upstream(layer.sources)
    above = [streams.layers[table] for table in upstream & streams.layers.keys()]
    roots = fetch_tables(warehouse, streams.find_roots(upstream)).values()
    return all(provenance.is_derived_from_sources(warehouse, other) for other in above) and all(
        _has_every_part(warehouse, root) for root in roots
    )


def _has_every_part(warehouse: Warehouse, table: Table) -> bool:
    """Whether a table has a part for each insert that it took."""
    # Other engines merge rows away, or number their parts by partition.
    if table.engine == "MergeTree":
        return not warehouse.fetch_value(
            "SELECT countIf(min_block_number > reached + 1) FROM (SELECT min_block_number, "
            "max(max_block_number) OVER (ORDER BY min_block_number ROWS BETWEEN UNBOUNDED "
            "PRECEDING AND 1 PRECEDING) AS reached FROM system.parts "
            f"WHERE {build_relation_filter([table.relation], 'table')} AND active)"
        )
    return False


def fetch_earlier_queries(warehouse: Warehouse, views: list[Relation]) -> dict[Relation, str]:
    """For each edited view, the query that computed its oldest rows."""
    rows = warehouse.fetch_rows(
        f"SELECT database, name, comment FROM system.tables WHERE {build_relation_filter(views)}"
    )
    return {Relation(*row[:2]): row[2].partition(_EARLIER)[2] for row in rows if _EARLIER in row[2]}


def record_earlier_query(warehouse: Warehouse, view: MaterializedView, earlier: str | None) -> None:
    """Note, or with None forget, that a view's history has other logic than the view."""
    comment = fetch_tables(warehouse, [view.relation])[view.relation].comment
    expected = comment.partition(_EARLIER)[0] + (_EARLIER + earlier if earlier else "")
    if expected != comment:
        change = f"MODIFY COMMENT {quote_value(expected)}"
        alter_table(warehouse, view.relation, change)
