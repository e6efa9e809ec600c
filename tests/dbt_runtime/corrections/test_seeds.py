"""A seed stores the values in its file."""

import random
from datetime import date
from decimal import Decimal

import pytest

from workbench import WorkbenchError

# name: (the column's two fields, its type, the values as ClickHouse prints them)
COLUMNS = {
    "small": (["1", "-2147483648"], "Int32", None),
    "large": (["3000000000", "1"], "Int64", None),
    "unsigned": (["18446744073709551615", "1"], "UInt64", None),
    "huge": (["-18446744073709551615", "1"], "Int128", None),
    "half": (["0.5", "2"], "Float32", None),
    "price": (["1234567.89", "19.99"], "Float64", None),
    "precise": (["1234567890.123456789012", "1"], "Decimal(38, 12)", None),
    "count": (["", "2"], "Nullable(Int32)", [None, "2"]),
    "empty": (["", ""], "Nullable(Int32)", [None, None]),
    "flag": (["true", ""], "Nullable(Bool)", ["true", None]),
    "day": (["", "2024-02-29"], "Nullable(Date)", [None, "2024-02-29"]),
    "birthday": (["1960-01-01", "2200-01-01"], "Date32", None),
    "zoned": (["2024-01-01T09:00:00+09:00"] * 2, "DateTime", ["2024-01-01 00:00:00"] * 2),
    "moment": (
        ["2024-01-01T00:00:00.250000", "1960-01-01T00:00:00"],
        "DateTime64(6)",
        ["2024-01-01 00:00:00.250000", "1960-01-01 00:00:00.000000"],
    ),
    "label": (["", "a"], "String", None),
}
CSV = "\n".join(map(",".join, zip(*([n, *c[0]] for n, c in COLUMNS.items()), strict=True)))


def assert_stored_values(wb, table):
    for name, (fields, type_name, printed) in COLUMNS.items():
        rows = wb.warehouse.fetch_rows(f"select toTypeName({name}), toString({name}) from {table}")
        assert rows == [(type_name, text) for text in printed or fields], name


def test_types_are_inferred_from_the_values(make_project):
    generator = random.Random(1)
    prices = [
        Decimal(generator.randrange(10**12)).scaleb(-generator.randrange(9)) for _ in range(500)
    ]
    wb = make_project(
        {
            "seeds/samples.csv": CSV,
            "seeds/prices.csv": "\n".join(["price", *(f"{price:f}" for price in prices)]),
            "seeds/single.csv": 'amount\n1\n""\n',
        }
    )
    wb.dbt("seed")
    assert_stored_values(wb, "samples")
    assert wb.warehouse.fetch_rows("select price from prices") == [(float(p),) for p in prices]
    assert wb.warehouse.fetch_rows("select amount from single") == [(1,), (None,)]


def test_an_existing_table_is_widened_when_the_file_outgrows_it(make_project):
    wb = make_project({"seeds/rates.csv": "id,rate,day\n1,0.5,2024-01-01\n"})
    wb.dbt("seed")
    for line, expected in [
        ("3000000000,0.5,2024-01-01", (3000000000, 0.5, date(2024, 1, 1))),
        ("1,1234567.89,2024-01-01", (1, 1234567.89, date(2024, 1, 1))),
        ("2,,", (2, None, None)),
    ]:
        (wb.project.root / "seeds/rates.csv").write_text(f"id,rate,day\n{line}\n")
        wb.dbt("seed")
        assert wb.warehouse.fetch_rows("select * from rates") == [expected]


def test_a_value_out_of_range_is_refused_and_the_table_is_kept(make_project):
    wb = make_project(
        {
            "seeds/rates.csv": "id,day\n1,2024-01-01\n",
            "seeds/rates.yml": "seeds: [{name: rates, config: {column_types: {id: UInt8}}}]",
        }
    )
    wb.dbt("seed")
    for line, command, message in [
        ("300,2024-01-01", "seed", "300 in the seed column 'id' is out of range for UInt8"),
        ("1,9999-12-31", "seed --full-refresh", "stores 9999-12-31 in the seed column 'day'"),
    ]:
        (wb.project.root / "seeds/rates.csv").write_text(f"id,day\n{line}\n")
        with pytest.raises(WorkbenchError, match=message):
            wb.dbt(command)
        assert wb.warehouse.fetch_rows("select * from rates") == [(1, date(2024, 1, 1))]
