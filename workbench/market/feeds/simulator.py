"""Simulated trades: seeded, bursty, and named so that they never mix with real ones."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.errors import WorkbenchError
from workbench.market.feeds.fields import DECIMAL, TIME, YEARS, parse_product_ids
from workbench.market.feeds.messages import TRADES
from workbench.market.feeds.runner import Feed
from workbench.market.feeds.store import BATCH_ROWS, Counts, TradeStore
from workbench.progress import report_progress
from workbench.times import MICROS_PER_SECOND, Time, parse_duration, parse_micros

if TYPE_CHECKING:
    from workbench.api import Workbench

_FIRST_DAY = "2026-01-05"
_DEFAULT_TRADES = 100_000
_TRADES_PER_SECOND = 4
_MAX_RATE = 1_000_000
_VOLATILITY_PER_SECOND = 1e-4  # about 3% a day
_TYPICAL_NOTIONAL = 150
_SAME_INSTANT = 0.4  # the share of trades made by the same order as the one before


@dataclass(frozen=True)
class _Market:
    price: float
    price_decimals: int
    size_decimals: int
    activity: float


_MARKETS = {
    "SIM-BTC-USD": _Market(100_000, 2, 8, 8),
    "SIM-ETH-USD": _Market(3_500, 2, 8, 5),
    "SIM-SOL-USD": _Market(150, 2, 3, 3),
    "SIM-SHIB-USD": _Market(0.00001, 8, 0, 1),
}
_DEFAULT_MARKET = _Market(25, 4, 4, 2)


@dataclass
class _RandomWalk:
    """One product's random walk. Prices and sizes are rounded to whole ticks and lots."""

    product: str
    market: _Market
    trade_id: int
    price: float

    def generate_trades(
        self, random: np.random.Generator, times: np.ndarray, since: int
    ) -> pa.Table:
        count, market = len(times), self.market
        repeats = random.random(count) < _SAME_INSTANT
        order = np.maximum.accumulate(np.where(repeats, 0, np.arange(count)))
        times, buys = times[order], (random.random(count) < 0.5)[order]
        seconds = np.diff(times, prepend=since) / 1e6
        path = self.price * np.exp(random.normal(0, _VOLATILITY_PER_SECOND * seconds**0.5).cumsum())
        bids = np.maximum(path * 10**market.price_decimals, 1).astype(np.int64)
        sizes = random.lognormal(np.log(_TYPICAL_NOTIONAL), 1.8, count) / market.price
        lots = np.maximum(sizes * 10**market.size_decimals, 1).astype(np.int64)
        columns = {
            "product_id": pa.repeat(self.product, count),
            "trade_id": self.trade_id + 1 + np.arange(count),
            "time": pa.array(times, TIME.type),
            "price": _scale_to_decimal(bids + buys, market.price_decimals),
            "last_size": _scale_to_decimal(lots, market.size_decimals),
            "side": pc.if_else(buys, "buy", "sell"),
            "best_bid": _scale_to_decimal(bids, market.price_decimals),
            "best_ask": _scale_to_decimal(bids + 1, market.price_decimals),
        }
        self.trade_id, self.price = self.trade_id + count, path[-1]
        return pa.table(
            [columns.get(field.name, pa.nulls(count, field.type)) for field in TRADES],
            schema=TRADES,
        )


class _Exchange:
    """Each product goes on from its last stored trade."""

    def __init__(self, store: TradeStore, products: list[str], seed: int) -> None:
        last = store.warehouse.fetch_rows(
            "select product_id, max(trade_id), argMax(price, trade_id), max(time) "
            f"from {store.relation} where product_id in {{products:Array(String)}} group by 1",
            {"products": products},
        )
        self.last_time = max((row[3] for row in last), default=None)
        stored = {product: (trade_id, float(price)) for product, trade_id, price, _ in last}
        markets = {product: _MARKETS.get(product, _DEFAULT_MARKET) for product in products}
        self._walks = [
            _RandomWalk(product, market, *stored.get(product, (0, market.price)))
            for product, market in markets.items()
        ]
        self._random = np.random.default_rng(seed)

    def generate_trades(self, count: int, start: int, end: int) -> pa.Table:
        """`count` trades from `start` to `end`, in Unix microseconds."""
        random = self._random
        busyness = random.lognormal(0, 0.6, count // 200 + 1).repeat(200)[:count]
        waits = np.append(random.exponential(busyness), random.exponential()).cumsum()
        times = start + (waits[:-1] / waits[-1] * (end - start)).astype(np.int64)
        activity = np.array([walk.market.activity for walk in self._walks])
        chosen = random.choice(len(activity), count, p=activity / activity.sum())
        return pa.concat_tables(
            walk.generate_trades(random, times[chosen == index], start)
            for index, walk in enumerate(self._walks)
            if index in chosen
        )


def simulate(
    wb: Workbench,
    trades: int | None = None,
    seed: int = 0,
    products: Sequence[str] | None = None,
    *,
    start: Time | None = None,
    span: str | timedelta | None = None,
    rate: float | None = None,
    target: str | None = None,
) -> Counts | Feed:
    """Store simulated trades at once, or with `rate` so many a second in the background.

    They go to the embedded warehouse, unless `target` names another.
    """
    for name, number in {"trades": trades or 0, "seed": seed}.items():
        if not isinstance(number, int | np.integer) or number < 0:
            raise WorkbenchError(f"{name} must be a whole number of zero or more, not {number!r}.")
    if rate is not None and not 0 < rate <= _MAX_RATE:
        raise WorkbenchError(f"rate must be above 0 and at most {_MAX_RATE:,}, not {rate}.")
    if rate and (start or span):
        raise WorkbenchError("Trades paced with rate take the time of day: drop start and span.")
    named = parse_product_ids(products or list(_MARKETS))
    names = list(dict.fromkeys(f"SIM-{name.removeprefix('SIM-')}" for name in named))
    if target or not wb.project.target.is_embedded:
        wb = wb.retarget(target or "embedded")
    store = TradeStore(wb)
    if rate:
        return Feed(
            store, "simulated feed", lambda feed: _produce_at_rate(feed, names, seed, rate, trades)
        )

    exchange = _Exchange(store, names, seed)
    trades = _DEFAULT_TRADES if trades is None else int(trades)
    first = parse_micros(start or exchange.last_time or _FIRST_DAY, "start")
    seconds = parse_duration(span, "span").total_seconds() if span else trades / _TRADES_PER_SECOND
    length = round(seconds * MICROS_PER_SECOND)
    earliest, latest = (parse_micros(f"{year}-01", "year") for year in (YEARS.start, YEARS.stop))
    if first < earliest or first + length >= latest:
        raise WorkbenchError(f"The trades must lie in the years {YEARS[0]} to {YEARS[-1]}.")
    for done, goal in itertools.pairwise([*range(0, trades, BATCH_ROWS), trades]):
        report_progress("Simulating trades", done, trades)
        times = (first + length * count // trades for count in (done, goal))
        store.write_trades(exchange.generate_trades(goal - done, *times))
    store.counts.note = "They are simulated."
    return store.counts


async def _produce_at_rate(
    feed: Feed, names: list[str], seed: int, rate: float, trades: int | None
) -> None:
    exchange = _Exchange(feed.store, names, seed)
    started = since = time.time_ns() // 1000
    made = 0
    while made != trades:
        await asyncio.sleep(0.1)
        await feed.wait_for_capacity()
        now = time.time_ns() // 1000
        due = min(int((now - started) / 1e6 * rate), made + BATCH_ROWS, trades or 2**62)
        if due > made and now > since:
            feed.enqueue_trades(exchange.generate_trades(due - made, since, now))
            made, since = due, now


def _scale_to_decimal(units: np.ndarray, decimals: int) -> pa.Array:
    whole = pa.array(units).cast(pa.decimal128(19))
    return pc.multiply(whole, pa.scalar(Decimal(1).scaleb(-decimals))).cast(DECIMAL.type)
