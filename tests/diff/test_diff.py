import random
from collections import Counter
from decimal import Decimal

import pytest

from tests.clickhouse.proxy import proxy
from tests.support import (
    TARGET,
    copy_directory,
    db,
    opened,
    run_command,
    write_files,
    write_project,
)
from workbench import WorkbenchError, market
from workbench.clickhouse import Warehouse
from workbench.diff import diff_model as run_diff
from workbench.sql.text import quote_value

DEFAULT = db("default")


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), {})) as wb:
        yield wb


def diff(wb, name, **options):
    # Through a connection that the server keeps from writing.
    reader = Warehouse(wb.project.target.get_output, read_only=True)
    return run_diff(wb.project, reader, name, **options)


def model(wb, name, sql, **config):
    settings = ", ".join(
        f"{key}={value!r}" for key, value in {"materialized": "table", **config}.items()
    )
    write_files(wb.project.root, {f"models/{name}.sql": f"{{{{ config({settings}) }}}}\n{sql}"})


def edited(wb, before, after, config=None, **options):
    """The diff of a table that was built from one query and now has another on disk."""
    model(wb, "m", before, **config or {})
    wb.dbt("run -s m --full-refresh")
    model(wb, "m", after, **config or {})
    return diff(wb, "m", **options)


def counts(result):
    return result.added, result.removed, result.changed


def moved(result):
    return {name: tuple(rest) for name, *rest in result.columns.itertuples(index=False)}


def values(structure, rows):
    return f"select * from values({quote_value(structure)}, {rows})"


ORDERS = "id UInt32, amount Decimal(9, 2), status String"


def test_rows_columns_and_examples(wb):
    result = edited(
        wb,
        values(
            f"{ORDERS}, old UInt8", "(1, 1, 'a', 0), (2, 2, 'b', 0), (3, 3, 'c', 0), (4, 4, 'd', 0)"
        ),
        values(
            f"{ORDERS}, new Date",
            "(2, 2.5, 'b', 0), (3, 1, '<i>', 0), (4, 4, 'd', 0), (5, 5, 'e', 0)",
        ),
        {"order_by": "id"},
    )
    assert (counts(result), result.rows_before, result.rows_after) == ((1, 1, 2), 4, 4)
    assert moved(result) == {
        "amount": ("values", 2, Decimal("-1.5"), -2),
        "status": ("values", 1, None, None),
        "new": ("added, Date", None, None, None),
        "old": ("removed, UInt8", None, None, None),
    }
    assert list(result.examples.id.items()) == [
        *[("removed", 1), ("before", 2), ("after", 2)],
        *[("before", 3), ("after", 3), ("added", 5)],
    ]
    assert "1 added, 1 removed, 2 changed" in str(result)
    assert "&lt;i&gt;" in result._repr_html_()
    assert counts(diff(wb, "m", where="id < {{ 1 + 2 }} -- early")) == (0, 1, 1)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("key", [None, "k", "k, s", "n"])
def test_nulls_nans_and_repeats_count_as_python_counts_them(wb, seed, key):
    generator = random.Random(seed)
    choices = {
        "k": ["NULL", "0", "1", "2"],
        "s": ["NULL", "''", "'a'"],
        "x": ["NULL", "nan", "inf", "0", "1.5"],
        "a": ["[]", "[NULL]", "[0]"],
    }
    before = [(n, *map(generator.choice, choices.values())) for n in range(40)]
    after = [
        (
            n,
            *(
                generator.choice(c) if generator.random() < 0.15 else v
                for v, c in zip(row, choices.values(), strict=True)
            ),
        )
        for n, *row in before[5:] + [(n + 40, *row) for n, *row in before[:7]]
    ]
    if key != "n":
        before, after = ([(0, *row[1:]) for row in rows] for rows in (before, after))
    structure = "n UInt8, k Nullable(UInt8), s Nullable(String), x Nullable(Float64), "
    structure += "a Array(Nullable(UInt8))"
    old, new = (
        values(structure, ", ".join(f"({', '.join(map(str, r))})" for r in rows))
        for rows in (before, after)
    )
    wb.warehouse.run_command(f"create or replace table legacy order by tuple() as {old}")
    model(wb, "m", new)

    places = [["n", *choices].index(name) for name in key.split(", ")] if key else range(5)
    gone, come = (
        Counter(
            tuple(row[place] for place in places) for row in (Counter(a) - Counter(b)).elements()
        )
        for a, b in ((before, after), (after, before))
    )
    result = diff(wb, "m", against=f"{DEFAULT}.legacy", key=key)
    assert counts(result) == ((come - gone).total(), (gone - come).total(), (come & gone).total())
    assert (result.rows_before, result.rows_after) == (40, 42)
    assert ("before" in result.examples.index) == bool(result.changed)


@pytest.mark.parametrize(
    ("before", "same", "other"),
    [
        ("1::UInt8", "1::Nullable(Int64)", "null::Nullable(Int64)"),
        ("18446744073709551615::UInt64", "18446744073709551615::Int128", "toInt64(-1)"),
        (
            "toUInt64(9007199254740993)",
            "9007199254740993::Decimal(38, 2)",
            "toUInt64(9007199254740992)",
        ),
        ("0.29::Decimal(38, 18)", "0.29", "0.291"),
        ("1.5::Decimal(9, 1)", "1.5::Decimal(76, 30)", "1.51::Decimal(9, 2)"),
        ("0.0", "-0.0", "null::Nullable(Float64)"),
        ("nan", "-nan", "inf"),
        ("inf", "inf", "1e308"),
        ("0.3", "0.1 + 0.2", "0.3000001"),
        ("'a'", "toLowCardinality('a')", "'A'"),
        ("'a'::Enum8('a' = 1)", "'a'::Enum8('b' = 1, 'a' = 2)", "'b'::Enum8('b' = 1)"),
        ("'7'", "7", "'07'"),
        (
            "toDate('2024-01-02')",
            "toDateTime('2024-01-02', 'UTC')",
            "toDateTime64('2024-01-02 00:00:00.1', 1)",
        ),
        ("toDateTime(9, 'UTC')", "toDateTime(9, 'Asia/Tokyo')", "toDateTime(10, 'UTC')"),
        ("[1, 2]", "[1, 2]::Array(Int64)", "[2, 1]"),
        ("[[1], []]", "[[1], []]", "[[], [1]]"),
        ("map('a', 1, 'b', 2)", "map('b', 2, 'a', 1)", "map('a', 2, 'b', 1)"),
        ("""'{"a":1}'::JSON""", """'{"a": 1}'::JSON""", """'{"a":2}'::JSON"""),
        ("uniqState(1)", "uniqState(2)", "uniqState(arrayJoin([1, 2]))"),
    ],
)
def test_values_are_compared_whatever_their_types(wb, before, same, other):
    wb.warehouse.run_command(
        f"create or replace table legacy order by id as select 1 id, {before} v"
    )
    for after, changed in ((same, 0), (other, 1)):
        model(wb, "m", f"select 1 as id, {after} as v")
        assert counts(diff(wb, "m", against=f"{DEFAULT}.legacy")) == (0, 0, changed)


def test_a_changed_type_and_float_rounding_are_reported(wb):
    result = edited(wb, "select 1 id, 0.3 x", "select toInt64(1) id, 0.1 + 0.2 x", key="id")
    assert moved(result) == {"id": ("UInt8 → Int64", None, None, None)}
    assert not result.same
    assert "float rounding" in str(result)


def test_an_unedited_model_has_no_difference_in_its_types(wb):
    sql = (
        "select toLowCardinality('a') k, (1, 'a')::Tuple(n UInt8, s String) t, "
        "sumSimpleState(1) s, sumMapState([1], [1]) m, quantileState(1) q"
    )
    result = edited(wb, sql, sql, {"engine": "AggregatingMergeTree", "order_by": "(k, t)"})
    assert result.same, result


def test_the_size_of_a_change_leaves_out_what_has_none(wb):
    structure = "id UInt8, x Nullable(Float64), n UInt64"
    result = edited(
        wb,
        values(structure, "(1, NULL, 18446744073709551615), (2, 1, 0), (3, 1, 0)"),
        values(structure, "(1, 9, 0), (2, nan, 0), (3, 3, 0)"),
        key="id",
    )
    assert moved(result) == {"x": ("values", 3, 2, 2), "n": ("values", 1, 1 - 2**64, 1 - 2**64)}


def test_where_the_key_comes_from(wb):
    sql = "select 1 a, 2 b, 3 c, today() d"
    assert edited(wb, sql, sql).key == ()
    assert edited(wb, sql, sql, {"order_by": ["toYear(d)", "c"]}).key == ("d", "c")
    tests = "models: [{name: m, columns: [{name: b, data_tests: [unique]}]}]"
    write_files(wb.project.root, {"models/m.yml": tests})
    assert diff(wb, "m").key == ("b",)
    model(wb, "m", sql, unique_key="a, c")
    assert diff(wb, "m").key == ("a", "c")
    model(wb, "m", "select 2 b, 3 c", unique_key="a, c")
    assert diff(wb, "m").key == ("b",)
    (wb.project.root / "models/m.yml").unlink()


def test_an_incremental_model_is_compared_whole(wb):
    sql = "select number id, id * {} v from numbers(10)"
    sql += " {{% if is_incremental() %}} where id > 8 {{% endif %}}"
    config = {"materialized": "incremental", "unique_key": "id"}
    assert edited(wb, sql.format(1), sql.format(1), config).same
    assert counts(edited(wb, sql.format(1), sql.format(2), config)) == (0, 0, 9)


@pytest.mark.parametrize(
    ("engine", "rows", "more", "expected"),
    [
        ("SummingMergeTree", "(1, 1, 1), (1, 2, 1), (2, 0, 0)", "(1, 5, 0)", (0, 0, 1)),
        ("SummingMergeTree", "(1, 5, 0), (1, -5, 0)", "(2, 1, 0)", (1, 0, 0)),
        ("ReplacingMergeTree(n)", "(1, 7, 2), (1, 8, 1)", "(1, 9, 0), (2, 1, 1)", (1, 0, 0)),
        ("ReplacingMergeTree()", "(1, 7, 1), (1, 8, 1)", "(1, 9, 1)", (0, 0, 1)),
        ("CollapsingMergeTree(n)", "(1, 7, 1), (1, 7, -1), (2, 1, 1)", "(2, 1, -1)", (0, 1, 0)),
    ],
)
def test_new_rows_are_merged_as_the_engine_would(wb, engine, rows, more, expected):
    structure, config = "k UInt8, v Int8, n Int8", {"engine": engine, "order_by": "k"}
    assert edited(wb, values(structure, rows), values(structure, rows), config).same
    model(wb, "m", values(structure, f"{rows}, {more}"), **config)
    assert counts(diff(wb, "m")) == expected


def test_the_models_settings_and_ttl_hold(wb):
    sql = (
        "select today() - number * 100 as d, b.x as x from numbers(3) a "
        "left join (select 0 as number, 1 as x) b using number"
    )
    config = {"query_settings": {"join_use_nulls": 1}, "ttl": "d + interval 150 day"}
    result = edited(wb, sql, sql, config)
    assert (counts(result), result.rows_after) == ((0, 0, 0), 2)


def test_views_that_share_a_target_are_compared_there(wb):
    model(wb, "events", "select number as n from numbers(6)")
    summing = {"engine": "SummingMergeTree", "order_by": "k"}
    model(wb, "totals", "select 0 as k, toUInt64(0) as total where 0", **summing)
    view = (
        "{{{{ materialization_target_table(ref('totals')) }}}}\n"
        "select n % 2 as k, {} as total from {{{{ ref('events') }}}}"
    )
    model(wb, "ones", view.format(1), materialized="materialized_view")
    model(wb, "twos", view.format(2), materialized="materialized_view")
    wb.dbt("run -s events totals ones twos")
    assert diff(wb, "totals").same
    model(wb, "twos", view.format(3), materialized="materialized_view")
    assert moved(diff(wb, "twos")) == {"total": ("values", 2, 6, 3)}


def test_mistakes_are_named(wb):
    edited(wb, "select 1 id", "select 1 id")
    model(wb, "unbuilt", "select 1 id")
    model(wb, "other", "select 1 other")
    for name, options, message in [
        ("unbuilt", {}, "not built yet"),
        ("m", {"key": "idd"}, "Did you mean id"),
        ("m", {"against": f"{DEFAULT}.nothing"}, "No table named"),
        ("m", {"against": "m"}, "DATABASE.TABLE"),
        ("m", {"where": "nope > 1"}, "--where.*nope"),
        ("other", {"against": f"{DEFAULT}.m"}, "no column in common"),
    ]:
        with pytest.raises(WorkbenchError, match=message):
            diff(wb, name, **options)
    model(wb, "m", "select nope")
    with pytest.raises(WorkbenchError, match=r"models/m\.sql.*nope"):
        diff(wb, "m")


def test_the_trading_models_match_their_own_sql(tmp_path):
    with opened(copy_directory("dbt", tmp_path)) as wb:
        wb.dbt("run -s +vwap_5_minute")
        for seed in (1, 2):
            market.simulate(wb, trades=500, seed=seed, target=TARGET)
        for name in ("stg_coinbase__trades", "int_trades_per_minute", "vwap_5_minute"):
            result = wb.diff(name)
            assert result.same and result.rows_before and result.key, result
        done = run_command("workbench", "diff", "vwap_5_minute", "--key", "vwap", cwd=tmp_path)
        assert "No difference" in done.stdout, done.stderr


def test_an_engine_may_have_a_space_before_its_arguments(wb):
    rows = values("id UInt8, version UInt8", "(1, 2), (1, 1)")
    config = {"engine": "ReplacingMergeTree (version)", "order_by": "id"}
    assert edited(wb, rows, rows, config).same


def test_a_setting_that_the_user_may_not_change_is_an_error(wb):
    edited(wb, "select 1 id", "select 1 id", {"query_settings": {"join_use_nulls": 1}})
    with proxy(wb.project.target.get_output(), forced="&readonly=1") as server:
        reader = Warehouse(lambda: server.profile)
        with pytest.raises(WorkbenchError, match="join_use_nulls"):
            run_diff(wb.project, reader, "m")
        model(wb, "m", "select 1 id")
        assert run_diff(wb.project, reader, "m").same


def test_a_table_of_two_thousand_columns(wb):
    def build_query(offsets):
        casts = ["toFloat64", "toInt64", "toString"]
        columns = (f"{casts[n % 3]}(number + {offsets.get(n, 0)}) as c{n}" for n in range(2000))
        return f"select number as id, {', '.join(columns)} from numbers(10)"

    result = edited(wb, build_query({}), build_query({3: 2, 1999: -1}), {"order_by": "id"})
    assert counts(result) == (0, 0, 10)
    assert moved(result) == {"c3": ("values", 10, 20, 2), "c1999": ("values", 10, -10, -1)}
