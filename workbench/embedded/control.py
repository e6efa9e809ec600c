"""Start, find and stop a project's warehouse process, from any other process."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from workbench.embedded.data_directory import (
    LOG_FILE,
    READY,
    Address,
    DataDirectory,
    describe_os_error,
)
from workbench.errors import WorkbenchError

START_TIMEOUT_SECONDS = 120
STOP_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Status:
    pid: int
    port: int


def ensure_running(project_dir: Path) -> Address:
    """The address of the project's warehouse, which is started if need be."""
    directory = DataDirectory(project_dir)
    with _translate_os_errors(directory):
        for _ in _poll_until_timeout(START_TIMEOUT_SECONDS):
            if directory.read_serving_pid() and (address := directory.read_address()):
                return address
            _start_process(directory)
    raise _make_start_error(
        directory,
        f"Timed out after {START_TIMEOUT_SECONDS} s waiting for the directory lock, which another "
        "process holds. Stop that process.",
    )


def get_status(project_dir: Path) -> Status | None:
    directory = DataDirectory(project_dir)
    with _translate_os_errors(directory):
        if not ((pid := directory.read_serving_pid()) and (address := directory.read_address())):
            return None
        return Status(pid, address.port)


def stop_server(project_dir: Path) -> bool:
    """Stop the warehouse and wait for it to exit. False if none was running."""
    if sys.platform == "win32":
        return False
    directory = DataDirectory(project_dir)
    pid = None
    with _translate_os_errors(directory), suppress(FileNotFoundError, ProcessLookupError):
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            for _ in _poll_until_timeout(STOP_TIMEOUT_SECONDS):
                if (lock_descriptor := directory.try_lock()) is not None:
                    os.close(lock_descriptor)
                    return pid is not None
                serving = directory.read_serving_pid()
                if pid and serving not in (None, pid):
                    return True  # another client has already started the next one
                if pid := pid or serving:
                    os.kill(pid, signal_number)
    return pid is not None


def _start_process(directory: DataDirectory) -> None:
    """Start the process and pass it the directory lock, unless another process holds that."""
    if sys.platform == "win32" or not find_spec("chdb"):
        raise _make_start_error(
            directory, "chDB needs Linux or macOS. Use WSL, or a ClickHouse server."
        )
    directory.path.mkdir(0o700, exist_ok=True)
    if (lock_descriptor := directory.try_lock()) is None:
        return
    try:
        process = subprocess.Popen(
            [sys.executable, "-Pm", __package__, directory.path.parent, str(lock_descriptor)],
            env=os.environ | {"TZ": "UTC"},  # the engine would bucket times in the host's zone
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock_descriptor],
            start_new_session=True,
        )
    finally:
        os.close(lock_descriptor)
    output = process.communicate()[0].decode(errors="replace").strip()
    first, _, warnings = output.partition("\n")
    if first != READY:
        raise _make_start_error(directory, output or f"It crashed: see {LOG_FILE} there.")
    if warnings:
        raise WorkbenchError(f"{warnings}\nThe warehouse is running now, and says this only once.")


def _poll_until_timeout(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
        time.sleep(0.005)


@contextmanager
def _translate_os_errors(directory: DataDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _make_start_error(directory, describe_os_error(error)) from None


def _make_start_error(directory: DataDirectory, reason: str) -> WorkbenchError:
    return WorkbenchError(f"The embedded warehouse cannot run in {directory.path}. {reason}")
