"""What the SQL on disk would change in a stored table. It only reads."""

from collections.abc import Iterator, Sequence

from workbench.clickhouse import QueryError, Warehouse
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.diff.alignment import align_columns
from workbench.diff.changes import ChangeSummary
from workbench.diff.result import Diff, list_column_changes
from workbench.diff.sides import Sides, build_sides
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.progress import report_progress
from workbench.sql.text import extract_names, split_arguments, unquote

__all__ = ["Diff", "diff_model"]


def diff_model(
    project: Project,
    warehouse: Warehouse,
    name: str,
    where: str | None = None,
    against: str | None = None,
    key: str | Sequence[str] | None = None,
) -> Diff:
    """Compare a model's stored rows, or the table `against`, with what a rebuild would store."""
    with project.pin_snapshot():
        sides = build_sides(project, warehouse, project.find_node(name), against)
        keys, origin = _choose_key(project.load_graph(), sides, key)
        if where:
            sides = _apply_filter(warehouse, sides, project.compile_query(where))
    pairs = align_columns(sides.before.columns, sides.after.columns)
    if not pairs:
        raise WorkbenchError(f"{name} and {sides.table.relation.label} have no column in common.")
    comparison = ChangeSummary(warehouse, sides, pairs, keys)
    report_progress(f"Comparing {name}")
    try:
        counts = comparison.count_changes()
        examples = comparison.fetch_examples(counts)
    except QueryError as error:
        raise project.locate_error(error, sides.node) from None
    return Diff(
        **vars(counts),
        title=f"{name} against {sides.table.relation.label}" + (f" where {where}" if where else ""),
        key=tuple(keys),
        key_origin=origin,
        columns=list_column_changes(sides.before.declared, sides.after.declared, counts),
        examples=examples,
        remarks=sides.remarks,
    )


def _apply_filter(warehouse: Warehouse, sides: Sides, condition: str) -> Sides:
    sides = sides.apply_filter(condition)
    try:
        for side in (sides.before, sides.after):
            warehouse.fetch_column_types(side.sql, sides.settings)
    except QueryError as error:
        raise WorkbenchError(
            f"--where must be a condition that suits both sides. {error}"
        ) from None
    return sides


def _choose_key(
    graph: ProjectGraph, sides: Sides, given: str | Sequence[str] | None
) -> tuple[list[str], str]:
    """The columns that rows are matched by, and where they were found."""
    before, after = sides.before.columns, sides.after.columns
    if given:
        names = list(map(unquote, split_arguments(given)) if isinstance(given, str) else given)
        for name in names:
            if name not in before or name not in after:
                raise make_not_found_error(
                    "column on both sides", name, before.keys() & after.keys()
                )
        return names, "--key"
    for origin, key in _list_key_candidates(graph, sides):
        text = ", ".join(key)
        # A key may be an expression, such as `toDate(at)`. Its columns tell rows apart as well.
        names = [
            name for name in dict.fromkeys(extract_names(text)) if name in before or name in after
        ]
        if names and all(name in before and name in after for name in names):
            return names, origin
    return [], ""


def _list_key_candidates(graph: ProjectGraph, sides: Sides) -> Iterator[tuple[str, Sequence[str]]]:
    node = sides.node
    yield "unique_key", node.get_key_config("unique_key")
    for key in graph.list_unique_keys(node):
        yield "a uniqueness test", key
    yield "the sorting key", sides.table.sorting_key
    yield "the sorting key", node.get_key_config("order_by")
