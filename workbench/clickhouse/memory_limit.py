"""Reject a result that is too large for memory, before it is allocated.

The first batches do not predict the size, since a filter or LIMIT may end the result at any row.
So the server counts the rows, or measures their bytes, without sending any.
"""

from __future__ import annotations

import re
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import psutil
import pyarrow as pa

from workbench.clickhouse.errors import QueryAbortedError, QueryError
from workbench.errors import WorkbenchError
from workbench.progress import report_progress
from workbench.sql.text import mask_sql, select_from

if TYPE_CHECKING:
    from workbench.clickhouse.queries import Values, Warehouse

OBJECT_BYTES = 100  # about what one value takes as a Python object
UNCHECKED_BYTES = 16 << 20  # read without checking free memory
UNCOUNTED_BYTES = 128 << 20  # read without counting the result's rows
SORT_SECONDS = 1.0  # after which a sort that has sent nothing is counted
COUNT_TIMEOUT_SECONDS = 2  # the longest that a count may delay a result that fits
# Without these, counting a query's rows is far less work than sorting them.
_ROW_REDUCING_CLAUSE = re.compile(r"\b(?:where|prewhere|group\s+by|distinct|limit)\b", re.I)


def measure_memory_budget() -> int:
    """A quarter of the free memory: the frame, its conversion and one copy must all fit."""
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free // 4


class MemoryBudget:
    """The memory that one result may take, measured on first use."""

    rows = size = 0
    row_limit: int | None = None  # the rows after which the rest are left unread

    @cached_property
    def budget(self) -> int:
        return measure_memory_budget()

    @property
    def has_reached_limit(self) -> bool:
        return self.row_limit is not None and self.rows >= self.row_limit

    def add_batch(self, batch: pa.RecordBatch) -> None:
        objects = sum(map(_count_objects, batch.columns))
        self.add_usage(batch.num_rows, batch.get_total_buffer_size() + OBJECT_BYTES * objects)
        if self.size > UNCHECKED_BYTES:
            report_progress(f"Reading {self.rows:,} rows", self.rows)

    def add_usage(self, rows: int, size: int) -> None:
        self.rows += rows
        self.size += size
        if self.size > UNCHECKED_BYTES and self.size > self.budget:
            raise self.make_error(f"{self.rows:,} rows already need")

    def make_error(self, subject: str) -> QueryAbortedError:
        return QueryAbortedError(
            f"The result is too large for memory: {subject} over {self.budget / 1e6:,.0f} MB, "
            "a quarter of what is free. Aggregate in SQL, select fewer columns, or add a LIMIT."
        )


class ResultSizeEstimator(MemoryBudget):
    """A budget that has the server count a large result while it is being read."""

    def __init__(self, warehouse: Warehouse, query: str, params: Values, settings: Values) -> None:
        self._warehouse, self._query, self._params = warehouse, query, params
        self.settings = {"query_id": str(uuid.uuid4()), **(settings or {})}  # for the query itself
        self._counter: threading.Timer | None = None
        self._counter_id = str(uuid.uuid4())
        self._deadline = 0.0  # for the count of a result that has begun to arrive
        self._total = 0  # the result's rows, once counted and until their bytes are checked
        self._error: QueryAbortedError | None = None

    def __enter__(self) -> Self:
        code = mask_sql(self._query)
        if re.search(r"\border\s+by\b", code, re.I) and not _ROW_REDUCING_CLAUSE.search(code):
            self._start_counter(SORT_SECONDS, self._count_unsorted)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_counter()
        if self._error:
            raise self._error from None

    def add_batch(self, batch: pa.RecordBatch) -> None:
        super().add_batch(batch)
        if self.size > UNCOUNTED_BYTES and not self._deadline:
            self._deadline = time.monotonic() + COUNT_TIMEOUT_SECONDS
            self._start_counter(0, lambda: self._count_rows(batch.schema))
        if self.size > 2 * UNCOUNTED_BYTES and self._counter:
            self._counter.join(max(self._deadline - time.monotonic(), 0))
        if self._error:
            raise self._error
        if self.size > UNCOUNTED_BYTES and self._total * self.size > self.rows * self.budget:
            self._check_result_bytes()

    def _count_rows(self, schema: pa.Schema, *, whole: bool = False) -> None:
        """Only the rows are counted, so the server skips the columns, and any sort if `whole`."""
        max_rows = int(self.budget / max(sum(map(_get_min_bytes, schema.types)), 1 / 8))
        rows = select_from(self._query, "1", "" if whole else f"LIMIT {max_rows + 1}")
        settings = self.settings | {"query_id": self._counter_id}
        if whole:
            settings["max_execution_time"] = COUNT_TIMEOUT_SECONDS
        self._total = self._warehouse.fetch_value(
            select_from(rows, "count()"), self._params, settings
        )
        if self._total > max_rows:
            self._error = self.make_error(f"its {self._total:,} rows or more need")

    def _count_unsorted(self) -> None:
        """A sort sends its first row only when it has seen the last."""
        empty = select_from(self._query, tail="LIMIT 0")
        settings = self.settings | {"query_id": self._counter_id}
        self._count_rows(
            self._warehouse.fetch_arrow(empty, self._params, settings).schema, whole=True
        )
        if self._error:
            self._warehouse.cancel_queries([self.settings["query_id"]])

    def _check_result_bytes(self) -> None:
        """Too many rows if all are as wide as the first, but the first may be the widest."""
        total, self._total = self._total, 0
        settings = self.settings | {
            "query_id": str(uuid.uuid4()),
            "max_result_bytes": self.budget,
            "result_overflow_mode": "throw",
        }
        try:
            self._warehouse.run_command(f"{self._query}\nFORMAT Null", self._params, settings)
        except QueryError as error:
            if error.name == "TOO_MANY_ROWS_OR_BYTES":
                raise self.make_error(f"its {total:,} rows need") from None

    def _start_counter(self, delay: float, count: Callable[[], None]) -> None:
        def count_ignoring_errors() -> None:
            with suppress(WorkbenchError):  # `add_batch` still enforces the budget
                count()

        self._stop_counter()
        self._counter_id = str(uuid.uuid4())
        self._counter = threading.Timer(delay, count_ignoring_errors)
        self._counter.daemon = True
        self._counter.start()

    def _stop_counter(self) -> None:
        if self._counter:
            self._counter.cancel()
            self._counter.join(0.05)
            if self._counter.is_alive():
                self._warehouse.cancel_in_background(self._counter_id)


def _count_objects(values: pa.Array) -> int:
    """How many Python objects these values will become in a DataFrame."""
    if pa.types.is_struct(values.type):
        return len(values) + sum(max(len(part), _count_objects(part)) for part in values.flatten())
    if isinstance(values, pa.ListArray):
        return len(values) + max(len(values.values), _count_objects(values.values))
    return len(values) if _is_object(values.type) else 0


def _is_object(arrow_type: pa.DataType) -> bool:
    opaque = isinstance(arrow_type, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(
        arrow_type
    )
    return opaque or pa.types.is_nested(arrow_type)


def _get_min_bytes(arrow_type: pa.DataType) -> float:
    """What even the smallest value of a type takes."""
    if _is_object(arrow_type):
        return OBJECT_BYTES
    if arrow_type in (pa.string(), pa.binary()):
        return 4
    return 0 if arrow_type == pa.null() else arrow_type.bit_width / 8
