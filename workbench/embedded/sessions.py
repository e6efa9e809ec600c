"""Which connection serves a request: its session's, or one from the pool."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from workbench.embedded.connection import Connection
from workbench.embedded.engine import Engine
from workbench.embedded.errors import RequestError
from workbench.embedded.request import QueryRequest

SESSION_TIMEOUT_SECONDS = 3600
MAX_SESSIONS = 500
MAX_IDLE_CONNECTIONS = 16
# A session's last query may still be running after its client disconnected.
LOCK_TIMEOUT_SECONDS = 5


@dataclass
class _Session:
    connection: Connection
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    expires: float = float("inf")


class Sessions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._named: dict[str, _Session] = {}
        self._idle: list[Connection] = []

    def lease_connection(self, request: QueryRequest) -> AbstractAsyncContextManager[Connection]:
        name = request.options.get("session_id")
        if _has_irreversible_setting(request):
            return self._lease_single_use(self._named.get(name or ""))
        return self._lease_session(name, request) if name else self._lease_pooled(request)

    def expire_sessions(self) -> None:
        idle_names = [name for name, session in self._named.items() if not session.lock.locked()]
        idle_names.sort(key=lambda name: self._named[name].expires)
        for name in idle_names:
            if self._named[name].expires < time.monotonic() or len(self._named) > MAX_SESSIONS:
                self._engine.close_connection(self._named.pop(name).connection)

    @asynccontextmanager
    async def _lease_session(self, name: str, request: QueryRequest) -> AsyncIterator[Connection]:
        timeout = request.options.get("session_timeout", str(SESSION_TIMEOUT_SECONDS))
        if not (timeout.isdecimal() and len(timeout) < 10):
            raise RequestError("session_timeout must be a number of seconds.", "BAD_ARGUMENTS")
        if name not in self._named:
            if request.options.get("session_check") == "1":
                raise RequestError(f"Session {name} not found.", "SESSION_NOT_FOUND")
            self._named[name] = _Session(self._engine.open_connection())
        session = self._named[name]
        try:
            async with asyncio.timeout(LOCK_TIMEOUT_SECONDS):
                await session.lock.acquire()
        except TimeoutError:
            message = f"Session {name} is locked by a concurrent client."
            raise RequestError(message, "SESSION_IS_LOCKED") from None
        try:
            yield session.connection
        finally:
            session.expires = time.monotonic() + int(timeout)
            session.lock.release()

    @asynccontextmanager
    async def _lease_pooled(self, request: QueryRequest) -> AsyncIterator[Connection]:
        connection = self._idle.pop() if self._idle else self._engine.open_connection()
        reusable = False
        try:
            reusable = not connection.leaves_state(request)
            yield connection
        finally:
            if reusable and len(self._idle) < MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                self._engine.close_connection(connection)

    @asynccontextmanager
    async def _lease_single_use(self, session: _Session | None) -> AsyncIterator[Connection]:
        connection = self._engine.open_connection()
        if session:
            connection.inherit_session(session.connection)
        try:
            yield connection
        finally:
            self._engine.close_connection(connection)


def _has_irreversible_setting(request: QueryRequest) -> bool:
    """Whether the request has a setting that the engine cannot reset on a connection."""
    if request.statement.verb in ("set", "use"):  # these run without the request's settings
        return False
    settings = request.settings
    forbids = settings.get("readonly", "0") != "0" or settings.get("allow_ddl", "1") != "1"
    return forbids or "profile" in settings
