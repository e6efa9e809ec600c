"""Data tests, source freshness and reconcile, repeated in the background."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.dbt_runtime import Project
from workbench.displayable import BackgroundJob, ExitCode
from workbench.errors import WorkbenchError
from workbench.monitoring.watch.checks import Check, Outcome, list_checks
from workbench.monitoring.watch.rounds import (
    CheckResult,
    Round,
    fetch_last_states,
    get_results_table,
    record_round,
)
from workbench.progress import report_progress
from workbench.streaming.reconcile.recent import compute_cutoff
from workbench.times import Duration, parse_duration
from workbench.wording import format_count

if TYPE_CHECKING:
    import pandas as pd

_DISCOVERY_CHECK_ID = "watch"
_running: dict[tuple[Path, str, str | None, str | None], Watch] = {}


class Watch(BackgroundJob):
    """A running watch. `latest` is its last round, or None during the first."""

    _view = "watch"

    def __init__(
        self, project: Project, select: str | None, every: Duration, recent: Duration | None
    ) -> None:
        self._seconds = parse_duration(every, "--every").total_seconds()
        if not self._seconds:
            raise WorkbenchError("--every must be longer than zero. --once runs a single round.")
        self._project, self._select, self._recent = project, select, recent
        self._warehouse, self._name = project.warehouse, project.config.name
        # A mistake in the call is raised here, not shown in the background.
        if not (count := len(self._list_checks())):
            raise WorkbenchError(
                f"Nothing to watch: {select or 'the project'} has no data test, "
                "source freshness or materialized view."
            )
        checks = format_count(count, "check")
        self._title = f"{checks} on {project.target.name}, every {self._seconds:g} s"
        self._states = fetch_last_states(self._warehouse, self._name)
        self.latest: Round | None = None
        self.rounds = 0
        self.listeners: list[Callable[[Watch], None]] = []  # called after each round, and on stop
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="workbench-watch", daemon=True)

    @property
    def running(self) -> bool:
        return not self._stopping.is_set()

    @property
    def success(self) -> bool:
        return self.latest is None or self.latest.success

    @property
    def headline(self) -> str:
        return f"{'Watching' if self.running else 'Stopped watching'} {self._title}"

    def stop(self, wait: bool = True) -> None:
        """Start no further check, and wait for the running one if `wait` is set."""
        self._stopping.set()
        if wait and threading.current_thread() is not self._thread:
            self._thread.join()

    def wait(self) -> None:
        """Block until it is stopped."""
        self._stopping.wait()

    def to_frame(self) -> pd.DataFrame:
        return (self.latest or Round(datetime.now(UTC), [])).to_frame()

    def get_exit_code(self) -> ExitCode:
        return ExitCode.from_outcome(self.success)

    def _run_loop(self) -> None:
        try:
            while self.running:
                started = time.monotonic()
                self._run_round()
                self._notify_listeners()
                elapsed = time.monotonic() - started
                # Pause even after a slow round, so that feeds and cells can take the locks.
                self._stopping.wait(max(self._seconds - elapsed, min(self._seconds, elapsed)))
        finally:
            self._stopping.set()
            self._notify_listeners()

    def _notify_listeners(self) -> None:
        for listener in list(self.listeners):
            listener(self)

    def _list_checks(self) -> list[Check]:
        if self._project.warehouse is not self._warehouse:
            raise WorkbenchError("The target changed since this watch began. Start it again.")
        return list(
            list_checks(self._project, self._select, compute_cutoff(self._warehouse, self._recent))
        )

    def _run_round(self) -> Round:
        round_ = Round(datetime.now(UTC), [])
        try:
            planned = self._list_checks()
        except WorkbenchError as error:  # a half-saved file, or an unreachable warehouse
            failure = Outcome("error", message=str(error))
            planned = [
                Check(
                    _DISCOVERY_CHECK_ID, "finding the checks", _DISCOVERY_CHECK_ID, lambda: failure
                )
            ]
        for done, check in enumerate(planned):
            if not self.running:
                return round_
            report_progress(f"Checking {check.name}", done, len(planned))
            round_.results.append(self._run_check(check, round_.checked_at))
        if not any(check.id == _DISCOVERY_CHECK_ID for check in planned):
            self._states.pop(_DISCOVERY_CHECK_ID, None)
        try:
            if self._warehouse.read_only:
                round_.notes.append("Not recorded, as this target is read-only until it is named.")
            else:
                record_round(self._warehouse, self._name, round_)
        except WorkbenchError as error:
            round_.notes.append(
                f"Not recorded in {get_results_table(self._warehouse).label}: {error}"
            )
        self.latest, self.rounds = round_, self.rounds + 1
        return round_

    def _run_check(self, check: Check, now: datetime) -> CheckResult:
        started = time.perf_counter()
        try:
            outcome = check.run()
        except WorkbenchError as error:
            outcome = Outcome("error", message=str(error))
        state, since = self._states.get(check.id, ("", now))
        self._states[check.id] = outcome.state, since if state == outcome.state else now
        return CheckResult(check, outcome, self._states[check.id][1], time.perf_counter() - started)


def list_running_watches(root: Path) -> list[Watch]:
    """This process's watches on a project."""
    return [watch for key, watch in _running.items() if key[0] == root and watch.running]


def start_watch(
    project: Project,
    select: str | None = None,
    every: Duration = "30s",
    *,
    recent: Duration | None = None,
    once: bool = False,
) -> Watch | Round:
    """Start watching, in place of any watch on the same selection. `once` gives one round."""
    started = Watch(project, select, every, recent)
    if once:
        return started._run_round()
    key = project.root, project.target.name, project.options.vars, select
    if earlier := _running.get(key):
        earlier.stop(wait=False)
    _running[key] = started
    started._thread.start()
    return started
