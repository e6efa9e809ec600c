"""A day's and a month's five-minute VWAP over 20M simulated trades of one product."""

import os
from functools import partial

import numpy as np

from benchmarks.harness import Bench, timed
from workbench import Workbench, embedded, market
from workbench.scaffold import copy_template

TRADES = int(os.environ.get("BENCH_TRADES", "20000000"))
PRODUCT = "SIM-BTC-USD"
_MICROS_APART = 31 * 86400 * 10**6 // TRADES
RANGES = {"a day": ("2025-01-15", "2025-01-16"), "a month": ("2025-01-01", "2025-02-01")}
_FROM = """from staging.stg_coinbase__trades
    where product_id = {product:String}
        and trade_time >= {start:DateTime('UTC')} and trade_time < {end:DateTime('UTC')}"""

# Straight into staging, which feeds the minute layer. The way in has its own benchmark.
_SIMULATE = f"""insert into staging.stg_coinbase__trades
    select
        '{PRODUCT}',
        number,
        addMicroseconds(toDateTime64('2025-01-01', 6, 'UTC'), number * {_MICROS_APART}),
        toDecimal64(toInt64(1e7 + 2e5 * sin(number / 1e5) + cityHash64(number) % 500), 2) / 100,
        toDecimal64(1 + cityHash64(number, 'size') % 5000000, 8) / 100000000,
        if(cityHash64(number, 'side') % 2, 'buy', 'sell')
    from numbers({TRADES})"""


def ours(wb: Workbench, start: str, end: str) -> np.ndarray:
    return market.vwap(wb, PRODUCT, "5m", start, end).vwap.to_numpy()


def fetch(client, sql: str, start: str, end: str):
    """Through Arrow, the driver's quickest way to a DataFrame."""
    values = {"product": PRODUCT, "start": start, "end": end}
    return client.query_arrow(sql, values).to_pandas()


def group(trades) -> np.ndarray:
    trades["notional"] = trades["price"] * trades["size"]
    sums = trades.groupby(trades["trade_time"].dt.floor("5min"))[["notional", "size"]].sum()
    return (sums["notional"] / sums["size"]).to_numpy()


def in_pandas(client, start: str, end: str) -> np.ndarray:
    sql = f"select trade_time, toFloat64(price) as price, toFloat64(size) as size {_FROM}"
    return group(fetch(client, sql, start, end))


def in_pandas_as_usual(client, start: str, end: str) -> np.ndarray:
    """With `query_df` and the columns as they are stored."""
    values = {"product": PRODUCT, "start": start, "end": end}
    trades = client.query_df(f"select trade_time, price, size {_FROM}", values)
    return group(trades.astype({"price": float, "size": float}))


def plain_sql(client, start: str, end: str) -> np.ndarray:
    sql = f"""select toStartOfFiveMinutes(trade_time) as window_start,
        toFloat64(sum(price * size) / sum(size)) as vwap {_FROM}
        group by window_start order by window_start"""
    return fetch(client, sql, start, end)["vwap"].to_numpy()


def run(bench: Bench) -> None:
    root = copy_template("dbt", bench.directory)
    bench.stack.callback(embedded.stop_server, root)
    wb = Workbench(root)
    wb.dbt("run -s +vwap_5_minute")
    client = wb.client()
    client.command(_SIMULATE)
    client.command("system stop merges")  # or they would share the cores with whoever is timed
    for name, peer, call, target, rounds in [
        ("a day", "query_df, then pandas", in_pandas_as_usual, 10, 3),  # a month would take GBs
        ("a day", "floats through Arrow, then pandas", in_pandas, 10, 15),
        ("a day", "plain SQL over staging", plain_sql, 1, 15),
        ("a month", "floats through Arrow, then pandas", in_pandas, 10, 3),
        ("a month", "plain SQL over staging", plain_sql, 1, 3),
    ]:
        bench.compare(
            f"VWAP of {name}, in {TRADES:,} trades",
            partial(timed, ours, wb, *RANGES[name]),
            {peer: partial(timed, call, client, *RANGES[name])},
            target=target,
            rounds=rounds,
            agree=lambda a, b: a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0),
        )
