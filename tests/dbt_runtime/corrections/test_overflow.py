"""A value that an existing table's column cannot hold is never stored as another."""

import pytest

from workbench import WorkbenchError

SELECT = "select * from {{ target.schema }}.amounts"
FILES = {
    "models/appended.sql": "{{ config(materialized='incremental') }}" + SELECT,
    "models/keyed.sql": "{{ config(materialized='incremental', unique_key='id') }}" + SELECT,
    "snapshots/history.sql": "{% snapshot history %}"
    + "{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    + SELECT
    + "{% endsnapshot %}",
}


def test_an_integer_that_would_wrap_is_refused(make_project):
    wb = make_project(FILES)

    def store_amount(expression):
        wb.sql(
            f"create or replace table amounts order by id as select 1 as id, {expression} amount"
        )

    def read_amounts(name):
        return [
            row[0] for row in wb.warehouse.fetch_rows(f"select amount from {name} order by amount")
        ]

    store_amount("toInt32(1)")
    wb.dbt("build")
    store_amount("toInt64(2)")
    wb.dbt("build")
    store_amount("toInt64(3000000000)")
    for name, expected in [("appended", [1, 2]), ("keyed", [2]), ("history", [1, 2])]:
        with pytest.raises(WorkbenchError, match="3000000000 does not fit the Int32 column"):
            wb.dbt(f"build -s {name}")
        assert read_amounts(name) == expected

    store_amount("cast(null as Nullable(Int64))")
    wb.dbt("snapshot")
    wb.dbt("snapshot")
    assert read_amounts("history") == [1, 2, None]
    for name in ("appended", "keyed"):
        with pytest.raises(WorkbenchError, match="NULL does not fit the Int32 column"):
            wb.dbt(f"build -s {name}")


# The stored column's first value, a value of another type that fits it, and one that does not.
CONVERSIONS = [
    ("toFloat32(1.5)", "toFloat64('nan')", "1234567.89"),
    ("toDecimal64('1.25', 2)", "toDecimal64('1.5', 3)", "toDecimal64('1.259', 3)"),
    ("1.5", "toDecimal64('0.29', 2)", "toDecimal128('12345678901234567.89', 2)"),
    ("toInt32(1)", "2.0", "2.5"),
    ("toUInt32(1)", "toInt32(2)", "toInt32(-1)"),
    ("toDateTime(1, 'UTC')", "toDateTime64(2, 3, 'UTC')", "toDateTime64(2.5, 3, 'UTC')"),
    ("toDate('2024-01-01')", "toDate32('2024-01-02')", "toDate32('1960-05-05')"),
]


def test_a_value_that_would_be_rounded_is_refused(make_project):
    wb = make_project(FILES)

    def store_values(values):
        columns = ", ".join(f"{value} as c{index}" for index, value in enumerate(values))
        wb.sql(f"create or replace table amounts order by id as select 1 as id, {columns}")

    first, fitting, unfit = zip(*CONVERSIONS, strict=True)
    for values in (first, fitting):
        store_values(values)
        wb.dbt("build")
    for index, value in enumerate(unfit):
        store_values([*first[:index], value, *first[index + 1 :]])
        nodes = wb.dbt("build --no-raise").nodes
        assert len(nodes) == len(FILES)
        assert all(f"column c{index} of {node.name}." in node.message for node in nodes), value


def test_the_legacy_strategy_does_not_narrow_stored_rows(make_project):
    config = "materialized='incremental', incremental_strategy='legacy', unique_key='id'"
    sql = "{{ config(" + config + ") }} select {{ var('id') }} as id, {{ var('amount') }} as amount"
    wb = make_project({"models/copied.sql": sql})
    wb.dbt("run --vars '{id: 1, amount: 7}'")
    wb.dbt("run --vars '{id: 2, amount: 300}'")
    with pytest.raises(WorkbenchError, match="The stored 300 does not fit the UInt8 column amount"):
        wb.dbt("run --vars '{id: 3, amount: 5}'")
    assert wb.warehouse.fetch_rows("select * from copied order by id") == [(1, 7), (2, 300)]
