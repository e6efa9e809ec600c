"""Each mistake gives a wrong number on the real engine and a finding. Its fix gives neither."""

import shutil
from dataclasses import dataclass, field

import pytest

from tests.lint.shop import (
    AGGREGATING,
    DEFAULT,
    RAW,
    REFUNDS,
    SALES,
    SUMMING,
    VERSIONS,
    create_sources,
    join_views,
    make_files,
    make_model,
    make_stream,
    make_table,
    ref,
)
from tests.support import opened, write_files, write_project
from workbench import WorkbenchError
from workbench.lint import check_project
from workbench.lint.rules import RULES


def make_insert(into, id, item, amount):
    return f"INSERT INTO {RAW}.{into} VALUES ({id}, 'north', '{item}', {amount}, 1700000000, NULL)"


FIRST, SECOND = make_insert("sales", 1, "tea", 100), make_insert("sales", 2, "jam", 102)
TOTALS = f"select shop, sum(amount) as total from {SALES} group by shop"
EMPTY_TOTALS = "select '' as shop, toInt64(0) as total where 0"
NO_MERGES = "SYSTEM STOP MERGES m"


@dataclass
class Case:
    rule: str
    models: dict
    fix: dict
    query: str
    wrong: object
    right: object
    steps: list = field(default_factory=lambda: [FIRST, SECOND])  # SQL, or `run ...` for dbt


def make_child(parent):
    return make_stream(f"select * from {ref(parent)}")


def make_block_case(clause, fixed_query, wrong, right):
    fix = {"rows": make_stream(f"select * from {SALES}"), "m": fixed_query.format(ref("rows"))}
    models = {"m": make_stream(clause.format(SALES))}
    return Case("one_block_only", models, fix, "SELECT sum(n) FROM m", wrong, right)


def make_summing_case(wrong_column, right_column, read, wrong, right):
    def rollup(column, engine):
        sql = f"select shop, {column} as v from {SALES} group by shop"
        return make_stream(sql, engine, "shop")

    return Case(
        "unsummable_column",
        {"m": rollup(wrong_column, SUMMING), "r": f"select v from {ref('m')} final"},
        {"m": rollup(right_column, SUMMING), "r": f"select {read} as x from {ref('m')}"},
        "SELECT * FROM r",
        wrong,
        right,
    )


RUNNING = "select sum(amount) over (order by id) as n from {}"
DISTINCT = "select distinct shop, 1 as n from {}"
LARGEST = "select amount as n from {} order by amount desc limit 1"
OVER_150 = "select shop, sum(amount) as n from {} group by shop having n > 150"
BY_ITEM = f"select shop, item, sum(amount) as total from {SALES} group by shop, item"
JOINED = "select s.id as id, r.amount as refund from {} s left join {} r on s.id = r.id"
NEW_ROWS = (
    f"select id, at from {SALES} {{% if is_incremental() %}} "
    "where at OP (select max(at) from {{ this }}) {% endif %}"
)
UNREFUNDED = f"select s.id from {SALES} s left join {REFUNDS} r on s.id = r.id where r.id is null"
ALL_SALES, ALL_REFUNDS = (f"select amount from {source}" for source in (SALES, REFUNDS))

CASES = {
    "ratio": make_summing_case(
        "sum(amount) / count()", "avgState(amount)", "avgMerge(v)", 202, 101
    ),
    "average": make_summing_case("avg(amount)", "avgState(amount)", "avgMerge(v)", 202, 101),
    "maximum": make_summing_case("max(amount)", "maxSimpleState(amount)", "max(v)", 202, 102),
    "distinct count": make_summing_case("uniqExact(at)", "uniqState(at)", "uniqMerge(v)", 2, 1),
    "plain sum in an aggregating table": Case(
        "unsummable_column",
        {"m": make_stream(TOTALS, AGGREGATING, "shop")},
        {"m": make_stream(TOTALS.replace("sum(", "sumSimpleState("), AGGREGATING, "shop")},
        "SELECT total > 200 FROM m FINAL",
        False,
        True,
    ),
    "narrow key": Case(
        "narrow_sorting_key",
        {"m": make_stream(BY_ITEM, SUMMING, "shop")},
        {"m": make_stream(BY_ITEM, SUMMING, ["shop", "item"])},
        "SELECT max(total) FROM m FINAL",
        202,
        102,
    ),
    "over a view": Case(
        "view_never_fires",
        {"p": make_model("view", ALL_SALES), "m": make_child("p")},
        {"p": make_model("ephemeral", ALL_SALES)},
        "SELECT sum(amount) FROM m",
        0,
        202,
    ),
    "union in one view": Case(
        "view_never_fires",
        {"m": make_stream(f"{ALL_SALES} union all {ALL_REFUNDS}")},
        {"m": make_stream(join_views(sales=ALL_SALES, refunds=ALL_REFUNDS))},
        "SELECT sum(amount) FROM m",
        100,
        107,
        [FIRST, make_insert("refunds", 1, "tea", 7)],
    ),
    "union in a subquery": Case(
        "view_never_fires",
        {"m": make_stream(f"select * from ({ALL_SALES} union all {ALL_REFUNDS})")},
        {"m": make_stream(join_views(sales=ALL_SALES, refunds=ALL_REFUNDS))},
        "SELECT sum(amount) FROM m",
        216,
        209,
        [make_insert("refunds", 1, "tea", 7), FIRST, SECOND],
    ),
    "over an ephemeral aggregate": Case(
        "unmerged_aggregate",
        {"p": make_model("ephemeral", TOTALS), "m": make_child("p")},
        {"p": make_model("ephemeral", f"select * from {SALES}")}
        | {"m": make_stream(TOTALS.replace(SALES, ref("p")), SUMMING, "shop")},
        "SELECT max(total) FROM m SETTINGS final = 1",
        102,
        202,
    ),
    "second stream": Case(
        "joined_stream",
        {
            "p": make_stream(f"select * from {REFUNDS}"),
            "m": make_stream(JOINED.format(SALES, ref("p"))),
        },
        {"m": JOINED.format(SALES, ref("p"))},
        "SELECT sum(refund) FROM m",
        0,
        7,
        [FIRST, make_insert("refunds", 1, "tea", 7)],
    ),
    "window": make_block_case(RUNNING, RUNNING, 202, 302),
    "distinct": make_block_case(DISTINCT, DISTINCT, 2, 1),
    "limit": make_block_case(LARGEST, LARGEST, 202, 102),
    "having": Case(
        "one_block_only",
        {"m": make_stream(OVER_150.format(SALES), SUMMING, "shop")},
        {"m": OVER_150.format(SALES)},
        "SELECT sum(n) FROM m",
        0,
        202,
    ),
    "into a plain table": Case(
        "unmerged_aggregate",
        {"m": make_stream(TOTALS, "MergeTree()", "shop")},
        {"m": make_stream(TOTALS, SUMMING, "shop")},
        "SELECT max(total) FROM m SETTINGS final = 1",
        102,
        202,
    ),
    "sum over replaced rows": Case(
        "sum_over_replacing",
        {"m": make_stream(TOTALS.replace(SALES, VERSIONS), SUMMING, "shop")},
        {"m": TOTALS.replace(SALES, f"{VERSIONS} final")},
        "SELECT sum(total) FROM m",
        202,
        102,
        [make_insert("versions", 1, "tea", 100), make_insert("versions", 1, "tea", 102)],
    ),
    "column left out": Case(
        "column_mismatch",
        {"t": make_table(EMPTY_TOTALS), "m": make_stream(f"select shop from {SALES}", into="t")},
        {"m": make_stream(f"select shop, amount as total from {SALES}", into="t")},
        "SELECT sum(total) FROM t",
        0,
        202,
    ),
    "unmerged read": Case(
        "unmerged_read",
        {"m": make_stream(TOTALS, SUMMING, "shop"), "r": f"select * from {ref('m')}"},
        {"r": f"select * from {ref('m')} final"},
        "SELECT max(total) FROM r",
        102,
        202,
        [NO_MERGES, FIRST, SECOND],
    ),
    "history twice": Case(
        "history_loaded_twice",
        {
            "t": make_table(
                EMPTY_TOTALS, SUMMING, "shop", repopulate_from_mvs_on_full_refresh=True
            ),
            "m": make_stream(TOTALS, into="t"),
        },
        {"m": make_stream(TOTALS, into="t", catchup=False)},
        "SELECT sum(total) FROM t",
        404,
        202,
        [FIRST, SECOND, "run --full-refresh"],
    ),
    "same time": Case(
        "incremental_boundary",
        {"m": make_model("incremental", NEW_ROWS.replace("OP", ">"), unique_key="id")},
        {"m": make_model("incremental", NEW_ROWS.replace("OP", ">="), unique_key="id")},
        "SELECT count() FROM m",
        1,
        2,
        [FIRST, "run", SECOND, "run"],
    ),
    "outer join": Case(
        "null_after_outer_join",
        {"m": make_table(UNREFUNDED)},
        {"m": make_table(UNREFUNDED, query_settings={"join_use_nulls": 1})},
        "SELECT count() FROM m",
        0,
        2,
        [FIRST, SECOND, "run"],
    ),
    "no ref": Case(
        "hardcoded_table",
        {"z": make_table(ALL_SALES), "m": make_table(f"select * from {DEFAULT}.z")},
        {"m": make_table(f"select * from {ref('z')}")},
        "SELECT sum(amount) FROM m",
        0,
        202,
        [FIRST, SECOND, "run --threads 1"],
    ),
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), make_files({}))) as wb:
        yield wb


def run_dbt(wb, command="run"):
    """As stock dbt runs it, with none of the workbench's guards."""
    result = wb.project.run_command(command)
    assert result.success, result.describe_failure()


def reset_project(wb, models):
    create_sources(wb.warehouse)
    for (name,) in wb.warehouse.fetch_rows(
        "SELECT name FROM system.tables WHERE database = currentDatabase()"
    ):
        wb.warehouse.run_command(f"DROP TABLE `{name}`")
    shutil.rmtree(wb.project.root / "models")
    write_files(wb.project.root, make_files(models))
    if "z" in models:  # nothing tells dbt to build it first
        run_dbt(wb, "run -s z")
    run_dbt(wb)


def run_case(wb, case, models):
    reset_project(wb, models)
    for step in case.steps:
        run_dbt(wb, step) if step.startswith("run") else wb.warehouse.run_command(step)
    found = check_project(wb.project)
    return wb.warehouse.fetch_value(case.query), set(zip(found.rule, found.severity, strict=True))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_wrong_number_is_found_and_its_fix_is_clean(wb, case):
    assert run_case(wb, case, case.models) == (case.wrong, {(case.rule, "error")})
    assert run_case(wb, case, case.models | case.fix) == (case.right, set())


def test_renamed_view_is_left_behind_and_counts_rows_twice(wb):
    reset_project(wb, {"m": make_stream(join_views(old=ALL_SALES))})
    write_files(wb.project.root, make_files({"m": make_stream(join_views(new=ALL_SALES))}))
    run_dbt(wb)
    wb.warehouse.run_command(FIRST)
    assert wb.warehouse.fetch_value("SELECT sum(amount) FROM m") == 200

    ((rule, severity, name, message),) = check_project(wb.project).to_numpy()
    assert (rule, severity, name) == ("orphaned_view", "error", "m")

    wb.warehouse.run_command(message[message.index("DROP VIEW") : -1])
    wb.warehouse.run_command(SECOND)
    assert wb.warehouse.fetch_value("SELECT sum(amount) FROM m") == 200 + 102
    assert check_project(wb.project).empty


def test_view_of_a_deleted_model_fails_inserts_into_its_source(wb):
    reset_project(
        wb, {"m": make_stream(f"select toUInt8(item) as n from {SALES}"), "other": "select 1"}
    )
    (wb.project.root / "models/m.sql").unlink()
    with pytest.raises(WorkbenchError, match="tea"):
        wb.warehouse.run_command(FIRST)
    assert check_project(wb.project)[["rule", "model"]].values.tolist() == [
        ["orphaned_view", "raw.sales"]
    ]


def test_every_rule_has_its_wrong_number():
    shown = {case.rule for case in CASES.values()} | {"orphaned_view"}
    assert shown == {rule.name for rule in RULES if rule.severity == "error"}
