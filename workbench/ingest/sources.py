"""Files and DataFrames as batches of Arrow columns, which can be read more than once."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from workbench.errors import WorkbenchError
from workbench.ingest.files import InputFile, translate_file_errors
from workbench.ingest.json_reader import JsonNumber, read_array_values, read_line_values
from workbench.ingest.value_parsers import Parser, parse_decimal_point

BATCH_ROWS = 100_000
BATCH_CHARACTERS = 8 << 20
MAX_COLUMNS = 2000

Batch = dict[str, pa.Array]


class Source(Protocol):
    label: str
    is_text: bool  # its values are text, so their types must be inferred
    default_parser: Parser | None  # how 1.234 is read where no other value decides
    progress: float  # the fraction read in the current pass, from 0 to 1

    def read_batches(self) -> Iterator[Batch]: ...

    def locate_row(self, row: int) -> str:
        """The location of the 0-based `row`, for an error message."""
        ...


class FrameSource:
    """A pandas DataFrame or an Arrow table. Its index counts as columns."""

    label, is_text, progress = "the DataFrame", False, 0.0
    default_parser: Parser | None = None

    def __init__(self, frame: Any) -> None:
        if not isinstance(frame, pa.Table):
            frame = _move_index_to_columns(frame)
            arrays = [_from_pandas(str(name), values) for name, values in frame.items()]
            frame = pa.table(arrays, names=[str(name) for name in frame.columns])
        check_names(frame.column_names, self.label)
        self._table = frame

    def read_batches(self) -> Iterator[Batch]:
        for start in range(0, len(self._table) or 1, BATCH_ROWS):
            self.progress = start / (len(self._table) or 1)
            yield to_batch(self._table.slice(start, BATCH_ROWS))

    def locate_row(self, row: int) -> str:
        return f"Row {row} of {self.label}"


class ParquetSource:
    is_text, progress = False, 0.0
    default_parser: Parser | None = None

    def __init__(self, path: Path) -> None:
        self._path, self.label = path, path.name

    def read_batches(self) -> Iterator[Batch]:
        from pyarrow.parquet import ParquetFile

        with translate_file_errors(self._path), ParquetFile(self._path, pre_buffer=False) as file:
            check_names(file.schema_arrow.names, self.label)
            yield to_batch(file.schema_arrow.empty_table())
            for number, batch in enumerate(file.iter_batches(BATCH_ROWS)):
                self.progress = number * BATCH_ROWS / file.metadata.num_rows
                yield to_batch(pa.table(batch))

    def locate_row(self, row: int) -> str:
        return f"Row {row + 1} of {self.label}"


class FeatherSource(ParquetSource):
    def read_batches(self) -> Iterator[Batch]:
        with translate_file_errors(self._path), pa.OSFile(str(self._path)) as stream:
            reader = pa.ipc.open_file(stream)
            check_names(reader.schema.names, self.label)
            yield to_batch(reader.schema.empty_table())
            for index in range(reader.num_record_batches):
                self.progress = index / reader.num_record_batches
                yield to_batch(pa.table(reader.get_batch(index)))


class JsonSource:
    """JSON lines, or an array of objects. Nested values become JSON text."""

    is_text, progress = True, 0.0

    def __init__(self, file: InputFile, is_array: bool) -> None:
        self._file, self.label = file, file.name
        self._read_values = read_array_values if is_array else read_line_values
        self._unit = "Element" if is_array else "Line"
        self.default_parser: Parser | None = parse_decimal_point

    def read_batches(self) -> Iterator[Batch]:
        names: dict[str, None] = {}
        length = 0
        for group in group_by_size((item, item[2]) for item in self._read_values(self._file)):
            rows = [self._flatten_object(number, value) for number, value, _ in group]
            names |= dict.fromkeys(name for row in rows for name in row)
            check_names(list(names), self.label)
            length += sum(item[2] for item in group)
            self.progress = min(length / self._file.path.stat().st_size, 1)
            with translate_file_errors(self._file.path):  # JSON can spell half a surrogate pair
                batch = {key: pa.array([row.get(key) for row in rows], "string") for key in names}
            yield batch

    def locate_row(self, row: int) -> str:
        number = next(islice(self._read_values(self._file), row, None))[0]
        return f"{self._unit} {number} of {self.label}"

    def _flatten_object(self, number: int, row: Any) -> dict[str, str | None]:
        reason = row if isinstance(row, Exception) else "another kind of value"
        if isinstance(row, dict):
            try:
                return {
                    k: v if isinstance(v, str | None) else _encode_json(v) for k, v in row.items()
                }
            except RecursionError:
                reason = "nested too deeply"
        raise WorkbenchError(
            f"{self._unit} {number} of {self.label} is not a JSON object: it is {reason}."
        )


def _move_index_to_columns(frame: Any) -> Any:
    """Leave out a level that only numbers the rows, and one that repeats its column."""
    levels = []
    for position, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(position)
        if name is None:
            is_redundant = not len(values) or (
                frame.index.nlevels == 1 and values.dtype.kind in "iu"
            )
        else:
            is_redundant = name in frame.columns and values.array.equals(frame[name].array)
        if not is_redundant:
            levels.append(position)
    return frame.reset_index(levels, allow_duplicates=True) if levels else frame


def group_by_size(sized: Iterable[tuple[Any, int]]) -> Iterator[list[Any]]:
    """Items in lists of bounded length and total size."""
    group, total = [], 0
    for item, size in sized:
        group.append(item)
        total += size
        if len(group) == BATCH_ROWS // 5 or total > BATCH_CHARACTERS:
            yield group
            group, total = [], 0
    if group:
        yield group


def to_batch(table: pa.Table) -> Batch:
    return {name: _format_uuids(table[name].combine_chunks()) for name in table.column_names}


def _format_uuids(values: pa.Array) -> pa.Array:
    """A UUID as its text. Arrow stores it as bytes."""
    if values.type != pa.uuid():
        return values
    return pa.array([value and str(value) for value in values.to_pylist()], pa.string())


def check_names(names: Sequence[str], label: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise WorkbenchError(f"There are more than {MAX_COLUMNS:,} columns in {label}.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise WorkbenchError(f"Two columns of {label} are named {twice[0]!r}. Rename one.")


def _encode_json(value: Any) -> str:
    match value:
        case JsonNumber():
            return str(value)
        case list():
            return f"[{','.join(map(_encode_json, value))}]"
        case dict():
            return (
                f"{{{','.join(f'{_encode_json(k)}:{_encode_json(v)}' for k, v in value.items())}}}"
            )
    return json.dumps(value, ensure_ascii=False)


def _from_pandas(name: str, values: Any) -> pa.Array:
    try:
        is_span = values.dtype.name.startswith(("period", "interval"))  # stored as ordinals
        return pa.array(values.astype(str) if is_span else values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise WorkbenchError(
            f"Column {name!r} of the DataFrame has no one type ({error}). Convert it with astype."
        ) from None
