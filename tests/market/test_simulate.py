from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

import pytest

from tests.market.layers import assert_layers_hold, count, empty, stored_trades
from tests.support import TARGET, wait_until
from workbench import WorkbenchError, market
from workbench.market.feeds import simulator

simulate = partial(market.simulate, target=TARGET)


def test_a_seed_decides_the_trades(pipeline):
    runs = []
    for seed in (1, 1, 2):
        assert simulate(empty(pipeline), trades=500, seed=seed).loaded == 500
        runs.append(stored_trades(pipeline))
    assert runs[0] == runs[1] != runs[2]


def test_a_second_run_goes_on_from_the_first(pipeline, monkeypatch):
    monkeypatch.setattr(simulator, "BATCH_ROWS", 700)
    simulate(pipeline, trades=2000, start="2025-03-01", span="1h")
    assert simulate(pipeline, trades=1000).loaded == 1000
    trades = stored_trades(pipeline)
    assert_layers_hold(pipeline, trades)
    assert {trade[0] for trade in trades} == {f"SIM-{c}-USD" for c in ("BTC", "ETH", "SOL", "SHIB")}
    steps = [(a, b) for a, b in pairwise(trades) if a[0] == b[0]]
    assert all(b[1] == a[1] + 1 and b[2] >= a[2] and abs(b[3] / a[3] - 1) < 0.01 for a, b in steps)
    assert any(a[2] == b[2] for a, b in steps)
    start = datetime(2025, 3, 1, tzinfo=UTC)
    assert all(start <= trade[2] <= start + timedelta(hours=1, seconds=250) for trade in trades)


def test_paced_trades_take_the_time_of_day(pipeline):
    started = datetime.now(UTC)
    feed = simulate(pipeline, trades=300, products=["doge-usd"], rate=1000).wait()
    trades = stored_trades(pipeline)
    assert feed.loaded == len(trades) == 300
    assert all(t[0] == "SIM-DOGE-USD" and started <= t[2] <= datetime.now(UTC) for t in trades)


def test_starting_a_feed_again_replaces_it(pipeline):
    first, second = (simulate(pipeline, rate=200) for _ in range(2))
    wait_until(lambda: second.loaded)
    assert not first.running
    (status,) = market.stop(pipeline)
    assert status.state == "stopped"
    assert count(pipeline) == first.loaded + second.loaded
    assert not pipeline.status().feeds


@pytest.mark.parametrize(
    "flags",
    [
        {"trades": -1},
        {"seed": "x"},
        {"rate": 0},
        {"rate": 5, "span": "1h"},
        {"span": "soon"},
        {"span": "99999d"},
        {"start": "never"},
        {"start": "1999-12-31"},
        {"start": "2099-12-31", "span": "2d"},
        {"products": ["a'b"]},
    ],
)
def test_mistakes_store_nothing(pipeline, flags):
    with pytest.raises(WorkbenchError):
        simulate(pipeline, **flags)
    assert count(pipeline) == 0
