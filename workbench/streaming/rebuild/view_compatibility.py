"""Views that dbt built without an error, and that no longer fit their source or their table."""

from collections.abc import Iterator

from workbench.clickhouse import QueryError
from workbench.clickhouse.relations import Table
from workbench.sql.text import Relation
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.reconcile import layers
from workbench.streaming.streams import Definition, Streams

Fault = tuple[Relation, str]  # a layer's table, and what is wrong


def find_failing_views(
    rebuild_plan: RebuildPlan, before: dict[Relation, Definition], now: dict[Relation, Table]
) -> Iterator[Fault]:
    """Layers whose view no longer runs on a changed table, and would fail every insert."""
    old, warehouse = rebuild_plan.streams, rebuild_plan.streams.warehouse
    known = rebuild_plan.reached & now.keys() & before.keys()
    changed = {r for r in known if now[r].create_query != before[r].create}
    for view in Streams(warehouse).views.values() if changed else ():
        try:
            # A view may have come loose from a table that was swapped out.
            if (view.source or old.views.get(view.relation, view).source) in changed:
                warehouse.fetch_column_types(view.query)
        except QueryError as error:
            message = (
                f"The view {view.relation.label} no longer runs on its source: {error} "
                "Change it too, and build both in one command."
            )
            yield view.target, message


def find_column_mismatches(
    rebuild_plan: RebuildPlan, now: dict[Relation, Table], failed: set[Relation]
) -> Iterator[Fault]:
    """Layers whose view was built, and does not fit the table that stayed."""
    makers = rebuild_plan.view_makers
    for target, layer in rebuild_plan.streams.layers.items():
        built = makers.keys() & {target, *(view.relation for view in layer.views)}
        if not built or target in failed or rebuild_plan.replaces_table(layer):
            continue
        own = target in makers and makers[target].materialization == "materialized_view"
        if problem := layers.describe_column_mismatch(layer, now, own_table=own):
            message = (
                f"The view of {rebuild_plan.get_model_name(layer)} {problem}. To rebuild the "
                f"table with its new columns, run `{rebuild_plan.build_refresh_command([layer])}`."
            )
            yield target, message
