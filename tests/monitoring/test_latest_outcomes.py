"""`failures` follows the latest run of each test, whichever process ran it."""

import pytest

from tests.support import run_command

TEST = "select id from {{ ref('orders') }} where id < 0"


@pytest.mark.embedded("a second process opens the same project")
def test_a_newer_run_in_another_process_wins(make_project):
    wb = make_project(
        {
            "models/orders.sql": "{{ config(materialized='table') }} select toInt8(1) as id",
            "models/other.sql": "select 1 as id",
            "tests/positive.sql": TEST,
        }
    )
    wb.dbt("build")
    assert wb.failures().empty
    wb.sql("insert into orders values (-1)")
    assert "1 fail" in run_command("workbench", "dbt", "test", cwd=wb.project.root).stdout
    wb.dbt("run -s other")  # overwrites run_results.json
    assert wb.failures().id.tolist() == [-1]
