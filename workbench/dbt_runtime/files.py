"""Notices what changed on disk."""

import os
import time
from collections.abc import Callable, Iterable
from hashlib import file_digest
from pathlib import Path

Stamp = tuple[int, int, int, int]

# A file this young can change again without its times moving: some file systems tick in seconds.
_SAME_TICK_NS = 2_100_000_000
# JupyterLab copies each file that it opens to here, and dbt would parse the copies.
JUPYTER_CHECKPOINTS = ".ipynb_checkpoints"
JINJA_SUFFIXES = (".j2", ".jinja", ".jinja2")
_SOURCE_SUFFIXES = (".sql", ".py", ".js", ".yml", ".yaml", ".csv", ".md", ".json", *JINJA_SUFFIXES)


class FileWatcher:
    def __init__(self, scan: Callable[[], dict[str, Stamp]]) -> None:
        self._scan = scan
        self._stamps: dict[str, Stamp] = {}
        self._young: dict[str, bytes] = {}

    def poll_changes(self) -> set[str]:
        """Paths added, edited or deleted since the last call."""
        recent = time.time_ns() - _SAME_TICK_NS
        before, now = self._stamps, self._scan()
        changed = set() if now == before else {path for path, _ in now.items() ^ before.items()}
        digests = {path: _compute_digest(path) for path in self._young.keys() & now.keys()}
        changed |= {path for path, digest in digests.items() if digest != self._young[path]}
        self._young = {
            path: digests.get(path) or _compute_digest(path)
            for path in (changed | digests.keys()) & now.keys()
            if now[path][0] > recent
        }
        self._stamps = now
        return changed


def stamp_files(paths: Iterable[str | os.PathLike[str]]) -> dict[str, Stamp]:
    stamps = {}
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - this loop is the cost of every call
        except OSError:
            continue
        stamps[os.fspath(path)] = (
            status.st_ctime_ns,
            status.st_mtime_ns,
            status.st_size,
            status.st_ino,
        )
    return stamps


def list_source_files(directories: Iterable[str]) -> list[str]:
    """The files under these folders that dbt might parse."""
    found, pending = [], list(directories)
    while pending:
        try:
            entries = list(os.scandir(pending.pop()))
        except OSError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name != JUPYTER_CHECKPOINTS:
                    pending.append(entry.path)
            elif (name := entry.name.lower()).endswith(_SOURCE_SUFFIXES) and name[0] not in ".#~":
                found.append(entry.path)
    return found


def strip_jinja_suffix(path: Path) -> Path:
    """`orders.sql` for `orders.sql.j2`."""
    return path.with_suffix("") if path.suffix in JINJA_SUFFIXES else path


def _compute_digest(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file_digest(file, "sha1").digest()
    except OSError:
        return b""
