"""Commands that would wipe or double the table of a refreshable view.

With `append`, that table is the only record of the view's earlier refreshes.
"""

import re
from collections.abc import Iterator

from workbench.clickhouse.relations import MaterializedView, fetch_materialized_views
from workbench.sql.text import mask_sql
from workbench.streaming.rebuild.plan import RebuildPlan, has_catchup
from workbench.streaming.streams import fetch_definitions

_APPEND_CLAUSE = re.compile(r" REFRESH (?:(?! AS | TO ).)* APPEND\b")


def find_refreshable_refusals(rebuild_plan: RebuildPlan) -> Iterator[str]:
    """Why the command would wipe or double the table of a refreshable view."""
    if not rebuild_plan.streams.refreshed & rebuild_plan.built.keys():
        return
    warehouse = rebuild_plan.streams.warehouse
    views = [
        view
        for view in fetch_materialized_views(warehouse)
        if view.refreshable and rebuild_plan.built.keys() & {view.relation, view.target}
    ]
    created = fetch_definitions(warehouse, (view.relation for view in views))
    for view in views:
        appends = _APPEND_CLAUSE.search(mask_sql(created[view.relation].create))
        table, view_model = (
            rebuild_plan.built.get(view.target),
            rebuild_plan.models.get(view.relation),
        )
        # dbt keeps a `table` model's rows only if a view model of the project fills it.
        is_replaced = table and (
            rebuild_plan.is_full_refresh(view.target)
            or (table.materialization in ("table", "view") and not view_model)
            or (
                table.materialization == "materialized_view"
                and not rebuild_plan.can_swap(view.target)
            )
        )
        is_caught_up = (
            view_model and rebuild_plan.is_full_refresh(view.relation) and has_catchup(view_model)
        )
        if not (is_replaced or is_caught_up):
            continue
        if not warehouse.fetch_rows(f"SELECT 1 FROM {view.target} LIMIT 1"):
            continue
        if not appends:
            yield from _find_half_refresh(rebuild_plan, view, bool(is_replaced))
        elif table and is_replaced:
            yield (
                f"Rebuilding {table.name} would wipe history: {view.relation.label} appends to it "
                "at each refresh, and earlier refreshes cannot be computed again. "
                "`full_refresh=false` in its config spares it from --full-refresh."
            )
        elif view_model:
            yield (
                f"A full refresh of {view_model.name} would append its rows to {view.target.label} "
                f"again. `run -s {view_model.name}` changes its query and its schedule."
            )


def _find_half_refresh(
    rebuild_plan: RebuildPlan, view: MaterializedView, is_replaced: bool
) -> Iterator[str]:
    """A view and its target are two models. Alone, either is wrong until the next refresh."""
    table, view_model = rebuild_plan.models.get(view.target), rebuild_plan.models.get(view.relation)
    if not view_model or (is_replaced and rebuild_plan.is_full_refresh(view.relation)):
        return
    name = table.name if table else view.target.label
    remedy = f"Run `run -s {view_model.name}`, then SYSTEM REFRESH VIEW {view.relation}."
    if table and table.get_config("full_refresh") is not False:
        remedy = f"Run `run -s {name} {view_model.name} --full-refresh`."
    if not is_replaced:
        yield f"A full refresh of {view_model.name} without {name} would double it. {remedy}"
    elif not (table and table.get_config("repopulate_from_mvs_on_full_refresh")):
        yield f"Rebuilding {name} without its view {view_model.name} would empty it. {remedy}"
