"""Mutual exclusion on a set of tables, kept in the warehouse so that it holds across machines.

It is Lamport's bakery algorithm with leases. A writer announces itself with ticket 0, and proceeds
if no other claims one of its tables. Otherwise it takes the next ticket, and waits for every live
writer of those tables that has a lower one.
"""

import itertools
import os
import threading
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from workbench.clickhouse.ledger import SYNC_INSERT_SETTINGS, Ledger
from workbench.clickhouse.queries import Warehouse
from workbench.errors import WorkbenchError
from workbench.progress import report_progress
from workbench.sql.text import Relation, quote_value

LEASE_SECONDS = 5
HEARTBEAT_SECONDS = 1
_MAX_FILTERED_TABLES = 500  # Above this, reading every open claim is cheaper than naming them.
_DEFAULT_MAX_QUERY_SIZE = 256 * 1024
_CLAIMS = Ledger("write_locks", "turn UInt64, stage UInt8, ticket UInt64")
sequence = itertools.count(1)
# Names are reused, so that the ledgers grow with the number of processes, not of batches.
_idle_writer_names: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_writer_names.clear)


class LockLostError(WorkbenchError):
    """The holder sent no heartbeat for longer than its lease, and another writer proceeded."""


class Stage(IntEnum):
    """A later stage overrides an earlier one, so no late heartbeat revives a claim."""

    ANNOUNCED = 0
    QUEUED = 1
    ABANDONED = 2
    RELEASED = 3


class Claim(NamedTuple):
    ticket: int
    writer: str
    turn: int


@dataclass
class ExpiredClaim:
    """A claim whose holder died, or released it with work unfinished."""

    claim: Claim
    heartbeat_at: float  # the last one, in Unix seconds by the server's clock
    tables: set[Relation] = field(default_factory=set)


class Lease:
    """One acquisition of the lock on `tables`.

    `watched` tables are not locked. `expired_watched` has those that a dead writer had claimed.
    """

    def __init__(
        self, warehouse: Warehouse, tables: Iterable[Relation], watched: Iterable[Relation] = ()
    ) -> None:
        self.warehouse, self.tables = warehouse, frozenset(tables)
        self._by_label = {table.label: table for table in (*self.tables, *watched)}
        try:
            name = _idle_writer_names.pop()
        except IndexError:
            name = uuid.uuid4().hex
        self.claim = Claim(0, name, next(sequence))
        self.unfinished = False  # If true at release, the next holder has something to recover.
        self.expired_watched: set[Relation] = set()
        self.waited_for: set[Relation] = set()
        self._released = threading.Event()
        self._heartbeat_at, self._may_have_expired = time.time(), False

    @property
    def fence(self) -> str:
        """A condition for an INSERT SELECT, which the server then refuses if the lock is lost."""
        held = _CLAIMS.build_select(self.warehouse, "count()", self._held_condition)
        return f"not throwIf(({held}) < {len(self.tables)}, 'Lost the write lock')"

    def acquire(self) -> list[ExpiredClaim]:
        """Wait for the lock. Returns the expired claims on its tables, now marked abandoned."""
        self._send_heartbeat()
        threading.Thread(
            target=self._renew_periodically, name="workbench-lock", daemon=True
        ).start()
        live, expired = self._read_claims()
        if live.keys() - {self.claim}:
            highest = max(claim.ticket for claim in [*live, *(each.claim for each in expired)])
            self.claim = self.claim._replace(ticket=highest + 1)
            self._send_heartbeat()
        started = time.monotonic()
        while min(live, default=None) != self.claim:
            if blocked := set().union(
                *(t for c, t in live.items() if c.writer != self.claim.writer)
            ):
                self.waited_for |= blocked
                report_progress(f"Waiting for another writer of {format_tables(blocked)}")
            time.sleep(min(0.01 + (time.monotonic() - started) / 10, 0.2))
            live, expired = self._read_claims()
            if self.tables - live.get(self.claim, set()):
                self.confirm_held()
        for each in expired:
            self.publish_claim(each.claim, each.tables, Stage.ABANDONED, each.heartbeat_at)
        return expired

    def release(self) -> None:
        self._released.set()
        with suppress(WorkbenchError):  # The lease expires instead.
            stage = Stage.ABANDONED if self.unfinished else Stage.RELEASED
            self.publish_claim(self.claim, self.tables, stage)
            if not self.unfinished:
                _idle_writer_names.append(self.claim.writer)

    def confirm_held(self) -> None:
        """Raise if another writer has taken the lock over."""
        if not self.is_held_in(self.warehouse):
            raise LockLostError(
                f"Lost the write lock on {format_tables(self.tables)} after {LEASE_SECONDS} s "
                "without a heartbeat, so another writer may have run meanwhile. "
                "Check the models with `reconcile`."
            )

    def confirm_if_stalled(self) -> None:
        """As `confirm`, with no query unless a heartbeat was late."""
        if self._may_have_expired or self._is_heartbeat_late():
            self.confirm_held()

    def is_held_in(self, warehouse: Warehouse) -> bool:
        return _CLAIMS.read_rows(warehouse, "count()", self._held_condition) == [
            (len(self.tables),)
        ]

    def publish_claim(
        self, claim: Claim, tables: Iterable[Relation], stage: Stage, at: float | None = None
    ) -> None:
        """Write one row for each table, in one insert. `at` replaces the server's clock."""
        values = claim.writer, claim.turn * len(Stage) + stage, claim.turn, int(stage), claim.ticket
        written_at = "now64(3)" if at is None else f"fromUnixTimestamp64Milli({round(at * 1000)})"
        sql = (
            f"insert into {_CLAIMS.get_relation(self.warehouse)} "
            "(source, writer, version, turn, stage, ticket, written_at) "
            f"select arrayJoin({quote_value([table.label for table in tables])}), "
            f"{', '.join(map(quote_value, values))}, {written_at}"
        )
        size = len(sql.encode()) + 1
        settings = SYNC_INSERT_SETTINGS | (
            {"max_query_size": size} if size > _DEFAULT_MAX_QUERY_SIZE else {}
        )
        _CLAIMS.run_insert(
            self.warehouse, lambda: self.warehouse.run_command(sql, settings=settings)
        )

    def _renew_periodically(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(WorkbenchError):
                self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        sent_at = time.time()
        stage = Stage.QUEUED if self.claim.ticket else Stage.ANNOUNCED
        self.publish_claim(self.claim, self.tables, stage)
        self._may_have_expired |= self._is_heartbeat_late()
        self._heartbeat_at = sent_at

    def _is_heartbeat_late(self) -> bool:
        # The wall clock, because the monotonic one stops while a laptop sleeps.
        return time.time() - self._heartbeat_at > LEASE_SECONDS - 1

    def _read_claims(self) -> tuple[dict[Claim, set[Relation]], list[ExpiredClaim]]:
        """The live and the expired claims on `tables`."""
        is_live = f"stage < {Stage.ABANDONED} and written_at > now64(3) - {LEASE_SECONDS}"
        columns = f"ticket, writer, turn, source, {is_live}, toUnixTimestamp64Milli(written_at)"
        live: dict[Claim, set[Relation]] = {}
        expired: dict[Claim, ExpiredClaim] = {}
        self.expired_watched = set()
        where = f"{_match_labels(self._by_label)} and stage < {Stage.RELEASED}"
        for *key, label, alive, milliseconds in _CLAIMS.read_rows(self.warehouse, columns, where):
            claim, table = Claim(*key), self._by_label.get(label)
            if table in self.tables and alive:
                live.setdefault(claim, set()).add(table)
            elif table in self.tables:
                expired.setdefault(claim, ExpiredClaim(claim, milliseconds / 1000)).tables.add(
                    table
                )
            elif table and not alive:
                self.expired_watched.add(table)
        return live, [each for each in expired.values() if each.claim.writer != self.claim.writer]

    @property
    def _held_condition(self) -> str:
        own = f"writer = {quote_value(self.claim.writer)} and turn = {self.claim.turn}"
        labels = [table.label for table in self.tables]
        return f"{_match_labels(labels)} and {own} and stage < {Stage.ABANDONED}"


def format_tables(tables: Collection[Relation]) -> str:
    first = ", ".join(table.label for table in sorted(tables)[:3])
    return first if len(tables) <= 3 else f"{first} and {len(tables) - 3:,} more"


def _match_labels(labels: Collection[str]) -> str:
    return f"source in {quote_value(tuple(labels))}" if len(labels) <= _MAX_FILTERED_TABLES else "1"
