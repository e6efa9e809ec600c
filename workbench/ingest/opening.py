"""Open a path or DataFrame as a Source, and determine its column names."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from workbench.errors import WorkbenchError
from workbench.ingest import value_parsers
from workbench.ingest.csv_reader import read_rows
from workbench.ingest.delimited import CsvSource
from workbench.ingest.dialect import detect_dialect, normalize_name
from workbench.ingest.files import UTF8, InputFile, Worksheet, open_file
from workbench.ingest.sources import FeatherSource, FrameSource, JsonSource, ParquetSource, Source
from workbench.ingest.value_parsers import Parser
from workbench.times.columns import parse_day_first, parse_month_first

Columns = Sequence[str] | Mapping[str, str] | None
_SEPARATOR = re.compile(r'[^"\r\n\0\x7f-\U0010ffff]')
_EXCLUDED_PARSERS = {
    "decimal": {".": value_parsers.parse_decimal_comma, ",": value_parsers.parse_decimal_point},
    "dates": {"dmy": parse_month_first, "mdy": parse_day_first},
}


@dataclass(frozen=True)
class LoadOptions:
    """Overrides for the properties of a file that cannot be detected."""

    separator: str | None = None
    header: int | None = None
    footer: int | None = None
    keep_totals: bool = False
    decimal: str | None = None
    dates: str | None = None
    encoding: str = UTF8
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _EXCLUDED_PARSERS.items():
            if getattr(self, name) not in (None, *choices):
                expected = " or ".join(map(repr, choices))
                raise WorkbenchError(f"{name} must be {expected}, not {getattr(self, name)!r}.")
        if self.separator is not None and not _SEPARATOR.fullmatch(self.separator):
            raise WorkbenchError(
                f"separator must be one ASCII character other than a quote, not {self.separator!r}."
            )
        for name, count in {"header": self.header, "footer": self.footer}.items():
            if count is not None and not (isinstance(count, int) and count >= 0):
                raise WorkbenchError(f"{name} must be a whole number, 0 or more, not {count!r}.")

    def rejects_totals(self, source: Source) -> bool:
        return isinstance(source, CsvSource) and not self.keep_totals and self.footer != 0

    def get_excluded_parsers(self, source: Source) -> set[Parser]:
        chosen = {"decimal": self.decimal if source.is_text else ".", "dates": self.dates}
        return {_EXCLUDED_PARSERS[name][choice] for name, choice in chosen.items() if choice}


def open_source(given: Any, columns: Columns, options: LoadOptions) -> Source:
    if not isinstance(given, str | os.PathLike):
        if not isinstance(given, pa.Table) and not hasattr(given, "iloc"):
            raise WorkbenchError(
                f"Cannot load a {type(given).__name__}: give a path or a DataFrame."
            )
        return FrameSource(given.to_frame() if getattr(given, "ndim", 2) == 1 else given)
    file = open_file(os.fspath(given), options.encoding, sheet=options.sheet)
    match file.detect_format():
        case "parquet":
            return ParquetSource(file.path)
        case "feather":
            return FeatherSource(file.path)
        case "json_lines" | "json_array" as name:
            return JsonSource(file, is_array=name == "json_array")
    return _open_csv(file, columns, options)


def _open_csv(file: InputFile, columns: Columns, options: LoadOptions) -> CsvSource:
    separator = "," if isinstance(file, Worksheet) else options.separator
    dialect = detect_dialect(
        file, separator=separator, header=options.header, expected=list(columns or ())
    )
    given = {normalize_name(name): name for name in columns or ()}
    if columns and not given.keys() <= set(map(normalize_name, dialect.names)):
        names = list(columns)
    else:
        header = dialect.names or [""] * len(next(read_rows(file, dialect.separator))[1])
        names = [
            given.get(normalize_name(name)) or _to_column_name(name, n)
            for n, name in enumerate(header, 1)
        ]
    return CsvSource(file, dialect, names, options.footer or 0)


def _to_column_name(header_name: str, position: int) -> str:
    """`Order ID` becomes order_id. A name with punctuation or in camelCase is left alone."""
    if re.fullmatch(r"[\w\s]+", header_name) and not re.search(r"[a-z][A-Z]", header_name):
        return "_".join(header_name.lower().split())
    return header_name or f"column_{position}"
