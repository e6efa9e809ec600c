"""Parse an HTTP request into a statement, settings, parameters and data."""

import asyncio
import io
from collections.abc import Container, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from typing import IO, Any
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from workbench.embedded.errors import RequestError
from workbench.embedded.statement import Statement, parse_statement

CHUNK_BYTES = 1 << 20
MAX_STATEMENT_BYTES = 64 << 20
_CODECS = {"gzip": "gzip", "lz4": "lz4.frame", "zstd": "compression.zstd"}
# Parameters that control the HTTP exchange. Every other one is a setting.
_TRANSPORT_PARAMETERS = {
    *("query", "query_id", "database", "default_format", "user", "password", "quota_key", "role"),
    *("session_id", "session_timeout", "session_check", "close_session", "stacktrace"),
    *("wait_end_of_query", "buffer_size", "client_protocol_version", "compress", "decompress"),
    *("enable_http_compression", "send_progress_in_http_headers", "http_response_buffer_size"),
    *("http_headers_progress_interval_ms", "cancel_http_readonly_queries_on_client_close"),
}


@dataclass(frozen=True)
class ExternalTable:
    name: str
    structure: str
    format: str
    data: bytes


@dataclass(frozen=True)
class QueryRequest:
    statement: Statement
    rows: Iterator[bytes] | None  # an INSERT's data, to be read in a worker thread
    options: dict[str, str]
    settings: dict[str, str]
    parameters: dict[str, str]
    tables: list[ExternalTable]

    @property
    def format(self) -> str:
        return self.statement.format or self.options.get("default_format") or "TabSeparated"


async def read_request(request: web.BaseRequest, formats: Container[str]) -> QueryRequest:
    fields = _parse_url_fields(request)
    if "1" in (fields.get("compress"), fields.get("decompress")):
        raise RequestError("Use Content-Encoding in place of compress=1.", "NOT_IMPLEMENTED")
    is_form = request.content_type == "multipart/form-data"
    tables = await _read_form(request, fields) if is_form else []
    parameters = {name[6:]: fields.pop(name) for name in list(fields) if name.startswith("param_")}
    options = {name: fields.pop(name) for name in _TRANSPORT_PARAMETERS & fields.keys()}
    start = f"{options['query']}\n".encode() if "query" in options else b""

    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity" and (
        request.content.is_eof() or (request.content_length or CHUNK_BYTES) < CHUNK_BYTES
    ):
        body = io.BytesIO(await request.content.read())  # too small to need a thread
        statement, rows = _split_statement(start, _decompress_chunks(body, encoding), formats)
    else:
        chunks = _decompress_chunks(io.BufferedReader(_BlockingBody(request)), encoding)
        statement, rows = await asyncio.to_thread(_split_statement, start, chunks, formats)

    if options.get("query_id"):  # chDB cannot set a query's id, so it travels as the comment
        fields.setdefault("log_comment", options["query_id"])
    if request.method != "POST" and fields.get("readonly", "0") == "0":
        fields["readonly"] = "2"
    return QueryRequest(statement, rows, options, fields, parameters, tables)


def _parse_url_fields(request: web.BaseRequest) -> dict[str, str]:
    try:
        query = request.rel_url.raw_query_string
        fields = dict(parse_qsl(query, keep_blank_values=True, errors="strict"))
        for header, name in (("Database", "database"), ("Format", "default_format")):
            if value := request.headers.get(f"X-ClickHouse-{header}"):
                fields.setdefault(name, value)
        "".join([*fields, *fields.values()]).encode()
    except UnicodeError:
        raise RequestError("The URL and the headers must be UTF-8.", "BAD_ARGUMENTS") from None
    return fields


def _split_statement(
    start: bytes, chunks: Iterator[bytes], formats: Container[str]
) -> tuple[Statement, Iterator[bytes] | None]:
    """The statement, and its rows if it is an INSERT with a FORMAT."""
    text = bytearray(start + next(chunks, b""))
    statement = parse_statement(bytes(text), formats)
    if statement.data_offset is not None:
        return statement, chain([statement.text[statement.data_offset :]], chunks)
    size = len(text)
    for chunk in chunks:
        text += chunk
        _check_size(len(text))
    return statement if len(text) == size else parse_statement(bytes(text), formats), None


def _decompress_chunks(body: IO[bytes], encoding: str) -> Iterator[bytes]:
    if encoding != "identity" and encoding not in _CODECS:
        raise RequestError(
            f"Content-Encoding must be one of {', '.join(_CODECS)}.", "NOT_IMPLEMENTED"
        )
    try:
        if encoding != "identity":
            body = import_module(_CODECS[encoding]).open(body)
        while chunk := body.read(CHUNK_BYTES):
            yield chunk
    except Exception as error:  # each codec has exceptions of its own
        raise RequestError(
            f"Cannot read the request's body: {error}.", "CANNOT_DECOMPRESS"
        ) from None


async def _read_form(request: web.BaseRequest, fields: dict[str, str]) -> list[ExternalTable]:
    """Add a form's values to `fields`, and return its files."""
    files, size = {}, 0
    try:
        async for part in await request.multipart():
            assert isinstance(part, BodyPartReader) and part.name, "a part has no name"
            data = bytearray()
            while not part.at_eof():
                data += await part.read_chunk(CHUNK_BYTES)
                _check_size(size + len(data))
            size += len(data)
            if part.filename:
                files[part.name] = bytes(data)
            else:
                fields[part.name] = data.decode()
    except (ValueError, AssertionError, HttpProcessingError) as error:
        raise RequestError(f"Cannot read the form: {error}.", "BAD_ARGUMENTS") from None
    return [
        ExternalTable(name, _pop_structure(name, fields), fields.pop(f"{name}_format", "TSV"), data)
        for name, data in files.items()
    ]


def _pop_structure(table: str, fields: dict[str, str]) -> str:
    types = fields.pop(f"{table}_types", "").split(",")
    unnamed = ", ".join(f"_{number} {kind}" for number, kind in enumerate(types, 1))
    return fields.pop(f"{table}_structure", unnamed)


def _check_size(size: int) -> None:
    if size > MAX_STATEMENT_BYTES:
        raise RequestError(
            f"A request is limited to {MAX_STATEMENT_BYTES >> 20} MiB, except for the rows of an "
            "INSERT with a FORMAT.",
            "BAD_ARGUMENTS",
        )


class _BlockingBody(io.RawIOBase):
    """A request's body as a file, for a worker thread."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._content, self._loop = request.content, asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        read = asyncio.run_coroutine_threadsafe(self._content.read(len(buffer)), self._loop)
        data = read.result(timeout=600)
        buffer[: len(data)] = data
        return len(data)
