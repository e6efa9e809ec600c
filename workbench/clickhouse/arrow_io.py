"""Arrow over HTTP: read a result with its ClickHouse types, and detect truncation."""

import io
import re
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError

from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.memory_limit import MemoryBudget
from workbench.sql.text import select_from

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
_TYPES_COLUMN = "_workbench_types"


def read_table(response: HTTPResponse, budget: MemoryBudget) -> pa.Table:
    """After `add_type_column`, the table's metadata holds the column types as one Tuple."""
    body = _ResponseStream(response)
    try:
        table = _read_batches(pa.ipc.open_stream(io.BufferedReader(body)), budget)
        if not budget.has_reached_limit:
            body.check_complete()
    except (pa.ArrowException, HTTPError, OSError) as error:
        # After the first rows, a server can only report a failure at the end of the body.
        if failure := body.find_server_error():
            raise failure from None
        if isinstance(error, HTTPError):
            raise
        raise ConnectionError from error
    finally:
        # Not drained: an unread result may have no end. A finished one has left its socket open.
        response.close()
    return table


def build_insert_body(statement: str, table: pa.Table, *, compress: bool) -> memoryview:
    """A request's body: the statement, then the table's rows."""
    sink = pa.BufferOutputStream()
    sink.write(statement.encode())
    options = pa.ipc.IpcWriteOptions(compression="lz4" if compress else None)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


def add_type_column(query: str, tail: str = "") -> str:
    """The query with one more column, whose type name encodes the column types and time zone.

    Arrow cannot carry ClickHouse's types, and a DESCRIBE would be a second request that may see
    another table. The name of a tuple's element reaches the Arrow schema, even with no rows.
    """
    zone = "timezoneOf(toDateTime(0))"  # unlike timezone(), a constant in a distributed query too
    type_name = f"'Tuple(_' || hex(toTypeName(tuple(*))) || '_' || hex({zone}) || ' UInt8)'"
    return select_from(query, f"*, CAST(tuple(0), {type_name}) AS {_TYPES_COLUMN}", tail)


def _read_batches(reader: pa.RecordBatchReader, budget: MemoryBudget) -> pa.Table:
    schema = reader.schema
    if schema.names[-1] == _TYPES_COLUMN:
        types, zone = map(bytes.fromhex, schema[-1].type[0].name[1:].split("_"))
        schema = pa.schema(list(schema)[:-1], {"types": types, "timezone": zone})
    columns = [_ColumnBuilder(arrow_type) for arrow_type in schema.types]
    for received in reader:
        batch = received.select(range(len(columns)))
        for column, values in zip(columns, batch.columns, strict=True):
            column.append(values)
        budget.add_batch(batch)
        if budget.has_reached_limit:
            break
    return pa.Table.from_arrays([column.build_array() for column in columns], schema=schema)


class _ColumnBuilder:
    """Copies a column out of its batches. Numbers grow in one buffer that NumPy can take over."""

    def __init__(self, arrow_type: pa.DataType) -> None:
        self._kind = arrow_type
        flat = pa.types.is_primitive(arrow_type) and arrow_type not in (pa.bool_(), pa.null())
        self._width = arrow_type.byte_width if flat or pa.types.is_decimal(arrow_type) else 0
        self._start, self._used = np.empty(0, np.uint8), 0
        self._rest: list[pa.Array] = []

    def append(self, values: pa.Array) -> None:
        if self._width and len(values) and not values.null_count and not self._rest:
            self._extend_buffer(
                np.frombuffer(values.buffers()[1], np.uint8, len(values) * self._width)
            )
        else:
            self._rest.append(pa.concat_arrays([values]))

    def build_array(self) -> pa.ChunkedArray:
        if self._used:
            buffers = [None, pa.py_buffer(self._start[: self._used])]
            count = self._used // self._width
            self._rest.insert(0, pa.Array.from_buffers(self._kind, count, buffers))
        return pa.chunked_array(self._rest, self._kind)

    def _extend_buffer(self, data: np.ndarray) -> None:
        end = self._used + len(data)
        if end > len(self._start):
            # Untouched pages take no memory, so overallocate to avoid copies.
            capacity = max(2 * end, 16 * len(data)) if self._used else end
            larger = np.empty(capacity, np.uint8)
            larger[: self._used] = self._start[: self._used]
            self._start = larger
        self._start[self._used : end] = data
        self._used = end


class _ResponseStream(io.RawIOBase):
    """A response as a file object that keeps its last chunks."""

    def __init__(self, response: HTTPResponse) -> None:
        self._chunks = response.stream(1 << 18)
        self._unread = memoryview(b"")
        self._recent: deque[bytes] = deque(maxlen=8)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread and (chunk := next(self._chunks, b"")):
            self._recent.append(chunk)
            self._unread = memoryview(chunk)
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def check_complete(self) -> None:
        """Arrow takes the end of the input for the end of the result, so check for its marker."""
        self._recent.extend(self._chunks)
        if not b"".join(chunk[-8:] for chunk in self._recent).endswith(_END_OF_STREAM):
            raise ConnectionError

    def find_server_error(self) -> QueryError | None:
        with suppress(HTTPError, OSError):
            self._recent.extend(islice(self._chunks, 4))
        found = re.search(
            rb"Code: \d+\. DB::\w*Exception: .*?\([A-Z_]+\)", b"".join(self._recent), re.S
        )
        return QueryError.from_text(found[0].decode(errors="replace")) if found else None
