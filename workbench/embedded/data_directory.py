"""What `.workbench/` holds, and the two locks by which processes agree on it.

The directory lock is held for the process's lifetime, so that only one ever starts. The pid
file's lock is held while it serves. The system frees both, however the process ends.
"""

import errno
import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.atomic_write import write_atomically
from workbench.errors import WorkbenchError

if sys.platform != "win32":
    import fcntl

DIRECTORY_NAME = ".workbench"
LOG_FILE = "warehouse.log"
READY = "ready"  # sent to the parent process after a successful start
FORMAT_VERSION = 1
HOST = "127.0.0.1"
USER = "default"


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    password: str = field(repr=False)


class DataDirectory:
    def __init__(self, project_dir: Path) -> None:
        self.path = project_dir.resolve() / DIRECTORY_NAME
        self.pid_file = self.path / "warehouse.pid"
        self.address_file = self.path / "address.json"
        self.format_file = self.path / "format.json"

    def try_lock(self) -> int | None:
        """A descriptor that holds the directory lock, or None if another process has it."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def lock_pid_file(self) -> int:
        """Mark this process as serving, until the descriptor returned is closed."""
        descriptor = os.open(self.pid_file, os.O_WRONLY | os.O_CREAT, 0o600)
        # Overwriting in place needs no new block, so it works on a full disk.
        os.ftruncate(descriptor, os.write(descriptor, b"%d\n" % os.getpid()))
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor

    def read_serving_pid(self) -> int | None:
        if sys.platform == "win32":
            return None
        try:
            with self.pid_file.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return int(file.read())
        except FileNotFoundError, ValueError:
            pass
        return None

    def read_address(self) -> Address | None:
        """The saved address, unless it is damaged or was copied from another directory."""
        match _read_json(self.address_file):
            case {"folder": directory, "port": int(port), "password": str(password)} if (
                directory == str(self.path) and 0 < port < 65536 and password.isalnum()
            ):
                return Address(HOST, port, USER, password)
        return None

    def was_moved(self) -> bool:
        """Whether it was last opened at another path."""
        match _read_json(self.address_file):
            case {"folder": str(directory)}:
                return directory != str(self.path)
        return False

    def save_address(self, address: Address) -> None:
        saved = {"folder": str(self.path), "port": address.port, "password": address.password}
        self.write_file(self.address_file.name, json.dumps(saved))

    def record_format(self, engine: str) -> None:
        """Note which versions write here. Data from newer ones is refused before any change."""
        match _read_json(self.format_file):
            case {"format": int(found)} if found > FORMAT_VERSION:
                raise self._make_version_error(f"format {found}", f"format {FORMAT_VERSION}")
            case {"engine": str(found)} if _parse_version(found)[:2] > _parse_version(engine)[:2]:
                raise self._make_version_error(f"ClickHouse {found}", f"ClickHouse {engine}")
        self.write_file(".gitignore", "*\n")
        self.write_file(
            self.format_file.name, json.dumps({"format": FORMAT_VERSION, "engine": engine})
        )

    def write_file(self, name: str, text: str) -> None:
        """Replace a file atomically, with mode 0600, if its text differs."""
        path = self.path / name
        if not path.exists() or path.read_bytes() != text.encode():
            write_atomically(path, text.encode(), mode=0o600)
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)

    def _make_version_error(self, found: str, supported: str) -> WorkbenchError:
        return WorkbenchError(
            f"Its data was written with {found}, and this workbench has {supported}. "
            "Nothing was changed. Upgrade workbench, or move the directory away to start empty."
        )


def describe_os_error(error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"{error.strerror}. {'Free some space' if full else 'Make the directory writable'}."


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return None


def _parse_version(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
