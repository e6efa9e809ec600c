"""The warehouse process from start to exit."""

import asyncio
import gc
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from workbench.embedded.data_directory import (
    HOST,
    LOG_FILE,
    READY,
    USER,
    Address,
    DataDirectory,
    describe_os_error,
)
from workbench.embedded.engine import VERSION, Engine
from workbench.embedded.server import Server
from workbench.errors import WorkbenchError

IDLE_SECONDS = 4 * 3600
WATCH_SECONDS = 0.5
MAX_REQUESTS = 256


def run_server(
    project_dir: str, lock_descriptor: int, notify_parent: Callable[[str], None]
) -> None:
    directory = DataDirectory(Path(project_dir))
    idle_seconds = float(os.environ.get("WORKBENCH_IDLE_SECONDS", IDLE_SECONDS))
    try:
        directory.record_format(VERSION)
        os.dup2(os.open(directory.path / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), 2)
        was_moved = directory.was_moved()
        listener, address = _open_listener(directory.read_address())
        directory.save_address(address)
        server = Server(Engine(directory, was_moved), address)
        registration = _Registration(directory, lock_descriptor, address)
    except OSError as error:
        raise WorkbenchError(describe_os_error(error)) from error
    gc.freeze()
    for warning in server.engine.warnings:
        print(warning, file=sys.stderr, flush=True)
    notify_parent(
        "\n".join([READY, *server.engine.warnings])
    )  # the listener already queues clients
    asyncio.run(_serve_until_stopped(server, listener, registration, idle_seconds))


def _open_listener(saved: Address | None) -> tuple[socket.socket, Address]:
    """Keep the last port and password. If another program took the port, change both."""
    if saved:
        with suppress(OSError):
            return socket.create_server((HOST, saved.port)), saved
    listener = socket.create_server((HOST, 0))
    return listener, Address(HOST, listener.getsockname()[1], USER, secrets.token_hex(24))


class _Registration:
    """The files by which clients find this process."""

    def __init__(self, directory: DataDirectory, lock_descriptor: int, address: Address) -> None:
        self._directory, self._lock_descriptor, self._address = directory, lock_descriptor, address
        self._pid_descriptor = directory.lock_pid_file()

    def has_directory(self) -> bool:
        """False once the directory or its data has been deleted or moved."""
        try:
            same = os.path.samestat(os.fstat(self._lock_descriptor), self._directory.path.stat())
        except OSError:
            return False
        return same and (self._directory.path / "data").exists()

    def repair_files(self) -> None:
        with suppress(OSError):
            self._directory.save_address(self._address)
            if self._directory.read_serving_pid() != os.getpid():
                self._directory.pid_file.unlink(missing_ok=True)
                stale, self._pid_descriptor = self._pid_descriptor, self._directory.lock_pid_file()
                os.close(stale)

    def release_pid_file(self) -> None:
        os.close(self._pid_descriptor)


async def _serve_until_stopped(
    server: Server, listener: socket.socket, registration: _Registration, idle_seconds: float
) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(MAX_REQUESTS))
    stopping = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    runner = web.ServerRunner(server.create_web_server(), shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    while not stopping.is_set() and server.get_idle_seconds() < idle_seconds:
        if not registration.has_directory():
            os._exit(0)  # a graceful shutdown would recreate the directory
        registration.repair_files()
        await server.run_maintenance()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), WATCH_SECONDS)
    registration.release_pid_file()
    await runner.cleanup()
    server.engine.close()
    os._exit(0)  # a worker thread stuck on a stalled upload would hold up a normal exit
