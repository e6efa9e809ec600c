import pytest

from workbench import WorkbenchError
from workbench.authoring.ctes import build_cte_query

NESTED = """
with a as (select 1 as x),
b as (with step as (select x + 10 as x from a) select x * 2 as x from step),
c as (with step as (select x + 20 as x from a) select x from step)
select * from b, c
"""
JOINED = """
with j as (select b.y as x from (select 1 as k) a left join (select 2 as k, 5 as y) b using k)
select settings from (select 1 as settings, * from j) settings max_threads = 1, join_use_nulls = 1
"""


@pytest.fixture(scope="module")
def warehouse(trading):
    return trading.warehouse


@pytest.mark.parametrize(
    ("sql", "cte", "rows"),
    [
        ("with a as (select 1), b as (select 2) select 3", "b", [(2,)]),
        ("WITH 5 AS n, [1, 2] AS xs, a AS (SELECT n + xs[2]) SELECT 0", "a", [(7,)]),
        ("with a as (select n + 1), 5 as n select 0", "a", [(6,)]),
        ("with (select max(number) from numbers(4)) as most select 0", "most", [(3,)]),
        ("with (x, y) -> x + y as f, a as (select f(1, 2)) select 0", "a", [(3,)]),
        ("-- with z as (\nwith a as (select ') , b as (' -- )\n) -- it's\n, b as (select * from a)"
         " /* select */ select 0", "b", [(") , b as (",)]),
        ('with `my step` as (select 1), "b" as (select * from `my step`) select 0', "b", [(1,)]),
        ("with `my step` as (select 4) select 0", "my step", [(4,)]),
        ("with a as (select 1), broken as (selec 2 frm) select nonsense from", "a", [(1,)]),
        ("with a as (select 3 as n order by n with fill) select 0;", "a", [(3,)]),
        ("with recursive r as (select 1 as n union all select n + 1 from r where n < 2) select 0",
         "r", [(1,), (2,)]),
        ("select * from (with a as (select 8) select * from a)", "a", [(8,)]),
        ("select 1 union all with a as (select 9) select * from a", "a", [(9,)]),
        ("with a as (select 6) from a select *", "a", [(6,)]),
        ("with a as (with a as (select 1 as x) select x + 1 from a) select 0", "a", [(2,)]),
        (NESTED, "b", [(22,)]),
        (NESTED, "b.step", [(11,)]),
        (NESTED, "c.step", [(21,)]),
        (JOINED, "j", [(None,)]),
        ("select * from (with a as (select getSetting('max_block_size')) select 1)"
         " settings max_block_size = 77", "a", [(77,)]),
    ],
)  # fmt: skip
def test_a_cte_gives_its_rows(warehouse, sql, cte, rows):
    assert warehouse.fetch_rows(build_cte_query(sql, cte)) == rows


def test_the_text_is_kept_as_written():
    body = "a as (\n  SELECT  toDate(x)::String -- why\n  FROM t ARRAY JOIN xs AS x\n)"
    assert body in build_cte_query(f"with {body} select 1", "a")


@pytest.mark.parametrize(
    ("sql", "cte", "message"),
    [
        ("with orders as (select 1) select 1", "ordrs", "Did you mean orders"),
        ("select 1 order by 1 with fill", "a", "no CTEs"),
        (NESTED, "step", "b.step or c.step"),
    ],
)
def test_a_name_that_picks_no_one_cte_is_refused(sql, cte, message):
    with pytest.raises(WorkbenchError, match=message):
        build_cte_query(sql, cte)


def test_show_reaches_into_analyses_and_ephemeral_models_and_builds_nothing(make_project):
    wb = make_project(
        {
            "models/base.sql": """
                {{ config(materialized='ephemeral') }}
                with raw as (select number as n from numbers(3)) select n * 2 as n from raw
            """,
            "analyses/look.sql": """
                with raw as (select n + 1 as n from {{ ref('base') }}) select sum(n) as n from raw
            """,
        }
    )
    expected = {None: [9], "raw": [1, 3, 5], "base": [0, 2, 4], "base.raw": [0, 1, 2]}
    assert {cte: wb.show("look", cte).n.tolist() for cte in expected} == expected
    assert wb.show("base", "raw").n.tolist() == [0, 1, 2]
    assert not {"base", "look"} & set(wb.sql("show tables").name)
