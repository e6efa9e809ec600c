"""`retry`, as the last command again on what failed or was skipped."""

from collections.abc import Sequence
from typing import Any

from dbt.cli.flags import command_params

from workbench.dbt_runtime.commands import load_run_results
from workbench.dbt_runtime.session import Session
from workbench.errors import WorkbenchError


def build_retry_command(
    session: Session, words: Sequence[str], vars: str | None
) -> tuple[list[str], Any]:
    """The last run's command line, if it must run again, and what narrows its task.

    `vars` replaces that run's.
    """
    from dbt.task.retry import CMD_DICT, IGNORE_PARENT_FLAGS, RETRYABLE_STATUSES

    with session.open_command(words):
        given = session.adapter.config.args
        previous = load_run_results(session, given.state)
    if previous is None or previous.args.get("which") not in CMD_DICT:
        raise WorkbenchError("There is no earlier run to retry.")
    if (target := previous.args.get("target", session.target.name)) != session.target.name:
        raise WorkbenchError(f"The last run was on {target!r}. Use `retry --target {target}`.")
    skipped = {*IGNORE_PARENT_FLAGS, "show", "target"}
    if not any(previous.args.get("warn_error_options", {}).values()):
        skipped.add("warn_error_options")
    flags = {name: value for name, value in previous.args.items() if name not in skipped}
    overrides = {name: getattr(given, name) for name in ("threads", "warn_error", "defer_state")}
    overrides["vars"] = vars
    flags |= {name: value for name, value in overrides.items() if value}
    statuses = {*RETRYABLE_STATUSES, *(["warn"] if given.warn_error else [])}
    failed = [item for item in previous.results if item.status in statuses]
    if flags["which"] == "run-operation" and not failed:
        return [], None

    def narrow(task: Any) -> None:
        task.only = {i.unique_id for i in failed if not i.unique_id.startswith("operation.")}
        task.batch_map = {
            item.unique_id: item.batch_results
            for item in failed
            if item.batch_results and item.batch_results.successful and item.batch_results.failed
        }
        task.overload_map = {
            item.unique_id: item.overload_results
            for item in failed
            if item.overload_results and item.overload_results.failed
        }
        # A microbatch model counts its batches back from this, and would skip days otherwise.
        then = previous.metadata
        task.original_invocation_started_at = then.invocation_started_at or then.generated_at

    return command_params(CMD_DICT[flags["which"]], flags), narrow
