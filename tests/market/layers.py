"""Checks every layer of the trading project against Python's own arithmetic."""

import json
from collections import defaultdict
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest

from tests.support import db

RAW = db("coinbase.coinbase_ticker")
STAGING = db("staging.stg_coinbase__trades")
MINUTES = db("intermediate.int_trades_per_minute")
MART = db("marts.vwap_5_minute")
ORIGINS = db("workbench.feed_origins")


def empty(wb):
    for table in (RAW, STAGING, MINUTES, ORIGINS):
        if wb.warehouse.fetch_value(f"exists table {table}"):
            wb.warehouse.run_command(f"truncate table {table}")
    return wb


def count(wb, table=RAW):
    return wb.warehouse.fetch_value(f"select count() from {table}")


def write_lines(path, messages):
    path.write_text("".join(json.dumps(message) + "\n" for message in messages))
    return path


def trades_of(tickers):
    """(product, id, time, price, size, side), sorted, each trade once."""
    return sorted(
        {
            (
                t["product_id"],
                t["trade_id"],
                datetime.fromisoformat(t["time"]),
                Decimal(t["price"]),
                Decimal(t["last_size"]),
                t["side"],
            )
            for t in tickers
        }
    )


def stored_trades(wb):
    columns = "product_id, trade_id, time, price, last_size, side"
    return wb.warehouse.fetch_rows(f"select {columns} from {RAW} order by all")


def assert_layers_hold(wb, trades):
    assert stored_trades(wb) == trades
    assert wb.warehouse.fetch_rows(f"select * from {STAGING} order by all") == trades

    minutes = wb.warehouse.fetch_rows(f"""
        select product_id, minute_start, num_trades, first_trade_id, last_trade_id,
            toString(total_volume), toString(total_volume_price),
            toString(total_volume_price_squared)
        from {MINUTES} final order by 1, 2
    """)
    assert [(*row[:5], *map(Fraction, row[5:])) for row in minutes] == [
        (*key, len(group), group[0][1], group[-1][1], *(_sum(group, power) for power in (0, 1, 2)))
        for key, group in _windows(trades, 1)
    ]

    mart = wb.warehouse.fetch_rows(f"select * from {MART} order by 1, 2")
    for row, (key, group) in zip(mart, _windows(trades, 5), strict=True):
        prices = [float(trade[3]) for trade in group]
        volume, notional = _sum(group, 0), _sum(group, 1)
        assert row[:2] == key
        assert row[2] == pytest.approx(float(notional / volume), rel=1e-15, abs=0)
        assert row[3:6] == (float(volume), float(notional), len(group))
        assert row[6:] == (prices[0], max(prices), min(prices), prices[-1])


def _sum(trades, power):
    return sum(Fraction(trade[3]) ** power * Fraction(trade[4]) for trade in trades)


def _windows(trades, minutes):
    groups = defaultdict(list)
    for trade in trades:
        start = trade[2].replace(second=0, microsecond=0)
        groups[trade[0], start - timedelta(minutes=start.minute % minutes)].append(trade)
    return sorted(groups.items())
