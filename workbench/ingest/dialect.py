"""How a delimited file is laid out: its separator, its header and where its rows begin."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from workbench.errors import WorkbenchError
from workbench.ingest.csv_reader import Row, read_rows
from workbench.ingest.files import InputFile
from workbench.ingest.value_parsers import MISSING_MARKERS

SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_MAX_PREAMBLE = 30
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d.,:/ \xa0\u202f'TZe+-]*\)?|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str, ...]  # as the header spells them, or empty where there is none
    header_line: int  # rows begin after this line; 0 where there is no header


def detect_dialect(
    file: InputFile,
    *,
    separator: str | None = None,
    header: int | None = None,
    expected: Sequence[str] = (),
) -> Dialect:
    """Find the layout from the first rows.

    `header` is the header's line, or 0 for none. With `expected` names, only a row that holds
    them all counts as a header.
    """
    separator, rows = _detect_separator(file, separator or SEPARATORS)
    if header:
        found = next(read_rows(file, separator, first_line=header), None)
        if not found:
            raise WorkbenchError(f"{file.name} has no line {header} to take as its header.")
        return Dialect(separator, tuple(cell.strip() for cell in found[1]), found[0])
    if not rows:
        next(read_rows(file, separator), None)  # raises if the first row is broken
        raise WorkbenchError(f"{file.name} is empty.")
    if header == 0:
        return Dialect(separator, (), 0)
    position = _find_row_with_names(rows, expected) if expected else _find_header_index(rows)
    if position is None:
        _reject_second_header(file, rows, "--header {line} to skip it")
        return Dialect(separator, (), 0)
    line, cells = rows[position]
    if not expected and _may_be_ragged(rows, position):
        raise WorkbenchError(
            f"Line {line - 1} of {file.name} has fewer fields than the lines below. If it is a "
            f"title, pass --header {line}. If it is the header, put quotes around values that "
            f"hold {separator!r}."
        )
    if not expected and any(_VALUE.fullmatch(cell.strip()) for cell in cells):
        raise WorkbenchError(
            f"Line {line} of {file.name} looks like data, not like a header. Name the columns "
            f"with --columns, or pass --header {line} if that line does name them."
        )
    _reject_second_header(file, rows[position + 1 :], f"--header {line} to load it as data")
    return Dialect(separator, tuple(cell.strip() for cell in cells), line)


def find_header(file: InputFile, expected: Sequence[str]) -> Dialect | None:
    """Find the layout of a file whose header must hold the `expected` names."""
    separator, rows = _detect_separator(file, SEPARATORS)
    if (position := _find_row_with_names(rows, expected)) is None:
        return None
    line, cells = rows[position]
    return Dialect(separator, tuple(cell.strip() for cell in cells), line)


def normalize_name(name: str) -> str:
    """A key for comparing column names, ignoring case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def _detect_separator(file: InputFile, candidates: str) -> tuple[str, list[Row]]:
    """The candidate that fits best, and the first rows as it splits them."""
    samples = {mark: _sample_rows(file, mark) for mark in candidates}
    separator = max(samples, key=lambda mark: _score_separator(samples[mark], mark))
    return separator, samples[separator]


def _sample_rows(file: InputFile, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(WorkbenchError):  # under the wrong separator, quotes look misplaced
        rows.extend(islice(read_rows(file, separator), _SAMPLE_ROWS))
    return rows


def _score_separator(rows: list[Row], separator: str) -> tuple[bool, bool, int, bool, int]:
    """Prefer a separator that splits most rows, and a header, into the same number of cells."""
    if not rows:
        return False, False, 0, False, 0
    width, count = Counter(len(cells) for _, cells in rows).most_common(1)[0]
    first = next(cells for _, cells in rows if len(cells) == width)
    # Decimal commas also split rows evenly, but not the header. On a tie, the comma loses.
    headed = not any(map(_is_value, first)) or len(rows[0][1]) > 1
    return width > 1 and headed, count == len(rows), count, separator != ",", width


def _find_header_index(rows: list[Row]) -> int:
    """Titles and export details fill fewer cells than the header does."""
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    most = max(n for n, (_, cells) in zip(filled, rows, strict=True) if len(cells) == width)
    full = next(position for position, n in enumerate(filled) if n >= most)
    has_values = [any(map(_is_value, cells)) for _, cells in rows]
    set_apart = full and rows[full][0] > rows[full - 1][0] + 1
    if not has_values[full] and (any(has_values[full:]) or set_apart) and full < _MAX_PREAMBLE:
        return full
    unnamed_index = (not cells[0].strip() for _, cells in rows)  # as pandas writes a header
    return next(i for i, extra in enumerate(unnamed_index) if 2 * (filled[i] + extra) > most)


def _may_be_ragged(rows: list[Row], position: int) -> bool:
    """With only words, and no gap, a title looks just like a header that is too short."""
    (above, title), (line, cells) = rows[position - 1], rows[position]
    only_words = not any(_is_value(cell) for _, row in rows[position:] for cell in row if cell)
    return position > 0 and above == line - 1 and len(title) < len(cells) and only_words


def _find_row_with_names(rows: list[Row], names: Sequence[str]) -> int | None:
    expected = set(map(normalize_name, names))
    return next(
        (i for i, (_, cells) in enumerate(rows) if expected <= set(map(normalize_name, cells))),
        None,
    )


def _reject_second_header(file: InputFile, rows: list[Row], remedy: str) -> None:
    """Words above columns of numbers, units say, would turn those columns into text."""
    if len(rows) < 2 or any(_VALUE.fullmatch(cell.strip()) for cell in rows[0][1]):
        return
    line, first = rows[0]
    below = zip(*(cells for _, cells in rows[1:] if len(cells) == len(first)), strict=True)
    words = [
        cell
        for cell, column in zip(first, below, strict=False)
        if cell.strip() and not _is_value(cell) and all(map(_is_value, column))
    ]
    filled = [cell for cell in first if cell.strip() not in ("", *MISSING_MARKERS)]
    if len(words) > 1 or (len(first) > 1 and words and words == filled):
        raise WorkbenchError(
            f"Line {line} of {file.name} has words ({', '.join(words[:3])}) where the rows below "
            f"have numbers, like a header or a row of units. Delete it, or pass "
            f"{remedy.format(line=line)}."
        )


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell := cell.strip())) or cell in MISSING_MARKERS
