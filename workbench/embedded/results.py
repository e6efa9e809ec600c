"""Run a request on a worker thread, and stream its result in constant memory.

chDB's own streaming makes each block a whole document, and drops totals and empty results. A
query that writes INTO OUTFILE a pipe gives exactly the bytes that a server would send.
"""

import asyncio
import fcntl
import json
import os
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

from aiohttp import web

from workbench.embedded.connection import Connection
from workbench.embedded.data_directory import DIRECTORY_NAME
from workbench.embedded.engine import Engine
from workbench.embedded.errors import RequestError
from workbench.embedded.request import CHUNK_BYTES, QueryRequest

_QUERY_VERBS = {"select", "with", "from", "("}
_SPOOL_MEMORY = 32 << 20


class Execution:
    def __init__(self, engine: Engine, connection: Connection, query: QueryRequest) -> None:
        self._engine, self._connection, self._query = engine, connection, query
        self._is_read = connection.is_read(query)
        self._started = time.perf_counter_ns()
        self._result: Any = None

    async def send_response(self, request: web.BaseRequest) -> web.StreamResponse:
        """Buffer the result while it is small, or if asked to, so that an error has a status."""
        buffer_all = self._query.options.get("wait_end_of_query") == "1"
        with SpooledTemporaryFile(_SPOOL_MEMORY, dir=DIRECTORY_NAME) as spool:
            async with aclosing(self._stream_output()) as output:
                async for chunk in output:
                    spool.write(chunk)
                    if spool.tell() > CHUNK_BYTES and not buffer_all:
                        break
                size = spool.tell()
                spool.seek(0)
                if size <= CHUNK_BYTES:
                    return web.Response(body=spool.read(), headers=self._build_headers())
                tag = secrets.token_hex(8)
                headers = self._build_headers() | {"X-ClickHouse-Exception-Tag": tag}
                response = web.StreamResponse(headers=headers)
                await response.prepare(request)
                while chunk := spool.read(CHUNK_BYTES):
                    await response.write(chunk)
                try:
                    async for chunk in output:
                        await response.write(chunk)
                except RequestError as error:
                    await _abort_response(request, response, error, tag.encode())
                return response

    async def _stream_output(self) -> AsyncGenerator[bytes]:
        loop = asyncio.get_running_loop()
        ready = asyncio.Event()
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        piped = self._is_read and self._query.statement.verb in _QUERY_VERBS
        path = f"/dev/fd/{writer}" if piped else None
        job = loop.run_in_executor(None, self._connection.run_request, self._query, path)
        job.add_done_callback(lambda _: ready.set())
        try:
            while True:
                finished = job.done()
                if chunk := _read_pipe(reader):
                    yield chunk
                    await asyncio.sleep(0)
                elif finished:
                    break
                else:
                    ready.clear()
                    loop.add_reader(reader, ready.set)
                    await ready.wait()
                    loop.remove_reader(reader)
            self._result = job.result()
            if self._result.size():
                yield self._result.bytes()
        finally:
            loop.remove_reader(reader)
            await self._finish_job(job, reader)
            os.close(reader)
            os.close(writer)

    async def _finish_job(self, job: asyncio.Future[Any], reader: int) -> None:
        """The client disconnected. Cancel a read; let a write finish, as a server does."""
        while not job.done():
            with suppress(asyncio.CancelledError, RequestError):
                if self._is_read:
                    await asyncio.to_thread(self._engine.cancel_query, self._connection)
                while _read_pipe(reader):
                    pass
                await asyncio.wait([job], timeout=0.02)
        job.exception()  # or asyncio logs it as never retrieved

    def _build_headers(self) -> dict[str, str]:
        summary = {"elapsed_ns": time.perf_counter_ns() - self._started}
        if (result := self._result) is not None:
            summary |= {
                "read_rows": result.storage_rows_read(),
                "read_bytes": result.storage_bytes_read(),
                "written_rows": result.rows_written(),
                "written_bytes": result.bytes_written(),
                "result_rows": result.rows_read(),
                "result_bytes": result.bytes_read(),
            }
        zone = (self._connection.settings | self._query.settings).get("session_timezone")
        headers = {
            "X-ClickHouse-Summary": json.dumps({name: str(n) for name, n in summary.items()}),
            "X-ClickHouse-Timezone": zone or "UTC",
        }
        if query_id := self._query.options.get("query_id"):
            headers["X-ClickHouse-Query-Id"] = query_id
        if self._is_read:
            headers["X-ClickHouse-Format"] = self._query.format
        return {name: value for name, value in headers.items() if value.isprintable()}


def _read_pipe(reader: int) -> bytes:
    try:
        chunk = os.read(reader, CHUNK_BYTES)
    except BlockingIOError:
        return b""
    if len(chunk) == 1 << 16 and hasattr(fcntl, "F_SETPIPE_SZ"):  # full: widen it, on Linux
        with suppress(OSError):
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)
    return chunk


async def _abort_response(
    request: web.BaseRequest, response: web.StreamResponse, error: RequestError, tag: bytes
) -> None:
    """Report an error in mid-result as ClickHouse does: a tagged trailer, and no last chunk."""
    text = error.body
    await response.write(
        b"\r\n__exception__\r\n%b\r\n%b%d %b\r\n__exception__\r\n" % (tag, text, len(text), tag)
    )
    if request.transport:
        request.transport.close()
