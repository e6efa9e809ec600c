"""The live feed and backfill, against a stand-in on loopback."""

import asyncio
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.market.layers import ORIGINS, STAGING, assert_layers_hold, count, trades_of, write_lines
from tests.support import BIN, wait_until
from workbench import WorkbenchError, embedded, market
from workbench.clickhouse import QueryError
from workbench.market.feeds.runner import Feed
from workbench.market.feeds.store import TradeStore

PRODUCTS = ["BTC-USD", "ETH-USD"]


def assert_whole_tape_arrives(wb, exchange):
    exchange.pause()
    trades = trades_of(trade for tape in exchange.tape.values() for trade in tape)
    wait_until(lambda: count(wb) >= len(trades), 180)
    market.stop(wb)
    assert_layers_hold(wb, trades)
    return len(trades)


def open_with_a_trade(exchange):
    for product in PRODUCTS:
        exchange.trade(product)


def wait_for_more(feed, trades):
    goal = feed.loaded + trades
    wait_until(lambda: feed.loaded >= goal)


@contextmanager
def feed_process(wb, exchange):
    command = [BIN / "workbench", "feed", "live", *PRODUCTS, "--url", exchange.url]
    with subprocess.Popen(command, cwd=wb.project.root, stdout=subprocess.PIPE, text=True) as feed:
        try:
            assert "live BTC-USD ETH-USD" in feed.stdout.readline()
            yield feed
        finally:
            feed.kill()


def test_two_feeds_on_an_exchange_that_misbehaves(pipeline, exchange):
    open_with_a_trade(exchange)
    exchange.refusals = 1
    feeds = [
        market.live(pipeline, products, exchange.url, silence="2s")
        for products in (PRODUCTS, PRODUCTS[::-1])
    ]
    wait_until(lambda: all(feed.state == "running" for feed in feeds))
    exchange.rate, exchange.mischief = 300, 0.1
    wait_until(lambda: count(pipeline) > 300)
    for upset in (exchange.disconnect, lambda: setattr(exchange, "stalled", True)):
        connections = exchange.events["connections"]
        upset()
        wait_until(lambda before=connections: exchange.events["connections"] >= before + 2)
    exchange.stalled = False
    total = assert_whole_tape_arrives(pipeline, exchange)
    assert sum(feed.loaded for feed in feeds) == total
    assert all(exchange.events[fault] for fault in ("drops", "repeats", "junk", "reorderings"))


def test_only_a_heartbeat_shows_the_last_trade_and_history_is_down(pipeline, exchange):
    open_with_a_trade(exchange)
    feed = market.live(pipeline, PRODUCTS, exchange.url)
    wait_until(lambda: feed.loaded == 2)
    exchange.history_down = True
    exchange.trade("ETH-USD")
    wait_until(lambda: exchange.events["refused pages"])
    wait_until(lambda: "1 missing" in repr(pipeline.status()))
    exchange.history_down = False
    assert_whole_tape_arrives(pipeline, exchange)
    assert feed.missing == 0


def test_a_restart_fills_the_last_hour_and_reports_the_rest(pipeline, exchange):
    now = datetime.now(UTC)
    exchange.trade("BTC-USD", now - timedelta(hours=3))
    feed = market.live(pipeline, "btc-usd", exchange.url)
    wait_until(lambda: feed.loaded and pipeline.warehouse.fetch_value(f"exists {ORIGINS}"))
    feed.stop()
    for age in [120] * 1200 + [30] * 1500 + [0]:
        exchange.trade("BTC-USD", now - timedelta(minutes=age))
    feed = market.live(pipeline, "BTC-USD", exchange.url)
    wait_until(lambda: feed.loaded >= 1501)
    assert feed.stop().missing == 1200
    tape = exchange.tape["BTC-USD"]
    assert_layers_hold(pipeline, trades_of(tape[:1] + tape[1201:]))


def test_trades_missed_before_max_gap_stay_missing_after_a_restart(pipeline, exchange):
    now = datetime.now(UTC)
    for missed_count, age in ((0, 5), (990, 3), (0, 0), (0, 0)):
        for _ in range(missed_count):
            exchange.trade("BTC-USD", now - timedelta(hours=age + 1.5))
        exchange.trade("BTC-USD", now - timedelta(hours=age))
        feed = market.live(pipeline, "BTC-USD", exchange.url)
        wait_until(lambda f=feed: f.loaded and pipeline.warehouse.fetch_value(f"exists {ORIGINS}"))
        wait_until(lambda: count(pipeline, ORIGINS))
        assert feed.stop().missing == (0 if age == 5 else 990)

    def get_reading():
        readings = pipeline.watch("assert_no_trade_is_missing", once=True).results
        return [(each.outcome.state, each.outcome.failures) for each in readings]

    assert get_reading() == [("warn", 990)]
    market.backfill(pipeline, "BTC-USD", "6h", exchange.rest_url)
    assert get_reading() == [("pass", 0)]


def test_stop_stops_every_feed_although_the_first_fails(pipeline):
    async def fail_when_stopped(_):
        try:
            await asyncio.sleep(600)
        finally:
            raise WorkbenchError("no connection")

    store = TradeStore(pipeline)
    feeds = [Feed(store, "a", fail_when_stopped), Feed(store, "b", lambda _: asyncio.sleep(600))]
    with pytest.raises(WorkbenchError, match="a failed after 0 trades: no connection"):
        market.stop(pipeline)
    assert not any(feed.running for feed in feeds)


def test_a_feed_without_a_grant_ends_with_its_name(pipeline, monkeypatch):
    def deny(*_):
        raise QueryError("necessary to have the grant INSERT", 497, "ACCESS_DENIED")

    monkeypatch.setattr(TradeStore, "write_trades", deny)
    with pytest.raises(WorkbenchError, match="the grant INSERT"):
        market.simulate(pipeline, rate=100).wait()


def test_an_old_recording_is_no_gap(pipeline, exchange, tmp_path):
    tape = [exchange.trade("BTC-USD") for _ in range(50)]
    market.replay(pipeline, write_lines(tmp_path / "old.jsonl", tape[:5]))
    feed = market.live(pipeline, "BTC-USD", exchange.url)
    wait_until(lambda: feed.loaded)
    assert (feed.stop().loaded, feed.missing) == (1, 0)


def test_a_feed_outlasts_a_view_that_rejects_its_inserts(pipeline, exchange):
    open_with_a_trade(exchange)
    feed = market.live(pipeline, PRODUCTS, exchange.url)
    exchange.rate = 100
    wait_for_more(feed, 10)
    pipeline.warehouse.run_command(f"alter table {STAGING} add constraint refuse check price < 0")
    try:
        wait_until(lambda: "cannot write" in repr(feed))
    finally:
        pipeline.warehouse.run_command(f"alter table {STAGING} drop constraint refuse")
    assert assert_whole_tape_arrives(pipeline, exchange) == feed.loaded


def test_mistakes_are_raised_by_the_call(pipeline, exchange):
    with pytest.raises(WorkbenchError, match="NO-USD is not a valid product"):
        market.live(pipeline, "NO-USD", exchange.url)
    with pytest.raises(WorkbenchError, match="must start with ws://"):
        market.live(pipeline, "BTC-USD", exchange.rest_url)
    with pytest.raises(WorkbenchError, match="has no product NO-USD"):
        market.backfill(pipeline, "NO-USD", "1h", exchange.rest_url)
    with pytest.raises(WorkbenchError, match="since 'lately'"):
        market.backfill(pipeline, "BTC-USD", "lately", exchange.rest_url)
    assert not pipeline.status().feeds


def test_backfill_pages_back_to_a_time(pipeline, exchange):
    start = datetime.now(UTC) - timedelta(hours=1)
    tape = [exchange.trade("BTC-USD", start + timedelta(seconds=n)) for n in range(3500)]
    exchange.mischief = 0.1
    counts = market.backfill(pipeline, PRODUCTS, tape[1200]["time"], exchange.rest_url)
    assert counts.loaded == 2300
    assert_layers_hold(pipeline, trades_of(tape[1200:]))
    assert exchange.events["rate limits"] + exchange.events["broken pages"]
    exchange.mischief = 0
    counts = market.backfill(pipeline, "BTC-USD", "2h", exchange.rest_url)
    assert (counts.loaded, counts.duplicates) == (1200, 2300)


@pytest.mark.embedded("kills the warehouse")
def test_kill_9_of_the_feed_or_the_warehouse(pipeline, exchange):
    def batch_is_open():
        with suppress(WorkbenchError):
            return count(pipeline, "workbench.write_journal final where token != ''")

    open_with_a_trade(exchange)
    market.live(pipeline, PRODUCTS, exchange.url)
    wait_until(lambda: count(pipeline) == 2)
    market.stop(pipeline)
    chance = random.Random(0)
    exchange.rate = 400
    for _ in range(int(os.environ.get("WORKBENCH_KILL_ROUNDS", 4)) // 2):
        with feed_process(pipeline, exchange) as feed:
            for victim in (embedded.get_status(pipeline.project.root).pid, feed.pid):
                stored = count(pipeline)
                wait_until(lambda before=stored: count(pipeline) > before)
                wait_until(batch_is_open)
                time.sleep(chance.uniform(0, 0.02))  # to die at any point of the insert
                os.kill(victim, signal.SIGKILL)
    with feed_process(pipeline, exchange) as feed:
        assert_whole_tape_arrives(pipeline, exchange)
        assert feed.wait(60) == 0  # `stop` reached it
