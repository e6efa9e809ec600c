"""dbt's process-wide state, set for one call at a time and then restored."""

import csv
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click
from dbt.adapters.factory import FACTORY
from dbt.cli.flags import Flags, args_to_context
from dbt.cli.requires import _cross_propagate_engine_env_vars
from dbt.flags import get_flags, set_flags
from dbt_common import ui
from dbt_common.clients import jinja
from dbt_common.clients.system import get_env
from dbt_common.context import _INVOCATION_CONTEXT_VAR, InvocationContext
from dbt_common.events import functions
from dbt_common.events.base_types import BaseEvent, EventLevel
from dbt_common.events.event_manager import EventManager
from dbt_common.events.event_manager_client import ctx_set_event_manager, get_event_manager

from dbt import tracking
from workbench.clickhouse.connection import silence_driver_log
from workbench.dbt_runtime.environment import overlay_environment
from workbench.dbt_runtime.patches import apply_patches
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.gc_tuning import raise_gc_threshold

LOCK = threading.RLock()

# What `Flags.set_common_global_flags` sets.
_COMMON_SETTINGS = (
    *((ui, "PRINTER_WIDTH"), (ui, "USE_COLOR"), (jinja, "MACRO_DEBUGGING")),
    *((functions, "WARN_ERROR"), (functions, "WARN_ERROR_OPTIONS")),
)
_LEVELS = ("debug", "test", "info", "warn", "error", "none")
_PRINTED = {"PrintEvent", "JinjaLogInfo", "ShowNode", "CompiledNode", "CatalogWritten"}
_ADAPTER_CHATTER = "on_schema_change strategy for"
_CAUSES = {"RunningOperationCaughtError", "RunningOperationUncaughtError", "GenericExceptionOnRun"}
# These repeat what the result table says.
_NOT_WARNINGS = {
    "LogTestResult",
    "RunResultWarning",
    "RunResultWarningMessage",
    "LogFreshnessResult",
}


class Events(EventManager):
    """Keeps what a user should read, and drops debug events unless a log asks for them."""

    def __init__(self) -> None:
        super().__init__()
        self.log_level = "error"
        self.printed: list[str] = []
        self.warnings: list[str] = []
        self.unmatched: list[str] = []
        self.validation_errors: list[str] = []  # which dbt's exception only summarizes
        self.causes: dict[str, str] = {}  # of failures that a node's result does not explain

    def fire_event(
        self,
        e: BaseEvent,
        level: EventLevel | None = None,
        node: Any = None,
        force_warn_or_error_handling: bool = False,
    ) -> None:
        severity, name = level or e.level_tag(), type(e).__name__
        if severity == EventLevel.WARN:
            super().fire_event(e, level, node, force_warn_or_error_handling)
            if name == "NoNodesForSelectionCriteria":
                self.unmatched.append(e.spec_raw)
            if name not in _NOT_WARNINGS and not self.warn_error_options.silenced(e):
                self.warnings.append(e.message())
        elif self.loggers and _LEVELS.index(severity) >= _LEVELS.index(self.log_level):
            super().fire_event(e, level, node, force_warn_or_error_handling)
        if name == "SemanticValidationFailure" and severity == EventLevel.ERROR:
            self.validation_errors.append(e.msg)
        if name in _CAUSES:
            self.causes.setdefault(getattr(e, "unique_id", ""), e.exc)
        if name in _PRINTED and not e.message().startswith(_ADAPTER_CHATTER):
            self.printed.append(e.message())


@contextmanager
def override_dbt_globals(
    dotenv: Mapping[str, str], flags: Any = None, adapter: Any = None
) -> Iterator[Events]:
    """Point dbt's globals at one project. Calls may nest."""
    with (
        LOCK,
        raise_gc_threshold(),
        apply_patches(),
        silence_driver_log(),
        overlay_environment(dotenv),
    ):
        environment = get_env()
        _cross_propagate_engine_env_vars(environment)
        context = InvocationContext(environment)
        context.uses_adapter("clickhouse")
        token = _INVOCATION_CONTEXT_VAR.set(context)
        before = get_flags(), get_event_manager(), FACTORY.adapters, tracking.active_user
        settings = [(module, name, getattr(module, name)) for module, name in _COMMON_SETTINGS]
        field_size_limit = csv.field_size_limit()  # agate raises it to read a seed.
        config_flags = adapter and adapter.config.args
        events = Events()
        try:
            tracking.do_not_track()
            ctx_set_event_manager(events)
            FACTORY.adapters = {"clickhouse": adapter} if adapter else {}
            if flags:
                set_flags(flags)
                flags.set_common_global_flags()
                events.require_warn_or_error_handling = (
                    flags.require_all_warnings_handled_by_warn_error
                )
            if adapter:
                adapter.config.args = flags
            yield events
        finally:
            if adapter:
                adapter.config.args = config_flags
            for module, name, value in settings:
                setattr(module, name, value)
            csv.field_size_limit(field_size_limit)
            set_flags(before[0])
            ctx_set_event_manager(before[1])
            FACTORY.adapters, tracking.active_user = before[2:]
            _INVOCATION_CONTEXT_VAR.reset(token)


def parse_flags(words: Sequence[str]) -> Any:
    """dbt's own reading of a command line."""
    try:
        context = args_to_context(list(words))
    except click.NoSuchOption as error:
        known = [name for param in error.ctx.command.params for name in param.opts]  # type: ignore[union-attr]
        raise make_not_found_error("flag", error.option_name, known) from None
    except click.ClickException as error:
        raise WorkbenchError(error.format_message()) from None
    flags = Flags(context)
    if (getattr(flags, "threads", None) or 0) < 0:
        raise WorkbenchError("--threads takes a number of threads, one or more.")
    object.__delattr__(flags, "deprecated_env_var_warnings")
    set_flag(flags, "invocation_command", "dbt " + " ".join(words))
    set_flag(flags, "use_colors", False)
    set_flag(flags, "use_colors_file", False)
    set_flag(flags, "log_level", "none")
    set_flag(flags, "hints_enabled", False)  # A hint is never shown, and would write to ~/.dbt.
    set_flag(flags, "use_v2_parser", False)  # Only the Python parser can update a kept manifest.
    if context.get_parameter_source("log_level_file") == click.core.ParameterSource.DEFAULT:
        set_flag(flags, "log_level_file", "debug" if flags.DEBUG else "warn")
    return flags


def set_flag(flags: Any, name: str, value: Any) -> None:
    object.__setattr__(flags, name, value)
    object.__setattr__(flags, name.upper(), value)
