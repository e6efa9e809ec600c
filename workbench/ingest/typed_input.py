"""Read a source in batches, inferring its column types."""

import re
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa

from workbench.errors import WorkbenchError
from workbench.ingest import value_parsers
from workbench.ingest.column_types import DeclaredType, format_type
from workbench.ingest.dialect import normalize_name
from workbench.ingest.inference import CONFLICTING_PARSERS, Cell, InferredColumn
from workbench.ingest.opening import LoadOptions
from workbench.ingest.sources import Batch, Source, check_names
from workbench.ingest.totals import TotalsDetector
from workbench.progress import report_progress

_UNNAMED = re.compile(r"column_\d+")


class TypedInput:
    """A source's rows as typed values. `declared` holds the types that are fixed."""

    def __init__(
        self, source: Source, declared: Mapping[str, DeclaredType], options: LoadOptions
    ) -> None:
        self.source, self._declared, self._options = source, declared, options
        self._columns: dict[str, InferredColumn] = {}  # by the source's own spelling
        self._blank: set[str] = set()
        self.row_count = 0

    @property
    def columns(self) -> dict[str, InferredColumn]:
        """Without the empty, unnamed one that a separator at the end of each line makes."""
        return {c.name: c for c in self._columns.values() if c.name not in self._blank}

    @property
    def is_stale(self) -> bool:
        """Whether a late value changed how a column is read, so that another pass is needed."""
        return any(column.stale for column in self._columns.values())

    def read_tables(self) -> Generator[pa.Table]:
        """One pass. Types may widen from one table to the next: `cast_table` unifies them."""
        self.row_count = 0
        for column in self._columns.values():
            column.reset_pass()
        totals = TotalsDetector()
        with closing(_prefetch_batches(self.source.read_batches())) as batches:
            for batch in batches:
                report_progress(f"Loading {self.source.label}", self.source.progress, 1)
                table = self._convert_batch(batch)
                self.row_count += len(table)
                if self._options.rejects_totals(self.source):
                    self._reject_total(totals.find_in_batch(table))
                if not self._check_invalid_cells(final=False) and not self.is_stale:
                    yield table
        self._reject_total(totals.find_at_end())
        for column in self._columns.values():
            column.finish_pass()
        if not self.is_stale:
            self._resolve_ambiguities()
        self._check_invalid_cells(final=not self.is_stale)
        if not self.columns:
            raise WorkbenchError(f"There is nothing to load in {self.source.label}.")

    def cast_table(self, table: pa.Table) -> pa.Table:
        """The table in the types that the columns have by now."""
        try:
            return pa.table(
                {name: _cast_column(table[name], c.kind) for name, c in self.columns.items()}
            )
        except pa.ArrowInvalid as error:
            raise WorkbenchError(
                f"No one type holds all the values of a column of {self.source.label}: {error}. "
                "Give the column a type with --columns."
            ) from None

    def get_types(self) -> dict[str, str]:
        return {name: _format_column_type(column) for name, column in self.columns.items()}

    def get_notes(self) -> list[str]:
        """Why a column that looks like numbers or dates is text."""
        return [
            f"{name} is text. {self.source.locate_row(cell.row)} has {_format_cell(cell)}."
            for name, column in self.columns.items()
            if column.mostly_digits and (cell := column.rejected_cell)
        ]

    def _convert_batch(self, batch: Batch) -> pa.Table:
        for header_name in batch:
            if header_name not in self._columns:
                self._add_column(header_name)
        absent = pa.nulls(max(map(len, batch.values()), default=0), pa.string())
        typed = {}
        for header_name, column in self._columns.items():
            values = batch.get(header_name, absent)
            if column.name in self._blank and values.null_count < len(values):
                self._blank.remove(column.name)
                column.stale |= self.row_count > 0
            typed[column.name] = column.convert_batch(values, self.row_count)
        return pa.table(typed)

    def _add_column(self, header_name: str) -> None:
        alike = (
            known
            for known in self._declared
            if normalize_name(known) == normalize_name(header_name)
        )
        name = (
            header_name if header_name in self._declared else next(alike, header_name or "unnamed")
        )
        excluded = self._options.get_excluded_parsers(self.source)
        column = InferredColumn(name, self._declared.get(name), self.source.is_text, excluded)
        column.stale = self.row_count > 0  # a JSON key that the rows before lacked
        self._columns[header_name] = column
        if name not in self._declared and self.source.is_text and _UNNAMED.fullmatch(name):
            self._blank.add(name)
        if name in self._declared:
            check_names([column.name for column in self._columns.values()], self.source.label)

    def _reject_total(self, row: int | None) -> None:
        if row is not None:
            raise WorkbenchError(
                f"{self.source.locate_row(row)} looks like a row of totals, which would be counted "
                "twice. Delete such rows, or pass --footer N if they are the last N. Pass "
                "--keep-totals if it is a true row. Nothing was loaded."
            )

    def _check_invalid_cells(self, *, final: bool) -> bool:
        """Raise for an invalid cell, unless another parser may still accept it."""
        invalid_cells = [(c.invalid_cell, c) for c in self._columns.values() if c.invalid_cell]
        for cell, column in sorted(invalid_cells, key=lambda invalid: invalid[0].row):
            if final or not (column.stale or column.has_conflicting_parser):
                expected = column.declared.text if column.declared else "its type in ClickHouse"
                raise WorkbenchError(
                    f"{self.source.locate_row(cell.row)}: {column.name} has {_format_cell(cell)}, "
                    f"which does not fit {expected}. Correct it, or give the column a "
                    "type that holds it. Nothing was loaded."
                )
        return bool(invalid_cells)

    def _resolve_ambiguities(self) -> None:
        """A column that can be read in two ways follows those that can be read in only one."""
        proven = {
            column.parsers[0]
            for column in self._columns.values()
            if not column.has_conflicting_parser
        }
        for column in self._columns.values():
            if cell := column.ambiguous:
                pair = {column.parsers[0], CONFLICTING_PARSERS[column.parsers[0]]}
                presumed = None if "," in str(cell.value) else self.source.default_parser
                winners = pair & (proven | {presumed})
                if len(winners) != 1:
                    raise self._make_ambiguity_error(column, cell)
                column.exclude_parser((pair - winners).pop())

    def _make_ambiguity_error(self, column: InferredColumn, cell: Cell) -> WorkbenchError:
        description = (
            "has a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
            if column.parsers[0] is value_parsers.parse_decimal_point
            else "starts with the day or the month. Pass --dates dmy or --dates mdy"
        )
        return WorkbenchError(
            f"{self.source.locate_row(cell.row)}: nothing tells whether {_format_cell(cell)} in "
            f"{column.name} {description} to say which."
        )


def _format_column_type(column: InferredColumn) -> str:
    if column.declared:
        return column.declared.text
    try:
        return format_type(column.kind, column.has_nulls or column.is_empty)
    except KeyError:
        raise WorkbenchError(
            f"Column {column.name!r} has the type {column.kind}, which ClickHouse lacks."
        ) from None


def _cast_column(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return pa.nulls(len(values), kind) if values.null_count == len(values) else values.cast(kind)


def _format_cell(cell: Cell) -> str:
    return "no value" if cell.value is None else repr(cell.value[:80])


def _prefetch_batches(batches: Iterator[Batch]) -> Generator[Batch]:
    """Read the next batch on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = pool.submit(next, batches, None)
            yield batch
