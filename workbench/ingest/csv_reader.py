"""CSV records, parsed by Arrow.

Arrow accepts misplaced quotes and does not count lines. So the text is first cut into blocks of
whole records with valid quoting, and each record is given its line number.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from workbench.errors import WorkbenchError
from workbench.ingest.files import MAX_LINE, InputFile

BLOCK_LENGTH = 4 << 20
_SAMPLE_LENGTH = 1 << 13
_MAX_FIELDS = 20_000  # a record with more is not parsed, since each field costs a column
_PREAMBLE = re.compile(r'"?(?:sep=.?|```\w*)"?[,;\t|]*\r?\n?')

Row = tuple[int, list[str]]  # the line on which it starts, and its cells


@dataclass(frozen=True)
class Records:
    """Consecutive records of one width, without the blank ones. An empty cell is null."""

    table: pa.Table
    line_numbers: np.ndarray
    field_counts: dict[int, int]  # by line number, of the records left out for their width
    length: int  # of their text


def read_records(
    file: InputFile, separator: str, width: int, header_line: int = 0
) -> Iterator[Records]:
    """Yield the records below the header. Blank fields beyond `width` are ignored."""
    for first_line, text in _read_blocks(file, separator, header_line or 1, BLOCK_LENGTH):
        tables, line_numbers = [], []
        field_counts: dict[int, int] = {}
        for table, numbers in _parse_block(text, separator, width, first_line):
            is_kept = ~_find_blank_rows(table) & (numbers > header_line)
            if table.num_columns != width:
                fits = _find_blank_rows(table.select(range(width, table.num_columns)))
                fits &= table.num_columns > width
                field_counts |= dict.fromkeys(numbers[is_kept & ~fits].tolist(), table.num_columns)
                is_kept &= fits
            if table.num_columns >= width:
                table = table.select(range(width))
                tables.append(table if is_kept.all() else table.filter(is_kept))
                line_numbers.append(numbers[is_kept])
        table, numbers = pa.concat_tables(tables), np.concatenate(line_numbers)
        if len(tables) > 1:
            table, numbers = table.take(np.argsort(numbers)), np.sort(numbers)
        yield Records(table, numbers, field_counts, len(text))


def read_rows(file: InputFile, separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the rows that are not blank, whatever their width. For a sample, as it is slow."""
    for block_line, text in _read_blocks(file, separator, first_line, _SAMPLE_LENGTH):
        rows: list[Row] = []
        for table, numbers in _parse_block(text, separator, 1, block_line):
            columns = (column.fill_null("").to_pylist() for column in table.columns)
            rows += zip(numbers.tolist(), map(list, zip(*columns, strict=True)), strict=True)
        yield from (row for row in sorted(rows) if "".join(row[1]).strip())


def _read_blocks(
    file: InputFile, separator: str, first_line: int, length: int
) -> Iterator[tuple[int, str]]:
    """Yield the text of whole records from `first_line` on, with the line on which it starts."""
    line, pending = first_line, ""
    with file.open_text(newline="") as stream:
        for _ in range(first_line - 1):
            if not stream.readline(MAX_LINE):
                return
        while more := stream.read(max(length, len(pending))):
            last_line = stream.readline(MAX_LINE)
            text = "".join([pending, more, last_line])
            if len(last_line) == MAX_LINE:
                number = line + _count_lines(text[:-1])
                raise WorkbenchError(f"Line {number} of {file.name} is longer than 16 MiB.")
            if line == 1 and (preamble := _PREAMBLE.match(text)) and preamble[0][-1] in "\r\n":
                line, text = 2, text[preamble.end() :]
            end = _find_end_of_records(text, separator)
            if end:
                yield line, text[:end]
            line, pending = line + _count_lines(text[:end]), text[end:]
            if pending and (len(pending) > MAX_LINE or not _is_valid(f'{pending}"', separator)):
                break
    if pending:
        raise WorkbenchError(
            f"Line {line} of {file.name} has a quote that is not closed where its field ends. "
            'Inside quotes, write a quote as "".'
        )


def _is_valid(text: str, separator: str) -> bool:
    """Whether each field that starts with a quote ends with one. RE2 is quicker than `re`."""
    if '"' not in text:
        return True
    ends = rf"\r\n\x{ord(separator):02x}"
    field = rf' *(?:"(?:[^"]|"")*"|[^" {ends}][^{ends}]*)?'
    pattern = rf"^{field}(?:[{ends}]{field})*$"
    return pc.match_substring_regex(pa.scalar(text.encode()), pattern).as_py()


def _find_end_of_records(text: str, separator: str) -> int:
    """The length of the leading records that are complete and have valid quoting."""
    if _is_valid(text, separator):
        return len(text)
    mark = re.escape(separator)
    field = rf'(?>{_make_quoted_pattern(separator)}|(?! *")[^\r\n{mark}]*)'
    records = re.match(rf"(?:{field}(?:{mark}{field})*+(?:\r\n?|\n))*+", text)
    return records.end() if records else 0


def _make_quoted_pattern(separator: str) -> str:
    """A quoted field, as group 1, and the spaces before it."""
    return rf'(?<![^\r\n{re.escape(separator)}]) *+("[^"]*+(?:""[^"]*+)*+")'


def _has_indented_quote(text: str, separator: str) -> bool:
    """Arrow would take a quote after a field's leading spaces as text."""
    pattern = rf'(?:^|[\r\n\x{ord(separator):02x}]) +"'
    return pc.match_substring_regex(pa.scalar(text.encode()), pattern).as_py()


def _count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _parse_block(
    text: str, separator: str, width: int, first_line: int
) -> list[tuple[pa.Table, np.ndarray]]:
    """A table and its line numbers for each width that occurs, starting with `width`."""
    quoted = re.compile(_make_quoted_pattern(separator))
    if '"' in text and _has_indented_quote(text, separator):
        text = quoted.sub(r"\1", text)
    table, others = _parse_text(text, separator, width)
    record_count = len(table) + len(others)
    indexes = np.delete(np.arange(record_count), list(others))
    line_numbers = first_line + np.arange(record_count)
    if '"' in text and _count_lines(text) + (text[-1] not in "\r\n") != record_count:
        breaks = np.zeros(record_count, np.int64)  # inside each record's quoted fields
        for column in table.columns:
            breaks[indexes] += pc.count_substring_regex(column, r"\r\n?|\n").fill_null(0).to_numpy()
        breaks[list(others)] = list(map(_count_lines, others.values()))
        line_numbers += np.cumsum(breaks) - breaks
    by_width: dict[int, dict[int, str]] = defaultdict(dict)
    for index, record in others.items():
        if separator == " ":  # columns that are aligned with several spaces
            record = re.sub(rf"{quoted.pattern}|(?<![^ ]) ", r"\1", record)
        by_width[quoted.sub("", record).count(separator) + 1][index] = record
    groups = [(table, line_numbers[indexes])]
    for field_count, records in by_width.items():
        if field_count > _MAX_FIELDS:
            line = line_numbers[min(records)]
            raise WorkbenchError(f"Line {line} has more than {_MAX_FIELDS:,} fields.")
        table, _ = _parse_text("\n".join([*records.values(), ""]), separator, field_count)
        groups.append((table, line_numbers[list(records)]))
    return groups


def _parse_text(text: str, separator: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """The records that have `width` fields, and the text of the others by their index."""
    others: dict[int, str] = {}

    def set_aside(row: csv.InvalidRow) -> str:
        others[row.number - 2] = row.text
        return "skip"

    # The empty first line keeps Arrow from dropping a byte-order mark that starts a record.
    data, names = b"\n" + text.encode(), [str(index) for index in range(width)]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values='"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return table[1:], others


def _find_blank_rows(table: pa.Table) -> np.ndarray:
    is_blank = np.ones(len(table), bool)
    for column in table.columns:
        is_blank &= pc.utf8_is_space(column).fill_null(True).to_numpy()
        if not is_blank.any():
            break
    return is_blank
