"""The main job, a rebuild and a repair on each supported older engine, with simulated trades."""

from collections import defaultdict
from fractions import Fraction

import pytest

from tests.integration.engines import serve_engine
from tests.integration.projects import TRADES, corrupt_trades, feed_trades, open_trading_project


def assert_vwap_matches(wb, trades):
    notional, volume = defaultdict(Fraction), defaultdict(Fraction)
    for product, timestamp, price, size in trades:
        key = product, timestamp - timestamp % 300
        notional[key] += Fraction(price) * Fraction(size)
        volume[key] += Fraction(size)
    rows = wb.warehouse.fetch_rows(
        "select product_id, toUnixTimestamp(window_start), vwap from marts.vwap_5_minute"
    )
    expected = {key: float(notional[key] / volume[key]) for key in volume}
    assert len(rows) == len(expected)
    assert {row[:2]: row[2] for row in rows} == pytest.approx(expected, rel=1e-12)


def read_trades(wb):
    columns = "product_id, toUnixTimestamp(trade_time), toString(price), toString(size)"
    return sorted(wb.warehouse.fetch_rows(f"select {columns} from {TRADES}"))


@pytest.mark.parametrize("version", ["24.8", "25.8", "26.3"])
def test_build_feed_rebuild_and_repair(version, tmp_path, monkeypatch):
    with serve_engine(version, tmp_path) as output:
        wb = open_trading_project(output, tmp_path, monkeypatch)
        assert wb.warehouse.fetch_value("select version()").startswith(f"{version}.")
        wb.dbt("run -s +vwap_5_minute")
        assert wb.status().missing_grants == {}
        feed_trades(wb, seed=1)
        trades = read_trades(wb)
        assert len(trades) == 500
        assert_vwap_matches(wb, trades)

        wb.dbt("build -s +vwap_5_minute --full-refresh --exclude-resource-type unit_test")
        assert read_trades(wb) == trades
        assert_vwap_matches(wb, trades)
        assert wb.diff("int_trades_per_minute").same

        corrupt_trades(wb.warehouse)
        wb.warehouse.run_command("truncate table intermediate.int_trades_per_minute")
        assert not wb.reconcile().ok.any()
        assert wb.reconcile(repair=True).ok.all()
        assert read_trades(wb) == trades
        assert_vwap_matches(wb, trades)
