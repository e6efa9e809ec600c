"""Several processes that write one table take turns."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.streaming.atomic.scenarios import SCHEMA, add_events, read_rows
from tests.support import db, wait_until
from workbench.progress import listen_to_progress
from workbench.sql.text import Relation
from workbench.streaming.lock import write_lock

ROUND_COUNT = int(os.environ.get("WORKBENCH_CONCURRENT_ROUNDS", "3"))
RUN_EACH_LINE = """
import sys
from workbench import Workbench

wb = Workbench()
for line in sys.stdin:
    print(wb.dbt(line.strip() + " --no-write-json").success, flush=True)
"""


def test_three_processes_store_each_row_once(wb):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", RUN_EACH_LINE]
    processes = [subprocess.Popen(command, cwd=wb.project.root, **pipes) for _ in range(3)]
    expected = []
    try:
        for number in range(ROUND_COUNT):
            expected += (added := [(number * 2 + n, "2024-01-01", n) for n in range(2)])
            add_events(wb, added)
            for name in ("append", "seed", "snapshot"):
                for process in processes:
                    print(f"build -s m_{name}", file=process.stdin, flush=True)
                assert [process.stdout.readline() for process in processes] == ["True\n"] * 3
                assert read_rows(wb, name) == expected
    finally:
        for process in processes:
            process.communicate()


def test_the_second_writer_says_what_it_waits_for(wb):
    add_events(wb, [(1, "2024-01-01", 1)])
    table, labels = Relation(SCHEMA, "m_table"), []

    def run():
        with listen_to_progress(lambda progress: labels.append(progress.label)):
            return wb.dbt("run -s m_table m_view")

    with ThreadPoolExecutor(1) as pool:
        with write_lock(wb.warehouse, table):
            running = pool.submit(run)
            wait_until(lambda: f"Waiting for another writer of {table.label}" in labels)
        assert f"Waited for another writer of {table.label}" in str(running.result())


def test_a_build_of_views_takes_one_lock(wb):
    add_events(wb, [(1, "2024-01-01", 1)])
    turns = f"select uniqExact(writer, turn) from {db('workbench')}.write_locks final where "
    started = wb.warehouse.fetch_value("select toUnixTimestamp64Milli(now64(3))")
    wb.dbt("run -s m_stream landing m_fed m_target target_view")
    assert wb.warehouse.fetch_value(f"{turns} toUnixTimestamp64Milli(written_at) >= {started}") == 1
