"""Saves a cell as a model's file, unless that would lose work done since the cell was made.

A cell may replace only the text that it came from or last saved. What it came from is in the cell,
as `--base`. What it saved is in `.workbench/saves.tsv`, so that a restart forgets nothing.
"""

import hashlib
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from workbench.authoring import files
from workbench.dbt_runtime import Project
from workbench.displayable import Displayable
from workbench.embedded.data_directory import DataDirectory
from workbench.errors import WorkbenchError, make_not_found_error

_BASE = re.compile(r"[0-9a-f]{12}-[0-9a-f]{4}")
_ANY_CELL = "-"
# Who last wrote each file in this process. Only they can mean an earlier text as an undo.
_last_writers: dict[Path, str | None] = {}


@dataclass(frozen=True, repr=False)
class Saved(Displayable):
    _view = "saved"

    path: Path
    label: str
    outcome: Literal["created", "saved", "unchanged", "outdated"]
    remedy: str = ""


def open_file(project: Project, name_or_path: str) -> tuple[str, str, str]:
    """A model's path and text, and the base that lets a cell replace that text."""
    path = files.resolve_path(project, name_or_path)
    if (text := files.read_text(path)) is None:
        models = [n.name for n in project.load_graph().list_nodes("model")]
        missing = make_not_found_error(
            "model" if path.suffix == ".sql" else "file", name_or_path, models
        )
        raise WorkbenchError(f"{missing} A cell that starts `%%dbt model NAME` makes a new one.")
    return files.format_path(project, path), text, _make_base(text)


def save_file(
    project: Project, name_or_path: str, text: str, base: str | None = None, cell: str | None = None
) -> Saved:
    """`cell` is the notebook's id for the cell, where the front end tells it."""
    if not text.strip():
        raise WorkbenchError("There is nothing to save. Put the SQL under the cell's first line.")
    if base and not _BASE.fullmatch(base):
        raise WorkbenchError(f"{base!r} is not a base that `%dbt edit` gave. Run that again.")
    path = files.resolve_path(project, name_or_path)
    data_directory = DataDirectory(project.root)
    with files.wrap_file_errors(data_directory.path):
        data_directory.path.mkdir(mode=0o700, exist_ok=True)
        data_directory.write_file(".gitignore", "*\n")
        with FileLock(data_directory.path / "saves.lock"):
            log = _SaveLog(data_directory.path / "saves.tsv", files.format_path(project, path))
            return _save_if_current(path, log, text, base, cell)


class _SaveLog:
    """One file's lines of `saves.tsv`: a text's digest, the cell that held it, and the path."""

    def __init__(self, file: Path, label: str) -> None:
        self.file, self.label = file, label
        # A damaged line names no file, and so is skipped.
        text = file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""
        lines = (line.split("\t") for line in text.splitlines())
        self._saves = [fields[:2] for fields in lines if fields[2:3] == [label]]

    def list_digests(self, cell: str) -> list[str]:
        return [digest for digest, writer in self._saves if writer == cell]

    def record_save(self, digest: str, cells: list[str]) -> None:
        with self.file.open("a", encoding="utf-8") as file:
            for cell in cells:
                if self.list_digests(cell)[-1:] != [digest]:
                    file.write(f"{digest}\t{cell}\t{self.label}\n")


def _save_if_current(
    path: Path, log: _SaveLog, text: str, base: str | None, cell: str | None
) -> Saved:
    on_disk, digest = files.read_text(path), _compute_digest(text)
    # A cell typed by hand has no base. Until it has saved, it carries on from the last such cell.
    names = [base] if base else [name for name in (cell, _ANY_CELL) if name]
    known = [base.partition("-")[0]] if base else []
    known += next(filter(None, map(log.list_digests, names)), [])
    writer = cell or base
    if on_disk is None and (digest in known or (base and known[-1] != _compute_digest(""))):
        raise WorkbenchError(
            f"Not saved: {log.label} was moved or deleted after this cell was made. "
            f"To create it again, use `--base {_make_base('')}`."
        )
    if on_disk is not None:
        if digest == _compute_digest(on_disk):
            log.record_save(digest, names[:1])
            _last_writers.setdefault(path, None)
            return Saved(path, log.label, "unchanged")
        # Each notebook has its own kernel, so this is a cell of some other notebook.
        is_other_notebook = (
            not base and not log.list_digests(names[0]) and path not in _last_writers
        )
        is_current = known[-1:] == [_compute_digest(on_disk)] and not is_other_notebook
        is_undo = is_current and writer and _last_writers.get(path) == writer
        remedy = (
            f"`%dbt edit {log.label}` opens the file as it is. "
            f"To replace it with this text, use `--base {_make_base(on_disk)}`."
        )
        if digest in known and not is_undo:
            return Saved(path, log.label, "outdated", remedy)
        if not is_current:
            is_new = is_other_notebook or not known
            reason = "exists already" if is_new else "changed on disk after this cell was made"
            raise WorkbenchError(f"Not saved: {log.label} {reason}. {remedy}")
    files.write_text(path, text.strip("\r\n").replace("\r\n", "\n") + "\n")
    log.record_save(digest, names)
    _last_writers[path] = writer
    return Saved(path, log.label, "created" if on_disk is None else "saved")


def _compute_digest(text: str) -> str:
    """Ignore what a cell can change: line endings, and leading and trailing whitespace."""
    lines = "\n".join(line if line.strip() else "" for line in text.strip().splitlines())
    return hashlib.sha256(lines.encode(errors="replace")).hexdigest()[:12]


def _make_base(text: str) -> str:
    # The random part keeps apart two cells that were made from the same text.
    return f"{_compute_digest(text)}-{secrets.token_hex(2)}"
