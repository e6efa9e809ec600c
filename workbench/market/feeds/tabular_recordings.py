"""Recordings as CSV, Parquet or Feather, with a column for each field of a message."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from workbench.errors import WorkbenchError
from workbench.ingest import value_parsers
from workbench.ingest.csv_reader import read_records
from workbench.ingest.dialect import find_header, normalize_name
from workbench.ingest.files import InputFile
from workbench.ingest.sources import Source
from workbench.market.feeds.fields import DECIMAL, TIME
from workbench.market.feeds.messages import FIELDS, REQUIRED, TRADES, ParsedMessages, parse_table
from workbench.times.columns import DATE_PARSERS

_DECIMALS = ("size", *(field.name for field in TRADES if field.type == DECIMAL.type))
_NUMBER_PARSERS = (value_parsers.parse_decimal_point, value_parsers.parse_decimal_comma)


def read_csv(file: InputFile, side: str | None) -> Iterator[ParsedMessages]:
    """Positions are line numbers."""
    if not (dialect := find_header(file, ["product_id"])):
        raise _make_header_error(file.name)
    indexes, width = _find_columns(dialect.names, file.name), len(dialect.names)
    for records in read_records(file, dialect.separator, width, dialect.header_line):
        # Files that were joined repeat their header.
        is_header = [
            pc.equal(pc.utf8_trim(records.table[index], " \ufeff"), dialect.names[index])
            for index in (indexes["product_id"], indexes["trade_id"])
        ]
        is_data = pc.invert(pc.and_(*is_header)).fill_null(True).to_numpy()
        table, line_numbers = records.table.filter(is_data), records.line_numbers[is_data]
        columns = {name: table[index].combine_chunks() for name, index in indexes.items()}
        parsed = _parse_columns(columns, side)
        parsed.problems = {int(line_numbers[row]): text for row, text in parsed.problems.items()}
        for line, field_count in records.field_counts.items():
            parsed.problems[line] = f"{field_count} fields where the header has {width}"
        yield parsed


def read_columnar(source: Source, side: str | None) -> Iterator[ParsedMessages]:
    """Positions are row numbers, from 1."""
    first_row = 1
    for batch in source.read_batches():
        arrays, indexes = list(batch.values()), _find_columns(list(batch), source.label)
        columns = {name: _format_values(arrays[index]) for name, index in indexes.items()}
        parsed = _parse_columns(columns, side)
        parsed.problems = {first_row + row: text for row, text in parsed.problems.items()}
        first_row += len(arrays[0])
        yield parsed


def _format_values(values: pa.Array) -> pa.Array:
    """Typed values pass through text too, so that one set of checks applies to every format."""
    if pa.types.is_timestamp(values.type):
        return pc.strftime(values.cast(TIME.type, safe=False), "%Y-%m-%dT%H:%M:%SZ")
    try:
        return values.cast(pa.string())
    except pa.ArrowException:  # a nested or binary value, which is then named as invalid
        return pa.array([value and repr(value) for value in values.to_pylist()], pa.string())


def _find_columns(names: Sequence[str], label: str) -> dict[str, int]:
    header = list(map(normalize_name, names))
    if repeated := [name for name in FIELDS if header.count(normalize_name(name)) > 1]:
        raise WorkbenchError(f"{label} has two columns called {repeated[0]}.")
    indexes = {
        name: header.index(normalize_name(name))
        for name in FIELDS
        if normalize_name(name) in header
    }
    if REQUIRED.keys() - indexes.keys() - ({"last_size"} if "size" in indexes else set()):
        raise _make_header_error(label)
    return indexes


def _make_header_error(label: str) -> WorkbenchError:
    return WorkbenchError(
        f"{label} is not JSON, nor a table with a header that names {', '.join(REQUIRED)}. "
        "For UTF-16 text, pass --encoding utf-16. For a file of other data, use `load`."
    )


def _parse_columns(columns: dict[str, pa.Array], side: str | None) -> ParsedMessages:
    row_count = len(columns["product_id"])
    texts = dict.fromkeys(FIELDS, pa.nulls(row_count, pa.string()))
    texts |= {name: value_parsers.nullify_missing(values) for name, values in columns.items()}

    # One decimal mark holds for all the columns, so each helps to tell which.
    numbers = pa.concat_arrays([texts[name] for name in _DECIMALS])
    if _has_match(numbers, r"[^-+.\deE]"):
        numbers = _parse_if_unambiguous(numbers, _NUMBER_PARSERS, None)
        texts |= {
            name: numbers.slice(at * row_count, row_count) for at, name in enumerate(_DECIMALS)
        }
    if _has_match(texts["time"], r"/|^\D|^\d\d?\D|[AaPp][Mm]|^\d{4}\."):
        texts["time"] = _parse_if_unambiguous(texts["time"], DATE_PARSERS, TIME.type)

    return parse_table(pa.table(texts), side)


def _has_match(texts: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(texts, pattern)).as_py()


def _parse_if_unambiguous(
    texts: pa.Array, parsers: tuple[value_parsers.Parser, ...], kind: pa.DataType | None
) -> pa.Array:
    """The values, if all successful `parsers` agree. Otherwise `texts`, to be rejected later."""
    meanings = []
    for parser in parsers:
        with suppress(ValueError):
            values = parser(texts)
            meanings.append(values.cast(kind, safe=False) if kind else values.cast("string"))
    return meanings[0] if meanings and all(each == meanings[0] for each in meanings) else texts
