"""What follows a save: the model is built, tested and previewed."""

from pathlib import Path
from typing import TYPE_CHECKING

from workbench.authoring.files import YAML_SUFFIXES
from workbench.authoring.rows import preview_node, show_node
from workbench.authoring.saving import Saved
from workbench.clickhouse import relations
from workbench.dbt_runtime import Project, Result
from workbench.dbt_runtime.node import TEST_TYPES, Node
from workbench.errors import WorkbenchError
from workbench.monitoring.dbt_command import run_dbt_command

if TYPE_CHECKING:
    import pandas as pd


def build_saved(
    project: Project, saved: Saved, limit: int | None = 100, floats: bool = False
) -> pd.DataFrame | Result | Saved:
    """A model's rows, once it is built and tested. For YAML, the result of its tests."""
    from workbench.clickhouse.notes import add_notes

    node = None
    try:
        if saved.path.suffix in YAML_SUFFIXES:
            return _run_yaml_tests(project, saved)
        node = _find_saved_model(project, saved)
        result = run_dbt_command(project, ["build", "--select", _build_selector(project, node)])
        if node.is_ephemeral:
            frame = show_node(project, node.unique_id, None, limit, floats)
        else:
            frame = preview_node(project, node.unique_id, limit, floats)
    except WorkbenchError as error:
        lines = [
            str(saved),
            str(error),
            *(_describe_unbuilt_parents(project, node) if node else ()),
        ]
        raise WorkbenchError("\n".join(lines), result=error.result) from None
    notes = [str(saved), result.headline, *result.warnings, *map(str, result.notes)]
    notes += [f"{n.name}: {n.message}" for n in result.nodes if n.status == "warn"]
    keeps_rows = node.is_incremental or node.materialization == "materialized_view"
    if saved.outcome == "saved" and keeps_rows:
        notes.append(
            f"Rows stored earlier keep the old logic. `%dbt diff {node.name}` compares them, "
            f"and `%dbt build -s {node.name} --full-refresh` rebuilds them."
        )
    return add_notes(frame, *notes)


def _run_yaml_tests(project: Project, saved: Saved) -> Result | Saved:
    tests = project.load_graph().list_nodes(*TEST_TYPES)
    names = [
        t.name for t in tests if t.get_config("enabled") and _is_defined_in(project, t, saved.path)
    ]
    if names:
        result = run_dbt_command(project, ["test", "--select", *names])
    elif warnings := project.take_warnings():
        result = Result("parse", "", warnings=warnings)
    else:
        return saved
    result.output.insert(0, str(saved))  # a note would be styled as a warning
    return result


def _is_defined_in(project: Project, node: Node, path: Path) -> bool:
    return node.original_file_path.endswith(path.name) and (
        project.root / node.original_file_path == path
    )


def _find_saved_model(project: Project, saved: Saved) -> Node:
    for node in project.load_graph().list_nodes("model"):
        if _is_defined_in(project, node, saved.path):
            return node
    raise WorkbenchError("It was not built: it is disabled, or .dbtignore hides it.")


def _build_selector(project: Project, node: Node) -> str:
    """A bare name is fastest, but would also select a directory or package of that name."""
    others = (other for other in project.load_graph().values() if other is not node)
    if any(node.name in other.fqn for other in others):
        return f"file:{Path(node.original_file_path).name},package:{node.package_name}"
    return node.name


def _describe_unbuilt_parents(project: Project, node: Node) -> list[str]:
    """The remedy for the commonest failure in a fresh warehouse."""
    parents = project.load_graph().list_parents(node)
    try:
        by_relation = {
            project.resolve_relation(parent): parent for parent in parents if parent.is_built
        }
        built = relations.fetch_tables(project.warehouse, by_relation)
    except WorkbenchError:
        return []
    missing = ", ".join(
        parent.name for relation, parent in by_relation.items() if relation not in built
    )
    return [f"Not built yet: {missing}. Run `%dbt build -s +{node.name}`."] if missing else []
