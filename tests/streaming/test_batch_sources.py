"""Materialized views on tables that dbt itself writes."""

import re
import shutil

import pytest

from tests.streaming.models import RAW, SALES, TOTALS
from workbench import WorkbenchError

DOUBLE_THE_SALES = (
    f"alter table {RAW}.sales update amount = 2 * amount where 1 settings mutations_sync = 1"
)
KEYED = "unique_key='id'"


def incremental(config="", columns="id, shop, amount, at"):
    new = "{% if is_incremental() %} where id not in (select id from {{ this }}) {% endif %}"
    return (
        f"{{{{ config(materialized='incremental', order_by='id', {config}) }}}} "
        f"select {columns} from {SALES} {'' if config else new}"
    )


def built(shop, stg, totals=TOTALS):
    shop.create_sales()
    shop.sell(10)
    shop.write({"models/stg.sql": stg, "models/totals.sql": totals})
    shop.wb.dbt("run")
    return shop.wb


def named_command(error):
    return re.search(r"`((?:run|build) [^`]*)`", str(error.value))[1]


def assert_next_run_counts_once(shop, table="totals"):
    shop.sell(5)
    shop.wb.dbt("run -s stg")
    assert shop.totals(table) == shop.expected()


@pytest.mark.parametrize(
    "config",
    [
        KEYED,
        f"{KEYED}, incremental_strategy='legacy'",
        "incremental_strategy='insert_overwrite', partition_by='shop'",
        f"{KEYED}, incremental_strategy='microbatch', event_time='at', batch_size='year', "
        "begin=modules.datetime.date.today().isoformat()",
    ],
    ids=["delete+insert", "legacy", "insert_overwrite", "microbatch"],
)
def test_rows_that_dbt_replaces_count_once(shop, config):
    wb = built(shop, incremental(config))
    wb.dbt("run")
    assert shop.totals() == shop.expected()
    shop.sql(DOUBLE_THE_SALES)
    for command in ("run -s stg", "run --full-refresh"):
        wb.dbt(command)
        assert shop.totals() == shop.expected(2)


def test_a_view_follows_a_snapshot(shop):
    snapshot = f"""{{% snapshot stg %}}
        {{{{ config(unique_key='id', strategy='check', check_cols=['amount']) }}}}
        select id, shop, amount from {SALES} {{% endsnapshot %}}"""
    current = TOTALS.replace("group by", "where dbt_valid_to is null group by")
    shop.create_sales()
    shop.sell(10)
    shop.write({"snapshots/stg.sql": snapshot, "models/totals.sql": current})
    shop.wb.dbt("build")
    shop.sql(DOUBLE_THE_SALES)
    shop.wb.dbt("snapshot")
    assert shop.totals() == shop.expected(2)


@pytest.mark.parametrize("command", ["run", "run --full-refresh", None])
def test_dbts_own_deletes_are_not_lost_history(shop, command):
    wb = built(shop, incremental(KEYED))
    wb.project.run_command("run -s stg")  # unguarded, like stock dbt
    assert shop.totals() == shop.expected(2)
    wb.dbt(command) if command else wb.reconcile(repair=True)
    assert shop.totals() == shop.expected()


def test_replacing_rows_is_refused_where_the_view_holds_history(shop):
    wb = built(shop, incremental(KEYED))
    shop.sql("delete from stg where id < 4")
    with pytest.raises(WorkbenchError, match=r"(?s)totals would count them twice.*--force"):
        wb.dbt("run")
    assert shop.totals() == shop.expected()


def test_replacing_rows_fails_where_the_view_cannot_be_recomputed(shop):
    copy = "{{ config(materialized='materialized_view', engine='Memory') }} "
    wb = built(
        shop, incremental(KEYED), copy + "select shop, amount as total from {{ ref('stg') }}"
    )
    with pytest.raises(WorkbenchError, match="dbt replaced rows that totals") as failure:
        wb.dbt("run")
    wb.dbt(named_command(failure))
    assert shop.totals() == shop.expected()


def test_emptying_a_model_that_a_view_reads_is_refused(shop):
    wb = built(shop, incremental())
    with pytest.raises(WorkbenchError, match=r"(?s)count them again.*--exclude stg`.*--force"):
        wb.dbt("run -s stg --empty --full-refresh")
    assert_next_run_counts_once(shop)


def test_a_view_is_not_attached_to_a_deferred_table(shop, tmp_path):
    wb = built(shop, incremental())
    shutil.copy(wb.project.config.target_path / "manifest.json", tmp_path)
    shop.write({"models/stg.sql": "{{ config(alias='dev_stg') }}" + incremental()})
    shop.write({"models/totals.sql": "{{ config(alias='dev_totals') }}" + TOTALS})
    defer = f" --defer --state {tmp_path}"
    with pytest.raises(WorkbenchError, match=r"(?s)other environment's stg.*--force") as refusal:
        wb.dbt("run -s totals" + defer)
    wb.dbt(named_command(refusal) + defer)
    wb.dbt("run -s totals" + defer)
    with pytest.raises(WorkbenchError, match="other environment's stg"):
        wb.dbt("run -s totals --favor-state" + defer)
    ours = "system.tables where database = currentDatabase()"
    readers = f"select dependencies_table from {ours} and name = 'stg'"
    assert shop.rows(readers) == [(["totals_mv"],)]
    assert_next_run_counts_once(shop, "dev_totals")


RESHAPED = {
    "yields num, which its table lacks": TOTALS.replace("as total", "as num"),
    "no longer fills total": TOTALS.replace(", sum(amount) as total", ""),
}


@pytest.mark.parametrize("problem", RESHAPED)
def test_a_view_that_no_longer_fits_its_table_is_put_back(shop, problem):
    wb = built(shop, incremental())
    shop.write({"models/totals.sql": RESHAPED[problem]})
    with pytest.raises(WorkbenchError, match=f"(?s){problem}.*Put back") as failure:
        wb.dbt("run -s totals")
    assert_next_run_counts_once(shop)

    wb.project.run_command("run -s totals")  # unguarded, like stock dbt
    found = wb.reconcile()
    assert not found.ok.any() and problem in repr(found)
    wb.dbt(named_command(failure))
    assert wb.reconcile().ok.all()


@pytest.mark.parametrize("kind", ["incremental", "table"])
def test_a_source_that_loses_a_column_under_a_view_is_put_back(shop, kind):
    def stg(columns):
        return incremental(KEYED, columns).replace("'incremental'", repr(kind))

    wb = built(shop, stg("id, shop, amount total"), TOTALS.replace("amount", "total"))
    shop.write({"models/stg.sql": stg("id, shop, amount")})
    with pytest.raises(
        WorkbenchError, match=r"(?s)view \S*default.totals_mv.*Put back.*default.stg"
    ):
        wb.dbt("run -s stg --full-refresh")
    with pytest.raises(WorkbenchError, match=r"(?s)model totals.*Put back.*default.stg"):
        wb.dbt("run --full-refresh")
    shop.sql("insert into stg (id, shop, total) values (10, 1, 10)")
    shop.sell(1)
    assert shop.totals() == shop.expected()

    shop.write({"models/totals.sql": TOTALS})
    wb.dbt("run --full-refresh")
    assert shop.totals() == shop.expected()
