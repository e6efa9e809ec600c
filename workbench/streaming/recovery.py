"""Restores the checkpoints that a dead writer left, and drops its temporary tables."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from workbench.clickhouse.ddl import drop_table, format_system_table
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import fetch_tables
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, quote_value
from workbench.streaming.checkpoint import (
    CHECKPOINTS,
    Checkpoint,
    Scope,
    get_table_fingerprint,
    list_open_checkpoints,
)
from workbench.streaming.lease import LEASE_SECONDS, ExpiredClaim, Lease, Stage, format_tables

# A server goes on with a dead client's insert, and then merges its parts.
_ORPHAN_GRACE_SECONDS = 60
TEMPORARY_SUFFIX = re.compile(
    r"__(?:dbt_(?:backup|tmp|new_data\w*|distributed_new_data)|snapshot_upsert"
    r"|workbench_(?:kept|saved|spare|replaced)(?:__workbench_clone)?)$"
)


class RecoveryError(WorkbenchError):
    """A write died, and its checkpoint cannot be restored."""


class Recovery:
    """`notes` says what was restored. `failures` has the checkpoints that were not, and why."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.notes: list[str] = []
        self.failures: dict[Checkpoint, RecoveryError] = {}

    def run(self, expired: list[ExpiredClaim]) -> None:
        """The caller holds the lock on the claims' tables."""
        # Later claims overwrite earlier ones.
        in_order = sorted(expired, key=lambda each: each.heartbeat_at)
        died_at = {table: each.heartbeat_at for each in in_order for table in each.tables}
        if any(
            died_at.keys() & checkpoint.roots
            for checkpoint in list_open_checkpoints(self.warehouse)
        ):
            with self._lock_checkpoints():
                for checkpoint in list_open_checkpoints(self.warehouse):
                    if times := [died_at[root] for root in checkpoint.roots if root in died_at]:
                        self._restore_checkpoint(checkpoint, min(times))
        if not self.failures:
            drop_temporary_tables(self.warehouse, died_at)

    @contextmanager
    def _lock_checkpoints(self) -> Iterator[None]:
        """A checkpoint may have several roots, each with a writer that is recovering it."""
        lease = Lease(self.warehouse, [CHECKPOINTS.get_relation(self.warehouse)])
        try:
            for each in lease.acquire():
                lease.publish_claim(each.claim, each.tables, Stage.RELEASED)
            yield
        finally:
            lease.release()

    def _restore_checkpoint(self, checkpoint: Checkpoint, died_at: float) -> None:
        try:
            if checkpoint.scope is Scope.NODE:
                self._restore_node(checkpoint, died_at)
            else:
                self._restore_stream(checkpoint)
        except WorkbenchError as error:
            self.failures[checkpoint] = RecoveryError(
                f"A build of {format_tables(checkpoint.layers)} was cut short, and cannot be "
                f"undone. {error} To repair it, run `{checkpoint.remedy}`."
            )
        else:
            checkpoint.discard()
            self.notes.append(f"Undid an unfinished build of {format_tables(checkpoint.layers)}.")

    def _restore_stream(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.fingerprints:
            raise WorkbenchError("Not all of its tables have a copy.")
        if [
            get_table_fingerprint(self.warehouse, root) for root in checkpoint.roots
        ] != checkpoint.fingerprints:
            raise WorkbenchError("Its source has been written to since.")
        checkpoint.restore({*checkpoint.layers, *checkpoint.views})

    def _restore_node(self, checkpoint: Checkpoint, died_at: float) -> None:
        """Only the times of the parts tell the dead writer's rows from another program's."""
        names = quote_value([(table.database, table.name) for table in checkpoint.layers])
        ((inserted_at, merged_at),) = self.warehouse.fetch_rows(
            "SELECT toUnixTimestamp(maxIf(modification_time, level = 0)), "
            f"toUnixTimestamp(max(modification_time)) "
            f"FROM {format_system_table('parts', self.warehouse.cluster)} "
            f"WHERE has({names}, (database, table)) AND active"
        )
        if inserted_at > died_at + _ORPHAN_GRACE_SECONDS:
            copies = format_tables([checkpoint.get_copy(table) for table in checkpoint.kept])
            old_rows = f" The rows from before that build are in {copies}." if copies else ""
            raise WorkbenchError(f"Another program has written to it since.{old_rows}")
        is_doubtful = max(inserted_at - LEASE_SECONDS, merged_at - _ORPHAN_GRACE_SECONDS) > died_at
        suffix = f"undone_{checkpoint.saved_as[:8]}" if is_doubtful else ""
        checkpoint.restore(find_changed(checkpoint), keep_replaced_as=suffix)
        if suffix:
            self.notes.append(
                f"{format_tables(checkpoint.layers)} changed after its build died, perhaps through "
                f"another program. Those rows are kept in tables named *__workbench_{suffix}."
            )


def find_changed(checkpoint: Checkpoint) -> set[Relation]:
    """The checkpoint's tables, and those of its views that are no longer as they were."""
    now = fetch_tables(checkpoint.warehouse, checkpoint.views)
    views = checkpoint.views.items()
    edited = {view for view, create in views if view not in now or now[view].create_query != create}
    return edited.union(checkpoint.layers)


def drop_temporary_tables(warehouse: Warehouse, owners: Collection[Relation]) -> None:
    """Drop dbt's and our working copies of `owners`, which the caller has locked."""
    in_use = {c.get_copy(table) for c in list_open_checkpoints(warehouse) for table in c.kept}
    databases = quote_value(tuple({owner.database for owner in owners}))
    for database, name in warehouse.fetch_rows(
        f"SELECT database, name FROM system.tables WHERE database IN {databases} "
        f"AND match(name, {quote_value(TEMPORARY_SUFFIX.pattern)})"
    ):
        table = Relation(database, name)
        if Relation(database, TEMPORARY_SUFFIX.sub("", name)) in owners and table not in in_use:
            drop_table(warehouse, table)
