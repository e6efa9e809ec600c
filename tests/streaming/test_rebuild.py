import _thread
import os
import re
from decimal import Decimal, localcontext

import pytest

from tests.streaming.models import OWN_MATERIALIZATION, STANDARD, STG, TOTALS, external
from tests.support import TARGET, db, wait_until
from workbench import WorkbenchError, market
from workbench.progress import listen_to_progress

REPOPULATE = "repopulate_from_mvs_on_full_refresh=true"


def built(shop, files=STANDARD):
    shop.create_sales()
    shop.sell(10)
    shop.write(files)
    shop.wb.dbt("build")
    shop.sell(20)
    return shop.wb


def assert_streaming(shop, factor=1):
    """History is whole, and the next rows arrive in every layer."""
    shop.sell(5)
    ids = [(n, factor * n) for n in range(shop.sold)]
    assert shop.rows("select id, amount from stg order by id") == ids
    assert shop.totals() == shop.expected(factor)
    assert not shop.rows("show tables like '%workbench%'")


def doubling(sql):
    return sql.replace("amount, at", "2 * amount as amount, at")


def named_command(text):
    return re.search(r"`((?:run|build) [^`]*--full-refresh)`", str(text))[1]


@pytest.mark.parametrize(
    "files",
    [
        STANDARD,
        external(),
        external(REPOPULATE),
        external(REPOPULATE, "catchup=false"),
        OWN_MATERIALIZATION,
    ],
    ids=["standard", "external", "repopulate and catchup", "repopulate", "own"],
)
def test_every_kind_of_rebuild_keeps_each_row_once(shop, files):
    wb = built(shop, files)
    wb.reconcile(repair=True)  # with catchup=false, the first ten rows were never taken
    for command in ("run", "build --full-refresh", "run -s stg+ --full-refresh"):
        wb.dbt(command)
        assert_streaming(shop)


@pytest.mark.parametrize("flag", ["--empty", "--sample '3 days'"])
def test_a_partial_build_of_a_view_is_refused(shop, flag):
    wb = built(shop)
    with pytest.raises(WorkbenchError, match=r"(?s)--exclude stg totals.*--force"):
        wb.dbt(f"run {flag}")
    assert_streaming(shop)


def test_force_does_what_dbt_does(shop):
    built(shop).dbt("run --empty --force")
    shop.sell(5)
    assert shop.rows("select count() from stg") == [(30,)]


@pytest.mark.parametrize(("half", "harm"), [("stg", "empty"), ("stg_feed", "double")])
def test_half_a_full_refresh_is_refused_and_the_named_command_works(shop, half, harm):
    wb = built(shop, external())
    with pytest.raises(WorkbenchError, match=f"(?s)would {harm} it.*--force") as refusal:
        wb.dbt(f"run -s {half} --full-refresh")
    assert_streaming(shop)
    wb.dbt(named_command(refusal.value))
    assert_streaming(shop)


def test_a_full_refresh_that_refills_nothing_is_refused(shop):
    wb = built(
        shop, STANDARD | {"models/stg.sql": STG.replace("order_by", "catchup=false, order_by")}
    )
    with pytest.raises(WorkbenchError, match="catchup=false"):
        wb.dbt("run --full-refresh")
    assert shop.rows("select count() from stg") == [(20,)]


@pytest.mark.parametrize(("files", "edited"), [(STANDARD, "stg"), (external(), "stg_feed")])
def test_an_edit_says_that_history_is_old_until_it_is_rebuilt(shop, files, edited):
    wb = built(shop, files)
    assert not wb.dbt("run").notes
    shop.write({f"models/{edited}.sql": doubling(files[f"models/{edited}.sql"])})
    assert "old logic" in repr(wb.dbt("run"))
    shop.sell(5)
    wb.dbt(named_command(wb.dbt("run")))
    assert not wb.dbt("run").notes
    assert_streaming(shop, factor=2)


def test_rows_that_a_new_filter_drops_are_not_taken_for_lost_history(shop):
    wb = built(shop)
    shop.write({"models/stg.sql": STG + " where shop = 1"})
    wb.dbt(named_command(wb.dbt("run")))
    assert shop.totals() == {1: shop.expected()[1]}


def test_an_edit_that_is_undone_leaves_no_note(shop):
    wb = built(shop)
    shop.write({"models/stg.sql": doubling(STG)})
    assert wb.dbt("run").notes
    shop.write(STANDARD)
    assert not wb.dbt("run").notes


def test_rebuilding_one_layer_brings_those_below_along(shop):
    wb = built(shop)
    shop.write({"models/stg.sql": doubling(STG)})
    assert "Recomputed 3 rows of totals" in repr(wb.dbt("run -s stg --full-refresh"))
    assert_streaming(shop, factor=2)


FAILURES = {
    "a query that fails": (STANDARD, {"models/stg.sql": STG + " where nope"}, ""),
    "a query that cannot be a view": (
        STANDARD,
        {"models/stg.sql": STG.split("select")[0] + "select number as id from numbers(3)"},
        "-s stg",
    ),
    "the second layer fails": (
        STANDARD,
        {"models/stg.sql": doubling(STG), "models/totals.sql": TOTALS + " having nope"},
        "",
    ),
    "a column that the next view needs is gone": (
        STANDARD,
        {"models/stg.sql": STG.replace("amount", "amount as price")},
        "-s stg",
    ),
    "the view fails after its table was emptied": (
        external(),
        {"models/stg_feed.sql": external()["models/stg_feed.sql"] + " where throwIf(id = 7) = 0"},
        "",
    ),
    "the project's own materialization drops its view first": (
        OWN_MATERIALIZATION,
        {"models/totals.sql": OWN_MATERIALIZATION["models/totals.sql"] + " having nope"},
        "",
    ),
    "a new column that the table lacks": (
        external(),
        {"models/stg_feed.sql": external()["models/stg_feed.sql"].replace(", at", ", at, 1 as x")},
        "",
    ),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_rebuild_leaves_the_old_pipeline_working(shop, failure):
    files, edits, selection = FAILURES[failure]
    wb = built(shop, files)
    shop.write(edits)
    assert not wb.dbt(f"run {selection} --full-refresh --no-raise").success
    assert_streaming(shop)
    shop.write(files)
    wb.dbt("run --full-refresh")
    assert_streaming(shop)


def test_an_interrupted_rebuild_is_undone(shop):
    wb = built(shop, external())

    def interrupt_at_the_view(progress):
        if progress.label.endswith("stg_feed"):
            _thread.interrupt_main()

    with (
        pytest.raises((KeyboardInterrupt, WorkbenchError)),
        listen_to_progress(interrupt_at_the_view),
    ):
        wb.dbt("run --full-refresh --threads 1")
    assert_streaming(shop)


def test_loading_a_seed_again_does_not_double_the_view_on_it(shop):
    shop.write({"seeds/stg.csv": "shop,amount\n1,5\n2,7\n", "models/totals.sql": TOTALS})
    shop.wb.dbt("build")
    shop.wb.dbt("build")
    assert shop.totals() == {1: 5, 2: 7}
    shop.write({"seeds/stg.csv": "shop,amount\n1,6\n"})
    shop.wb.dbt("seed")
    assert shop.totals() == {1: 6}


def test_a_view_that_someone_else_makes_meanwhile_is_left_alone(shop):
    wb = built(shop)
    for name in ("theirs", "later_rows"):
        shop.sql(f"create table {name} (n UInt8) engine MergeTree order by n")
    shop.sql("insert into theirs values (1)")

    def create_view(progress):
        if progress.label.endswith("totals"):
            shop.sql(
                "create materialized view if not exists v to later_rows as select n from theirs"
            )

    with listen_to_progress(create_view):
        assert not wb.dbt("run").notes
    assert shop.rows("show tables like 'v'") and not shop.rows("select n from later_rows")


def test_a_model_apart_from_streams_costs_the_lock_and_one_query(shop, monkeypatch):
    from workbench.dbt_runtime.results import Plan, Result
    from workbench.streaming.rebuild import guard_command

    wb = built(
        shop, STANDARD | {"models/apart.sql": "{{ config(materialized='table') }} select 1 a"}
    )
    plan = Plan(
        "run", [wb.project.find_node("apart")], True, False, False, Result("run", "embedded")
    )
    requests, run = [], wb.warehouse._send_request
    monkeypatch.setattr(
        wb.warehouse, "_send_request", lambda *args: requests.append(args) or run(*args)
    )
    with guard_command(wb.project, plan, force=False):
        pass
    assert len(requests) == 3 + 1  # claim, read the claims, release; look for views


def test_full_refreshes_under_a_running_feed_lose_and_double_nothing(trading):
    commands = [
        "run -s stg_coinbase__trades+ --full-refresh",
        "run -s stg_coinbase__trades --full-refresh",
        "run -s int_trades_per_minute --full-refresh",
        "build -s stg_coinbase__trades+ --full-refresh --exclude-resource-type unit_test",
    ]
    trading.dbt("run -s +vwap_5_minute")
    feed = market.simulate(trading, rate=500, target=TARGET)
    try:
        for turn in range(int(os.environ.get("WORKBENCH_REFRESHES", 4))):
            wait_until(lambda before=feed.loaded: feed.loaded > before)
            result = trading.dbt(commands[turn % len(commands)])
            assert "Recomputed" not in repr(result)
        assert trading.reconcile("+vwap_5_minute").ok.all()
    finally:
        feed.stop()

    rows = trading.warehouse.fetch_rows
    raw = rows(
        f"select product_id, trade_id, price, last_size from {db('coinbase')}.coinbase_ticker"
    )
    staged = rows(
        f"select product_id, trade_id, price, size from {db('staging')}.stg_coinbase__trades"
    )
    assert len({trade[:2] for trade in raw}) == len(raw) == feed.loaded
    assert sorted(staged) == sorted(raw)
    with localcontext(prec=76):
        notional = sum((price * size for _, _, price, size in raw), Decimal())
    minutes = f"{db('intermediate')}.int_trades_per_minute"
    sums = f"select sum(num_trades), sum(total_volume_price) from {minutes}"
    assert rows(sums) == [(len(raw), notional)]
