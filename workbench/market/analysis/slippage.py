"""`slippage`: how one's own orders were priced against the market."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from itertools import accumulate
from math import nan
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from workbench.errors import WorkbenchError
from workbench.market.analysis.vwap_gaps import count_missing_trades
from workbench.market.analysis.vwap_source import TradeSource
from workbench.progress import report_progress
from workbench.times import get_time_zone, parse_micros

if TYPE_CHECKING:
    from workbench.api import Workbench

_COLUMNS = ("order_id", "product_id", "side", "trade_time", "price", "size")
_COLUMN_ALIASES = {"time": "trade_time", "fill_time": "trade_time"}
_SIGNS = {"buy": 1, "sell": -1}
_ORDERS_PER_QUERY = 1000  # keeps a query under ClickHouse's 256 kB


@dataclass
class _Order:
    order_id: Any
    product_id: str
    side: str
    start: int
    end: int  # the last fill, in microseconds since 1970
    size: Fraction = Fraction()
    notional: Fraction = Fraction()


class _MarketTotals(NamedTuple):
    volume: Fraction
    notional: Fraction
    missing: int


def slippage(
    wb: Workbench, fills: pd.DataFrame, tz: str = "UTC", trades: str | None = None
) -> pd.DataFrame:
    """Each order's price against the market's VWAP over its life. A positive number is a cost.

    `fills` has order_id, product_id, side, trade_time, price and size. An order spans from its
    first fill, or from its `order_time` if there is such a column, to its last fill.
    """
    zone, source = get_time_zone(tz), TradeSource.from_name(wb, trades)
    orders = _group_orders(fills, zone, source)
    markets: dict[Any, _MarketTotals] = {}
    for product in source.fetch_extents(sorted({order.product_id for order in orders})):
        own = sorted((o for o in orders if o.product_id == product), key=lambda order: order.start)
        for first in range(0, len(own), _ORDERS_PER_QUERY):
            report_progress("Pricing orders", len(markets), len(orders))
            markets.update(
                _fetch_market_totals(source, product, own[first : first + _ORDERS_PER_QUERY])
            )
    columns = (
        "order_id product_id side start end size average_price "
        "market_vwap slippage_bps market_volume share_of_volume missing_trades"
    )
    frame = pd.DataFrame(
        [_build_row(o, markets[o.order_id]) for o in orders], columns=columns.split()
    )
    for name in ("start", "end"):
        frame[name] = pd.to_datetime(frame[name], unit="us", utc=True).dt.tz_convert(zone)
    if not source.has_ids:
        frame["missing_trades"] = pd.Series(pd.NA, frame.index, dtype="Int64")
    return frame


def _build_row(order: _Order, market: _MarketTotals) -> tuple[Any, ...]:
    price = order.notional / order.size
    vwap = market.notional / market.volume if market.volume else None
    return (
        *(order.order_id, order.product_id, order.side, order.start, order.end),
        float(order.size),
        float(price),
        nan if vwap is None else float(vwap),
        float(_SIGNS[order.side] * (price / vwap - 1) * 10_000) if vwap else nan,
        float(market.volume),
        float(order.size / market.volume) if market.volume else nan,
        market.missing,
    )


def _fetch_market_totals(
    source: TradeSource, product: str, orders: list[_Order]
) -> Iterator[tuple[Any, _MarketTotals]]:
    """ClickHouse sums the intervals between all starts and ends. An order spans several."""
    cuts = sorted({time for order in orders for time in (order.start, order.end + 1)})
    edges = [cuts[0] - 1, *cuts]  # the first stands for all that came before
    names = ("volume", "notional", "trades", "first_id", "last_id")
    key = {"edge": f"roundDown(micros, {edges}::Array(Int64))"}
    sums = source.fetch_arrow(
        source.build_aggregates(names, key, [product], cuts[0], cuts[-1], cuts)
    ).sort_by("edge")
    begins = np.searchsorted(sums["edge"], [order.start for order in orders])
    ends = np.searchsorted(sums["edge"], [order.end + 1 for order in orders])
    around = source.fetch_adjacent_ids([product], cuts[0], cuts[-1])[product]
    missing = count_missing_trades(sums, begins, ends, *around)
    volumes, notionals = (
        list(accumulate(map(Fraction, sums[name].to_pylist()), initial=Fraction()))
        for name in ("volume", "notional")
    )
    for order, i, j, count in zip(orders, begins, ends, missing, strict=True):
        yield (
            order.order_id,
            _MarketTotals(volumes[j] - volumes[i], notionals[j] - notionals[i], count),
        )


def _group_orders(fills: pd.DataFrame, zone: ZoneInfo, source: TradeSource) -> list[_Order]:
    orders: dict[Any, _Order] = {}
    table = _select_columns(fills)
    for label, fill in zip(table.index, table.itertuples(index=False), strict=True):
        try:
            _add_fill(orders, fill, zone, source)
        except WorkbenchError as error:
            raise WorkbenchError(f"Row {label!r} of fills: {error}") from None
    return list(orders.values())


def _select_columns(fills: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(fills, pd.DataFrame):
        raise WorkbenchError(f"fills is a DataFrame with the columns {', '.join(_COLUMNS)}.")
    table = fills.rename(columns=lambda name: str(name).strip().lower().replace(" ", "_"))
    if "trade_time" not in table:
        table = table.rename(columns=_COLUMN_ALIASES)
    names = [*_COLUMNS, *(["order_time"] if "order_time" in table else [])]
    if invalid := [name for name in names if list(table.columns).count(name) != 1]:
        raise WorkbenchError(
            f"fills needs one column each for {', '.join(invalid)}. "
            f"It has {', '.join(map(str, fills.columns))}."
        )
    return table[names].dropna(how="all")


def _add_fill(orders: dict[Any, _Order], fill: Any, zone: ZoneInfo, source: TradeSource) -> None:
    if empty := [name for name in _COLUMNS if pd.isna(getattr(fill, name))]:
        raise WorkbenchError(f"{empty[0]} is empty.")
    product = source.parse_products(str(fill.product_id).strip())[0]
    side = str(fill.side).strip().lower()
    if side not in _SIGNS:
        raise WorkbenchError(f"side is {fill.side!r}, not buy or sell.")
    time = placed = parse_micros(fill.trade_time, "trade_time", zone)
    if pd.notna(getattr(fill, "order_time", None)):
        placed = parse_micros(fill.order_time, "order_time", zone)
    if placed > time:
        raise WorkbenchError("order_time is after trade_time.")
    order = orders.setdefault(fill.order_id, _Order(fill.order_id, product, side, placed, time))
    if (order.product_id, order.side) != (product, side):
        raise WorkbenchError(f"order {fill.order_id} had another product or side before.")
    size = _parse_positive(fill.size, "size")
    order.start, order.end = min(order.start, placed), max(order.end, time)
    order.size += size
    order.notional += size * _parse_positive(fill.price, "price")


def _parse_positive(value: Any, name: str) -> Fraction:
    try:
        if Decimal("1e-40") < (number := Decimal(str(value))) < Decimal("1e40"):
            return Fraction(number)
    except InvalidOperation:
        pass
    raise WorkbenchError(f"{name} is {value!r}, not a number above zero.")
