import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from tests.support import db, wait_until
from workbench import WorkbenchError
from workbench.clickhouse import Warehouse
from workbench.sql.text import Relation
from workbench.streaming import lease
from workbench.streaming.feed_status import list_feed_statuses
from workbench.streaming.journal import Journal
from workbench.streaming.lease import LockLostError
from workbench.streaming.lock import write_lock

BATCH = pa.table({"n": [1, 2, 3]})
OWN = db("workbench")
TABLE = "(n Int64) engine MergeTree order by n settings non_replicated_deduplication_window = 9"


@pytest.fixture
def source(warehouse):
    """`events`, with a view that copies it to `copies`."""
    database = db(f"lock_{uuid.uuid4().hex}")
    warehouse.run_command(f"create database {database}")
    for name in ("events", "copies"):
        warehouse.run_command(f"create table {database}.{name} {TABLE}")
    create_view(warehouse, database)
    return Relation(database, "events")


def create_view(warehouse, database):
    warehouse.run_command(
        f"create materialized view {database}.view to {database}.copies"
        f" as select n from {database}.events"
    )


def refresh(warehouse, source):
    """What a full refresh does: the new table remembers no token."""
    warehouse.run_command(f"drop view {source.database}.view")
    warehouse.run_command(
        f"create or replace table {source.database}.copies {TABLE} as from {source} select n"
    )
    create_view(warehouse, source.database)


def counts(warehouse, source):
    return [
        warehouse.fetch_value(f"select count() from {source.database}.{t}")
        for t in ("events", "copies")
    ]


def half_insert(warehouse, source):
    """Leave a batch open, stored in the source and not in the view's table."""
    warehouse.run_command(f"alter table {source.database}.copies add constraint refuse check n < 0")
    with pytest.raises(WorkbenchError, match="refuse"), write_lock(warehouse, source) as held:
        held.insert(BATCH)
    token = warehouse.fetch_value(
        f"select token from {OWN}.write_journal final where source = '{source.label}'"
    )
    settings = {"insert_deduplication_token": token, "materialized_views_ignore_errors": 1}
    warehouse.insert_arrow(source, BATCH, settings)
    assert counts(warehouse, source) == [3, 0]


def test_holders_never_overlap_and_take_turns(profile, source):
    entries = []

    def work(name):
        own = Warehouse(profile)
        for _ in range(6):
            with write_lock(own, source):
                entries.append(name)
                time.sleep(0.01)
                entries.append(name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(entries) == 48
    assert entries[::2] == entries[1::2]


def test_a_waiter_goes_before_the_holder_comes_again(warehouse, source):
    order = []

    def wait():
        with write_lock(warehouse, source):
            order.append("waiter")

    waiter = threading.Thread(target=wait)
    queued = f"from {OWN}.write_locks final where source = '{source.label}' and stage = 1"
    with write_lock(warehouse, source):
        waiter.start()
        wait_until(lambda: warehouse.fetch_value(f"select count() {queued}"))
    with write_lock(warehouse, source):
        order.append("holder")
    waiter.join()
    assert order == ["waiter", "holder"]


def test_a_thread_may_enter_again_by_any_connection(warehouse, profile, source):
    with write_lock(warehouse, source) as outer:
        for connection in (warehouse, Warehouse(profile)):
            with write_lock(connection, source) as inner:
                assert inner is outer
        outer.confirm_held()


def test_a_silent_holder_is_replaced_and_cannot_write(warehouse, source, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 3600)

    def write():
        monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 1)
        with write_lock(warehouse, source) as held:
            held.insert(BATCH)

    with write_lock(warehouse, source) as silent, ThreadPoolExecutor(1) as pool:
        pool.submit(write).result()
        with pytest.raises(LockLostError):
            silent.insert(BATCH)
    with write_lock(warehouse, source):
        assert counts(warehouse, source) == [3, 3]


def test_the_next_holder_finishes_an_open_batch_once_it_can(warehouse, source):
    half_insert(warehouse, source)
    with write_lock(warehouse, source) as held, pytest.raises(WorkbenchError, match="refuse"):
        held.insert(pa.table({"n": [-4]}))
    warehouse.run_command(f"alter table {source.database}.copies drop constraint refuse")
    for _ in range(2):
        with write_lock(warehouse, source):
            assert counts(warehouse, source) == [3, 3]


def test_an_open_batch_is_not_repeated_into_a_rebuilt_view(warehouse, source):
    half_insert(warehouse, source)
    refresh(warehouse, source)
    with write_lock(warehouse, source):
        assert counts(warehouse, source) == [3, 3]


def test_an_interrupted_insert_is_finished_and_counts_once(warehouse, source, monkeypatch):
    """Also in tables that were made with no deduplication window."""
    for table in (source, f"{source.database}.copies"):
        warehouse.run_command(
            f"alter table {table} reset setting non_replicated_deduplication_window"
        )
    insert = Journal.insert

    def interrupted(*arguments):
        monkeypatch.undo()
        insert(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "insert", interrupted)
    with pytest.raises(KeyboardInterrupt), write_lock(warehouse, source) as held:
        held.insert(BATCH)
    with write_lock(warehouse, source):
        assert counts(warehouse, source) == [3, 3]


def test_reading_statuses_creates_nothing(warehouse, profile):
    warehouse.run_command(f"drop database if exists {OWN}")
    assert list_feed_statuses(Warehouse(profile, read_only=True)) == []
    assert not warehouse.fetch_value(f"exists database {OWN}")


@pytest.mark.parametrize("batch", ["its own", "one that it settles"])
def test_a_writer_that_wakes_after_a_full_refresh_is_refused(
    warehouse, profile, source, monkeypatch, batch
):
    """It freezes at the last moment, with every check of its own behind it."""
    if batch != "its own":
        half_insert(warehouse, source)
        warehouse.run_command(f"alter table {source.database}.copies drop constraint refuse")
    sleeper = Warehouse(profile)

    def rebuild():
        with write_lock(warehouse, source):
            refresh(warehouse, source)

    def frozen(relation, *arguments, **options):
        if relation == source:
            monkeypatch.undo()
            with ThreadPoolExecutor(1) as pool:
                pool.submit(rebuild).result()
        Warehouse.insert_arrow(sleeper, relation, *arguments, **options)

    monkeypatch.setattr(sleeper, "insert_arrow", frozen)
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 3600)
    if batch == "its own":
        with write_lock(sleeper, source) as held, pytest.raises(LockLostError):
            held.insert(BATCH)
    else:
        with write_lock(sleeper, source) as held:  # which has queued again
            held.check_writable()
    assert counts(warehouse, source) == [3, 3]


def test_the_profile_chooses_the_database_of_the_ledgers(warehouse, profile, source):
    chosen = Warehouse(lambda: profile() | {"workbench_database": source.database})
    with write_lock(chosen, source) as held:
        held.insert(BATCH)
    names = {name for (name,) in warehouse.fetch_rows(f"show tables from {source.database}")}
    assert names == {"events", "copies", "view", "write_locks", "write_journal"}
