"""The commands that would destroy rows. Each refusal names the safe command."""

from collections.abc import Iterator

from workbench.clickhouse.relations import fetch_tables
from workbench.diff.buckets import DifferenceCounts
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.rebuild.leftover_views import find_leftover_refusals
from workbench.streaming.rebuild.plan import RebuildPlan, has_catchup
from workbench.streaming.rebuild.refreshable import find_refreshable_refusals
from workbench.streaming.rebuild.sources import is_landing_table
from workbench.streaming.reconcile import history, layers
from workbench.streaming.streams import Layer


def raise_refusals(reasons: list[str]) -> None:
    if reasons:
        ending = "Nothing was changed. Add --force to run it as it is."
        raise WorkbenchError("\n".join([*dict.fromkeys(reasons), ending]))


def find_partial_builds(rebuild_plan: RebuildPlan) -> Iterator[str]:
    """--empty and --sample put their filter into the live view, and refill tables in part."""
    plan, streams = rebuild_plan.plan, rebuild_plan.streams
    if not (plan.empty or plan.sample):
        return
    replaced = {layer.target for layer in rebuild_plan.recomputed_layers}
    names = [
        node.name
        for relation, node in rebuild_plan.built.items()
        if node.materialization == "materialized_view"
        or relation in streams.views
        or relation in replaced
        or (relation in rebuild_plan.view_makers and relation in streams.layers)
    ]
    read = [
        node.name
        for relation, node in rebuild_plan.built.items()
        if streams.filter_streaming([relation]) and node.name not in names
        if relation in rebuild_plan.rewritten
        or (node.is_incremental and rebuild_plan.is_full_refresh(relation))
    ]
    flag = "--empty" if plan.empty else "--sample"
    if names:
        yield (
            f"{flag} would leave its filter in the materialized view of {', '.join(names)}, and "
            "later rows would be dropped."
        )
    if read:
        yield (
            f"{flag} would replace rows of {', '.join(read)} that a materialized view has counted, "
            "and it would count them again."
        )
    if names or read:
        yield f"Leave out {flag}, or add `--exclude {' '.join(names + read)}`."


def find_deferred_inputs(rebuild_plan: RebuildPlan) -> Iterator[str]:
    """A view on another environment's table runs inside that table's inserts."""
    if not rebuild_plan.plan.defer:
        return
    chosen = {node.relation for node in rebuild_plan.built.values()}
    for node in rebuild_plan.view_makers.values():
        parents = rebuild_plan.graph.list_parents(node)
        parents += rebuild_plan.graph.find_stored_inputs(node).values()
        others = {p.relation: p for p in parents if p.is_built and p.relation not in chosen}
        own = (
            {}
            if rebuild_plan.plan.favor_state
            else fetch_tables(rebuild_plan.streams.warehouse, others)
        )
        if deferred := [parent for relation, parent in others.items() if relation not in own]:
            names = ["+" * p.may_create_view + p.name for p in deferred]
            verb = "run" if all(p.resource_type == "model" for p in deferred) else "build"
            yield (
                f"--defer would attach the view {node.name} to the other environment's "
                f"{', '.join(p.name for p in deferred)}, where it could fail or change inserts. "
                f"Build that here too, with `{verb} -s {' '.join(names)} {node.name}`."
            )


def find_half_refreshes(rebuild_plan: RebuildPlan) -> Iterator[str]:
    """A view and the table that it fills are two models, and must be refreshed together."""
    for layer in rebuild_plan.streams.layers.values():
        if layer.target not in rebuild_plan.touched or not (
            views := rebuild_plan.list_view_models(layer)
        ):
            continue
        table = rebuild_plan.models.get(layer.target)
        name = table.name if table else layer.target.label
        selector = rebuild_plan.build_selector([layer])
        safe = f"Run `{rebuild_plan.plan.command} -s {selector} --full-refresh`."
        if rebuild_plan.replaces_table(layer):
            refills = table and table.get_config("repopulate_from_mvs_on_full_refresh")
            left = [view.name for view in views if not rebuild_plan.is_full_refresh(view.relation)]
            if left and not refills:
                yield f"Rebuilding {name} without its view {', '.join(left)} would empty it. {safe}"
        elif layer.target in rebuild_plan.refilled:
            again = ", ".join(
                view.name for view in views if rebuild_plan.is_full_refresh(view.relation)
            )
            if not table or table.get_config("full_refresh") is False:
                safe = f"Run `run -s {again}`, then `reconcile {again} --repair`."
            yield f"A full refresh of {again} without its target {name} would double it. {safe}"


# The refusals that are decided before any lock is taken.
RULES = (
    find_partial_builds,
    find_half_refreshes,
    find_deferred_inputs,
    find_refreshable_refusals,
    find_leftover_refusals,
)


def find_irreplaceable_layers(rebuild_plan: RebuildPlan) -> dict[Relation, str]:
    """The layers at stake whose rows could not be computed again, and why."""
    found: dict[Relation, str] = {}
    for layer in rebuild_plan.recomputed_layers:
        # What a forced rebuild drops from one layer lives on only in those below it.
        dropped = (
            found[s]
            for s in layer.sources & found.keys()
            if rebuild_plan.replaces_table(rebuild_plan.streams.layers[s])
        )
        if reason := next(dropped, None) or _explain_irreplaceable(rebuild_plan, layer):
            found[layer.target] = reason
    return found


def find_history_losses(rebuild_plan: RebuildPlan, reasons: dict[Relation, str]) -> Iterator[str]:
    counted_again = rebuild_plan.streams.find_downstream(rebuild_plan.refilled)
    for target, reason in reasons.items():
        layer = rebuild_plan.streams.layers[target]
        name = rebuild_plan.get_model_name(layer)
        if rebuild_plan.replaces_table(layer):
            yield (
                f"Rebuilding {name} would wipe history: {reason}. `run -s {name}` changes its view "
                "and keeps its rows, and `full_refresh=false` in its config spares it for good."
            )
        elif target in counted_again:
            yield (
                f"{name} would count rows twice, and could not be recomputed: {reason}. "
                "`run` without --full-refresh changes views and inserts nothing."
            )
        elif target in rebuild_plan.below_rewritten:
            above = rebuild_plan.rewritten & rebuild_plan.streams.find_upstream([target])
            models = " and ".join(sorted(rebuild_plan.built[relation].name for relation in above))
            yield (
                f"dbt replaces rows of {models}, so {name} would count them twice, and could not "
                f"be recomputed: {reason}. Have {models} only append rows, or drop that history "
                f"with `reconcile {name} --repair --force`."
            )


def _explain_irreplaceable(rebuild_plan: RebuildPlan, layer: Layer) -> str | None:
    streams = rebuild_plan.streams
    facts = streams.fetch_tables(layer)
    target = facts.get(layer.target)
    if not target or target.rows == 0 or target.engine == "Null":
        return None
    if not history.keeps_rows(target):
        return (
            None
            if rebuild_plan.replaces_table(layer)
            else f"a {target.engine} table passes its rows on"
        )
    if rebuild_plan.replaces_table(layer) and not is_refilled(rebuild_plan, layer):
        return "with `catchup=false` nothing fills it again"
    if reason := history.explain_unreadable_source(layer, facts):
        return reason
    roots = streams.find_roots([layer.target])
    if all(
        root in rebuild_plan.models and rebuild_plan.models[root].resource_type == "seed"
        for root in roots
    ):
        return None  # The file is all the history that there is.
    for root in sorted(roots & rebuild_plan.recreated):
        if is_landing_table(rebuild_plan, root):
            return f"dbt makes {root.label} anew, without the rows that were inserted into it"
    if not (verdict := layers.compare_if_runnable(streams, layer)):
        # Only the source can tell whether it has lost rows.
        return history.explain_lost_rows(
            streams, layer, DifferenceCounts(unexplained=1), wary=False
        )
    return layers.explain_lost_history(streams, layer, verdict, wary=True)


def is_refilled(rebuild_plan: RebuildPlan, layer: Layer) -> bool:
    """Whether a rebuilt layer is meant to get its history back."""
    table = rebuild_plan.models.get(layer.target)
    if table and table.get_config("repopulate_from_mvs_on_full_refresh"):
        return True
    return all(map(has_catchup, rebuild_plan.list_view_models(layer) or filter(None, [table])))
