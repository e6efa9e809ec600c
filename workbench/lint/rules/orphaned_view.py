"""A materialized view on one of the project's tables that no model owns any more."""

from collections.abc import Iterator

from workbench.clickhouse.relations import MaterializedView
from workbench.lint.model import Model
from workbench.lint.rule import define_rule
from workbench.sql.text import Relation

_BUILT_IN = ("table", "view", "incremental", "seed", "snapshot", "source", "materialized_view")


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    context = model.context
    if model.node.is_ephemeral or not (context.is_full_check or model.is_materialized_view):
        return
    for view in context.views.get(model.relation, []):
        # It is reported on the table that it fills, or else on the one that it reads.
        if context.by_relation.get(view.target, model) is not model or _is_owned(model, view):
            continue
        if model.is_source and not _is_in_project_database(model, view):
            continue  # sources are shared with other teams and environments
        source = view.source.label if view.source else "its source"
        yield (
            f"No model owns the materialized view {view.relation.label}. It still copies rows from "
            f"{source} to {view.target.label}, and inserts fail once its query no longer fits. "
            f"If it is left over, run DROP VIEW {view.relation}."
        )


def _is_owned(model: Model, view: MaterializedView) -> bool:
    context = model.context
    if model.is_materialized_view and model.relation == view.target:
        owned = {
            Relation(view.target.database, f"{view.target.name}_{node}") for node in model.views
        }
        if view.relation in owned:
            return True
    if view.relation in context.by_relation:
        return True
    is_custom = model.relation == view.target and model.materialization not in _BUILT_IN
    source = context.by_relation.get(view.source or model.relation, model)
    nodes = [table.node for table in (model, source) if not table.is_source]
    return is_custom or context.graph.is_scripted_view(view.relation, nodes)


def _is_in_project_database(model: Model, view: MaterializedView) -> bool:
    owned = {table.relation.database for table in model.context.models if not table.is_source}
    fills_a_source = view.target == model.relation
    return view.relation.database in owned and not fills_a_source
