"""Runs one dbt command line in this process."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any
from warnings import catch_warnings

from dbt.artifacts.schemas.results import RunStatus
from dbt.config.runtime import load_project
from dbt.context.query_header import generate_query_header_context
from dbt.contracts.state import load_result_state
from dbt.events.logging import setup_event_logger
from dbt.events.types import SelectExcludeIgnoredWithSelectorWarning
from dbt_common.events.contextvars import task_contextvars
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.exceptions import env_secrets, scrub_secrets
from dbt_common.invocation import get_invocation_id, reset_invocation_id

from dbt import deprecations
from workbench.dbt_runtime.files import stamp_files
from workbench.dbt_runtime.manifests import clone_node, copy_nodes_into, fork_manifest
from workbench.dbt_runtime.messages import format_error, list_known_names, translate_artifact_errors
from workbench.dbt_runtime.results import UNDONE, NodeResult, Result
from workbench.dbt_runtime.runtime import Events
from workbench.dbt_runtime.selection import CachedGraph
from workbench.dbt_runtime.session import Session
from workbench.dbt_runtime.tasks import CommandGuard, get_task_class
from workbench.errors import Interrupted, WorkbenchError, make_not_found_error
from workbench.wording import format_duration

_WRITING_COMMANDS = ("build", "clone", "run", "run-operation", "seed", "snapshot")


def run_command(
    session: Session, words: Sequence[str], guard: CommandGuard | None, retried: Any = None
) -> Result:
    started = time.perf_counter()
    with session.open_command(words) as (manifest, events):
        config = session.adapter.config
        flags, threads, selectors = config.args, config.threads, config.selectors
        if session.target.read_only and flags.which in _WRITING_COMMANDS:
            name = session.target.name
            raise WorkbenchError(
                f"Target {name!r} is read-only until you name it. To write there, add "
                f"`--target {name}`; to work on this machine, `--target embedded`."
            )
        result = Result(_get_command_name(flags), session.target.name)
        _begin_invocation(session, manifest, events)
        write_json = flags.write_json
        # We write the files. Templates read the flag's other spelling, and see it unchanged.
        vars(flags)["write_json"] = write_json and flags.which == "run-operation"
        config.threads = getattr(flags, "threads", None) or threads
        try:
            if (
                selectors
                and flags.indirect_selection != session.get_flags(["parse"]).indirect_selection
            ):
                config.selectors = _load_selectors(session)
            if flags.which != "parse":
                _execute_task(session, manifest, result, guard, retried, write_json)
            _refuse_mistyped_names(session, flags, events)
        except KeyboardInterrupt:
            if not result.nodes:
                raise
            result.success, result.seconds = False, time.perf_counter() - started
            result.warnings = session.adapter.connections.cancel_failures
            raise Interrupted(result) from None
        finally:
            config.threads, config.selectors = threads, selectors
            # As in dbt, `docs generate --no-compile` leaves the last manifest for the site.
            if write_json and getattr(flags, "compile", True):
                session.writer.write(manifest, session.graph)
        warnings = [*session.take_warnings(), *events.warnings]
        result.output = [scrub_secrets(line, env_secrets()) for line in events.printed]
        result.warnings = [scrub_secrets(line, env_secrets()) for line in dict.fromkeys(warnings)]
    result.seconds = time.perf_counter() - started
    return result


def select_nodes(session: Session, words: Sequence[str]) -> set[str]:
    with session.open_command(["ls", "--resource-type=all", *words]) as (manifest, events):
        task = get_task_class("ls")(session, manifest, None, None)
        task.compile_manifest()
        with task_contextvars(project_root=str(session.root)):
            selected = task.get_node_selector().get_selected(task.get_selection_spec())
        _refuse_mistyped_names(session, task.args, events)
        return selected


def _load_selectors(session: Session) -> Any:
    """dbt writes --indirect-selection into each selector as it reads selectors.yml."""
    config = session.adapter.config
    return load_project(str(session.root), False, config, config.cli_vars).selectors


def _get_command_name(flags: Any) -> str:
    return {"generate": "docs generate", "freshness": "source freshness"}.get(
        flags.which, flags.which
    )


def _begin_invocation(session: Session, manifest: Any, events: Events) -> None:
    """What dbt does at the start of each invocation."""
    config = session.adapter.config
    session.adapter.connections.reset_command_state()
    reset_invocation_id()
    deprecations.reset_deprecations()
    setup_event_logger(config.args)
    for handler in logging.getLogger("file_log").handlers:
        # On a full disk, each line that cannot be logged would print a traceback.
        vars(handler)["handleError"] = lambda record: None
    events.log_level = config.args.log_level_file
    if getattr(config.args, "selector", None) and (config.args.select or config.args.exclude):
        events.fire_event(SelectExcludeIgnoredWithSelectorWarning())
    manifest.metadata = clone_node(manifest.metadata)
    manifest.metadata.invocation_id = get_invocation_id()
    session.adapter.connections.set_query_header(generate_query_header_context(config, manifest))
    Path(config.project_target_path).mkdir(parents=True, exist_ok=True)


def _execute_task(
    session: Session,
    manifest: Any,
    result: Result,
    guard: CommandGuard | None,
    retried: Any,
    write: bool,
) -> None:
    config = session.adapter.config
    flags = config.args
    if flags.which == "run-operation":
        if flags.sql:  # Compiling it adds a node, and writes to the ephemeral models that it reads.
            manifest = fork_manifest(manifest)
            copy_nodes_into(
                manifest, [key for key, node in manifest.nodes.items() if node.is_ephemeral_model]
            )
        task = get_task_class(flags.which)(flags, config, manifest)
        task.compile_manifest = lambda: setattr(task, "graph", CachedGraph(session.graph, manifest))
        _collect_results(session, task, task.run(), result)
        return
    if getattr(flags, "inline_direct", None):
        from dbt.task.show import ShowTaskDirect

        ShowTaskDirect(flags, config).run()
        return
    task = get_task_class(flags.which)(session, manifest, result, guard)
    task.check_selection = partial(_refuse_mistyped_names, session, flags, get_event_manager())
    if retried:
        retried(task)
    if flags.which == "generate":
        # On an empty warehouse, agate would warn of each column of the catalog.
        task.guarded.enter_context(catch_warnings(action="ignore", category=RuntimeWarning))
    try:
        with task.guarded:
            try:
                _collect_results(session, task, task.run(), result)
            except KeyboardInterrupt:
                if task.interrupted:
                    _collect_results(session, task, task.last_result, result)
                raise
    finally:
        if write and task.last_result is not None:
            _write_results(task, result)


def _write_results(task: Any, result: Result) -> None:
    artifact = task.last_result
    undone = {node.unique_id for node in result.nodes if node.status == UNDONE}
    for item in artifact.results if undone else ():
        if item.node.unique_id in undone:
            item.status, item.message = RunStatus.Skipped, "Undone with its stream."
    if hasattr(artifact, "args"):
        artifact.args["write_json"] = True
    artifact.write(task.result_path())


def _collect_results(session: Session, task: Any, outcome: Any, result: Result) -> None:
    result.success = bool(task.interpret_results(outcome))
    if result.command in ("ls", "list"):
        selected = task._iterate_selected_nodes() if outcome else ()
        result.nodes = [NodeResult(node.unique_id, "selected") for node in selected]
    elif result.command == "docs generate":
        result.errors += [format_error(error, session.root) for error in outcome.errors or ()]
    else:
        nodes = [convert_node_result(session, item) for item in outcome.results if item]
        statuses = getattr(task, "interrupted", {})
        result.nodes = [
            replace(node, status=statuses[node.unique_id], message="")
            if node.unique_id in statuses
            else node
            for node in nodes
        ]


def convert_node_result(session: Session, item: Any) -> NodeResult:
    """From dbt's result for a node, live or read back from `run_results.json`."""
    node = getattr(item, "node", None)
    unique_id = node.unique_id if node else item.unique_id
    message = str(item.message or "")
    if item.status in ("error", "runtime error", "partial success"):
        if message in ("", "ERROR") or item.status == "partial success":
            causes = get_event_manager().causes
            message = causes.get(unique_id) or causes.get("") or message
        message = format_error(message, session.root, getattr(node, "original_file_path", None))
    elif hasattr(item, "age"):
        message = f"newest row is {format_duration(item.age)} old"
    times = [
        t.replace(tzinfo=UTC) for s in item.timing for t in (s.started_at, s.completed_at) if t
    ]
    return NodeResult(
        unique_id=unique_id,
        status=str(item.status),
        seconds=item.execution_time,
        message="" if message == "OK" else re.sub(r"\x1b\[[\d;]*m", "", message).strip(),
        started_at=min(times, default=None),
        finished_at=max(times, default=None),
        thread=item.thread_id,
        query_ids=tuple(session.adapter.connections.query_ids.get(unique_id, ())) if node else (),
    )


def _refuse_mistyped_names(session: Session, flags: Any, events: Events) -> None:
    """dbt only warns, and "Run All" would carry on as if the model had been built."""
    selected = " ".join(getattr(flags, "select", None) or ()).replace(",", " ").split()
    for criterion in events.unmatched:
        name = re.fullmatch(r"(?:@|\d*\+)?(\w+)(?:\+\d*)?", criterion)
        if (
            name
            and criterion in selected
            and not session.manifest.disabled_lookup.find(name[1], None)
        ):
            raise make_not_found_error(
                "model", name[1], list_known_names(session.manifest, session.root)
            )


def load_run_results(session: Session, directory: Path | None = None) -> Any:
    target_path = session.adapter.config.target_path
    with translate_artifact_errors(
        file := session.root / (directory or target_path) / "run_results.json"
    ):
        return load_result_state(file)


def load_saved_outcomes(session: Session) -> dict[str, NodeResult]:
    """Each node's outcome in `run_results.json`, if that was a run on this target."""
    with session.pin_snapshot():
        file = Path(session.adapter.config.project_target_path, "run_results.json")
        key = stamp_files([file]), session.target.name
        if session.saved_outcomes[0] != key:
            session.saved_outcomes = key, {}  # A damaged file has none.
            with suppress(WorkbenchError), session.open_command(["parse"]):
                session.saved_outcomes = (
                    key,
                    _convert_saved_results(session, load_run_results(session)),
                )
        return session.saved_outcomes[1]


def _convert_saved_results(session: Session, saved: Any) -> dict[str, NodeResult]:
    if saved is None or saved.args.get("which") in ("compile", "generate", "show"):
        return {}
    if saved.args.get("target", session.target.name) != session.target.name:
        return {}
    return {item.unique_id: convert_node_result(session, item) for item in saved.results}
