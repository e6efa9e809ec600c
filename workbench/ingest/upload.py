"""Insert rows into the staging table while reading on, and locate any that it rejects."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pyarrow as pa

from workbench.clickhouse.errors import QueryError
from workbench.errors import WorkbenchError
from workbench.ingest.inference import find_first_failure
from workbench.ingest.staging import StagingTable, make_insert_settings
from workbench.ingest.typed_input import TypedInput
from workbench.sql.text import quote_name, quote_value

INSERT_BYTES = 24 << 20
MAX_CONCURRENT_INSERTS = 2
# The inserts during which merges are held: few parts start none, and at 150 servers slow down.
INSERTS_WITHOUT_MERGES = range(3, 100)
_VALUE_ERROR_NAME = re.compile("PARSE|CONVERT|ENUM|CONSTRAINT|LARGE_STRING|BAD_ARG|_TEXT|INCORRECT")


def upload_rows(stage: StagingTable, typed: TypedInput, create: Callable[[], None]) -> None:
    """Make one pass over the input. `create` makes the stage, once there is something for it."""
    pending: deque[Future[None]] = deque()
    types: dict[str, str] = {}
    sent, inserts = 0, count()
    with ThreadPoolExecutor(MAX_CONCURRENT_INSERTS) as pool, closing(typed.read_tables()) as tables:
        for group in _group_tables(tables):
            if typed.is_stale or not typed.columns:
                continue
            wider = dict(typed.get_types().items() - types.items())
            while pending and (wider or len(pending) == MAX_CONCURRENT_INSERTS):
                pending.popleft().result()
            if not types:
                create()
            elif wider:
                stage.widen_columns(wider)
            types |= wider
            if any(map(len, group)):
                table = pa.concat_tables(map(typed.cast_table, filter(len, group)))
                pending.append(
                    pool.submit(
                        _insert_rows, stage, typed, _build_validation_sinks(typed), table, sent
                    )
                )
                sent += len(table)
                stage.pause_merges(next(inserts) in INSERTS_WITHOUT_MERGES)
        for insert in pending:
            insert.result()
    stage.pause_merges(False)


def _build_validation_sinks(typed: TypedInput) -> dict[str, str]:
    """Into Nullable(UUID) and the like, the server turns a bad value into NULL silently.

    Into the plain type it refuses the value. So such a column is also sent to a sink of that type.
    """
    checks = {}
    for name, column in typed.columns.items():
        if (declared := column.declared) and declared.nullable and declared.arrow is None:
            kind, arguments = declared.type.name, ", ".join(declared.type.arguments)
            structure = f"{quote_name(name)} {kind}{f'({arguments})' if arguments else ''}"
            checks[name] = f"FUNCTION null({quote_value(structure)})"
    return checks


def _insert_rows(
    stage: StagingTable, typed: TypedInput, checks: dict[str, str], table: pa.Table, first_row: int
) -> None:
    def insert_slice(start: int, end: int) -> None:
        for name, sink in checks.items():
            stage.warehouse.insert_arrow(sink, table[start:end].select([name]).drop_null())
        stage.warehouse.insert_arrow(stage.relation, table[start:end], make_insert_settings())

    try:
        insert_slice(0, len(table))
    except QueryError as error:
        if not _VALUE_ERROR_NAME.search(error.name or ""):
            raise
        location = typed.source.locate_row(
            first_row + find_first_failure(len(table), insert_slice, QueryError)
        )
        raise WorkbenchError(f"{location} was refused, so nothing was loaded: {error}") from None


def _group_tables(tables: Iterable[pa.Table]) -> Iterator[list[pa.Table]]:
    """Each insert makes a part that the server must merge, so inserts should be few.

    The first are smaller, so that the server has work early.
    """
    group, size, target_size = [], 0, INSERT_BYTES // 8
    for table in tables:
        group.append(table)
        size += table.nbytes
        if size >= target_size:
            yield group
            group, size, target_size = [], 0, min(2 * target_size, INSERT_BYTES)
    yield group
