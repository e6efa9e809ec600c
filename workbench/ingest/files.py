"""Opening a file: its format, and its content as text. `load` and `feed replay` share this."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from workbench.errors import WorkbenchError, make_not_found_error

UTF8 = "utf-8-sig"  # with or without a byte-order mark
MAX_LINE = 16 << 20
HEAD_LENGTH = 10_000
Format = Literal["parquet", "feather", "json_array", "json_lines", "csv"]

_BINARY_FORMATS: dict[bytes, Format] = {b"PAR1": "parquet", b"ARROW1": "feather"}
_JSON_ARRAY = re.compile(r"\s*(\[\s*([{\]]|\Z)|\{\s*\n)")  # or objects that span several lines
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
# lz4 raises RuntimeError.
_READ_ERRORS = (OSError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError)


class TruncatedFileError(WorkbenchError):
    """Compressed data ends early. The lines before that point have been read."""


@dataclass
class InputFile:
    """A file that can be read more than once. `errors` is as for `open`."""

    path: Path
    encoding: str = UTF8
    errors: str = "strict"
    compression: str = "infer"  # from the suffix

    @property
    def name(self) -> str:
        return self.path.name

    @contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        decoding = {"encoding": self.encoding, "errors": self.errors, "newline": newline}
        with (
            translate_file_errors(self.path),
            LocalFileSystem().open(
                self.path, "rt", compression=self.compression, **decoding
            ) as text,
        ):
            yield text

    def read_head(self) -> str:
        """The first lines, of about HEAD_LENGTH characters from the first that is not blank."""
        head = ""
        try:
            with self.open_text() as text:
                while len(head) < HEAD_LENGTH and (line := text.readline(HEAD_LENGTH)):
                    head = (head + line).lstrip()
        except TruncatedFileError:
            if not head:
                raise
        return head

    def detect_format(self) -> Format:
        magic = _read_magic(self.path)
        if found := [name for start, name in _BINARY_FORMATS.items() if magic.startswith(start)]:
            return found[0]
        if _JSON_ARRAY.match(head := self.read_head()):
            return "json_array"
        is_named_json = _JSON_SUFFIXES & {suffix.lower() for suffix in self.path.suffixes[-2:]}
        return "json_lines" if is_named_json or re.match(r'\{\s*"', head) else "csv"


@dataclass
class Worksheet(InputFile):
    """A sheet of an .xlsx workbook as CSV text, so that titles and totals are found as in CSV."""

    sheet: str | None = None

    @contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        yield io.StringIO(self._csv_text, newline)

    def detect_format(self) -> Format:
        return "csv"

    @cached_property
    def _csv_text(self) -> str:
        sheets = self._read_sheets()
        if self.sheet is not None and self.sheet not in sheets:
            raise make_not_found_error("sheet", self.sheet, sheets)
        names = (
            [self.sheet] if self.sheet else [name for name in sheets if any(map(any, sheets[name]))]
        )
        if len(names) > 1:
            raise WorkbenchError(
                f"{self.name} has data in the sheets {', '.join(names)}. Pass --sheet NAME."
            )
        rows = sheets[names[0]] if names else []
        width, text = max(map(len, rows), default=0), io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        writer.writerows(row + [""] * (width - len(row)) for row in rows)
        return text.getvalue()

    def _read_sheets(self) -> dict[str, list[list[str]]]:
        import openpyxl

        sheets = {}
        with translate_file_errors(self.path), self.path.open("rb") as file:
            try:
                for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True):
                    sheet.reset_dimensions()  # some programs declare fewer rows than they write
                    sheets[sheet.title] = [list(map(_format_cell, row)) for row in sheet.values]
            except (zipfile.BadZipFile, OSError, KeyError, ValueError, SyntaxError) as error:
                raise WorkbenchError(
                    f"{self.name} is not an .xlsx workbook ({error}). Save the table as CSV."
                ) from None
        return sheets


def open_file(
    given: str | Path, encoding: str = UTF8, errors: str = "strict", sheet: str | None = None
) -> InputFile:
    try:
        "".encode(encoding).decode(encoding)
    except LookupError, TypeError:
        raise WorkbenchError(f"There is no encoding named {encoding!r}.") from None
    path = Path(given).expanduser()
    with translate_file_errors(path):
        if not path.exists():
            siblings = path.parent.iterdir() if path.parent.is_dir() else []
            raise make_not_found_error(
                "file", str(given), (str(file) for file in siblings if file.is_file())
            )
        if not path.is_file():
            kind = "a directory" if path.is_dir() else "a pipe or a device"
            raise WorkbenchError(f"Cannot read {given}, which is {kind}. Name a regular file.")
    magic = _read_magic(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Worksheet(path, sheet=sheet)
    return InputFile(path, encoding, errors, "gzip" if magic.startswith(b"\x1f\x8b") else "infer")


@contextmanager
def translate_file_errors(path: Path) -> Iterator[None]:
    """Turn a failure to read a file into an error that names it."""
    try:
        yield
    except UnicodeError:
        raise WorkbenchError(
            f"{path.name} is not text in the expected encoding. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252."
        ) from None
    except EOFError:
        raise TruncatedFileError(
            f"{path.name} is cut off before the end of its compressed data"
        ) from None
    except (*_READ_ERRORS, pa.ArrowException) as error:
        raise WorkbenchError(f"Cannot read {path}: {error}") from None


def _read_magic(path: Path) -> bytes:
    with translate_file_errors(path), path.open("rb") as file:
        return file.read(6)


def _format_cell(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():  # a workbook has no date type
        value = value.date()
    if isinstance(value, float):
        value = f"{Decimal(repr(value)):f}"
    return "" if value is None else str(value)
