"""Workbench: one short method per verb."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.authoring import rows
from workbench.clickhouse import Warehouse
from workbench.dbt_runtime import Options, Project, Result
from workbench.dbt_runtime.options import serialize_vars
from workbench.displayable import Sql
from workbench.errors import WorkbenchError
from workbench.monitoring.dbt_command import run_dbt_command
from workbench.monitoring.status import Status, get_status

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client
    from pandas import DataFrame

    from workbench.authoring.saving import Saved
    from workbench.authoring.timings import Timings
    from workbench.diff import Diff
    from workbench.ingest import Loaded
    from workbench.lineage.catalog import Catalog
    from workbench.lineage.page import Page
    from workbench.lineage.picture import Lineage
    from workbench.monitoring.watch import Watch
    from workbench.monitoring.watch.rounds import Round


class Workbench:
    """A dbt project and its warehouse. Flags given here hold for every method."""

    _call_options = Options()  # given to `with_options`, rather than when the project was opened

    def __init__(
        self,
        project_dir: str | Path | None = None,
        target: str | None = None,
        *,
        vars: Mapping[str, Any] | str | None = None,
        profiles_dir: str | Path | None = None,
        defer: bool | None = None,
        state: str | Path | None = None,
    ) -> None:
        options = Options(
            project_dir=str(project_dir) if project_dir else None,
            target=target,
            vars=serialize_vars(vars) if isinstance(vars, Mapping) else vars,
            profiles_dir=str(profiles_dir) if profiles_dir else None,
            defer=defer,
            state=str(state) if state else None,
        )
        self.project = Project(options)

    @classmethod
    def from_project(cls, project: Project) -> Workbench:
        workbench = cls.__new__(cls)
        workbench.project = project
        return workbench

    def with_options(self, options: Options) -> Workbench:
        """The same workbench with other flags, for one call."""
        if options == Options():
            return self
        workbench = self.from_project(self.project.with_options(options))
        workbench._call_options = options
        return workbench

    def retarget(self, target: str) -> Workbench:
        return self.with_options(Options(target=target))

    def __repr__(self) -> str:
        return f"Workbench({str(self.project.root)!r}, target={self.project.target.name!r})"

    @property
    def warehouse(self) -> Warehouse:
        return self.project.warehouse

    @property
    def target_was_named(self) -> bool:
        return self.project.options.target is not None

    def client(self) -> Client:
        """A clickhouse-connect client on the same warehouse."""
        return self.warehouse.create_client()

    def status(self) -> Status:
        """The project, target, warehouse and feeds."""
        return get_status(self.project)

    def dbt(self, command: str | Sequence[str]) -> Result:
        """Run a dbt command. A failure raises, unless the command has `--no-raise`."""
        return run_dbt_command(self.project, command, self._call_options.vars)

    def compile(self, name: str) -> Sql:
        """The SQL that dbt would run for a model now."""
        with self.project.pin_snapshot():
            return Sql(self.project.compile_node(self.project.find_node(name), incremental=None))

    def preview(self, name: str, limit: int | None = 100, floats: bool = False) -> DataFrame:
        """What is stored for a model, source, seed or snapshot, merged and finalized."""
        return rows.preview_node(self.project, name, limit, floats)

    def show(
        self, name: str, cte: str | None = None, limit: int | None = 100, floats: bool = False
    ) -> DataFrame:
        """What a model's SQL, or one of its CTEs, yields now. Builds nothing."""
        return rows.show_node(self.project, name, cte, limit, floats)

    def sql(
        self,
        text: str,
        params: Mapping[str, Any] | None = None,
        floats: bool = False,
        limit: int | None = None,
    ) -> DataFrame:
        """The rows of a query with Jinja. `{name:Type}` binds `params[name]` on the server."""
        sql = self.project.compile_query(text)
        return self.warehouse.fetch_frame(sql, params, floats=floats, limit=limit)

    @cached_property
    def catalog(self) -> Catalog:
        from workbench.lineage.catalog import Catalog

        return Catalog(self.project)

    def lineage(self, select: str | None = None, exclude: str | None = None) -> Lineage:
        """The graph of the selected nodes, with edges that follow the data."""
        return self.catalog.build_lineage(select, exclude)

    def column_lineage(self, name: str, column: str, indirect: bool = False) -> Lineage:
        """One column, traced back to the sources."""
        return self.catalog.build_column_lineage(name, column, indirect)

    def impact(self, name: str) -> DataFrame:
        """What depends on a model, or on `model.column`."""
        return self.catalog.compute_impact(name)

    def find(self, text: str) -> DataFrame:
        """Search names, columns, descriptions, tags and owners."""
        return self.catalog.search_nodes(text)

    def describe(self, name: str) -> Page:
        """One page about a model."""
        return self.catalog.describe_node(name)

    def save_model(
        self, name_or_path: str | Path, sql: str, build: bool = True, *, base: str | None = None
    ) -> DataFrame | Result | Saved:
        """Save a model's file, build it with its tests, and preview it. Never loses newer work."""
        from workbench.authoring.building import build_saved
        from workbench.authoring.saving import save_file

        saved = save_file(self.project, str(name_or_path), sql, base)
        if saved.outcome == "outdated":
            raise WorkbenchError(str(saved))
        return build_saved(self.project, saved) if build else saved

    def failures(
        self, test: str | None = None, limit: int | None = None, floats: bool = False
    ) -> DataFrame:
        """The rows that fail a test, a model's tests, or the tests that last failed."""
        from workbench.monitoring.failures import fetch_failing_rows

        return fetch_failing_rows(self.project, test, limit, floats)

    def timings(self) -> Timings:
        """The last run's timeline and critical path, and what ClickHouse recorded for each node."""
        from workbench.authoring.timings import compute_timings

        return compute_timings(self.project)

    def document(self, name: str) -> str:
        """Write a model's columns, types and inherited descriptions into its YAML."""
        from workbench.authoring.documenting import document_node

        return document_node(self.catalog, name)

    def check(self, select: str | None = None) -> DataFrame:
        """Mistakes that ClickHouse would not report, and breaches of the project's conventions."""
        from workbench.lint import check_project

        return check_project(self.project, select)

    def reconcile(
        self,
        select: str | None = None,
        repair: bool = False,
        *,
        recent: str | None = None,
        force: bool = False,
    ) -> DataFrame:
        """Compare each materialized view's table with its query over its source."""
        from workbench.streaming.reconcile import reconcile_models

        return reconcile_models(self.project, select, repair, recent=recent, force=force)

    def watch(
        self,
        select: str | None = None,
        every: str | float = "30s",
        *,
        recent: str | None = None,
        once: bool = False,
    ) -> Watch | Round:
        """Run data tests, source freshness and `reconcile` on an interval, in the background."""
        from workbench.monitoring.watch import start_watch

        return start_watch(self.project, select, every, recent=recent, once=once)

    def diff(
        self,
        name: str,
        where: str | None = None,
        against: str | None = None,
        key: str | Sequence[str] | None = None,
    ) -> Diff:
        """What the SQL on disk would change in a model's table. Alters nothing."""
        from workbench.diff import diff_model

        return diff_model(self.project, self.warehouse, name, where, against, key)

    def load(
        self, source: Any, into: str, columns: Any = None, mode: str = "create", **options: Any
    ) -> Loaded:
        """Load a file or a DataFrame into a table. Modes are create, append and replace."""
        from workbench.ingest import load_table
        from workbench.streaming.lock import write_lock

        return load_table(
            self.warehouse, source, into, columns, mode, write_lock=write_lock, **options
        )

    def sample(self, select: str | None, from_target: str, limit: int = 100_000) -> DataFrame:
        """Copy the selection's sources from a server into `embedded`, only reading there."""
        from workbench.ingest.sampler import sample_sources
        from workbench.streaming.lock import write_lock

        return sample_sources(self.project, select, from_target, limit, write_lock)
