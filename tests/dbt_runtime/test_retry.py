"""`retry` does what stock dbt's does."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import Kernel, run_command

PICKY = {
    "models/picky.sql": """
        {{ config(materialized='table') }}
        select {{ var('n', 1) }} as n from numbers(1) where not throwIf(n < 3)
    """
}


def test_vars_are_the_failed_run_s_unless_retry_has_its_own(make_project):
    wb = make_project(PICKY, vars={"n": 7})
    assert not wb.dbt("run --vars 'n: 2' --no-raise").success
    assert not wb.dbt("retry --no-raise").success
    wb.dbt("retry --vars 'n: 7'")
    assert wb.preview("picky").n.item() == 7


def test_a_magic_and_the_command_line_pass_their_vars_on(make_project):
    wb = make_project(PICKY)
    root = wb.project.root
    wb.dbt("run --vars 'n: 2' --no-raise")
    assert run_command("workbench", "dbt", "retry", "--vars", "n: 4", cwd=root).returncode == 0
    assert wb.preview("picky").n.item() == 4

    wb.dbt("run --vars 'n: 2' --no-raise")
    with Kernel(root) as kernel:
        kernel.run("%load_ext workbench\n%dbt retry --vars 'n: 5'")
    assert wb.preview("picky").n.item() == 5


@pytest.mark.parametrize(
    ("first", "second"),
    [("test", "retry --warn-error"), ("test --warn-error-options 'error: all'", "retry")],
)
def test_a_warning_counts_as_a_failure_when_either_command_says_so(make_project, first, second):
    wb = make_project({"tests/mild.sql": "{{ config(severity='warn') }} select 1"})
    wb.dbt(f"{first} --no-raise")
    assert [node.status for node in wb.dbt(f"{second} --no-raise").nodes] == ["fail"]


def test_microbatches_are_counted_back_from_the_failed_run(make_project, monkeypatch):
    then = datetime.now(UTC).replace(hour=12, tzinfo=None) - timedelta(days=10)
    wb = make_project(
        {
            "models/days.sql": """
                {{ config(materialized='table', event_time='at') }}
                select now('UTC') - toIntervalDay(number) as at from numbers(30)
            """,
            "models/batched.sql": """
                {{ config(materialized='incremental', incremental_strategy='microbatch',
                    event_time='at', begin='2020-01-01', batch_size='day', unique_key='at') }}
                select at from {{ ref('days') }} where not throwIf({{ env_var('BREAK', '0') }})
            """,
        }
    )
    wb.dbt("run --event-time-start 2020-01-01 --event-time-end 2020-01-02")
    monkeypatch.setenv("BREAK", "1")
    assert not wb.dbt("run -s batched --no-raise").success
    monkeypatch.delenv("BREAK")
    path = wb.project.root / "target/run_results.json"
    results = json.loads(path.read_text())
    results["metadata"]["invocation_started_at"] = f"{then.isoformat()}Z"
    path.write_text(json.dumps(results))

    wb.dbt("retry")
    stored = sorted(wb.preview("batched")["at"].dt.date)
    assert stored == [then.date() - timedelta(days=1), then.date()]
