"""The `workbench` command: run a verb, print its result, and return the exit code."""

import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from workbench import commands
from workbench.cli import daemon
from workbench.commands.invocation import Interface, Invocation
from workbench.displayable import BackgroundJob, Displayable, ExitCode
from workbench.errors import Interrupted, WorkbenchError
from workbench.gc_tuning import GC_THRESHOLD
from workbench.progress import Progress, listen_to_progress
from workbench.wording import in_terminal

if TYPE_CHECKING:
    from workbench.api import Workbench
    from workbench.dbt_runtime import Options


class _ProgressLine:
    """Rewrites one line of a terminal, or appends a line to a log every 10 s."""

    def __init__(self) -> None:
        self._is_tty = sys.stderr.isatty()
        self._shown_at = time.monotonic()

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() - self._shown_at > (0.1 if self._is_tty else 10):
            self._shown_at = time.monotonic()
            percentage = f"{progress.done / progress.total:4.0%} " if progress.total else ""
            self.clear_line()
            end = "" if self._is_tty else "\n"
            print(percentage + progress.label, end=end, file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if self._is_tty:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@lru_cache(maxsize=2)
def _get_cached_workbench(options: Options) -> Workbench:
    from workbench.api import Workbench
    from workbench.dbt_runtime import Project

    return Workbench.from_project(Project(options))


def _open_workbench(options: Options) -> Workbench:
    from workbench.dbt_runtime import Options, find_project

    wb = _get_cached_workbench(replace(options, project_dir=str(find_project(options.project_dir))))
    wb.project.forget_runs()  # Stock dbt, or another terminal, may have run since.
    return wb.with_options(Options(vars=options.vars))


def _run_with_progress(words: Sequence[str]) -> object:
    progress_line = _ProgressLine()
    try:
        with listen_to_progress(progress_line):
            return commands.run_verb(words, Invocation(Interface.TERMINAL, _open_workbench))
    finally:
        progress_line.clear_line()


def _print_value(value: object) -> ExitCode:
    """Wait for a background job, print the verb's value, and return its exit code."""
    if isinstance(value, BackgroundJob):
        print(value, flush=True)
        try:
            value.wait()
        except KeyboardInterrupt:
            value.stop()
    if (pandas := sys.modules.get("pandas")) and type(value) is pandas.DataFrame:
        from workbench.clickhouse.notes import add_notes

        value = add_notes(value)
    if isinstance(value, Displayable):
        value.print_to_terminal()
        return value.get_exit_code()
    if value is not None:
        print(value)
    return ExitCode.SUCCESS


def _run_command(words: Sequence[str]) -> int:
    # A scheduler's SIGTERM cancels queries and flushes feeds, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    in_terminal.set(True)
    try:
        exit_code = _print_value(_run_with_progress(words))
        sys.stdout.flush()
        return exit_code
    except BrokenPipeError:  # The reader, such as `head`, has exited.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return ExitCode.BROKEN_PIPE
    except Interrupted as interrupt:
        print(interrupt.result, flush=True)
        print(interrupt, file=sys.stderr)
        raise
    except WorkbenchError as error:
        if error.result is not None and error.result.nodes:
            print(error.result)
        print(f"Error: {error}", file=sys.stderr)
        return ExitCode.FAILURE


def main() -> int:
    words = sys.argv[1:] or ["help"]
    if words[0] == "--version":
        from importlib.metadata import version

        print(f"workbench {version('dbt-workbench')}")
        return ExitCode.SUCCESS
    if words[0] in ("--help", "-h"):
        words = ["help"]
    gc.set_threshold(GC_THRESHOLD)
    try:
        uses_daemon = commands.uses_project(words) and words[0] != "help"
        exit_code = daemon.run_in_daemon(words, __name__) if uses_daemon else None
        exit_code = _run_command(words) if exit_code is None else exit_code
    except KeyboardInterrupt:
        exit_code = ExitCode.INTERRUPTED
    gc.freeze()
    if exit_code == ExitCode.INTERRUPTED and os.isatty(0):
        # A shell leaves a loop only if its command is killed by SIGINT, which this causes.
        sys.excepthook = lambda *_: None
        raise KeyboardInterrupt
    return exit_code


if __name__ == "__main__":  # the daemon's entry point
    gc.set_threshold(GC_THRESHOLD)
    daemon.serve_commands(_run_command, is_last=lambda words: words[0] == "stop")
