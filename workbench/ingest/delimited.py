"""A CSV file as a source of rows for `load`."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from workbench.errors import WorkbenchError
from workbench.ingest.csv_reader import Records, read_records
from workbench.ingest.dialect import Dialect
from workbench.ingest.files import InputFile
from workbench.ingest.sources import Batch, check_names, to_batch
from workbench.ingest.value_parsers import Parser, parse_decimal_point


class CsvSource:
    is_text, progress = True, 0.0

    def __init__(
        self, file: InputFile, dialect: Dialect, names: Sequence[str], footer: int
    ) -> None:
        check_names(names, file.name)
        self.label = file.name
        self.default_parser: Parser | None = (
            parse_decimal_point if dialect.separator == "," else None
        )
        self._file, self._dialect, self._names, self._footer = file, dialect, list(names), footer

    def read_batches(self) -> Iterator[Batch]:
        """The latest rows are held back, as long as they may be the footer."""
        held = pa.schema(dict.fromkeys(self._names, pa.string())).empty_table()
        is_empty, length = True, 0
        for records in self._read_records():
            if records.field_counts:
                line, field_count = min(records.field_counts.items())
                raise WorkbenchError(
                    f"Line {line} of {self.label} should have {len(self._names)} fields, not "
                    f"{field_count}. A value that holds {self._dialect.separator!r} needs quotes "
                    "around it."
                )
            length += records.length
            self.progress = min(length / self._file.path.stat().st_size, 1)
            held = pa.concat_tables([held, records.table.rename_columns(self._names)])
            if (ready := len(held) - self._footer) > 0:
                yield to_batch(held[:ready])
                held, is_empty = held[ready:], False
        if is_empty:
            yield to_batch(held[:0])  # it still has columns

    def locate_row(self, row: int) -> str:
        for records in self._read_records():
            if row < len(records.table):
                return f"Line {records.line_numbers[row]} of {self.label}"
            row -= len(records.table)
        return f"The end of {self.label}"

    def _read_records(self) -> Iterator[Records]:
        dialect = self._dialect
        return read_records(self._file, dialect.separator, len(self._names), dialect.header_line)
