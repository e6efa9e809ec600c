"""Keeps dbt warm between the commands typed in one terminal, as a kernel does between cells.

The command hands its words and its standard streams to a background process, which runs them.
That process listens only while it is idle, so a command that finds none starts its own.
"""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

IDLE_SECONDS = 900
_POLL_SECONDS = 2
_STREAMS = (0, 1, 2)
_ACCEPTED = b"+"
_SHELL_VARIABLES = {"_", "OLDPWD", "SHLVL"}


def run_in_daemon(words: Sequence[str], module: str) -> int | None:
    """Return the exit code, or None if the command should run in this process.

    `module` calls `serve_commands` when it is run.
    """
    at_terminal = os.isatty(0) and os.isatty(2)
    is_enabled = os.environ.get("WORKBENCH_WARM", "1" if at_terminal else "0") == "1"
    # A path such as /dev/fd/63, from the shell's <(...), means nothing in another process.
    if (
        not is_enabled
        or sys.platform == "win32"
        or any("/dev/" in w or "/proc/" in w for w in words)
    ):
        return None
    try:
        connection = _send_command(words, module)
    except OSError:
        return None

    def forward_interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait.
        connection.shutdown(socket.SHUT_WR)

    signal.signal(signal.SIGINT, forward_interrupt)
    signal.signal(signal.SIGTERM, forward_interrupt)
    if code := connection.recv(1):
        return code[0]
    print("Error: the process that ran the command was killed.", file=sys.stderr)
    return 1


def _send_command(words: Sequence[str], module: str) -> socket.socket:
    """Return a socket to a daemon that has accepted the command."""
    request = json.dumps([_compute_environment_hash(), words]).encode() + b"\n"
    path, connection = _get_socket_directory() / str(os.getsid(0)), socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        connection.connect(str(path))
        return _send_request(connection, request)
    connection.close()
    path.unlink(missing_ok=True)
    connection, daemon_end = socket.socketpair()
    with daemon_end:
        subprocess.Popen(
            [sys.executable, "-Pm", module, path],
            stdin=daemon_end.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return _send_request(connection, request)


def _get_socket_directory() -> Path:
    """It must be private: a process that listens there receives the terminal's streams."""
    directory = Path(tempfile.gettempdir(), f"workbench-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    if (stat := directory.lstat()).st_uid != os.getuid() or stat.st_mode & 0o077:
        raise PermissionError(directory)
    return directory


def _send_request(connection: socket.socket, request: bytes) -> socket.socket:
    socket.send_fds(connection, [b"."], _STREAMS)
    connection.sendall(request)
    if connection.recv(1) != _ACCEPTED:
        raise ConnectionRefusedError
    return connection


def _compute_environment_hash() -> str:
    """Hash what a process inherits at startup. A daemon with another hash must not be reused."""
    os.umask(umask := os.umask(0o077))
    environment = sorted(item for item in os.environ.items() if item[0] not in _SHELL_VARIABLES)
    code = [*map(Path, sys.path), *Path(__file__).parent.parent.rglob("*.py")]
    installed = [path.stat().st_mtime_ns for path in code if path.exists()]
    inputs = sys.executable, Path.cwd(), Path().stat().st_ino, umask, environment, installed
    return hashlib.sha256(ascii(inputs).encode()).hexdigest()


def serve_commands(run: Callable[[list[str]], int], is_last: Callable[[list[str]], bool]) -> None:
    """Run commands until the terminal closes, or until one is interrupted or crashes."""
    path = Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    connection: socket.socket | None = socket.socket(fileno=os.dup(0))
    null_device, initial_hash = os.open(os.devnull, os.O_RDWR), None
    os.dup2(null_device, 0)
    while connection:
        with connection, socket.socket(socket.AF_UNIX) as listener:
            streams = socket.recv_fds(connection, 1, len(_STREAMS))[1]
            environment_hash, words = json.loads(connection.makefile().readline())
            if environment_hash != (initial_hash := initial_hash or environment_hash):
                return
            connection.sendall(_ACCEPTED)
            for client_fd, own_fd in zip(streams, _STREAMS, strict=True):
                os.dup2(client_fd, own_fd)
                os.close(client_fd)
            code, is_reusable = _run_for_client(connection, run, words)
            for stream in _STREAMS:
                os.dup2(null_device, stream)
            # Before the answer, so that the shell's next command finds us.
            keeps_running = is_reusable and not is_last(words) and _start_listening(listener, path)
            with suppress(OSError):
                connection.sendall(bytes([code]))
            connection = _accept_client(listener, path) if keeps_running else None


def _run_for_client(
    connection: socket.socket, run: Callable[[list[str]], int], words: list[str]
) -> tuple[int, bool]:
    """The exit code, and whether the daemon is reusable. A disconnect interrupts the command."""
    running, disconnected = threading.Event(), threading.Event()

    def wait_for_disconnect() -> None:
        with suppress(OSError):
            connection.recv(1)
        disconnected.set()
        if running.is_set():
            os.kill(os.getpid(), signal.SIGINT)

    running.set()
    try:
        threading.Thread(target=wait_for_disconnect, daemon=True).start()
        return run(words), not disconnected.is_set()
    except KeyboardInterrupt:
        return 130, False
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1, False
    finally:
        running.clear()


def _start_listening(listener: socket.socket, path: Path) -> bool:
    """False if another process of this terminal is there already."""
    try:
        listener.bind(str(path))
    except OSError:
        return False
    listener.listen()
    listener.settimeout(_POLL_SECONDS)
    return True


def _accept_client(listener: socket.socket, path: Path) -> socket.socket | None:
    import psutil

    try:
        for _ in range(IDLE_SECONDS // _POLL_SECONDS):
            with suppress(TimeoutError):
                return listener.accept()[0]
            if not psutil.pid_exists(int(path.name)):  # The session's leader is the shell.
                break
        return None
    finally:
        path.unlink(missing_ok=True)
