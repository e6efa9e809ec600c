"""A node that fails part-way, a command that is interrupted, and what the next command does."""

import signal
import threading

import pytest

from tests.streaming.atomic.disruptor import start_disruptor
from tests.streaming.atomic.scenarios import (
    ADDED,
    OLD,
    RAW,
    SCHEMA,
    SELECTORS,
    add_events,
    expire_leases,
    list_temporary_tables,
    read_rows,
)
from tests.support import db, wait_until, write_files
from workbench import WorkbenchError
from workbench.errors import Interrupted

BAD_ROW = (99, "2024-01-03", -1)
SLOW_APPEND = """
    {{ config(materialized='incremental', incremental_strategy='append',
        query_settings={'max_block_size': 1, 'min_insert_block_size_rows': 1}) }}
    select number + sleepEachRow(0.05) as id from numbers({{ env_var('ROW_COUNT', '2') }})
    {% if is_incremental() %} where number > (select max(id) from {{ this }}) {% endif %}
"""


@pytest.mark.parametrize("is_first_build", [True, False])
@pytest.mark.parametrize(
    "name", ["table", "append", "append_to_log", "delete_insert", "microbatch", "snapshot", "fed"]
)
def test_an_error_midway_leaves_the_old_rows(wb, name, is_first_build):
    command = f"build -s {SELECTORS[name]}"
    add_events(wb, OLD)
    if not is_first_build:
        wb.dbt(command)
    add_events(wb, [*ADDED, BAD_ROW])
    with pytest.raises(WorkbenchError, match="throwIf"):
        wb.dbt(command)
    assert read_rows(wb, name) == (None if is_first_build else OLD)
    assert list_temporary_tables(wb) == []

    wb.warehouse.run_command(
        f"alter table {RAW}.events delete where value < 0 settings mutations_sync=1"
    )
    wb.dbt("retry")
    assert read_rows(wb, name) == OLD + ADDED


def test_an_interrupt_reports_each_node_and_retry_runs_the_rest(make_project, monkeypatch):
    wb = make_project(
        {
            "models/first.sql": "{{ config(materialized='incremental') }} select 1 as id",
            "models/slow.sql": SLOW_APPEND + "-- {{ ref('first') }}",
            "models/last.sql": "select id from {{ ref('slow') }}",
        }
    )
    wb.dbt("run -s slow")
    monkeypatch.setenv("ROW_COUNT", "400")

    def interrupt():
        wait_until(lambda: warehouse.fetch_value("select count() > 3 from slow"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    warehouse = wb.warehouse
    threading.Thread(target=interrupt).start()
    with pytest.raises(Interrupted, match="1 success, 1 cancelled, 1 not started") as interrupt:
        wb.dbt("run")
    statuses = {node.name: node.status for node in interrupt.value.result.nodes}
    assert statuses == {"first": "success", "slow": "cancelled", "last": "not started"}
    assert sorted(wb.preview("slow").id) == [0, 1]

    monkeypatch.setenv("ROW_COUNT", "5")
    assert [node.name for node in wb.dbt("retry").nodes] == ["slow", "last"]
    assert sorted(wb.preview("last").id) == list(range(5))
    assert len(wb.preview("first")) == 1


def test_a_mistyped_name_builds_nothing(wb):
    add_events(wb, OLD)
    with pytest.raises(WorkbenchError, match="No model named 'm_tabel'"):
        wb.dbt("run -s m_table m_tabel")
    assert read_rows(wb, "table") is None


@pytest.fixture
def half_deleted(wb):
    """`m_delete_insert`, whose build was killed between its delete and its insert."""
    add_events(wb, OLD)
    wb.dbt("run -s m_delete_insert")
    with start_disruptor(wb.project.root) as run_disrupted:
        for index in range(20):
            run_disrupted("run -s m_delete_insert", "SIGKILL", index)
            expire_leases(wb)
            if read_rows(wb, "delete_insert") == []:
                return wb
            wb.dbt("run -s m_delete_insert")
    pytest.fail("no kill landed between the delete and the insert")


def test_a_child_is_not_built_on_a_half_written_parent(half_deleted):
    wb, path = half_deleted, "models/m_child.sql"
    child = "{{ config(materialized='table') }} select * from {{ ref('m_delete_insert') }}"
    write_files(wb.project.root, {path: child})
    result = wb.dbt("run -s m_child")
    (wb.project.root / path).unlink()
    assert read_rows(wb, "child") == OLD
    assert f"Undid an unfinished build of {SCHEMA}.m_delete_insert" in str(result)


def test_rows_that_another_program_wrote_after_a_kill_are_not_lost(half_deleted):
    wb, locks = half_deleted, f"{db('workbench')}.write_locks"
    wb.warehouse.run_command(
        f"insert into {locks} select * replace (written_at - interval 1 day as written_at) "
        f"from (select * from {locks} final where stage = 2)"
    )
    wb.warehouse.run_command("system stop merges m_delete_insert")  # A merged part is ambiguous.
    wb.warehouse.run_command("insert into m_delete_insert values (50, '2024-01-01', 5)")
    for _ in range(2):
        with pytest.raises(WorkbenchError, match=r"Another program.*__workbench_saved.*--force"):
            wb.dbt("run -s m_delete_insert")
    assert read_rows(wb, "delete_insert") == [(50, "2024-01-01", 5)]

    wb.warehouse.run_command("system start merges m_delete_insert")
    wb.dbt("run -s m_delete_insert --force")
    wb.dbt("run -s m_delete_insert")
    assert read_rows(wb, "delete_insert") == [*OLD, (50, "2024-01-01", 5)]
    assert list_temporary_tables(wb) == []
