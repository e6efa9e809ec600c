"""A plain run changes a view's query, and leaves the rows that the old one computed."""

from workbench.sql.text import Relation
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.reconcile import history, layers
from workbench.streaming.reconcile.verdict import compare_until_stable
from workbench.streaming.streams import Layer, Streams


def report_outdated_history(
    now: RebuildPlan, layer: Layer, old: Streams, earlier: dict[Relation, str]
) -> None:
    """Say so on this run and on each later one, until the history is rebuilt."""
    for view in layer.views:
        was = old.views.get(view.relation)
        if not was or (was.query == view.query and view.relation not in earlier):
            continue
        first = earlier.get(view.relation, was.query)
        is_stale = _has_outdated_history(now.streams, layer, undone=first == view.query)
        history.record_earlier_query(old.warehouse, view, first if is_stale else None)
        if is_stale and now.built.keys() & {view.relation, layer.target}:
            command = now.build_refresh_command([layer])
            now.plan.result.notes.append(
                f"The SQL of {now.get_model_name(layer)} changed. New rows follow it, but history "
                f"still has the old logic. To rebuild it, run `{command}`."
            )


def _has_outdated_history(streams: Streams, layer: Layer, undone: bool) -> bool:
    facts = streams.fetch_tables(layer)
    target = facts.get(layer.target)
    if not target or target.rows == 0 or not history.keeps_rows(target):
        return False
    if not undone or layers.explain_incomparable(layer, facts):
        return True
    return not compare_until_stable(streams, layers.build_comparison(streams, layer, target)).ok
