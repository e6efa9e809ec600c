"""A dbt project on one target. Every method first notices what changed on disk."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.clickhouse import Warehouse
from workbench.dbt_runtime.files import stamp_files
from workbench.dbt_runtime.graph import ProjectConfig, ProjectGraph
from workbench.dbt_runtime.node import Node
from workbench.dbt_runtime.options import Options, find_project, split_words
from workbench.dbt_runtime.results import Guard, NodeResult, Result
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.sql.text import Relation

if TYPE_CHECKING:
    from workbench.dbt_runtime.session import Session
    from workbench.dbt_runtime.target import Target

_SUBPROCESS_COMMANDS = ("clean", "debug", "deps", "init", "--help", "-h", "--version")
_WARM_COMMANDS = ("build", "clone", "compile", "docs", "list", "ls", "parse", "retry", "run")
COMMANDS = (
    *_WARM_COMMANDS,
    "run-operation",
    "seed",
    "show",
    "snapshot",
    "source",
    "test",
    *_SUBPROCESS_COMMANDS,
)

_JINJA = re.compile(r"\{[{%#]")


class Project:
    def __init__(self, options: Options) -> None:
        self.root = find_project(options.project_dir)
        self.options = Options().merge_with(replace(options, project_dir=str(self.root)))
        self.last_run: Result | None = None
        self._results: dict[str, NodeResult] = {}
        self._results_stamps: dict[str, Any] = {}  # of `run_results.json`, when last seen
        self._sibling = lru_cache(maxsize=3)(Project)

    def with_options(self, options: Options) -> Project:
        """This project with other flags, itself kept warm."""
        merged = self.options.merge_with(options)
        return self if merged == self.options else self._sibling(merged)

    @cached_property
    def _session(self) -> Session:
        from workbench.dbt_runtime.warm import Session

        return Session(self.root, self.options)

    def pin_snapshot(self) -> AbstractContextManager[None]:
        """Look at the disk once for several calls. Other threads' calls wait for the block."""
        return self._session.pin_snapshot()

    @property
    def target(self) -> Target:
        self._session.refresh_target()
        return self._session.target

    @property
    def warehouse(self) -> Warehouse:
        """The target's warehouse. One that is held on to stays on that target."""
        self._session.refresh_target()
        return self._session.warehouse

    def load_graph(self) -> ProjectGraph:
        """The project as it is on disk. It is the same object until a file changes."""
        return self._session.refresh_graph()

    def take_warnings(self) -> list[str]:
        """What parsing warned of, and no command has shown yet."""
        return self._session.take_warnings()

    @property
    def last_graph(self) -> ProjectGraph | None:
        """The project as last parsed. Never waits."""
        return self._session.project_graph if "_session" in vars(self) else None

    @property
    def config(self) -> ProjectConfig:
        """Known even while a model does not parse."""
        self._session.refresh_config()
        return self._session.project_config

    def find_node(self, name: str) -> Node:
        """A node by name, `source.table` or unique_id."""
        return self.load_graph().find_node(name)

    def resolve_relation(self, node: Node) -> Relation:
        """Where a node's rows are stored. With --defer, that may be the other environment."""
        if node.resource_type != "source" and not node.relation_name:
            raise WorkbenchError(f"{node.name} stores no rows. `show {node.name}` runs its SQL.")
        if self.options.defer and node.resource_type in ("model", "seed", "snapshot"):
            reference = f"ref({node.package_name!r}, {node.name!r}, v={node.version!r})"
            rendered = self.compile_query(
                f"{{% set r = {reference} %}}{{{{ r.schema }}}}\n{{{{ r.identifier }}}}"
            )
            return Relation(*rendered.split("\n"))
        return node.relation

    def select_ids(self, selector: str | None) -> set[str]:
        """The unique_ids that `dbt ls -s` would list, tests included."""
        from workbench.dbt_runtime.warm import commands

        return commands.select_nodes(self._session, ["--select", selector] if selector else [])

    def compile_node(self, node: Node, incremental: bool | None = False) -> str:
        """A node's SQL. `incremental=None` lets the warehouse's state decide, as dbt does."""
        return self.compile_many([node], incremental)[0]

    def compile_many(self, nodes: Iterable[Node], incremental: bool | None = False) -> list[str]:
        from workbench.dbt_runtime.warm import compiling

        return compiling.compile_nodes(self._session, nodes, incremental)

    def compile_query(self, text: str) -> str:
        if not _JINJA.search(text):
            return text
        from workbench.dbt_runtime.warm import compiling

        return compiling.compile_query(self._session, text)

    def locate_error(self, error: Exception, node: Node) -> WorkbenchError:
        """The warehouse's error for a node's SQL, with its file and line."""
        from workbench.dbt_runtime.warm import messages

        with self._session.activate_globals():  # to mask the secrets in .env
            return WorkbenchError(
                messages.format_error(str(error), self.root, node.original_file_path)
            )

    def last_results(self) -> dict[str, NodeResult]:
        """Each node's latest outcome, here or in the last `run_results.json`."""
        from workbench.dbt_runtime.warm import commands

        self._merge_external_results()
        return commands.load_saved_outcomes(self._session) | self._results

    def _merge_external_results(self) -> None:
        """If another process has rewritten `run_results.json`, its outcomes are newer than ours."""
        from workbench.dbt_runtime.warm import commands

        stamps = stamp_files(map(Path, self._results_stamps))
        if self._results and stamps and stamps != self._results_stamps:
            self._results |= commands.load_saved_outcomes(self._session)
            self._results_stamps = stamps

    def forget_runs(self) -> None:
        """Know only what `run_results.json` tells, as a new process does."""
        self.last_run, self._results = None, {}

    def run_command(self, command: str | Sequence[str], guard: Guard | None = None) -> Result:
        """Run any dbt command. Only a failure before the first node starts is raised."""
        options, words = Options.extract_from(split_words(command))
        return self.with_options(options)._dispatch_command(words, guard, vars=options.vars)

    def _dispatch_command(
        self, words: list[str], guard: Guard | None, narrow: Any = None, vars: str | None = None
    ) -> Result:
        from workbench.dbt_runtime.warm import commands, retrying, stock

        name = next((word for word in words if word in COMMANDS), None)
        if name is None:
            raise make_not_found_error("dbt command", words[0] if words else "", COMMANDS)
        if name in _SUBPROCESS_COMMANDS or "--help" in words or "-h" in words:
            return stock.run_in_subprocess(self._session, name, words)
        if name == "docs" and "serve" in words:
            return self._serve_docs(words)
        if name == "retry":
            again, narrow = retrying.build_retry_command(self._session, words, vars)
            if not again:
                return Result("retry", self.target.name)
            options, again = Options.extract_from(again)
            return self.with_options(options)._dispatch_command(again, guard, narrow)
        self._merge_external_results()
        result = commands.run_command(self._session, words, guard and partial(guard, self), narrow)
        target_path = self._session.adapter.config.project_target_path
        self._results_stamps = stamp_files([Path(target_path, "run_results.json")])
        if name not in ("compile", "list", "ls", "parse", "show", "docs"):
            self.last_run = result
            self._results |= {node.unique_id: node for node in result.nodes}
        return result

    def _serve_docs(self, words: list[str]) -> Result:
        from workbench.dbt_runtime.docs_site import DocsSite

        flags = self._session.get_flags(words)
        if not (self.config.target_path / "catalog.json").exists():
            self.run_command("docs generate")
        return DocsSite(self.target.name, self._session.adapter.config, flags.host, flags.port)
