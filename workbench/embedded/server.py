"""ClickHouse's HTTP interface: authentication and error responses."""

import asyncio
import base64
import hmac
import logging
import time

from aiohttp import web
from aiohttp.http import HttpProcessingError

from workbench.embedded.data_directory import HOST, Address
from workbench.embedded.engine import Engine
from workbench.embedded.errors import RequestError
from workbench.embedded.request import CHUNK_BYTES, read_request
from workbench.embedded.results import Execution
from workbench.embedded.sessions import Sessions

TRIM_SECONDS = 600


class Server:
    def __init__(self, engine: Engine, address: Address) -> None:
        self.engine, self._address = engine, address
        self._sessions = Sessions(engine)
        self._active = 0
        self._last_used = time.monotonic()
        self._next_trim = time.monotonic() + 10

    def create_web_server(self) -> web.Server:
        logger = logging.getLogger(__name__)
        logger.addFilter(_omit_request_text)
        return web.Server(
            self._handle_request,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=logger,
            max_line_size=CHUNK_BYTES,
            read_bufsize=CHUNK_BYTES,
        )

    def get_idle_seconds(self) -> float:
        return 0 if self._active else time.monotonic() - self._last_used

    async def run_maintenance(self) -> None:
        self._sessions.expire_sessions()
        if time.monotonic() > self._next_trim:
            self._next_trim = time.monotonic() + TRIM_SECONDS
            await asyncio.to_thread(self.engine.trim_log)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        self._active += 1
        try:
            return await self._dispatch_request(request)
        except RequestError as error:
            return _make_error_response(error)
        except ConnectionError:
            return web.Response(status=499)  # the client disconnected
        except OSError as error:
            return _make_error_response(
                RequestError(f"Cannot keep the rows on disk: {error}.", "NOT_ENOUGH_SPACE")
            )
        finally:
            self._active -= 1
            self._last_used = time.monotonic()

    async def _dispatch_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if _is_from_web_page(request):
            raise RequestError("Requests from web pages are refused.", "ACCESS_DENIED")
        if request.method != "POST" and "query" not in request.query:
            return web.Response(text="Ok.\n")
        if not self._is_authenticated(request):
            raise RequestError(
                "Authentication failed: the password is incorrect, or there is no user with such "
                "a name. `workbench env` prints this warehouse's port and password.",
                "AUTHENTICATION_FAILED",
            )
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        query_request = await read_request(request, self.engine.formats)
        if not query_request.statement.text.strip():
            raise RequestError("Empty query.", "SYNTAX_ERROR")
        async with self._sessions.lease_connection(query_request) as connection:
            return await Execution(self.engine, connection, query_request).send_response(request)

    def _is_authenticated(self, request: web.BaseRequest) -> bool:
        headers, query, user = request.headers, request.query, self._address.user
        secret = f"{user}:{self._address.password}".encode()
        if "Authorization" in headers:
            given, secret = headers["Authorization"], b"Basic " + base64.b64encode(secret)
        elif "X-ClickHouse-Key" in headers:
            given = f"{headers.get('X-ClickHouse-User', user)}:{headers['X-ClickHouse-Key']}"
        else:
            given = f"{query.get('user', user)}:{query.get('password')}"
        return hmac.compare_digest(given.encode(errors="replace"), secret)


def _is_from_web_page(request: web.BaseRequest) -> bool:
    """Browsers add these headers, and a page that rebinds its own name to us sends that name."""
    host = request.headers.get("Host", HOST).partition(":")[0]
    marked = any(name in request.headers for name in ("Origin", "Referer", "Sec-Fetch-Site"))
    return marked or host not in (HOST, "localhost")


def _make_error_response(error: RequestError) -> web.Response:
    headers = {"X-ClickHouse-Exception-Code": str(error.code)}
    return web.Response(
        status=error.status, body=error.body, headers=headers, content_type="text/plain"
    )


def _omit_request_text(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request by quoting it, and it may hold the password."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
