"""The Warehouse client: runs queries, and cancels them on interrupt."""

from __future__ import annotations

import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import Error as DriverError
from clickhouse_connect.driver.exceptions import StreamFailureError
from urllib3.exceptions import HTTPError

from workbench.clickhouse.connection import (
    Connection,
    get_http_address,
    is_loopback,
    silence_driver_log,
)
from workbench.clickhouse.errors import (
    QueryAbortedError,
    QueryError,
    is_connection_refused,
    translate_driver_error,
)
from workbench.clickhouse.parameters import bind_parameters
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, Statement, quote_name, quote_value

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from workbench.clickhouse.memory_limit import MemoryBudget

Values = Mapping[str, Any] | None
T = TypeVar("T")
MAX_QUERY_BYTES = 64 << 20
_DEFAULT_MAX_QUERY_BYTES = 256 << 10  # ClickHouse's max_query_size


class ServerDownError(QueryError):
    """Loopback refused the connection. A killed embedded server briefly appears to be running."""


def _check_query_size(sql: str) -> int:
    if (byte_count := len(sql.encode(errors="replace"))) > MAX_QUERY_BYTES:
        raise WorkbenchError(
            f"The query is {byte_count:,} bytes, and the limit is {MAX_QUERY_BYTES >> 20} MiB. "
            "Put its values in a table with `load`."
        )
    return byte_count


def _allow_query_size(sql: str, settings: Values) -> Values:
    """Raise max_query_size for a long query only, because a read-only user cannot set it."""
    # The driver appends a FORMAT clause.
    if _check_query_size(sql) + 100 < _DEFAULT_MAX_QUERY_BYTES:
        return settings
    return {"max_query_size": MAX_QUERY_BYTES, **(settings or {})}


class Warehouse:
    """One target's ClickHouse. Threads may share it.

    `profile` gives the rendered dbt-clickhouse output, and is called before each query.
    """

    def __init__(
        self, profile: Callable[[], Mapping[str, Any]], *, read_only: bool = False
    ) -> None:
        self.read_only = read_only
        self.profile = profile
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    @property
    def cluster(self) -> str | None:
        return self.profile().get("cluster") or None

    def create_client(self) -> Client:
        """A new clickhouse-connect client, with a session of its own."""
        return self._run_with_connection(lambda connection: connection.create_client(session=True))

    def fetch_frame(
        self,
        sql: str,
        params: Values = None,
        *,
        floats: bool = False,
        limit: int | None = None,
        settings: Values = None,
    ) -> pd.DataFrame:
        """The result as a DataFrame. `floats` turns decimals into floats."""
        from workbench.clickhouse.frames import FrameReader

        _check_query_size(sql)
        return FrameReader(self, params, settings).read_frame(Statement.parse(sql), floats, limit)

    def fetch_arrow(
        self,
        sql: str,
        params: Values = None,
        settings: Values = None,
        budget: MemoryBudget | None = None,
    ) -> pa.Table:
        """The result as ClickHouse writes it in Arrow, where a DateTime is a uint32."""
        from workbench.clickhouse.arrow_io import read_table
        from workbench.clickhouse.memory_limit import MemoryBudget

        text, values = bind_parameters(Statement.parse(sql).text, params)

        def send_query(client: Client, query_settings: dict[str, Any]) -> pa.Table:
            response: Any = client.raw_stream(text, values, query_settings, fmt="ArrowStream")
            zone = (
                query_settings.get("session_timezone")
                or client.get_client_setting("session_timezone")
                or response.headers.get("X-ClickHouse-Timezone", client.server_tz)
            )
            table = read_table(response, budget or MemoryBudget())
            metadata = table.schema.metadata or {}
            return table.replace_schema_metadata({b"timezone": str(zone)} | metadata)

        return self._send_request(send_query, _allow_query_size(text, settings))

    def fetch_rows(
        self, sql: str, params: Values = None, settings: Values = None
    ) -> list[tuple[Any, ...]]:
        text, values = bind_parameters(sql, params)

        def send_query(client: Client, query_settings: dict[str, Any]) -> list[tuple[Any, ...]]:
            return list(map(tuple, client.query(text, values, query_settings).result_rows))

        return self._send_request(send_query, _allow_query_size(text, settings))

    def fetch_value(self, sql: str, params: Values = None, settings: Values = None) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.fetch_rows(sql, params, settings)
        return rows[0][0] if rows else None

    def describe_query(
        self, query: str, params: Values = None, settings: Values = None
    ) -> list[tuple[str, str]]:
        """The names and types of the columns that a query gives, without running it."""
        rows = self.fetch_rows(f"DESCRIBE (\n{query}\n)", params, settings)
        # A named tuple is laid out over several lines, which a read-only user cannot turn off.
        return [(name, re.sub(r"\n *", " ", kind).replace("( ", "(")) for name, kind, *_ in rows]

    def fetch_column_types(self, query: str, settings: Values = None) -> dict[str, str]:
        return dict(self.describe_query(query, settings=settings))

    def run_command(self, sql: str, params: Values = None, settings: Values = None) -> None:
        text, values = bind_parameters(sql, params)
        settings = _allow_query_size(text, settings)
        self._send_request(
            lambda client, query_settings: client.raw_query(text, values, query_settings), settings
        )

    def insert_arrow(
        self, relation: Relation | str, table: pa.Table, settings: Values = None, select: str = ""
    ) -> None:
        """Insert by column name, by way of `select` if given, which reads the rows from `input`.

        Columns that `table` lacks take their defaults.
        """
        from workbench.clickhouse.arrow_io import build_insert_body

        target = f"{relation} ({', '.join(map(quote_name, table.column_names))})"
        statement = f"INSERT INTO {target} {select} FORMAT ArrowStream\n"
        is_remote = not is_loopback(get_http_address(self.profile())[0])
        # Not bytes: the driver sends those again when a response is lost, which doubles the rows.
        body: Any = build_insert_body(statement, table, compress=is_remote)
        self._send_request(
            lambda client, query_settings: client.raw_insert(
                "", insert_block=body, settings=query_settings
            ),
            settings,
        )

    def download_native(self, query: str, file: BinaryIO) -> None:
        """Write a result to a file in Native, the one format that keeps every type as it is."""

        def send_query(client: Client, query_settings: dict[str, Any]) -> None:
            response: Any = client.raw_stream(query, None, query_settings, fmt="Native")
            with closing(response):
                shutil.copyfileobj(response, file)

        self._send_request(send_query, {"wait_end_of_query": 1})

    def upload_native(self, target: str, file: BinaryIO, settings: Values = None) -> None:
        """Insert a file from `download_native`. `target` is what follows INSERT INTO."""

        def send_insert(client: Client, query_settings: dict[str, Any]) -> None:
            file.seek(0)
            client.raw_insert(target, None, file, query_settings, fmt="Native")

        self._send_request(send_insert, settings)

    def cancel_queries(self, query_ids: Iterable[str]) -> None:
        """Stop these queries. One that has already ended is no error."""
        if not (ids := ", ".join(map(quote_value, query_ids))):
            return
        # The embedded warehouse cannot set a query's id, and keeps it in log_comment instead.
        sql = f"KILL QUERY WHERE query_id IN ({ids}) OR Settings['log_comment'] IN ({ids})"
        try:
            self._run_with_connection(
                lambda connection: connection.run_in_schema(lambda client: client.raw_query(sql))
            )
        except QueryError as error:
            if error.name != "NOTHING_TO_KILL":
                raise

    def cancel_in_background(self, query_id: str) -> None:
        """Cancel on a thread, so that an unresponsive server does not block the caller."""

        def cancel_query() -> None:
            with suppress(WorkbenchError):
                self.cancel_queries([query_id])

        thread = threading.Thread(target=cancel_query, daemon=True)
        thread.start()
        thread.join(1)

    def close(self) -> None:
        """Close the sockets. A later query opens new ones."""
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _get_connection(self, profile: Mapping[str, Any]) -> Connection:
        with self._lock:
            if self._connection is None or self._connection.profile != profile:
                previous, self._connection = self._connection, Connection(profile, self.read_only)
                if previous:
                    previous.close()
            return self._connection

    def _send_request(self, request: Callable[[Client, dict[str, Any]], T], settings: Values) -> T:
        query_settings = {"query_id": str(uuid.uuid4()), **(settings or {})}
        if self.read_only:
            query_settings.pop("readonly", None)
        try:
            return self._run_with_connection(
                lambda connection: connection.run_in_schema(lambda c: request(c, query_settings))
            )
        except KeyboardInterrupt, QueryAbortedError:
            self.cancel_in_background(query_settings["query_id"])
            raise

    @silence_driver_log()
    def _run_with_connection(self, work: Callable[[Connection], T]) -> T:
        try:
            return self._attempt_request(work)
        except ServerDownError:
            import tenacity  # Only now: it takes 80 ms to import.

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServerDownError),
            stop=tenacity.stop_after_attempt(5),
            wait=tenacity.wait_exponential(0.05),
            reraise=True,
        )(self._attempt_request, work)

    def _attempt_request(self, work: Callable[[Connection], T]) -> T:
        profile, connection = self.profile(), None
        try:
            connection = self._get_connection(profile)
            return work(connection)
        except (DriverError, StreamFailureError, HTTPError, OSError) as error:
            host, port = get_http_address(profile)
            failure = translate_driver_error(error, f"{host}:{port}", connection is not None)
            if is_connection_refused(error) and is_loopback(host):
                raise ServerDownError(str(failure)) from None
            raise failure from None
