"""dbt-clickhouse's connections, kept between calls, cancellable, and aware of the target."""

import re
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any

from clickhouse_connect.driver.exceptions import OperationalError
from dbt.adapters.clickhouse import dbclient
from dbt.adapters.clickhouse.connections import ClickHouseConnectionManager, retryable_exceptions
from dbt.adapters.clickhouse.httpclient import ChHttpClient
from dbt.adapters.clickhouse.logger import logger
from dbt.adapters.exceptions import FailedToConnectError
from dbt_common.exceptions import DbtDatabaseError, DbtRuntimeError

from workbench.clickhouse import Warehouse
from workbench.clickhouse.connection import get_required_settings
from workbench.clickhouse.errors import translate_driver_error
from workbench.dbt_runtime.local_sql import ALLOW_VAR, ExternalSystemError, localize_sql
from workbench.dbt_runtime.patches import patch_connect
from workbench.dbt_runtime.target import Target
from workbench.errors import WorkbenchError
from workbench.progress import report_progress

_SESSION_STATE = re.compile(r"\b(?:set|use|temporary)\b", re.I)


class Client:
    """One of the adapter's clients. `close` hands it back for the next call to use."""

    def __init__(self, manager: Connections, inner: Any) -> None:
        self._manager, self._inner = manager, inner
        self._http = isinstance(inner, ChHttpClient)
        self._has_session_state = self._cancelled = False
        self._running: str | None = None
        settings = get_required_settings(inner.get_ch_setting, inner._conn_settings)
        if dbclient.ND_MUTATION_SETTING in inner._conn_settings:
            # The adapter SETs this once, and a server forgets an idle session.
            settings[dbclient.ND_MUTATION_SETTING] = "1"
        if self._http:
            for name, value in settings.items():
                inner._client.set_client_setting(name, value)
        else:
            inner._client.settings.update(settings)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def query(self, sql: str, **options: Any) -> Any:
        return self._send_statement(self._inner.query, sql, options)

    def command(self, sql: str, **options: Any) -> Any:
        return self._send_statement(self._inner.command, sql, options)

    def columns_in_query(self, sql: str, **options: Any) -> Any:
        return self._send_statement(self._inner.columns_in_query, sql, options)

    def _send_statement(self, method: Callable[..., Any], sql: str, options: dict[str, Any]) -> Any:
        self._raise_if_cancelled()
        sql = self._manager.prepare_statement(sql)
        self._has_session_state |= bool(_SESSION_STATE.search(sql))
        self._running = options.get("query_id") or str(uuid.uuid4())
        if self._http:
            options.pop("query_id", None)
            options["settings"] = {**(options.get("settings") or {}), "query_id": self._running}
        self._manager.record_query_id(self._running)
        try:
            self._raise_if_cancelled()  # From here on, `cancel` knows the query's id.
            try:
                return method(sql, **options)
            except DbtDatabaseError as error:
                if isinstance(error.__cause__, OperationalError):
                    raise self._manager.build_connection_error(
                        error.__cause__, connected=True
                    ) from None
                if not self._restore_database(str(error)):
                    raise
                return method(sql, **options)
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            self._running = None

    def _raise_if_cancelled(self) -> None:
        if self._cancelled or self._manager.is_cancelled:
            raise DbtRuntimeError("Cancelled.")

    def _restore_database(self, error: str) -> bool:
        """A fresh dbt would create the profile's database if someone dropped it."""
        database, credentials = self._inner.database, self._manager.credentials
        if not (self._http and "UNKNOWN_DATABASE" in error and database in error):
            return False
        with self._manager.patch_driver():
            self._inner.database_dropped(database)
            if not self._manager.target.read_only:
                self._inner._ensure_database(credentials.database_engine, credentials.cluster)
        return True

    def cancel(self) -> None:
        self._cancelled = True
        if running := self._running:
            try:
                self._manager.warehouse.cancel_queries([running])
            except WorkbenchError as error:
                warning = f"Query {running} could not be cancelled, and runs to its end: {error}"
                self._manager.cancel_failures.append(warning)
                report_progress(warning)

    def close(self) -> None:
        reusable = self._http and self._manager.credentials.reuse_connections
        if self._cancelled or not reusable:
            self._inner.close()
            return
        if self._has_session_state:
            self._inner._client.set_client_setting("session_id", f"dbt::{uuid.uuid4()}")
            self._has_session_state = False
        self._inner._set_client_database()
        self._manager.idle.append(self)


class Connections(ClickHouseConnectionManager):
    def attach_target(self, target: Target, warehouse: Warehouse) -> None:
        self.target, self.warehouse = target, warehouse
        self.idle: list[Client] = []
        # Called before each statement of a node, by unique_id.
        self.statement_listeners: dict[str, Callable[[str], None]] = {}
        self.reset_command_state()
        self._connecting = threading.Lock()
        self._server_facts: dict[str, Any] = {}
        config: Any = self.profile
        self._allow_external = (config.vars.to_dict() | config.cli_vars).get(ALLOW_VAR) is True
        # A copy, since the adapter edits it and dbt reparses everything when the profile changes.
        self.credentials = credentials = copy(config.credentials)
        if credentials.database_engine != "Shared":
            # The adapter's 3 means "active replicas" on Cloud, and "do not wait" on most servers.
            waits = dict.fromkeys(("mutations_sync", "lightweight_deletes_sync", "alter_sync"), 2)
            credentials.custom_settings = waits | (credentials.custom_settings or {})
        if target.read_only:
            credentials.check_exchange = credentials.use_lw_deletes = False
            credentials.custom_settings = {**(credentials.custom_settings or {}), "readonly": 2}

    def reset_command_state(self) -> None:
        """Forget the last command."""
        self.query_ids: defaultdict[str, list[str]] = defaultdict(list)
        self.is_cancelled = False
        self.cancel_failures: list[str] = []

    def open(self, connection: Any) -> Any:
        if connection.state == "open":
            return connection
        try:
            return self.retry_connection(
                connection,
                self._take_client,
                logger,
                retryable_exceptions,
                self.credentials.retries,
            )
        except FailedToConnectError as error:
            raise self.build_connection_error(error.__context__ or error, connected=False) from None

    def build_connection_error(self, error: BaseException, connected: bool) -> DbtRuntimeError:
        server = f"{self.credentials.host}:{self.credentials.port}"
        return DbtRuntimeError(str(translate_driver_error(error, server, connected=connected)))

    def _take_client(self) -> Client:
        with suppress(IndexError):
            return self.idle.pop()
        with self.patch_driver():
            return Client(self, dbclient.get_db_client(self.credentials))

    @contextmanager
    def patch_driver(self) -> Iterator[None]:
        proxy_path = self.target.settings.get("proxy_path") or ""
        # The adapter creates the profile's database, unless it takes it for created.
        created = {self.credentials.schema} if self.target.read_only else set()
        with self._connecting, patch_connect(proxy_path, self._server_facts, created):
            yield

    def cancel(self, connection: Any) -> None:
        connection.handle.cancel()

    def prepare_statement(self, sql: str) -> str:
        """The statement to send, once its node's transaction is ready for it."""
        connection = self.get_if_exists()
        try:
            sql = localize_sql(sql, self._allow_external) if self.target.is_embedded else sql
            if connection and (listener := self.statement_listeners.get(connection.name)):
                listener(sql)
            return sql
        except (ExternalSystemError, WorkbenchError) as error:
            raise DbtDatabaseError(str(error)) from None

    def record_query_id(self, query_id: str) -> None:
        if connection := self.get_if_exists():
            self.query_ids[connection.name or ""].append(query_id)
