"""The open chDB database, set up to behave as a server does. All calls here block."""

import os
import re
import uuid
from contextlib import suppress
from itertools import count

import chdb

from workbench.embedded import recovery
from workbench.embedded.connection import CONFIG_FILE, TAG_SETTING, Connection, native
from workbench.embedded.data_directory import DataDirectory
from workbench.embedded.disk_space import get_reserved_bytes
from workbench.embedded.errors import RequestError
from workbench.embedded.request import MAX_STATEMENT_BYTES
from workbench.errors import WorkbenchError

VERSION: str = chdb.engine_version
MAX_LOG_BYTES = 128 << 20
_EMPTY_DEFINITION = re.compile(r"Empty query \(in file (\S+\.sql)\)")
_CONFIG = """<clickhouse>
    <database_atomic_delay_before_drop_table_sec>0</database_atomic_delay_before_drop_table_sec>
    <default_database>_overlay</default_database>
    <database>default</database>
    <storage_configuration>
        <disks><default><keep_free_space_bytes>{kept_free}</keep_free_space_bytes></default></disks>
    </storage_configuration>
    <query_log>
        <database>system</database>
        <table>query_log</table>
        <ttl>event_date + INTERVAL 7 DAY</ttl>
        <!-- Merging its many columns as wide parts would take hundreds of megabytes. -->
        <settings>min_bytes_for_wide_part = 1000000000</settings>
    </query_log>
</clickhouse>
"""


class Engine:
    def __init__(self, directory: DataDirectory, was_moved: bool) -> None:
        # Relative paths keep a ? or & in the project's path out of the connection string.
        os.chdir(directory.path.parent)
        directory.write_file(CONFIG_FILE, _CONFIG.format(kept_free=get_reserved_bytes()))
        recovery.drop_followed_links(data := directory.path / "data")
        broken_before = recovery.list_broken_parts(data)
        _make_default_atomic(directory)
        native.set_signal_handlers_enabled(False)
        self._tags = count(1)
        self._open: set[Connection] = set()
        self._defaults: dict[str, str] = {}
        self._admin_connection = (
            self.open_connection()
        )  # the database stays open while any connection does
        self._admin_connection.run_query("DETACH DATABASE _overlay")
        self.formats = {
            name.lower()
            for (name,) in self._admin_connection.fetch_rows("SELECT name FROM system.formats")
        }
        [[memory]] = self._admin_connection.fetch_rows(
            "SELECT getServerSetting('max_server_memory_usage')"
        )
        spill_at = str(int(memory) // 5)
        self._defaults = {
            "implicit_select": "0",  # as on a server
            "max_query_size": str(MAX_STATEMENT_BYTES),
            "storage_file_read_method": "pread",  # with mmap, a file that shrinks is a crash
            # With it, this version sums a PREWHERE expression under FINAL, and returns the sum.
            "optimize_move_to_prewhere_if_final": "0",
            "log_queries_min_type": "QUERY_FINISH",
            "max_bytes_before_external_sort": spill_at,
            "max_bytes_before_external_group_by": spill_at,
            "max_bytes_ratio_before_external_sort": "0",
            "min_free_disk_space_for_temporary_data": str(get_reserved_bytes()),
        }
        # Reported to the user once, at startup.
        self.warnings = recovery.describe_broken_parts(
            self._admin_connection, recovery.list_broken_parts(data) - broken_before
        )
        if was_moved:
            self.warnings += recovery.clear_stale_feeds(self._admin_connection)

    def open_connection(self) -> Connection:
        settings = self._defaults | {TAG_SETTING: str(next(self._tags))}
        try:
            connection = Connection(settings)
        except RequestError as error:
            if empty := _EMPTY_DEFINITION.search(str(error)):
                raise WorkbenchError(
                    f"The disk was full when data/{empty[1]} was written, and it is empty. "
                    "Delete that file to open the rest, then build or load what it stood for."
                ) from None
            if not self._open:
                raise
            self._admin_connection.run_query(
                "CREATE DATABASE IF NOT EXISTS default"
            )  # chDB cannot do without
            connection = Connection(settings)
        self._open.add(connection)
        return connection

    def close_connection(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()

    def cancel_query(self, connection: Connection) -> None:
        self._kill_queries(f"= '{connection.tag}' ASYNC")

    def trim_log(self) -> None:
        with suppress(RequestError):
            if self._admin_connection.fetch_rows(
                "SELECT 1 FROM system.tables WHERE database = 'system' AND name = 'query_log' "
                f"AND total_bytes > {MAX_LOG_BYTES}"
            ):
                self._admin_connection.run_query("TRUNCATE TABLE system.query_log")

    def close(self) -> None:
        """Shut down gracefully, which flushes Buffer tables and the query log."""
        self._kill_queries(f"!= '{self._admin_connection.tag}' SYNC")
        for connection in list(self._open):
            self.close_connection(connection)

    def _kill_queries(self, which: str) -> None:
        with suppress(RequestError):  # it is an error to find nothing to kill
            self._admin_connection.run_query(f"KILL QUERY WHERE Settings['{TAG_SETTING}'] {which}")


def _make_default_atomic(directory: DataDirectory) -> None:
    """chDB's own `default` is an overlay in which dbt cannot exchange tables, so it loses history.

    The config gives the overlay another name, and `default` is loaded like any other database.
    """
    metadata = directory.path / "data" / "metadata"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "default").unlink(missing_ok=True)  # or the overlay takes its UUID from this link
    if not (metadata / "default.sql").exists():
        attach = f"ATTACH DATABASE _ UUID '{uuid.uuid4()}' ENGINE = Atomic"
        directory.write_file("data/metadata/default.sql", attach)
