"""Rows are written to a staging table. The destination changes only in the last step."""

import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from workbench.clickhouse.cluster import sync_replicas
from workbench.clickhouse.ddl import (
    alter_table,
    build_unsharded_engine,
    create_database,
    create_table,
    drop_table,
    exchange_tables,
    rename_tables,
)
from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.partitions import attach_partitions
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import Table, fetch_materialized_views
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, quote_name

# A view that we could not point at the stage, which says nothing about the rows.
_UNRESOLVED = ("UNKNOWN_IDENTIFIER", "UNKNOWN_TABLE")


class WriteLock(Protocol):
    """What a load needs of `streaming.lock.WriteLock`."""

    @property
    def fence(self) -> str: ...

    def check_writable(self) -> None: ...


LockFactory = Callable[[Warehouse, Relation], AbstractContextManager[WriteLock]]


def make_insert_settings() -> dict[str, Any]:
    """A fresh token keeps the server from dropping rows that repeat an earlier insert."""
    return {
        "insert_deduplication_token": uuid.uuid4().hex,
        "async_insert": 0,
        "max_partitions_per_insert_block": 0,
    }


def format_sorting_key(table: Table) -> str:
    keys = table.sorting_key
    return keys[0] if len(keys) == 1 else f"({', '.join(keys)})" if keys else "tuple()"


class StagingTable:
    def __init__(
        self, warehouse: Warehouse, destination: Relation, write_lock: LockFactory
    ) -> None:
        self.warehouse, self._destination = warehouse, destination
        self.lock_destination = partial(write_lock, warehouse, destination)
        self.relation = Relation(destination.database, f"_loading_{uuid.uuid4().hex}")
        self._merges_paused = self._exists = self._is_clone = False
        self.is_committed = False  # the destination has the rows

    def create_table(self, definition: str) -> None:
        self._exists = True
        try:
            create_table(self.warehouse, self.relation, definition)
        except QueryError as error:
            if error.name != "UNKNOWN_DATABASE":
                raise
            create_database(self.warehouse, self.relation.database)
            create_table(self.warehouse, self.relation, definition)

    def create_with_types(self, types: dict[str, str], suffix: str = "") -> None:
        columns = ", ".join(f"{quote_name(name)} {kind}" for name, kind in types.items())
        self.create_table(
            f"({columns}) ENGINE = {build_unsharded_engine(self.warehouse)} "
            f"ORDER BY tuple() {suffix}"
        )

    def create_for_append(self, table: Table) -> None:
        """With the table's defaults and constraints, so that it refuses the same rows."""
        is_local = table.engine == table.family and not self.warehouse.cluster
        if is_local and not self._has_views(table):
            self._is_clone = True  # its parts can be attached, instead of being written again
            self.create_table(f"AS {table.relation}")
            return
        engine = f"{build_unsharded_engine(self.warehouse)} ORDER BY {format_sorting_key(table)}"
        self.create_table(f"AS {table.relation} ENGINE = {engine} SETTINGS allow_nullable_key = 1")

    def pause_merges(self, pause: bool) -> None:
        """Merges would take the processor from the load, and rewrite its rows several times."""
        if pause != self._merges_paused and not self.warehouse.cluster:
            self._merges_paused = pause
            with suppress(QueryError):  # this user may lack the grant
                self.warehouse.run_command(
                    f"SYSTEM {'STOP' if pause else 'START'} MERGES {self.relation}"
                )

    def widen_columns(self, types: dict[str, str]) -> None:
        self.pause_merges(False)
        changes = ", ".join(f"MODIFY COLUMN {quote_name(name)} {to}" for name, to in types.items())
        alter_table(self.warehouse, self.relation, changes, {"alter_sync": 2})

    def publish_table(self, *, replacing: bool) -> None:
        """Rename the staging table to the destination, or exchange the two if `replacing`."""
        sync_replicas(self.warehouse, [self.relation])  # or another node would show it half empty
        if replacing:
            with self.lock_destination() as lock:
                lock.check_writable()
                self._commit_write(
                    partial(exchange_tables, self.warehouse, self.relation, self._destination)
                )
        else:
            self._commit_write(
                partial(rename_tables, self.warehouse, {self.relation: self._destination})
            )
            self._exists = False

    def append_rows(self, table: Table, names: list[str]) -> None:
        """Copy the rows to the destination, and so through its views."""
        sync_replicas(self.warehouse, [self.relation])
        self._validate_views(table.local or table.relation)
        columns = ", ".join(map(quote_name, names))
        sql = f"INSERT INTO {self._destination} ({columns}) SELECT {columns} FROM {self.relation}"
        with self.lock_destination() as lock:
            lock.check_writable()
            fenced = f"{sql} WHERE {lock.fence}"  # in case this process stalls and loses the lock
            write = partial(self.warehouse.run_command, fenced, settings=make_insert_settings())
            if self._is_clone and not self._has_views(table):
                write = partial(attach_partitions, self.warehouse, table.relation, self.relation)
            try:
                self._commit_write(write)
            except QueryError as error:
                if error.is_denied:  # refused before any row
                    raise
                raise WorkbenchError(
                    f"Appending to {self._destination.label} failed, and some rows may have "
                    f"reached it or its views: {error}"
                ) from None

    def _commit_write(self, write: Callable[[], None]) -> None:
        """Run `write` to its end despite interrupts, since a cancelled insert leaves some rows."""

        def run_write() -> None:
            write()
            self.is_committed = True

        is_interrupted = False
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run_write)
            while not future.done():
                try:
                    wait([future])
                except KeyboardInterrupt:
                    is_interrupted = True
        future.result()
        if is_interrupted:
            raise KeyboardInterrupt

    def _has_views(self, table: Table) -> bool:
        return any(
            view.source == table.relation for view in fetch_materialized_views(self.warehouse)
        )

    def drop_table(self) -> None:
        if self._exists:
            drop_table(self.warehouse, self.relation, sync=True)

    def _validate_views(self, table: Relation) -> None:
        """A view that fails on these rows would do so only after the table had stored them."""
        database, name = (f"`?{re.escape(part)}`?" for part in (table.database, table.name))
        source = re.compile(rf"(?<=FROM ){database}\.{name}(?![\w.])")
        for view in fetch_materialized_views(self.warehouse):
            if view.source == table:
                query = source.sub(lambda _: str(self.relation), view.query, count=1)
                try:
                    self.warehouse.run_command(f"{query} FORMAT Null")
                except QueryError as error:
                    if error.name not in _UNRESOLVED:
                        raise WorkbenchError(
                            f"The view {view.relation.label} fails on these rows, so nothing was "
                            f"loaded: {error}"
                        ) from None


@contextmanager
def open_staging_table(
    warehouse: Warehouse, destination: Relation, write_lock: LockFactory
) -> Iterator[StagingTable]:
    stage = StagingTable(warehouse, destination, write_lock)
    try:
        yield stage
    finally:
        with suppress(WorkbenchError):
            stage.drop_table()
