import os
import re
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from tests.streaming.models import OWN_MATERIALIZATION, RAW, SALES, STANDARD, external
from tests.support import run_command, wait_until
from workbench import WorkbenchError
from workbench.diff.comparison import build_floats_differ

NOW = {"mutations_sync": 2}


def built(shop, files=STANDARD, sales=30, **source):
    shop.create_sales(**source)
    shop.write(files)
    shop.wb.dbt("run")
    shop.sell(sales)
    return shop.wb


def differing(frame):
    return dict(zip(frame.model, frame.differing_rows, strict=True))


def damage(shop):
    shop.sql("alter table stg delete where id = 3", settings=NOW)
    shop.sql("insert into stg select * from stg where id = 7")
    shop.sql("alter table stg update amount = amount + 1 where id = 11", settings=NOW)


def view(sql, engine, order_by, config=""):
    settings = f"materialized='materialized_view', engine={engine!r}, order_by={order_by!r}"
    return {"models/m.sql": f"{{{{ config({settings}, {config}) }}}} {sql.replace('SALES', SALES)}"}


@pytest.mark.parametrize(
    ("files", "name"), [(STANDARD, "stg"), (external(), "stg_feed"), (OWN_MATERIALIZATION, "stg")]
)
def test_finds_and_repairs_a_missing_a_doubled_and_an_altered_row(shop, files, name):
    wb = built(shop, files)
    assert differing(wb.reconcile()) == {name: 0, "totals": 0}
    damage(shop)

    found = wb.reconcile()
    assert list(found.columns) == ["model", "ok", "differing_rows"]
    assert differing(found) == {name: 3, "totals": 2}
    assert not found.attrs["success"]
    keys = found.attrs["keys"][name]
    assert dict(zip(keys.id, keys.problem, strict=True)) == {
        3: "missing",
        7: "doubled",
        11: "altered",
    }
    assert "doubled" in repr(found) and "doubled" in found._repr_html_()

    assert wb.reconcile("stg", repair=True).ok.all()
    assert shop.rows("select id, amount from stg order by id") == [(n, n) for n in range(30)]
    assert shop.totals() == shop.expected()


ENGINES = {
    "float sums": (
        view(
            "select shop, sum(amount / 7) as v from SALES group by shop",
            "SummingMergeTree()",
            "shop",
        ),
        "insert into m values (1, 0.001)",
    ),
    "sums that cancel, and an arbitrary text": (
        view(
            "select shop, toString(id) as label, if(id < 30, 1, -1) * (shop = 0) as v from SALES",
            "SummingMergeTree()",
            "shop",
        ),
        "insert into m values (0, '', 1)",
    ),
    "states": (
        view(
            "select shop, uniqExactState(id) as v, avgState(amount / 7) as mean, "
            "groupUniqArrayState(id) as ids, anyLastSimpleState(id) as latest, "
            "quantilesExactState(0.5, 0.9)(amount / 3) as q, sumMapState([shop], [amount]) as by "
            "from SALES group by shop",
            "AggregatingMergeTree()",
            "shop",
        ),
        "insert into m (shop, v) select 1, uniqExactState(toUInt64(1000))",
    ),
    "newest version": (
        view("select shop, id, amount from SALES", "ReplacingMergeTree(id)", "shop"),
        "insert into m values (1, 1000, 5)",
    ),
    "deleted versions": (
        view(
            "select shop, id, shop = 0 as gone from SALES", "ReplacingMergeTree(id, gone)", "shop"
        ),
        "alter table m delete where shop = 1",
    ),
    "no version": (
        view("select shop, amount from SALES", "ReplacingMergeTree()", "shop"),
        "insert into m values (1, -5)",
    ),
    "collapsing": (
        view(
            "select id % 40 as k, toInt8(if(id < 40, 1, -1)) as sign from SALES",
            "CollapsingMergeTree(sign)",
            "k",
        ),
        "alter table m delete where k = 25",
    ),
    "nulls, load times and no key": (
        view(
            "with s as (select *, now64(6) as t from SALES) "
            "select id, nullIf(shop, 0) as v, [nullIf(shop, 1)] as vs, t as loaded from s",
            "MergeTree()",
            "tuple()",
        ),
        "alter table m update v = 0 where id = 3",
    ),
    "expression key, partitions and a TTL of its own": (
        view(
            "select id, at - 86400 * 9 * shop as day from SALES",
            "MergeTree()",
            "intDiv(id, 10)",
            "ttl='day + interval 10 day', partition_by='toDate(day)'",
        ),
        "alter table m delete where id = 4",
    ),
    "two views into one table": (
        view(
            "\n--a:begin\nselect shop, amount as v from SALES\n--a:end\nunion all"
            "\n--b:begin\nselect shop, 2 * amount as v from SALES\n--b:end",
            "SummingMergeTree()",
            "shop",
        ),
        "insert into m values (9, 1)",
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_compares_by_the_engines_own_rules(shop, engine):
    files, fault = ENGINES[engine]
    wb = built(shop, files, sales=17)
    shop.sell(13)
    shop.sell(30)
    assert differing(wb.reconcile()) == {"m": 0}
    shop.sql("optimize table m final")
    assert differing(wb.reconcile()) == {"m": 0}
    shop.sql(fault, settings=NOW)
    assert differing(wb.reconcile()) == {"m": 1}
    assert differing(wb.reconcile(repair=True)) == {"m": 0}


def test_the_keys_that_differ_keep_their_columns_in_a_notebook(shop):
    wb = built(shop)
    damage(shop)
    assert re.search(r"<pre[^>]*>\s*Keys that differ in stg", wb.reconcile()._repr_html_())


def test_a_target_with_defaults_and_other_types(shop):
    shop.create_sales()
    shop.sql(
        f"create table {RAW}.copy (id Int32, amount Decimal(9, 2) default -1, note String, "
        "day Date materialized toDate(at), at DateTime64(3)) engine MergeTree order by (day, id)"
    )
    shop.sql(
        f"create materialized view {RAW}.v to {RAW}.copy as select at, id, amount from {RAW}.sales"
    )
    shop.write(
        {"models/more.yml": f"sources: [{{name: more, schema: {RAW}, tables: [{{name: copy}}]}}]"}
    )
    shop.sell(9)
    shop.sql(f"alter table {RAW}.copy delete where id = 2", settings=NOW)
    assert differing(shop.wb.reconcile()) == {"copy": 1}
    assert differing(shop.wb.reconcile(repair=True)) == {"copy": 0}


@pytest.mark.parametrize(
    ("engine", "shed", "reason"),
    [
        (
            "MergeTree order by id ttl at + interval 1 day",
            f"optimize table {RAW}.sales final",
            "TTL",
        ),
        ("MergeTree order by id", f"delete from {RAW}.sales where id < 30", "removed"),
        ("MergeTree order by id", f"truncate table {RAW}.sales", "removed"),
        (
            "MergeTree partition by shop order by id",
            f"alter table {RAW}.sales drop partition 1",
            "no longer",
        ),
        ("Null", "select 1", "Null table"),
    ],
)
def test_history_that_the_source_lost_is_neither_repaired_nor_rebuilt(shop, engine, shed, reason):
    wb = built(shop, sales=0, engine=engine)
    shop.sell(30, at="now() - interval 3 day")
    shop.sell(5)
    shop.sql(shed)
    with pytest.raises(WorkbenchError, match=reason):
        wb.reconcile(repair=True)
    with pytest.raises(WorkbenchError, match=f"(?s)wipe history.*{reason}.*--force"):
        wb.dbt("build --full-refresh")
    assert shop.rows("select count() from stg") == [(35,)]
    assert shop.totals() == shop.expected()

    # Forcing one layer must not take the history out of the next.
    wb.dbt("run -s stg --full-refresh --force")
    assert shop.rows("select count() from stg") == shop.rows(f"select count() from {RAW}.sales")
    shop.sql("alter table totals modify comment 'which makes it look the newer of the two'")
    with pytest.raises(WorkbenchError, match="Did not repair totals"):
        wb.reconcile("totals", repair=True)
    assert shop.totals() == shop.expected()


def test_a_stray_row_is_removed_only_where_the_source_is_known_to_be_the_same(shop):
    wb = built(shop)
    stray = "insert into totals values (9, 1)"
    shop.sql(stray)
    assert wb.reconcile(repair=True).ok.all()

    # As stock dbt would. Nothing in ClickHouse tells which of the tables came first.
    wb.project.run_command("run --full-refresh")
    shop.sql(stray)
    with pytest.raises(WorkbenchError, match="1 of its rows no longer come from"):
        wb.reconcile(repair=True)
    shop.sql("alter table totals delete where shop = 9", settings=NOW)
    assert wb.reconcile().ok.all()
    shop.sql(stray)
    assert wb.reconcile(repair=True).ok.all()
    assert shop.totals() == shop.expected()


def test_recent_rows_can_be_repaired_after_older_ones_expired(shop):
    wb = built(shop, sales=0, engine="MergeTree order by id ttl at + interval 1 day")
    shop.sell(3, at="now() - interval 3 day")
    shop.sell(27)
    shop.sql(f"optimize table {RAW}.sales final")
    shop.sql("alter table stg delete where id = 9", settings=NOW)
    assert differing(wb.reconcile("stg")) == {"stg": 4}
    assert differing(wb.reconcile("stg", recent="2h")) == {"stg": 1}
    assert wb.reconcile("stg", repair=True, recent="2h").ok.all()
    assert shop.rows("select count() from stg") == [(30,)]
    assert shop.totals() == shop.expected()


def test_a_dropped_view_fails_and_the_next_run_fills_the_gap(shop):
    wb = built(shop)
    shop.sql("drop view stg_mv")
    shop.sell(4)
    found = run_command("workbench", "reconcile", cwd=shop.root)
    assert found.returncode == 1 and "view is gone" in found.stdout
    wb.dbt("run")
    assert shop.totals() == shop.expected()


@contextmanager
def another_program_writing(shop):
    done = threading.Event()

    def write():
        while not done.wait(0.02):
            shop.sell(20)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        wait_until(lambda: shop.sold > 100)
        yield
    finally:
        done.set()
        writer.join()


def test_rows_in_flight_raise_no_alarm_and_hide_no_fault(shop):
    slow = STANDARD["models/totals.sql"].replace("group by", "where not sleep(0.01) group by")
    wb = built(shop, STANDARD | {"models/totals.sql": slow})
    with another_program_writing(shop):
        for _ in range(4):
            assert wb.reconcile().attrs["success"]
        shop.sql("alter table stg delete where id = 3", settings=NOW)
        assert differing(wb.reconcile("stg")) == {"stg": 1}


def test_a_rebuild_under_another_program_is_right_or_fails(shop):
    wb = built(shop)
    with another_program_writing(shop):
        result = wb.dbt("run --full-refresh --no-raise")
    if not result.success:
        assert "--repair" in result.describe_failure()
        wb.reconcile(repair=True)
    assert shop.rows("select count(), uniqExact(id) from stg") == [(shop.sold, shop.sold)]
    assert shop.totals() == shop.expected()


def test_three_faults_among_many_rows_in_bounded_memory(shop, monkeypatch):
    from workbench.diff.buckets import SPILL_SETTINGS

    rows = int(os.environ.get("WORKBENCH_RECONCILE_ROWS", 1_000_000))
    wb = built(shop, sales=rows)
    damage(shop)
    # Matching a million rows one by one takes several times this.
    monkeypatch.setitem(SPILL_SETTINGS, "max_memory_usage", 64 << 20)
    monkeypatch.setitem(SPILL_SETTINGS, "max_threads", 2)
    assert differing(wb.reconcile("stg")) == {"stg": 3}


def test_a_doubled_small_float32_sum_differs_and_a_cancelled_one_does_not(shop):
    sql = "select shop, toFloat32(sum(2e-5)) as v from SALES"
    wb = built(shop, view(f"{sql} group by shop", "SummingMergeTree()", "shop"), sales=1)
    assert differing(wb.reconcile()) == {"m": 0}
    shop.sql("insert into m values (0, 2e-5)")
    assert differing(wb.reconcile()) == {"m": 1}
    differ = build_floats_differ(
        "(0.1 + 0.2 - 0.3)", "(0.1 + (0.2 - 0.3))", "Float64", is_engine_sum=True
    )
    assert shop.rows(f"select {differ}") == [(0,)]


def test_a_key_twice_in_an_unmerged_replacing_source_differs(shop):
    files = view("select shop, sum(amount) v from SALES group by shop", "SummingMergeTree", "shop")
    wb = built(shop, files, sales=0, engine="ReplacingMergeTree order by id")
    shop.sql(f"system stop merges {RAW}.sales")
    for _ in range(2):
        shop.sql(f"insert into {RAW}.sales values (1, 1, 10, 0)")
    assert differing(wb.reconcile()) == {"m": 1}


def test_an_inconclusive_reconcile_has_its_own_exit_code(shop):
    built(shop, engine="Null")
    assert run_command("workbench", "reconcile", cwd=shop.root).returncode == 3
    with pytest.raises(WorkbenchError, match="months or minutes"):
        shop.wb.reconcile(recent="1M")


def test_a_repair_that_fails_at_any_write_leaves_the_old_rows_or_the_new(shop, monkeypatch):
    wb = built(shop, {"models/stg.sql": STANDARD["models/stg.sql"]})
    damage(shop)
    read_rows = partial(shop.rows, "select id, amount from stg order by id")
    old_rows, new_rows = read_rows(), [(n, n) for n in range(30)]
    run_statement, observed = wb.warehouse.run_command, []

    def run_and_observe(sql, *args, **kwargs):
        run_statement(sql, *args, **kwargs)
        observed.append(read_rows())

    monkeypatch.setattr(wb.warehouse, "run_command", run_and_observe)
    assert wb.reconcile(repair=True).ok.all()
    assert {tuple(rows) for rows in observed} == {tuple(old_rows), tuple(new_rows)}


def test_a_refreshable_view_is_compared_and_repaired(shop):
    shop.create_sales()
    shop.sell(30)
    sold_at = shop.rows("select now()")
    wait_until(lambda: shop.rows("select now()") != sold_at)
    config = "refreshable={'interval': 'EVERY 1 YEAR'}"
    shop.write(view("select id from SALES", "MergeTree()", "id", config))
    shop.wb.dbt("run")
    assert differing(shop.wb.reconcile(repair=True)) == {"m": 0}
    shop.sql("insert into m values (1)")
    assert differing(shop.wb.reconcile()) == {"m": 1}
    assert differing(shop.wb.reconcile(repair=True)) == {"m": 0}
    shop.sell(1)
    assert shop.wb.reconcile().ok.isna().all()
