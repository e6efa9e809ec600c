"""The rows of a node: those that are stored, and those that its SQL yields now."""

from typing import TYPE_CHECKING

from workbench.clickhouse import QueryError
from workbench.dbt_runtime import Project
from workbench.errors import WorkbenchError
from workbench.sql.text import Statement

if TYPE_CHECKING:
    from pandas import DataFrame


def preview_node(project: Project, name: str, limit: int | None, floats: bool) -> DataFrame:
    from workbench.clickhouse.preview import preview_relation

    node = project.find_node(name)
    relation = project.resolve_relation(node)
    try:
        return preview_relation(project.warehouse, relation, limit, floats)
    except QueryError:  # Do not query an unreachable server a second time.
        raise
    except WorkbenchError:
        if node.resource_type == "source" or project.warehouse.fetch_value(f"EXISTS {relation}"):
            raise
    raise WorkbenchError(f"{name} is not built yet. Build it with `build -s +{node.name}`.")


def show_node(
    project: Project,
    name: str,
    cte: str | None,
    limit: int | None,
    floats: bool,
    *,
    is_compiled: bool = False,
) -> DataFrame:
    """With `is_compiled`, run the SQL that the last `dbt compile` wrote for the node."""
    with project.pin_snapshot():
        node = project.find_node(name)
        path = project.config.target_path / "compiled" / node.package_name / node.original_file_path
        sql = path.read_text(encoding="utf-8") if is_compiled else project.compile_node(node)
    if cte:
        from workbench.authoring.ctes import build_cte_query

        sql = build_cte_query(sql, cte)
    settings = node.get_config("query_settings")
    try:
        return project.warehouse.fetch_frame(sql, limit=limit, floats=floats, settings=settings)
    except WorkbenchError as error:
        raise project.locate_error(error, node) from None


def show_query(project: Project, text: str, limit: int | None, floats: bool) -> DataFrame:
    if not Statement.parse(sql := project.compile_query(text)).has_result:
        raise WorkbenchError("`show` only reads. Run other statements in a `%%dbt` cell.")
    return project.warehouse.fetch_frame(sql, limit=limit, floats=floats)
