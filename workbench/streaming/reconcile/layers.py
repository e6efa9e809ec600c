"""Examining and repairing one layer. The caller pauses the workbench's writers."""

import re
from dataclasses import replace

from workbench.clickhouse import QueryError
from workbench.clickhouse.merging import DEDUPLICATING_FAMILIES
from workbench.clickhouse.relations import Table, fetch_table, fetch_tables
from workbench.diff.buckets import BucketComparison
from workbench.diff.view_sides import ViewSides
from workbench.errors import WorkbenchError
from workbench.progress import report_progress
from workbench.sql.text import Relation
from workbench.streaming.reconcile import history, provenance
from workbench.streaming.reconcile.repair import replace_rows
from workbench.streaming.reconcile.verdict import Verdict, compare_until_stable
from workbench.streaming.streams import Layer, Streams

_REPAIR_ATTEMPTS = 3  # another program's insert can slip in between a repair's steps


def build_comparison(
    streams: Streams, layer: Layer, target: Table, scope: str | None = None
) -> BucketComparison:
    queries = _read_sources_merged(streams, layer, [view.query for view in layer.views])
    return BucketComparison(ViewSides(streams.warehouse, target, queries, scope))


def _read_sources_merged(streams: Streams, layer: Layer, queries: list[str]) -> list[str]:
    """Add FINAL to each source whose merges discard rows, so the result does not depend on them."""
    for source in fetch_tables(streams.warehouse, layer.sources).values():
        if source.family in DEDUPLICATING_FAMILIES:
            database, name = map(re.escape, (source.relation.database, source.relation.name))
            read = rf"\bFROM `?{database}`?\.`?{name}(?:`|\b)(?: AS (?:`[^`]*`|\w+))?+(?! FINAL)"
            queries = [re.sub(read, r"\g<0> FINAL", query) for query in queries]
    return queries


def compare_if_runnable(streams: Streams, layer: Layer) -> Verdict | None:
    """None if the server rejects a view's query."""
    try:
        return compare_until_stable(
            streams, build_comparison(streams, layer, fetch_table(streams.warehouse, layer.target))
        )
    except QueryError as error:
        if error.code is None or error.is_denied:
            raise
        return None


def explain_incomparable(layer: Layer, facts: dict[Relation, Table]) -> str | None:
    """Why a layer cannot be compared with its source."""
    if not (target := facts.get(layer.target)):
        return f"its table, {layer.target.label}, is gone"
    if not history.keeps_rows(target) or target.family == "GraphiteMergeTree":
        return f"its engine, {target.engine}, does not keep the rows that it is given"
    return history.explain_unreadable_source(layer, facts)


def describe_column_mismatch(
    layer: Layer, facts: dict[Relation, Table], *, own_table: bool
) -> str | None:
    """How a layer's views miss its table's columns, which they fill by name.

    Only a table that was made from the views' own query is due to have every column filled.
    """
    views = [facts[view.relation] for view in layer.views if view.relation in facts]
    if not views or not (target := facts.get(layer.target)):
        return None
    given = {column.name for view in views for column in view.columns}
    extra = sorted(given - {column.name for column in target.columns})
    unfilled = [c.name for c in target.columns if c.name not in given and not c.default_kind]
    problems = [f"yields {', '.join(extra)}, which its table lacks"] if extra else []
    if unfilled and own_table:
        problems.append(f"no longer fills {', '.join(unfilled)}")
    return ", and ".join(problems) or None


def explain_lost_history(
    streams: Streams, layer: Layer, verdict: Verdict, *, wary: bool
) -> str | None:
    """Why recomputing a layer would lose rows. Rows of a view's earlier logic are not lost."""
    reason = history.explain_lost_rows(streams, layer, verdict.counts, wary=wary)
    views = [view.relation for view in layer.views]
    if not reason or not (earlier := history.fetch_earlier_queries(streams.warehouse, views)):
        return reason
    queries = [earlier.get(view.relation, view.query) for view in layer.views]
    queries = _read_sources_merged(streams, layer, queries)
    try:
        as_it_was = compare_until_stable(
            streams, BucketComparison(replace(verdict.comparison.sides, queries=queries))
        )
    except WorkbenchError:  # the earlier query no longer runs
        return reason
    # With both logics in the history, a row is lost only if neither accounts for it.
    if as_it_was.counts.vanished:
        both = replace(verdict.comparison.sides, queries=queries + verdict.comparison.sides.queries)
        vanished = compare_until_stable(streams, BucketComparison(both)).counts.vanished
        return history.explain_lost_rows(
            streams, layer, replace(as_it_was.counts, vanished=vanished), wary=wary
        )
    return history.explain_lost_rows(streams, layer, as_it_was.counts, wary=wary)


def repair_layer(streams: Streams, layer: Layer, verdict: Verdict) -> Verdict:
    """Recompute the rows that differ, and judge the layer again."""
    for _ in range(_REPAIR_ATTEMPTS):
        if not verdict.buckets:
            break
        report_progress(f"Repairing {layer.target.label}")
        replace_rows(
            verdict.comparison.sides, verdict.comparison.build_difference_filter(verdict.buckets)
        )
        verdict = compare_until_stable(streams, verdict.comparison)
    if verdict.ok and not verdict.comparison.sides.scope:
        provenance.record_derivation(streams.warehouse, layer)
        for view in layer.views:
            history.record_earlier_query(streams.warehouse, view, None)
    return verdict


def can_repair(target: Table) -> bool:
    return bool(target.family) and not target.local
