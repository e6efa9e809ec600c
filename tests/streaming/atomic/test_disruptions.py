"""Interrupt or kill a command at a write statement, and run it again.

WORKBENCH_ALL_DISRUPTIONS=1 tries every statement of every case, and not a seeded sample.
"""

import itertools
import os
import random
import signal

import pytest

from tests.streaming.atomic.disruptor import INTERRUPTED, UNDISRUPTED, start_disruptor
from tests.streaming.atomic.scenarios import (
    ADDED,
    OLD,
    RAW,
    SELECTORS,
    add_events,
    expire_leases,
    list_temporary_tables,
    read_rows,
    reset_warehouse,
)
from workbench.sql.text import Relation
from workbench.streaming.lock import write_lock

CASES = list(itertools.product(SELECTORS, ["first", "next", "refresh"], ["SIGINT", "SIGKILL"]))
IS_EXHAUSTIVE = bool(os.environ.get("WORKBENCH_ALL_DISRUPTIONS"))
EXIT_STATUSES = {"SIGINT": INTERRUPTED, "SIGKILL": -signal.SIGKILL}


@pytest.fixture(scope="module")
def run_disrupted(shared_workbench):
    with start_disruptor(shared_workbench.project.root) as run:
        yield run


def prepare(wb, name, build):
    """Returns the command that takes the table from its old rows to all of them."""
    reset_warehouse(wb)
    command = f"build -s {SELECTORS[name]}"
    add_events(wb, OLD)
    if build != "first":
        wb.dbt(command)
    add_events(wb, ADDED)
    return f"{command} --full-refresh" if build == "refresh" else command


@pytest.mark.parametrize(
    ("name", "build", "signal_name"), CASES if IS_EXHAUSTIVE else random.Random(0).sample(CASES, 10)
)
def test_a_table_is_old_or_new_and_the_next_run_completes_it(
    wb, run_disrupted, name, build, signal_name, record_property
):
    expected, disruption_count = OLD + ADDED, 0
    first = random.Random(f"{name}{build}{signal_name}").randrange(1, 4)
    for index in itertools.count() if IS_EXHAUSTIVE else itertools.count(first, 4):
        command = prepare(wb, name, build)
        # A target table is complete, and empty, before its view is built.
        allowed = [read_rows(wb, name), expected, *([[]] * ((name, build) == ("target", "first")))]
        status = run_disrupted(command, signal_name, index)
        if status == UNDISRUPTED:
            break
        assert status == EXIT_STATUSES[signal_name], index
        disruption_count += 1
        if signal_name == "SIGKILL":
            expire_leases(wb)
            tables = [
                wb.project.resolve_relation(wb.project.find_node(f"m_{name}")),
                Relation(RAW, "events"),
            ]
            with write_lock(wb.warehouse, *tables) as lock:
                lock.check_writable()
        assert read_rows(wb, name) in allowed, index
        expire_leases(wb)  # An interrupt may land on the lock's release.
        wb.dbt(command)
        assert read_rows(wb, name) == expected, index
        assert list_temporary_tables(wb) == [], index
    assert read_rows(wb, name) == expected
    assert disruption_count or not IS_EXHAUSTIVE
    record_property("disruption_count", disruption_count)
