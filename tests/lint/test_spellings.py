"""The rules on many spellings of right and of wrong SQL, all of which the engine accepts."""

from copy import copy

import pytest

from tests.lint.shop import (
    AGGREGATING,
    DEFAULT,
    RAW,
    REFUNDS,
    REPLACING,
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
from tests.support import opened, write_project
from workbench.dbt_runtime.node import Node
from workbench.lint import check_built_nodes, check_project
from workbench.lint.context import LintContext

TOTALS = f"select shop, sum(amount) as total from {SALES} group by shop"
ROLLUP, ROWS, SHOPS = ref("rollup"), ref("rows"), ref("shops")
JOINED = f"from {SALES} as s left join {SHOPS} as d on s.shop = d.shop"
TEMPORARY = f"(select shop, amount as total, id as tmp_id from {SALES})"
KEEPER = "'/clickhouse/{shard}/t', '{replica}'"


def make_rollup(columns, key="shop", group="shop", engine=SUMMING, **config):
    return make_stream(
        f"select shop, {columns} from {SALES} group by {group}", engine, key, **config
    )


def make_incremental(condition, before=""):
    new_rows = f"{{% if is_incremental() %}} where {condition} {{% endif %}}"
    return make_model("incremental", f"{before} select * from {SALES} {new_rows}")


def make_target(columns, *storage, **config):
    return make_table(f"select '' as shop, {columns} where 0", *storage, **config)


PARENTS = {
    "rollup": make_stream(TOTALS, SUMMING, "shop"),
    "rows": make_stream(f"select * from {SALES}"),
    "shops": make_table(
        "select 'north' as shop, 'Oslo' as city, toNullable('x') as boss, 1 as size"
    ),
    "cities": make_table("select 'north' as shop, 'Oslo' as city", "Join(ANY, LEFT, shop)"),
    "shops_view": f"select * from {SHOPS}",
    "rows_view": f"select * from {ROWS}",
    "inlined_rows": make_model(
        "ephemeral", f"select id, shop, amount, at from {SALES} where id > 0"
    ),
    "inlined_totals": make_model("ephemeral", TOTALS),
    "inlined_rollup": make_model("ephemeral", f"select * from {ROLLUP}"),
    "typed": make_target("cast(0, 'SimpleAggregateFunction(max, Int64)') as top", SUMMING, "shop"),
    "typed_too": make_target("0::SimpleAggregateFunction(max, Int64) as top", SUMMING, "shop"),
    "untyped": make_target("toInt64(0) as top", SUMMING, "shop"),
    "ledger": make_target("toInt64(0) as sold, toInt64(0) as refunded", SUMMING, "shop"),
    "sink": make_target("toInt64(0) as total", "Null"),
}

CORRECT = {
    "scaled_sums": make_rollup(
        "round(sum(amount) / 100, 2) as a, SUM(amount / id) - count(*) as b"
    ),
    "conditional_sums": make_rollup(
        "sumIf(amount, id > 1) as a, countIf(id > 1) as b, any(item) as c"
    ),
    "states": make_rollup("quantileState(0.5)(amount) as a, uniqStateIf(id, id > 1) as b"),
    "cast_to_state": make_rollup("cast(max(amount) as SimpleAggregateFunction(max, Int64)) as top"),
    "typed_target": make_rollup("max(amount) as top", None, engine=None, into="typed"),
    "typed_target_too": make_rollup("max(amount) as top", None, engine=None, into="typed_too"),
    "built_once": make_table(
        f"select shop, avg(amount) as a from {SALES} group by 1", SUMMING, "shop"
    ),
    "refreshed": make_rollup(
        "avg(amount) as a", refreshable={"interval": "EVERY 1 DAY"}, schema="x"
    ),
    "replicated": make_rollup("count() as n", engine=f"ReplicatedSummingMergeTree({KEEPER})"),
    "key_as_text": make_rollup("item, count() as n", "(shop, `item`)", "1, 2"),
    "key_hashed": make_rollup("item, count() as n", "shop, cityHash64(item)", "all"),
    "key_implies": make_rollup(
        "at, toDate(at) as day, 'x' as k, count() as n", ["shop", "at"], "all"
    ),
    "key_and_partition": make_rollup("toDate(at) as d, count() n", "shop", "all", partition_by="d"),
    "key_leaves_out_version": make_rollup("at", "shop", "shop, at", "ReplacingMergeTree(at)"),
    "group_not_kept": make_rollup("count() as n", "shop", "shop, item"),
    "key_renamed_later": make_stream(
        f"with a as ({TOTALS}), b as (select shop as store, total as t from a) select * from b",
        SUMMING,
        "store",
    ),
    "over_inlined_rows": make_stream(TOTALS.replace(SALES, ref("inlined_rows")), SUMMING, "shop"),
    "over_inlined_sums": make_stream(f"select * from {ref('inlined_totals')}", SUMMING, "shop"),
    "sum_of_sums": make_stream(
        f"select shop, sum(total) as t from ({TOTALS}) group by 1", SUMMING, "shop"
    ),
    "cascade": make_stream(f"select shop, total from {ROLLUP}", SUMMING, "shop"),
    "several_views": make_stream(
        join_views(a=TOTALS, b=TOTALS.replace(SALES, REFUNDS)), SUMMING, "shop"
    ),
    "own_columns_sold": make_rollup("sum(amount) as sold", None, engine=None, into="ledger"),
    "own_columns_refunded": make_rollup(
        "sum(amount) as refunded", None, engine=None, into="ledger"
    ),
    "into_null": make_stream(TOTALS, into="sink"),
    "states_in_plain_table": make_rollup("sumState(amount) as a", engine="MergeTree"),
    "lookup": make_stream(f"select s.id, d.city {JOINED}"),
    "lookup_in_view": make_stream(
        f"select id, city from {SALES} join {ref('shops_view')} v using shop"
    ),
    "lookup_distinct": make_stream(
        f"with d as (select distinct shop, max(size) over () as m from {SHOPS} limit 5) "
        f"select id, m from {SALES} s join d on s.shop = d.shop"
    ),
    "lookup_aggregated": make_stream(
        f"select id from {SALES} s join (select shop, max(size) as m from {SHOPS} group by shop) d "
        f"using shop where m > 0 and id > (select min(size) from {SHOPS})"
    ),
    "array_join": make_stream(f"select id, x from {SALES} left array join [1, 2] as x"),
    "distinct_then_replaced": make_stream(f"select distinct shop from {SALES}", REPLACING, "shop"),
    "latest_of_versions": make_stream(
        f"select id, argMaxState(amount, at) as a from {VERSIONS} group by id", AGGREGATING, "id"
    ),
    "final": f"select r.* from {ROLLUP} as r FINAL",
    "final_in_join": f"select id, total from {SALES} s join {ROLLUP} r final using shop",
    "final_setting": f"select * from {ROLLUP} settings final = 1",
    "final_config": make_table(f"select * from {ROLLUP}", query_settings={"final": 1}),
    "grouped_later": f"with a as (select * from {ROLLUP}), b as (select * from a) "
    "select shop, sum(total) as t from b group by shop",
    "grouped_after_inlined": f"select sum(total) as t from {ref('inlined_rollup')}",
    "grouped_union": f"select sum(total) t from (select * from {ROLLUP} union all {TOTALS})",
    "latest_by_limit": f"select * from {VERSIONS} order by at desc limit 1 by id",
    "latest_by_rank": "select * from (select *, row_number() over (partition by id order by at) n "
    f"from {VERSIONS}) where n = 1",
    "latest_by_argmax": f"select id, argMax(amount, at) a, count() n from {VERSIONS} group by id",
    "newest_replaces": make_rollup("argMax(amount, at) as a, max(at) as v", engine=REPLACING),
    "hook_owns_view": make_target(
        "1 as n",
        post_hook="create materialized view {{ this.name }}_feed to {{ this }} "
        f"as select shop, 1 as n from {RAW}.sales",
    ),
    "counts_rows": f"select count(*) as a, count() as b, count(s.id) as c {JOINED}",
    "membership": f"select id from {SALES} where shop in (select shop from {ROLLUP})",
    "at_or_after": make_incremental("at >= (select max(at) from {{ this }}) and amount > 0"),
    "look_back": make_incremental("at > (select max(at) - interval 1 day from {{ this }})"),
    "look_back_outside": make_incremental("at > subtractDays((select max(at) from {{ this }}), 3)"),
    "counter": make_incremental("id > (select max(id) from {{ this }})"),
    "pair": make_incremental("(at, id) > (select max((at, id)) from {{ this }})"),
    "other_table": make_incremental(f"at > (select max(at) from {REFUNDS})"),
    "nulls_on": f"select s.id {JOINED} where d.city is null settings join_use_nulls = 1",
    "left_side": f"select s.id {JOINED} where s.note is null",
    "nullable_model": f"select s.id {JOINED} where d.boss is null",
    "nullable_source": f"select s.id from {SALES} s left join {REFUNDS} r using id "
    "where r.note is not null",
    "zero_fallback": f"select coalesce(d.size, 0) as a, ifNull(d.city, '') as b {JOINED}",
    "allows_both": f"select s.id {JOINED} where d.city is null or d.city = ''",
    "in_condition": f"select s.id {JOINED} and d.city is not null",
    "not_tables": "with sales as (select number as n from numbers(3)) -- from raw.sales\n"
    "select n, extract(day from now()) as d, 'from raw.sales' as s from sales, system.one",
    "recursive": "with recursive t as (select 1 as n union all select n + 1 from t where n < 3) "
    "select * from t",
    "byte_order_mark": f"\ufeffselect id from {SALES}",
    "later_cte": make_table(
        f"with a as (select * from b), b as (select id from {SALES}) select * from a"
    ),
    "except_pattern": make_stream(f"select * except ('^tmp') from {TEMPORARY}", into="sink"),
    "cte_column_list": make_table(
        f"with c(shop, total) as (select item, amount from {SALES}) select * from c"
    ),
    "star_over_using": make_stream(
        f"select * from (select amount as total, shop from {SALES}) a "
        f"join (select shop from {SHOPS}) b using shop",
        into="sink",
    ),
    "hinted": f"-- depends_on: {SHOPS}\nselect * from {DEFAULT}.shops",
}

INCORRECT = {
    "unsummable_column": [
        make_rollup("COUNT(DISTINCT id) as n"),
        make_rollup("min(at) as first_at"),
        make_rollup("sum(amount) as a, count() as n, a / nullIf(n, 0) as mean"),
        make_rollup("sum(amount) as a, count() as n", engine="SummingMergeTree(a)"),
        make_rollup("median(amount) as a", engine=f"ReplicatedSummingMergeTree({KEEPER})"),
        make_rollup("max(amount) as top", None, engine=None, into="untyped"),
        make_stream(
            f"with a as ({TOTALS}) select shop, divide(1, total) as r from a", SUMMING, "shop"
        ),
        make_stream(join_views(a=TOTALS, b=TOTALS.replace("sum(", "max(")), SUMMING, "shop"),
    ],
    "narrow_sorting_key": [
        make_rollup("item, count() as n", "shop", "1, 2"),
        make_rollup("lower(item) as kind, count() as n", "shop", "all"),
        make_rollup("toStartOfHour(at) as hour, count() as n", ["shop", "toDate(hour)"], "all"),
        make_table(f"select shop, item from {SALES} group by shop, item", REPLACING, "shop"),
        make_stream(
            f"select * from {ref('inlined_totals')}",
            SUMMING,
            "substring(shop, 1, 2)",
        ),
    ],
    "view_never_fires": [
        make_stream(f"with a as (select * from {ref('rows_view')}) select * from a")
    ],
    "joined_stream": [
        make_stream(f"with r as (select * from {ROWS}) select id from {REFUNDS} x join r using id"),
        make_stream(f"select id from {REFUNDS} x join {ref('rows_view')} v using id"),
        make_stream(f"select id from {REFUNDS} where id in (select id from {SALES})"),
        make_stream(f"select a.id from {SALES} a join {SALES} b on a.id = b.id + 1"),
    ],
    "one_block_only": [
        make_stream(f"select * from (select id from {SALES} limit 1 by shop)"),
        make_stream(f"select * from {ref('inlined_totals')} where total > 9", SUMMING, "shop"),
        make_stream(f"select 1 as k, count() as shops from {ref('inlined_totals')}", SUMMING, "k"),
        make_stream(f"select 1 as k, maxState(total) as m from ({TOTALS})", AGGREGATING, "k"),
    ],
    "unmerged_aggregate": [
        make_stream(f"select count() as n from {SALES}"),
        make_stream(TOTALS, f"ReplicatedMergeTree({KEEPER})", "shop"),
        make_stream(TOTALS, REPLACING, "shop"),
        make_rollup("min(at) as first_at", engine=REPLACING),
    ],
    "sum_over_replacing": [make_stream(f"select shop, amount from {VERSIONS}", SUMMING, "shop")],
    "column_mismatch": [
        make_stream(
            join_views(a=f"select id, amount from {SALES}", b=f"select id, id from {REFUNDS}")
        )
    ],
    "unmerged_read": [
        f"select * from {ref('inlined_rollup')}",
        f"select * from {VERSIONS}",
        f"select sum(total) over () as t from {ROLLUP}",
        f"select id, total from {SALES} s final join {ROLLUP} r using shop".replace(
            SALES, VERSIONS
        ),
        f"select * from {ROLLUP} final union all select * from {ROLLUP}",
        f"select * from {ref('own_columns_sold')}",
        f"select sum(amount) as a from {VERSIONS}",
    ],
    "incremental_boundary": [
        make_incremental("(select max(at) from {{ this }}) < at"),
        make_incremental("at > (select coalesce(MAX(t.at), toDateTime(0)) from {{ this }} as t)"),
        make_incremental("at > ifNull((select maxOrNull(at) from {{ this }}), toDateTime(0))"),
        make_incremental(
            "at > newest",
            "{% if is_incremental() %} with (select max(at) from {{ this }}) as newest {% endif %}",
        ),
    ],
    "null_after_outer_join": [
        f"select s.id {JOINED} where isNull(city)",
        f"select count(d.city) as n {JOINED}",
        f"with j as (select s.id, d.city as town {JOINED}) select * from j where town is not null",
        f"select coalesce(d.city, 'unknown') as c {JOINED}",
        f"select d.city from {SALES} s right join {SHOPS} d using shop where s.id is null",
    ],
    "hardcoded_table": [
        f"select * from {RAW}.sales",
        f"select joinGet('{DEFAULT}.cities', 'city', 'north') as city",
        f"select * from `{DEFAULT}`.`shops`",
        f"select id from {SALES} where shop in (select shop from shops)",
        f"\ufeffselect id from {SALES} as s, {DEFAULT}.shops as d",
        "with shops as (select * from shops) select * from shops",
    ],
}
INCORRECT_BY_NAME = {
    f"{rule}_{n}": (rule, sql) for rule, cases in INCORRECT.items() for n, sql in enumerate(cases)
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    models = PARENTS | CORRECT | {name: sql for name, (_, sql) in INCORRECT_BY_NAME.items()}
    with opened(write_project(tmp_path_factory.mktemp("shop"), make_files(models))) as wb:
        create_sources(wb.warehouse)
        yield wb


@pytest.fixture(scope="module")
def found(wb):
    """Taken with no model built."""
    return check_project(wb.project)


@pytest.mark.parametrize("name", PARENTS | CORRECT)
def test_right_sql_has_no_finding(found, name):
    assert found[found.model == name].message.tolist() == []


@pytest.mark.parametrize("name", INCORRECT_BY_NAME)
def test_wrong_sql_has_its_finding_and_no_other(found, name):
    assert set(found[found.model == name].rule) == {INCORRECT_BY_NAME[name][0]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("byte_order_mark", ["id"]),
        ("later_cte", ["id"]),
        ("except_pattern", ["shop", "total"]),
        ("cte_column_list", ["shop", "total"]),
        ("star_over_using", ["shop", "total"]),
    ],
)
def test_check_and_lineage_list_the_same_columns(wb, name, expected):
    context = LintContext(wb.project, wb.project.load_graph(), is_full_check=True)
    traced = wb.catalog.trace_columns(name)
    assert context[f"model.shop.{name}"].output_selects[0].column_names == list(traced) == expected
    assert all(origin.direct and not origin.unknown for origin in traced.values())


@pytest.mark.embedded("builds Replicated engines, which that target makes plain")
def test_the_engine_accepts_all_of_it_and_building_changes_no_finding(wb, found):
    for command in ("run -s shops cities", "run --exclude column_mismatch_0"):
        result = wb.project.run_command(command)
        assert result.success, result.describe_failure()
    assert check_project(wb.project).equals(found)


def test_a_build_shows_every_error_that_check_finds(wb, found):
    nodes = [Node(copy(node._dbt_node)) for node in wb.project.load_graph().list_nodes("model")]
    for node, sql in zip(nodes, wb.project.compile_many(nodes, incremental=True), strict=True):
        node._dbt_node.compiled_code = sql
    errors = found[found.severity == "error"].itertuples()
    assert set(check_built_nodes(wb.project, nodes)) == {
        f"check: {error.model}: {error.message} [{error.rule}]" for error in errors
    }
