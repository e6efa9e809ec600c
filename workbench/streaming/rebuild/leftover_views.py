"""The views that dbt leaves when a `materialized_view` model changes its materialization.

They would keep writing into the model's table, so they are dropped once the model is built.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.clickhouse.ddl import drop_view
from workbench.clickhouse.relations import MaterializedView, fetch_materialized_views
from workbench.dbt_runtime import Plan, Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import Node
from workbench.sql.text import extract_names, mask_sql
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.rebuild.sources import is_query_empty
from workbench.streaming.streams import fetch_definitions

# A model that only defines the columns of a table that a hand-written view fills.
_SELECTS_NOTHING = re.compile(r"\b(?:limit\s+0|where\s+(?:false|0|1\s*=\s*[02]))\b", re.I)


@contextmanager
def drop_leftover_views(project: Project, plan: Plan) -> Iterator[None]:
    """After the block, drop the leftover views of each model that it built successfully."""
    yield
    warehouse, graph = project.warehouse, project.load_graph()
    succeeded = {node.unique_id for node in plan.result.nodes if node.status == "success"}
    nodes = [node for node in plan.nodes if node.unique_id in succeeded]
    for node, view in _find_unowned_views(project, nodes):
        if _reads_model_input(graph, node, view):
            statement = fetch_definitions(warehouse, [view.relation])[view.relation].create
            drop_view(warehouse, view.relation)
            plan.result.notes.append(
                f"Dropped {view.relation.label}, since {node.name} is no longer a materialized "
                f"view. It was: {statement}"
            )


def find_leftover_refusals(rebuild_plan: RebuildPlan) -> Iterator[str]:
    """Views that have dbt's name for the model's view, but may have been written by hand."""
    filled = rebuild_plan.built.keys() & (
        rebuild_plan.streams.layers.keys() | rebuild_plan.streams.refreshed
    )
    for node, view in _find_unowned_views(
        rebuild_plan.project, [rebuild_plan.built[r] for r in filled]
    ):
        if (
            view.relation.name == f"{view.target.name}_mv"
            and not _reads_model_input(rebuild_plan.graph, node, view)
            and not is_query_empty(rebuild_plan, view.target)
        ):
            yield (
                f"{node.name} is not a materialized view, but {view.relation.label} still writes "
                f"into it. If that view is left over, run DROP VIEW {view.relation}. If it is "
                "needed, make it a model with `materialization_target_table()`."
            )


def _find_unowned_views(
    project: Project, nodes: list[Node]
) -> Iterator[tuple[Node, MaterializedView]]:
    """Views named `TABLE_suffix` that fill a table of `nodes` and that no model or hook makes."""
    tables = {
        node.relation: node
        for node in nodes
        if node.resource_type == "model" and node.is_built and not node.may_create_view
    }
    for view in fetch_materialized_views(project.warehouse) if tables else ():
        node, name = tables.get(view.target), view.relation
        is_derived = name.name.startswith(f"{view.target.name}_")
        if not (node and is_derived and name.database == view.target.database):
            continue
        graph = project.load_graph()
        models = {other.relation: other for other in graph.values() if other.is_built}
        hook_owners = [node, *filter(None, [models.get(view.source or view.target)])]
        if not (
            name in models
            or graph.is_scripted_view(name, hook_owners)
            or _SELECTS_NOTHING.search(mask_sql(node.raw_code))
        ):
            yield node, view


def _reads_model_input(graph: ProjectGraph, node: Node, view: MaterializedView) -> bool:
    names = extract_names(view.query)
    return any(table.name in names for table in graph.find_stored_inputs(node))
