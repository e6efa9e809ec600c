"""Recomputes each materialized view over its source, and compares that with what is stored."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from workbench.clickhouse import QueryError
from workbench.clickhouse.cluster import count_shards
from workbench.clickhouse.connection import READ_ONLY_MESSAGE
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import TABLE_TYPES
from workbench.diff.buckets import BucketComparison
from workbench.errors import WorkbenchError
from workbench.progress import report_progress
from workbench.sql.text import Relation
from workbench.streaming.reconcile import layers, provenance, refreshable
from workbench.streaming.reconcile.recent import build_recent_filter, compute_cutoff
from workbench.streaming.reconcile.verdict import Verdict, compare_until_stable, is_equal_unpaused
from workbench.streaming.streams import Layer, Streams, pause_writers
from workbench.times import Duration
from workbench.wording import format_count

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Subject:
    """A model, and the table that its materialized views fill."""

    name: str
    target: Relation
    event_time: str | None = None
    own_table: bool = False  # the model makes both the table and its views


@dataclass
class Finding:
    model: str
    ok: bool | None  # None where it cannot be told
    differing_rows: int | None = None
    notes: list[str] = field(default_factory=list)
    keys: pd.DataFrame | None = None
    refusal: str | None = None


def reconcile_models(
    project: Project,
    select: str | None = None,
    repair: bool = False,
    *,
    recent: Duration | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """One row for each model that a materialized view fills: `model`, `ok`, `differing_rows`."""
    from workbench.streaming.reconcile.frame import build_reconcile_frame

    warehouse = project.warehouse
    if repair and warehouse.read_only:
        raise WorkbenchError(READ_ONLY_MESSAGE)
    start, streams = compute_cutoff(warehouse, recent), Streams(warehouse)
    chosen = list_subjects(project, streams, project.select_ids(select) if select else None)
    if not repair:
        return build_reconcile_frame(
            [reconcile_subject(streams, subject, start) for subject in chosen]
        )
    # What is computed from a repaired table has to follow it.
    below = streams.find_downstream(subject.target for subject in chosen)
    following = [
        s for s in list_subjects(project, streams, None) if s in chosen or s.target in below
    ]
    with pause_writers(warehouse, streams.find_roots(below), for_write=True):
        findings = [
            _repair_subject(Streams(warehouse), s, start, force and s in chosen) for s in following
        ]
    if refusals := [finding.refusal for finding in findings if finding.refusal]:
        done = [f"{f.model}: {note}" for f in findings if not f.refusal for note in f.notes]
        raise WorkbenchError("\n".join([*refusals, *done]))
    return build_reconcile_frame(findings)


def list_subjects(project: Project, streams: Streams, selected: set[str] | None) -> list[Subject]:
    """The selected models that are, or should be, filled by a view. Upstream ones come first."""
    graph = project.load_graph()
    found = []
    for node in graph.list_nodes(*TABLE_TYPES):
        if not node.relation_name:
            continue
        relation = node.relation
        declared = node.materialization == "materialized_view"
        if view := streams.refreshed.get(relation):
            found.append((node, Subject(node.name, view.target, node.get_config("event_time"))))
        elif declared or streams.get_storage(relation) in streams.layers:
            own_table = declared and relation not in streams.views
            subject = Subject(
                node.name, streams.get_storage(relation), node.get_config("event_time"), own_table
            )
            found.append((node, subject))
    # A table that has view models of its own is reported under their names.
    views = streams.views.keys() | {view.relation for view in streams.refreshed.values()}
    owned = {subject.target for node, subject in found if node.relation in views}
    selected_targets = {
        s.target for node, s in found if selected is None or node.unique_id in selected
    }
    order = {target: position for position, target in enumerate(streams.layers)}
    kept = [
        subject
        for node, subject in found
        if subject.target in selected_targets
        and (node.relation in views or subject.target not in owned)
    ]
    return sorted(kept, key=lambda subject: (order.get(subject.target, len(order)), subject.name))


def reconcile_subject(streams: Streams, subject: Subject, start: datetime | None) -> Finding:
    """Feeds are paused only to confirm a difference."""
    report_progress(f"Reconciling {subject.name}")
    if subject.target in streams.refreshed:
        return Finding(subject.name, *refreshable.compare_refreshed_table(streams, subject.target))
    layer = streams.layers.get(subject.target)
    try:
        if layer and isinstance(
            comparison := _prepare_comparison(streams, subject, start), BucketComparison
        ):
            lineup = provenance.fetch_layer_uuids(streams.warehouse, layer)
            if is_equal_unpaused(streams, comparison):
                if not comparison.sides.scope:
                    provenance.record_fact(streams.warehouse, layer.target, "follows", lineup)
                return _build_finding(streams, layer, subject, Verdict(comparison))
    except QueryError as error:
        # A rebuild may be under way, or the user may not write the provenance note, without
        # which later repairs only refuse more. Either way the second comparison decides.
        if error.code is None:
            raise
    with pause_writers(streams.warehouse, streams.find_roots([subject.target])):
        return _compare_paused(Streams(streams.warehouse), subject, start)[0]


def _compare_paused(
    streams: Streams, subject: Subject, start: datetime | None
) -> tuple[Finding, Verdict | None]:
    if isinstance(prepared := _prepare_comparison(streams, subject, start), Finding):
        return prepared, None
    layer = streams.layers[subject.target]
    try:
        verdict = compare_until_stable(streams, prepared)
    except QueryError as error:
        if error.code is None or error.is_denied:
            raise
        return Finding(subject.name, False, notes=[f"Its view's query fails: {error}"]), None
    return _build_finding(streams, layer, subject, verdict), verdict


def _prepare_comparison(
    streams: Streams, subject: Subject, start: datetime | None
) -> BucketComparison | Finding:
    """The comparison to make, or why there is none."""
    layer = streams.layers.get(subject.target)
    facts = streams.fetch_tables(layer or Layer(subject.target, ()))
    built = subject.target in facts
    if not layer or not built:
        what = "Its view is gone, so no row reaches it" if built else "It is not built"
        return Finding(subject.name, False, notes=[f"{what}. Run `run -s {subject.name}`."])
    if problem := layers.describe_column_mismatch(layer, facts, own_table=subject.own_table):
        note = f"Its view {problem}. Run `run -s {subject.name}+ --full-refresh`."
        return Finding(subject.name, False, notes=[note])
    if reason := layers.explain_incomparable(layer, facts):
        return Finding(subject.name, None, notes=[f"Not compared: {reason}."])
    target = facts[subject.target]
    scope = build_recent_filter(target, start, subject.event_time) if start else None
    return layers.build_comparison(streams, layer, target, scope)


def _build_finding(streams: Streams, layer: Layer, subject: Subject, verdict: Verdict) -> Finding:
    finding = Finding(subject.name, verdict.ok, None if verdict.ok is None else verdict.counts.rows)
    if verdict.buckets:
        finding.keys = verdict.comparison.fetch_differing_keys(verdict.buckets)
        if reason := layers.explain_lost_history(streams, layer, verdict, wary=False):
            finding.notes.append(
                f"It may hold history that its source does not: {reason}. "
                "--recent limits the comparison to newer rows."
            )
    if verdict.ok and (
        others := count_shards(streams.warehouse, verdict.comparison.sides.table) - 1
    ):
        finding.ok = finding.differing_rows = None
        finding.notes.append(
            f"Agrees on this node's shard. The other {others} were not compared: "
            "connect to a node of each."
        )
    if verdict.unsettled:
        finding.notes.append("Another program keeps writing to keys that never agreed.")
    if left_out := verdict.comparison.sides.excluded_columns:
        finding.notes.append(f"Not compared, as arrival decides them: {', '.join(left_out)}.")
    return finding


def _repair_subject(
    streams: Streams, subject: Subject, start: datetime | None, force: bool
) -> Finding:
    if subject.target in streams.refreshed:
        if (finding := reconcile_subject(streams, subject, start)).ok is not False:
            return finding
        refreshable.refresh_view(streams, subject.target)
        return reconcile_subject(streams, subject, start)
    finding, verdict = _compare_paused(streams, subject, start)
    refused = f"Did not repair {subject.name}:"
    if verdict is None:
        finding.refusal = f"{refused} {finding.notes[0].removeprefix('Not compared: ')}"
        return finding
    layer = streams.layers[subject.target]
    if verdict.buckets and not layers.can_repair(verdict.comparison.sides.table):
        finding.refusal = (
            f"{refused} only a MergeTree table can be repaired in place. "
            f"Run `run -s {subject.name}+ --full-refresh`."
        )
    elif not force and (reason := layers.explain_lost_history(streams, layer, verdict, wary=False)):
        finding.refusal = (
            f"{refused} its source no longer holds that history, as {reason}. "
            "Add --recent to repair newer rows only, or --force to drop what the source lacks."
        )
    else:
        finding = _build_finding(
            streams, layer, subject, layers.repair_layer(streams, layer, verdict)
        )
        if verdict.buckets:
            rows = format_count(verdict.counts.rows, "row")
            finding.notes.insert(0, f"Recomputed what differed: {rows}.")
    return finding
