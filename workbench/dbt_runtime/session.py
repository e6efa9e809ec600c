"""One project's config, adapter, manifest and graph, brought up to date before each use."""

import os
import pickle
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from dbt.adapters.factory import FACTORY
from dbt.config.runtime import RuntimeConfig, load_project
from dbt.context.providers import generate_runtime_macro_context
from dbt.contracts.state import PreviousState
from dbt.plugins import set_up_plugin_manager
from dbt.selected_resources import set_selected_resources
from dbt_common.invocation import reset_invocation_id

from workbench.clickhouse import Warehouse
from workbench.dbt_runtime.adapter import ClickHouseAdapterOnDemand
from workbench.dbt_runtime.artifacts import ManifestWriter
from workbench.dbt_runtime.environment import (
    get_process_environment,
    list_dotenv_paths,
    read_dotenv,
)
from workbench.dbt_runtime.files import FileWatcher, list_source_files, stamp_files
from workbench.dbt_runtime.graph import ProjectConfig, ProjectGraph
from workbench.dbt_runtime.manifests import NodeCache, attach_jinja_graph, fork_manifest
from workbench.dbt_runtime.messages import translate_artifact_errors, translate_errors
from workbench.dbt_runtime.node import Node
from workbench.dbt_runtime.options import PROJECT_FILE, Options, require_working_directory
from workbench.dbt_runtime.parsing import parse_project
from workbench.dbt_runtime.reparse import FullParseRequiredError, reparse_files
from workbench.dbt_runtime.runtime import LOCK, Events, override_dbt_globals, parse_flags, set_flag
from workbench.dbt_runtime.target import Target, list_profile_files, load_target
from workbench.errors import WorkbenchError
from workbench.progress import report_progress

_SETTINGS_FILES = (
    *(PROJECT_FILE, "vars.yml", "selectors.yml", ".dbtignore"),
    *("packages.yml", "dependencies.yml", "package-lock.yml"),
)
_PARSE = ("parse",)
_RECHECKING = ("--no-partial-parse", "--warn-error")


class Session:
    target: Target
    warehouse: Warehouse
    project_config: ProjectConfig

    def __init__(self, root: Path, options: Options) -> None:
        self.root, self.options = root, options
        self.adapter: Any = None
        self.manifest: Any = None
        self.graph: Any = None
        self.project_graph: ProjectGraph | None = None
        self._wrap_node = NodeCache(Node)
        self.parse_warnings: list[str] = []
        self.saved_outcomes: tuple[Any, dict[str, Any]] = None, {}
        self._environment: dict[str, str] | None = None
        self._dotenv: dict[str, str] = {}
        self._dotenv_files = FileWatcher(lambda: stamp_files(list_dotenv_paths(root)))
        self._address: Any = None
        self._packages = root / "dbt_packages"
        self._profile_files: list[Path] = []
        self._settings = FileWatcher(lambda: stamp_files(self._settings_files()))
        self._directories: set[str] = set()
        self._sources = FileWatcher(lambda: stamp_files(list_source_files(self._directories)))
        self._unparsed: set[str] = set()
        self._needs_dbt = True
        self._flags: dict[tuple[str, ...], Any] = {}
        self._states: dict[Path, tuple[Any, Any]] = {}
        self._depth = 0

    def _settings_files(self) -> list[Path]:
        own = [self.root / name for name in _SETTINGS_FILES]
        packages = self._packages.glob(f"*/{PROJECT_FILE}")
        return [*own, *self._profile_files, *packages, Path.home() / ".dbt/user_settings.yml"]

    def activate_globals(
        self, flags: Any = None, adapter: Any = None
    ) -> AbstractContextManager[Events]:
        """Point dbt's globals and the environment at this project."""
        return override_dbt_globals(self._dotenv, flags, adapter)

    def refresh_target(self) -> None:
        """Notice a change of profile, project file or environment. Parses nothing."""
        with LOCK:
            if self._depth:
                return
            require_working_directory()
            environment = get_process_environment()
            if self._dotenv_files.poll_changes() or environment != self._environment:
                self._environment = None
                with translate_errors(self.root):
                    self._dotenv = read_dotenv(self.root)
                with self.activate_globals():
                    self._profile_files = list_profile_files(self.root, self.options)
            if not self._settings.poll_changes() and environment == self._environment:
                return
            self._environment = self.adapter = None
            if not (self.root / PROJECT_FILE).exists():
                raise WorkbenchError(
                    f"{self.root} holds no dbt project now. Open it where it went."
                )
            with self.activate_globals(), translate_errors(self.root):
                target = load_target(self.root, self.options)
            if target != getattr(self, "target", None):
                self.target, self.manifest = target, None
                self.warehouse = Warehouse(target.get_output, read_only=target.read_only)
            self._environment = environment
            self._flags.clear()

    def refresh_config(self, words: Sequence[str] = _PARSE) -> None:
        with LOCK:
            if self._depth:
                return
            self.refresh_target()
            address = self.target.get_output()
            if self.adapter is None or address != self._address:
                self._load_config(self.get_flags(words))
                self._address = address

    def refresh_graph(self, words: Sequence[str] = _PARSE) -> ProjectGraph:
        """The project, current with the disk. What has changed is parsed as that command would."""
        with LOCK:
            if (
                self._depth and self.project_graph is not None
            ):  # A running command keeps its project.
                return self.project_graph
            self.refresh_config(words)
            self._unparsed |= self._sources.poll_changes()
            # dbt checks the project at each start, and these flags ask for that or for more.
            self._needs_dbt |= any(word.startswith(_RECHECKING) for word in words)
            if self._unparsed or self._needs_dbt:
                self._restore_vars()
                with self.activate_globals(self.get_flags(words), self.adapter) as events:
                    with translate_errors(self.root, self.manifest):
                        self._parse_changes()
                    self.parse_warnings = events.warnings
            assert self.project_graph is not None
            return self.project_graph

    def _load_config(self, asking: Any) -> None:
        flags = self.get_flags(
            _PARSE
        )  # The config outlives the command, so it takes little from it.
        for name in ("version_check", "warn_error", "warn_error_options"):
            set_flag(flags, name, getattr(asking, name))
        with self.activate_globals(flags), translate_errors(self.root):
            profile = self.target.build_dbt_profile()
            project = load_project(str(self.root), flags.VERSION_CHECK, profile, flags.VARS, True)
            set_up_plugin_manager(project.project_name)
            config = RuntimeConfig.from_parts(project, profile, flags)
            adapter = ClickHouseAdapterOnDemand(config, threading)  # It only takes locks.
            FACTORY.adapters["clickhouse"] = adapter
            adapter.connections.attach_target(self.target, self.warehouse)
            adapter.set_macro_context_generator(generate_runtime_macro_context)
            self._packages = self.root / config.packages_install_path
            self._directories = {
                os.path.join(package.project_root, folder)  # noqa: PTH118 - as dbt spells it
                for package in config.load_dependencies().values()
                if package.project_name not in ("dbt", "dbt_clickhouse")
                for kind in ("all_source", "docs", "test", "osi")
                for folder in getattr(package, f"{kind}_paths")
            }
        self.writer = ManifestWriter(Path(config.project_target_path))
        self._for_jinja = NodeCache(lambda node: pickle.dumps(node.to_dict(omit_none=False)))
        packages = config.load_dependencies().values()
        self._vars = pickle.dumps((config.cli_vars, [package.vars for package in packages]))
        project_vars = deepcopy(config.vars.to_dict())
        self.project_config = ProjectConfig(
            config.project_name,
            [self.root / directory for directory in config.model_paths],
            Path(config.project_target_path),
            project_vars
            | (project_vars.get(config.project_name) or {})
            | deepcopy(config.cli_vars),
        )
        self.adapter, self._needs_dbt = adapter, True

    def _restore_vars(self) -> None:
        """A template can append to a var."""
        config = self.adapter.config
        config.cli_vars, saved = pickle.loads(self._vars)
        for package, values in zip(config.load_dependencies().values(), saved, strict=True):
            package.vars = values

    def _parse_changes(self) -> None:
        config = self.adapter.config
        try:
            if self._needs_dbt or self.manifest is None:
                raise FullParseRequiredError
            self.manifest = reparse_files(config, self.manifest, self.graph, self._unparsed)
        except FullParseRequiredError:
            report_progress("Parsing the project")
            kept, self.manifest, self._needs_dbt = self.manifest, None, True
            self.manifest, self.graph = parse_project(config, self.adapter, kept, self._unparsed)
        self._unparsed, self._needs_dbt = set(), False
        self.project_graph = ProjectGraph(self.manifest, self.project_config, self._wrap_node)

    def take_warnings(self) -> list[str]:
        """What the last parse warned of. It is told once."""
        taken, self.parse_warnings = self.parse_warnings, []
        return taken

    def get_flags(self, words: Sequence[str]) -> Any:
        """dbt's flags for a command, with the options that hold for every verb."""
        key = tuple(words)
        if key not in self._flags:
            profiles = next((f.parent for f in self._profile_files if f.exists()), self.root)
            located = Options(project_dir=str(self.root), profiles_dir=str(profiles))
            shared = self.options.merge_with(located).to_flags().values()
            with self.activate_globals(), translate_errors(self.root):
                flags = parse_flags([*words, *shared])
            # A --sample counts back from now, and a macro can change its --args.
            if getattr(flags, "sample", None) or getattr(flags, "args", None):
                return flags
            if len(self._flags) > 100:
                self._flags.clear()
            self._flags[key] = flags
        return copy(self._flags[key])

    @contextmanager
    def pin_snapshot(self, words: Sequence[str] = _PARSE) -> Iterator[None]:
        """Look at the disk once, and keep that project until the block ends."""
        with LOCK:
            if not self._depth:
                reset_invocation_id()
                set_selected_resources(set())
                self.refresh_graph(words)
                self._restore_vars()
                self.adapter.connections.reset_command_state()
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1

    @contextmanager
    def open_command(self, words: Sequence[str]) -> Iterator[tuple[Any, Events]]:
        """A current manifest that dbt may work on, with dbt's globals set for this command."""
        with self.pin_snapshot(words):
            adapter, manifest = self.adapter, fork_manifest(self.manifest)
            attach_jinja_graph(manifest, self.manifest, self._for_jinja)
            with (
                self.activate_globals(self.get_flags(words), adapter) as events,
                translate_errors(self.root, manifest),
            ):
                adapter.set_macro_resolver(manifest)
                adapter.forget_relations()
                try:
                    yield manifest, events
                finally:
                    adapter.cleanup_connections()

    def load_state(self, folder: Path | None) -> Any:
        """The artifacts of another run, read again only when they change."""
        if folder is None:
            return None
        target_path = Path(self.adapter.config.target_path)
        names = ("manifest.json", "run_results.json", "sources.json")
        files = [*(self.root / folder / name for name in names), self.root / target_path / names[2]]
        stamps = stamp_files(files)
        if not (self.root / folder).is_dir():
            raise WorkbenchError(f"There is no folder {self.root / folder} to take --state from.")
        if folder not in self._states or self._states[folder][0] != stamps:
            with translate_artifact_errors(self.root / folder):
                self._states[folder] = stamps, PreviousState(folder, target_path, self.root)
        return self._states[folder][1]
