"""One column's type, narrowed batch by batch until the whole input has been seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from workbench.ingest import value_parsers
from workbench.ingest.column_types import DeclaredType, choose_decimal_type, to_storable_type
from workbench.ingest.value_parsers import Parser
from workbench.times.columns import (
    DATE_PARSERS,
    check_dates,
    localize_naive_times,
    parse_day_first,
    parse_month_first,
)

NUMBER_PARSERS = (
    value_parsers.parse_integer,
    value_parsers.parse_decimal_point,
    value_parsers.parse_decimal_comma,
)
# Pairs that can both read a value, and differ: 1,234 or 01/02/2024.
CONFLICTING_PARSERS: dict[Parser, Parser] = {
    value_parsers.parse_decimal_point: value_parsers.parse_decimal_comma,
    parse_day_first: parse_month_first,
}
_CONVERSION_ERRORS = (ValueError, pa.ArrowNotImplementedError)
_TRIAL_ROWS = 64  # Arrow is slow to fail, so let it fail on a few values first


@dataclass(frozen=True)
class Cell:
    row: int
    value: str | None


class InferredColumn:
    """Uses the first of `parsers` that has accepted every value so far."""

    def __init__(
        self, name: str, declared: DeclaredType | None, is_text: bool, excluded: set[Parser]
    ) -> None:
        self.name, self.declared, self._is_text = name, declared, is_text
        self.parsers = [parser for parser in _list_parsers(declared) if parser not in excluded]
        self.has_nulls = False
        self.stale = False  # earlier batches used a parser that has since been excluded
        self.ambiguous: Cell | None = None  # a value that the conflicting parser reads differently
        self.rejected_cell: Cell | None = None  # the latest value that excluded a parser
        self.invalid_cell: Cell | None = None  # the first value that the column's type cannot hold
        self.mostly_digits = False
        self._kinds: set[pa.DataType] = set()
        self._whole_digits = 1
        self._has_read = False

    def reset_pass(self) -> None:
        self.stale = self.has_nulls = self._has_read = False
        self.invalid_cell = None
        self._kinds.clear()

    def convert_batch(self, values: pa.Array, first_row: int) -> pa.Array:
        """Convert one batch. The first value that does not fit is stored in `invalid_cell`."""
        typed = values
        if self._is_text or self._needs_text_cast(values):
            typed = self._parse_text(values.cast(pa.string()), first_row)
        if self.invalid_cell:
            return pa.nulls(len(values))
        if self.declared or not self._is_text:
            typed = _try_convert(self._cast_values, typed)
            if isinstance(typed, int):
                self.invalid_cell = _make_cell(values, typed, first_row)
                return pa.nulls(len(values))
        self.has_nulls |= typed.null_count > 0
        if typed.null_count < len(typed) or not self._is_text:
            self._kinds.add(typed.type)
            if self._is_text and not self.declared and pa.types.is_decimal(typed.type):
                largest = max(abs(end.as_py()) for end in pc.min_max(typed).values())
                self._whole_digits = max(self._whole_digits, largest.adjusted() + 1)
        return typed

    def finish_pass(self) -> None:
        """With no number or date beside it, NA is a word: Namibia, say."""
        if self.is_empty and self._has_read and not self.declared and len(self.parsers) > 1:
            self.parsers, self.stale = self.parsers[-1:], True

    def exclude_parser(self, parser: Parser) -> None:
        if parser is self.parsers[0]:
            self.stale |= self._has_read and parser is not value_parsers.parse_integer
        self.parsers.remove(parser)
        self.ambiguous = None

    @property
    def is_empty(self) -> bool:
        return not self._kinds

    @property
    def has_conflicting_parser(self) -> bool:
        return CONFLICTING_PARSERS.get(self.parsers[0]) in self.parsers

    @property
    def kind(self) -> pa.DataType:
        """A type that holds the values of every batch."""
        kinds = self._kinds or {(self.declared and self.declared.arrow) or pa.string()}
        if self._is_text and not self.declared:
            if scales := [kind.scale for kind in kinds if pa.types.is_decimal(kind)]:
                return choose_decimal_type(self._whole_digits, max(scales))
            if units := [kind.unit for kind in kinds if pa.types.is_timestamp(kind)]:
                return pa.timestamp("ns" if "ns" in units else "us", "UTC")
        return next(iter(kinds))

    def _needs_text_cast(self, values: pa.Array) -> bool:
        """Text is the exact way from one type to another: the float 0.1 becomes the decimal 0.1."""
        kind = to_storable_type(values.type)
        if not self.declared or pa.types.is_nested(kind) or kind == pa.binary():
            return False
        expected = self.declared.arrow or pa.string()
        alike = (pa.types.is_floating, pa.types.is_integer)
        return kind != expected and not any(test(kind) and test(expected) for test in alike)

    def _cast_values(self, values: pa.Array) -> pa.Array:
        values = values.cast(to_storable_type(values.type))
        if pa.types.is_temporal(values.type):
            check_dates(values)
        return self.declared.cast_exactly(values) if self.declared else values

    def _parse_text(self, text: pa.Array, first_row: int) -> pa.Array:
        while isinstance(
            typed := _try_convert(partial(self._apply_parser, self.parsers[0]), text), int
        ):
            if self.rejected_cell is None or first_row + typed > self.rejected_cell.row:
                self.rejected_cell = _make_cell(text, typed, first_row)
            if len(self.parsers) == 1:
                self.invalid_cell, self.stale = self.rejected_cell, False
                return pa.nulls(len(text))
            self.exclude_parser(self.parsers[0])
            self.stale |= self._has_read and self.parsers[0] not in NUMBER_PARSERS
        self._has_read |= text.null_count < len(text)
        if first_row == 0 and self.parsers[0] is value_parsers.normalize_text:
            digits = pc.match_substring_regex(text[:100], r"^\W?\d[\d.,/: -]*\D{0,4}$")
            self.mostly_digits = (pc.mean(digits).as_py() or 0) > 0.5
        if self.has_conflicting_parser:
            self._try_conflicting_parser(
                CONFLICTING_PARSERS[self.parsers[0]], text, typed, first_row
            )
        return typed

    def _try_conflicting_parser(
        self, alternative: Parser, text: pa.Array, typed: pa.Array, first_row: int
    ) -> None:
        try:
            self._apply_parser(alternative, text[:_TRIAL_ROWS])
            other = self._apply_parser(alternative, text)
        except ValueError:
            self.exclude_parser(alternative)
            return
        if not self.ambiguous and not other.equals(typed):
            pairs = zip(typed.to_pylist(), other.to_pylist(), strict=True)
            if (row := next((i for i, (a, b) in enumerate(pairs) if a != b), None)) is not None:
                self.ambiguous = _make_cell(text, row, first_row)

    def _apply_parser(self, parser: Parser, text: pa.Array) -> pa.Array:
        try:
            typed = parser(text)
        except ValueError:
            if (cleaned := value_parsers.nullify_missing(text)).equals(text):
                raise
            typed = parser(cleaned)
        if self.declared and self.declared.zone != "UTC" and getattr(typed.type, "tz", None):
            return localize_naive_times(text, typed, self.declared.zone)
        return typed


def _try_convert(convert: Parser, values: pa.Array) -> pa.Array | int:
    """The converted values, or the position of the first that cannot be."""
    try:
        convert(trial := values[:1])
        convert(trial := values[:_TRIAL_ROWS])
        return convert(trial := values)
    except _CONVERSION_ERRORS:
        return find_first_failure(
            len(trial), lambda start, end: convert(trial[start:end]), *_CONVERSION_ERRORS
        )


def find_first_failure(
    count: int, attempt: Callable[[int, int], object], *failures: type[Exception]
) -> int:
    """The first of `count` rows on which `attempt(start, end)` fails, found by bisection."""
    start, end = 0, count
    while end - start > 1:
        middle = (start + end) // 2
        try:
            attempt(start, middle)
            start = middle
        except failures:
            end = middle
    return start


def _make_cell(values: pa.Array, row: int, first_row: int) -> Cell:
    one = values[row : row + 1]
    plain = one.cast(pa.string()) if pa.types.is_temporal(one.type) else one
    return Cell(first_row + row, None if one.null_count == len(one) else str(plain[0]))


def _keep_text(text: pa.Array) -> pa.Array:
    return text


def _list_parsers(declared: DeclaredType | None) -> tuple[Parser, ...]:
    if declared is None:
        return (
            *NUMBER_PARSERS,
            value_parsers.parse_float,
            value_parsers.parse_boolean,
            *DATE_PARSERS,
            value_parsers.normalize_text,
        )
    if declared.type.name in ("Array", "Map"):
        return (value_parsers.parse_collection,)
    kind = declared.arrow
    if kind is None or kind == pa.string():
        return (_keep_text,)
    if pa.types.is_boolean(kind):
        return (value_parsers.parse_lenient_boolean,)
    if pa.types.is_temporal(kind):
        return (
            (*DATE_PARSERS, value_parsers.parse_integer)
            if pa.types.is_timestamp(kind)
            else DATE_PARSERS
        )
    if pa.types.is_floating(kind):
        return (*NUMBER_PARSERS, value_parsers.parse_lenient_float)
    return (*NUMBER_PARSERS, value_parsers.parse_lenient_integer, value_parsers.parse_boolean)
