"""Materialized views on a table that dbt makes anew, which fires none of them."""

import re

import pytest

from tests.streaming.models import RAW, STG_SQL, TOTALS
from workbench import WorkbenchError

TABLE = "{{ config(materialized='table', partition_by='shop') }} " + STG_SQL
OVERALL = TOTALS.replace("amount", "total").replace("'stg'", "'totals'")


def built(shop, stg=TABLE, *, guarded=True):
    shop.create_sales()
    shop.sell(10)
    shop.write({"models/stg.sql": stg, "models/totals.sql": TOTALS})
    (shop.wb.dbt if guarded else shop.wb.project.run_command)("run")
    return shop.wb


def change_sales(shop, change):
    shop.sql(f"alter table {RAW}.sales {change}", settings={"mutations_sync": 2})


def test_the_layers_follow_a_table_that_only_dbt_writes(shop):
    shop.write({"models/overall.sql": OVERALL})
    wb = built(shop)
    shop.sell(5)
    change_sales(shop, "update amount = 2 * amount where 1")
    assert "Recomputed 3 rows of totals" in repr(wb.dbt("run"))
    assert shop.totals() == shop.totals("overall") == shop.expected(2)
    wb.dbt("run -s stg --empty")
    assert shop.totals() == {}
    change_sales(shop, "delete where shop != 1")
    wb.dbt("run -s stg")
    assert shop.totals() == shop.totals("overall") == {1: shop.expected(2)[1]}
    change_sales(shop, "delete where 1")
    wb.dbt("run -s stg")
    assert shop.totals() == shop.totals("overall") == {}


def test_a_table_that_stock_dbt_built_in_one_insert_is_dbts(shop):
    wb = built(shop, TABLE.replace(", partition_by='shop'", ""), guarded=False)
    change_sales(shop, "update amount = 2 * amount where 1")
    wb.dbt("run -s stg")
    assert shop.totals() == shop.expected(2)


def test_a_table_that_only_gains_rows_is_followed_whoever_wrote_it(shop):
    wb = built(shop, TABLE.replace("'table'", "'incremental'"))
    shop.sell(5)
    wb.dbt("run -s stg --full-refresh")
    assert shop.totals() == shop.expected()


def test_a_table_that_others_wrote_to_is_put_back(shop):
    wb = built(shop)
    shop.sql("insert into stg values (100, 1, 1000, now())")
    with_history = shop.totals()
    with pytest.raises(WorkbenchError, match=r"(?s)may be history.*--force.*Put back") as failure:
        wb.dbt("run -s stg")
    assert shop.totals() == with_history and shop.rows("select count() from stg") == [(11,)]
    assert wb.reconcile().ok.all()
    wb.dbt(re.search(r"`(run [^`]*)`", str(failure.value))[1])
    assert shop.totals() == shop.expected()


def test_sums_that_stock_dbt_left_behind_are_not_passed_as_right(shop):
    wb = built(shop)
    shop.sell(5)
    wb.project.run_command("run -s stg")
    with pytest.raises(WorkbenchError, match="may be history"):
        wb.dbt("run")
    wb.reconcile(repair=True)
    wb.dbt("run")
    assert shop.totals() == shop.expected()


@pytest.mark.parametrize("query", ["select 1 as shop, 1 as amount", STG_SQL])
def test_history_outlives_a_landing_table(shop, query):
    wb = built(shop, "{{ config(materialized='table') }} " + query + " where 0")
    for runs in (1, 2):
        shop.sql("insert into stg (shop, amount) values (1, 5)")
        with pytest.raises(WorkbenchError, match="wipe history"):
            wb.dbt("run --full-refresh")
        assert "was replaced" in repr(wb.dbt("run"))
        assert shop.totals() == {1: 5 * runs}
    # Its one key is in the source again, so the old sum looks like a wrong one.
    shop.sql("insert into stg (shop, amount) values (1, 5)")
    with pytest.raises(WorkbenchError, match="no longer holds that history"):
        wb.reconcile(repair=True)
    assert shop.totals() == {1: 15}


def test_an_incremental_landing_table_is_not_refreshed_with_its_layers(shop):
    wb = built(shop, "{{ config(materialized='incremental') }} select 1 shop, 1 amount where 0")
    shop.sql("insert into stg values (1, 5)")
    with pytest.raises(WorkbenchError, match="wipe history"):
        wb.dbt("run --full-refresh")
    wb.dbt("run -s stg --full-refresh")
    assert shop.totals() == {1: 5}


@pytest.mark.parametrize("kind", ["table", "incremental"])
def test_a_landing_table_that_stock_dbt_built_is_known_by_its_query(shop, kind):
    shop.create_sales()
    stg = f"{{{{ config(materialized='{kind}') }}}} {STG_SQL} where 0"
    shop.write({"models/stg.sql": stg, "models/totals.sql": TOTALS})
    shop.wb.project.run_command("run")  # unguarded, like stock dbt
    shop.sql("insert into stg (shop, amount) values (1, 5)")
    with pytest.raises(WorkbenchError, match="wipe history"):
        shop.wb.dbt("run --full-refresh")
    assert shop.totals() == {1: 5}
