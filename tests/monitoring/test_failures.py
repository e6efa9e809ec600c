import pandas as pd
import pytest

from tests.support import opened, run_command, write_project
from workbench import WorkbenchError
from workbench.monitoring.failures import build_comparison_frame

FILES = {
    "models/orders.sql": """
        select number as id, if(number in (2, 5), null, '<b>paid') as status, number % 8 as slot
        from numbers(10)
    """,
    "models/doubled.sql": "select id, id * 2 as twice from {{ ref('orders') }} where id != 3",
    "models/schema.yml": """
        models:
          - name: orders
            columns:
              - {name: id, data_tests: [unique]}
              - {name: status, data_tests: [not_null]}
              - name: slot
                data_tests: [{unique: {config: {severity: warn, where: id != 8}}}]
        unit_tests:
          - name: triples
            model: doubled
            given: [{input: ref('orders'), rows: [{id: 0}, {id: 2}, {id: 3}]}]
            expect: {rows: [{id: 0, twice: 0}, {id: 2, twice: 6}, {id: 3, twice: 9}]}
    """,
    "tests/small_ids.sql": "select id, status from {{ ref('orders') }} where id > 1 order by id",
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        with pytest.raises(WorkbenchError, match="No test has run"):
            wb.failures()
        wb.dbt("run")
        yield wb


def test_a_test_gives_its_rows(wb):
    assert wb.failures("not_null_orders_status").id.tolist() == [2, 5]
    assert wb.failures("unique_orders_slot").to_numpy().tolist() == [[1, 2]]
    assert wb.failures("small_ids").id.tolist() == list(range(2, 10))
    assert wb.failures("unique_orders_id").empty
    with pytest.raises(WorkbenchError, match="Did you mean small_ids"):
        wb.failures("smal_ids")


def test_a_model_gives_the_rows_of_all_its_tests(wb):
    rows = wb.failures("orders")
    counts = {"small_ids": 8, "not_null_orders_status": 2, "unique_orders_slot": 1}
    assert rows.failed_test.value_counts().to_dict() == counts
    assert {type(value) for value in rows.id.dropna()} == {int}


def test_a_failed_run_shows_the_first_rows_and_failures_gives_all(wb):
    with pytest.raises(WorkbenchError) as failure:
        wb.dbt("test -s small_ids")
    result = failure.value.result
    assert result.notes[0].rows.id.tolist() == [2, 3, 4, 5, 6]
    assert "%dbt failures small_ids" in repr(result)
    assert "&lt;b&gt;paid" in result._repr_html_()
    assert len(wb.failures()) == 8
    in_terminal = run_command("workbench", "failures", cwd=wb.project.root)
    assert in_terminal.stdout.count("<b>paid") == 6
    assert wb.sql("select name from system.databases where name like '%audit%'").empty


def test_a_failed_unit_test_shows_expected_beside_actual(wb):
    result = wb.dbt("test -s triples --no-raise")
    assert result.nodes[0].message == "twice: expected 6, got 4"
    assert result.notes[0].rows.to_dict("list") == {
        "row is": ["different", "missing"],
        "id": [2, 3],
        "twice (expected)": [6, 9],
        "twice (actual)": [4, ""],
    }
    pd.testing.assert_frame_equal(pd.DataFrame(wb.failures("triples")), result.notes[0].rows)


def test_repeated_rows_are_counted():
    row = {"a": 1, "b": None}
    assert build_comparison_frame([row], [row, row]).to_numpy().tolist() == [
        ["unexpected", 1, None]
    ]
    assert build_comparison_frame([row, row], [row, row]).empty
