"""What `status` shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from workbench.clickhouse import QueryError
from workbench.dbt_runtime import Project
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError


@dataclass(frozen=True, repr=False)
class Status(Displayable):
    _view = "monitoring"

    project: Path
    target: str
    read_only: bool
    warehouse: str
    feeds: Sequence[object]
    missing_grants: dict[str, list[str]] = field(default_factory=dict)  # by role


def get_status(project: Project) -> Status:
    from workbench.clickhouse.grants import find_missing_grants
    from workbench.streaming.feed_status import list_feed_statuses

    target, warehouse = project.target, project.warehouse
    location = (
        "on this machine"
        if target.is_embedded
        else f"at {target.settings.get('host', 'localhost')}"
    )
    engine = f"ClickHouse {warehouse.fetch_value('select version()')} {location}"
    missing = {} if target.is_embedded else find_missing_grants(warehouse, _list_databases(project))
    feeds: Sequence[object]
    try:
        feeds = list_feed_statuses(warehouse)
    except QueryError as error:
        if not error.is_denied:
            raise
        feeds = [f"unknown. {error}"]
    return Status(project.root, target.name, target.read_only, engine, feeds, missing)


def _list_databases(project: Project) -> set[str]:
    """The databases that the project builds in; the profile's alone if it does not parse."""
    databases = {project.target.settings.get("schema") or "default"}
    with suppress(WorkbenchError):
        nodes = project.load_graph().list_nodes("model", "seed", "snapshot")
        databases |= {node.relation.database for node in nodes if node.is_built}
    return databases
