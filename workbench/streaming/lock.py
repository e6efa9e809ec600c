"""The write lock: a lease on tables, taken after whatever a dead writer left is recovered."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.queries import Warehouse
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.journal import Journal
from workbench.streaming.lease import Claim, ExpiredClaim, Lease, LockLostError, Stage, sequence
from workbench.streaming.recovery import Recovery

if TYPE_CHECKING:
    import pyarrow as pa

_FENCED = "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO"
_thread_state = threading.local()


class WriteLock(Lease):
    def __init__(
        self, warehouse: Warehouse, tables: Iterable[Relation], watched: Iterable[Relation] = ()
    ) -> None:
        super().__init__(warehouse, tables, watched)
        self.recovery = Recovery(warehouse)
        self._journal_error: WorkbenchError | None = None

    def insert(self, batch: pa.Table) -> None:
        """Insert into the one locked table. If this dies part-way, the next holder finishes it."""
        self.check_writable()
        self.unfinished = True
        journal = self._open_journal(self.claim, self.tables)
        token = journal.record_batch(batch, next(sequence))
        # Whoever takes over marks our claim first and reads the journal second. So either the
        # server refuses this insert, or the other writer finds the batch.
        try:
            journal.insert(batch, token)
        except KeyboardInterrupt:  # There may be no next holder for a long time.
            journal.insert(batch, token)
            raise
        except QueryError as error:
            if error.name == _FENCED:
                self.confirm_held()
            raise
        journal.clear(next(sequence))
        self.unfinished = False

    def check_writable(self) -> None:
        """Raise if what an earlier holder left unfinished could not be recovered."""
        if error := self._journal_error or next(iter(self.recovery.failures.values()), None):
            raise error

    def recover_claims(self, expired: list[ExpiredClaim]) -> None:
        """A claim that cannot be recovered stays abandoned, so that the next holder tries again."""
        self.recovery.run(expired)
        if self.recovery.failures:
            return
        for each in expired:
            try:
                if len(each.tables) == 1:  # Only the holder of one table can `insert`.
                    self._open_journal(each.claim, each.tables).replay_open_batch()
            except QueryError as error:
                if error.code is None:
                    raise
                self.confirm_held()
                # A view rejects the batch. No more may be written, but a rebuild may fix the view.
                self._journal_error = error
            else:
                self.publish_claim(each.claim, each.tables, Stage.RELEASED)

    def _open_journal(self, claim: Claim, tables: Iterable[Relation]) -> Journal:
        (table,) = tables
        return Journal(self.warehouse, table, claim.writer, claim.turn, self.fence)


@contextmanager
def write_lock(
    warehouse: Warehouse, *tables: Relation, watched: Iterable[Relation] = ()
) -> Iterator[WriteLock]:
    """Hold the lock on `tables`. Writers are served in order of arrival.

    A thread may enter a lock that it already holds. To avoid a deadlock, name all tables at once.
    """
    held: list[WriteLock] = vars(_thread_state).setdefault("held", [])
    missing = set(tables)
    for lock in held:
        if missing & lock.tables and (lock.warehouse is warehouse or lock.is_held_in(warehouse)):
            missing -= lock.tables
            if not missing:
                yield lock
                return
    lock = _acquire_lock(warehouse, missing, watched)
    held.append(lock)
    try:
        yield lock
    finally:
        held.remove(lock)
        lock.release()


def _acquire_lock(
    warehouse: Warehouse, tables: set[Relation], watched: Iterable[Relation]
) -> WriteLock:
    while True:
        lock = WriteLock(warehouse, tables, watched)
        try:
            if expired := lock.acquire():
                lock.recover_claims(expired)
        except LockLostError:  # Its lease expired while it waited, so it queues again.
            lock.release()
        except BaseException:
            lock.release()
            raise
        else:
            return lock
