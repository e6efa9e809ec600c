"""The names in the open project as it was last parsed, for completion."""

from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.dbt_runtime import Options, Project
    from workbench.dbt_runtime.node import Node

_LOOKUP_TIMEOUT_SECONDS = 0.1


class KnownNames:
    def __init__(self, get_project: Callable[[], Project | None]) -> None:
        self._get_project = get_project
        self._stored: dict[tuple[Options, str], list[str]] = {}
        self._lookup: Thread | None = None

    def _list_nodes(self, *kinds: str) -> list[Node]:
        project = self._get_project()
        return graph.list_nodes(*kinds) if (graph := project and project.last_graph) else []

    def _get_tables(self) -> dict[str, Node]:
        return {node.name: node for node in self._list_nodes("model", "seed", "snapshot")} | {
            f"{node.source_name}.{node.name}": node for node in self._list_nodes("source")
        }

    def list_tables(self) -> list[str]:
        return list(self._get_tables())

    def list_refs(self) -> list[str]:
        return [name for name, node in self._get_tables().items() if node.resource_type != "source"]

    def list_sources(self) -> list[str]:
        return [name for name, node in self._get_tables().items() if node.resource_type == "source"]

    def list_tests(self) -> list[str]:
        return [node.name for node in self._list_nodes("test")]

    def list_selectors(self) -> list[str]:
        nodes = self._get_tables().values()
        return [
            *self.list_refs(),
            *(f"source:{name}" for name in self.list_sources()),
            *(f"tag:{tag}" for node in nodes for tag in node.tags),
            *(directory for node in self._list_nodes("model") for directory in node.fqn[1:-1]),
        ]

    def list_columns(self, tables: list[str]) -> list[str]:
        """The documented columns, and the stored ones that have been fetched so far."""
        known = self._get_tables()
        nodes = [known[name] for name in tables if name in known]
        if not nodes or not (project := self._get_project()):
            return []
        if not (self._lookup and self._lookup.is_alive()):
            self._lookup = Thread(target=self._fetch_columns, args=(project, nodes), daemon=True)
            self._lookup.start()
            self._lookup.join(_LOOKUP_TIMEOUT_SECONDS)
        stored = (self._stored.get((project.options, node.unique_id), []) for node in nodes)
        return [name for names in (*stored, *(node.columns for node in nodes)) for name in names]

    def _fetch_columns(self, project: Project, nodes: list[Node]) -> None:
        from workbench.clickhouse import relations

        keys = {node.relation: node.unique_id for node in nodes}
        with suppress(WorkbenchError):  # the next command reports an unreachable warehouse
            for relation, table in relations.fetch_tables(project.warehouse, keys).items():
                self._stored[project.options, keys[relation]] = [c.name for c in table.columns]
