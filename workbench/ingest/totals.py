"""Detect a row that totals other rows, which a query would count twice.

This is a heuristic (Total is also a company), so such a row is reported and never dropped.
"""

import math
import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

_UNAMBIGUOUS_WORD = r"(?:grand|sub)[ -]?totals?|zwischensumme|gesamt(?:summe|ergebnis)"
_WORD = rf"(?:{_UNAMBIGUOUS_WORD}|totals?|sum|summe|gesamt|ergebnis)"
_LABEL = rf"(?i)^\W*{_WORD}\b|\b{_WORD}\W*$"  # Total, East Total, Total for East
_STEMS = r"(?i)total|sum|gesamt|ergebnis"
_MAX_CANDIDATES = 200
_RELATIVE_TOLERANCE = 0.002  # a report shows rounded numbers, and the sum of the exact ones


class TotalsDetector:
    """Receives a file's typed rows in order. The first total sums all the rows above it.

    Candidates are the rows with a label, those with a column's first null, and the last row.
    """

    def __init__(self) -> None:
        self._table = pa.table({})  # the latest rows
        self._start = 0  # how many came before them
        self._sums: dict[str, float] = defaultdict(float)  # of those
        self._first_nulls: dict[str, int] = {}  # each column's first row without a value
        self._checked_count = 0

    def find_in_batch(self, table: pa.Table) -> int | None:
        """The first row of totals in these next rows, counted from the start of the file."""
        if not len(table):
            return None
        for name in self._table.column_names:
            self._sums[name] += _sum_column(self._table[name])
        self._start, self._table = self._start + len(self._table), table
        candidates = set()
        for name, values in zip(table.column_names, table.columns, strict=True):
            if values.null_count and name not in self._first_nulls:
                row = pc.index(values.is_null(), True).as_py()
                self._first_nulls[name] = self._start + row
                candidates.add(row)
            if values.type == pa.string() and self._checked_count < _MAX_CANDIDATES:
                candidates.update(_find_labelled_rows(values.combine_chunks()))
        self._checked_count += len(candidates)
        found = (row for row in sorted(candidates)[:_MAX_CANDIDATES] if self._is_total(row))
        return next((self._start + row for row in found), None)

    def find_at_end(self) -> int | None:
        row = len(self._table) - 1
        return self._start + row if row >= 0 and self._is_total(row, is_last=True) else None

    def _is_total(self, row: int, *, is_last: bool = False) -> bool:
        [cells], above = self._table.slice(row, 1).to_pylist(), self._start + row
        texts = [cell for cell in cells.values() if isinstance(cell, str)]
        label = next((text for text in texts if re.search(_LABEL, text)), None)
        numbers = {k: v for k, v in cells.items() if v and _is_number(self._table[k].type)}
        sums = [n for name, n in numbers.items() if self._matches_sum(n, name, row)]
        adds_up = 0 < len(sums) == len(numbers)
        if label is None:
            # In a short list, 10, 20 and 30 add up by chance.
            min_rows = 2 if next(iter(cells.values())) is None else 4
            return adds_up and above >= min_rows
        if adds_up or (above > 1 and any(abs(n) >= 10 for n in sums)):
            return True
        # The sums are inconclusive. A data row has other text, and no new null.
        others = " ".join(text for text in texts if text is not label)
        if re.search(r"[^\W\d]{2}", others):
            return False
        at_edge = is_last != (above == 0)
        word = _WORD if at_edge else _UNAMBIGUOUS_WORD
        has_new_gap = above > 0 and above in self._first_nulls.values()
        return has_new_gap or bool(re.fullmatch(rf"(?i)\W*(?:{word})\W*", label))

    def _matches_sum(self, number: float, name: str, row: int) -> bool:
        above = self._sums[name] + _sum_column(self._table[name][:row])
        return math.isclose(number, above, rel_tol=_RELATIVE_TOLERANCE)


def _find_labelled_rows(text: pa.Array) -> list[int]:
    # One search of all the characters is quicker than one for each value.
    characters = pa.scalar(bytes(text.buffers()[2] or b""))
    if not pc.match_substring_regex(characters, _STEMS).as_py():
        return []
    return pc.indices_nonzero(pc.match_substring_regex(text, _LABEL))[:_MAX_CANDIDATES].to_pylist()


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_floating(kind)


def _sum_column(values: pa.ChunkedArray) -> float:
    return float(pc.sum(values).as_py() or 0) if _is_number(values.type) else 0
