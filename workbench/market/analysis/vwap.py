"""`vwap`: from a user's options to a DataFrame."""

from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import pandas as pd

from workbench.errors import WorkbenchError
from workbench.market.analysis.vwap_frame import read_frame
from workbench.market.analysis.vwap_query import VwapQuery
from workbench.market.analysis.vwap_source import TradeSource
from workbench.market.analysis.windows import WindowLength, Windows
from workbench.times import SECONDS_PER_DAY, Time, get_time_zone, parse_micros

if TYPE_CHECKING:
    from workbench.api import Workbench

MAX_FILLED_ROWS = 2_000_000


def vwap(
    wb: Workbench,
    products: str | Iterable[str] | None = None,
    every: str | timedelta = "5m",
    start: Time | None = None,
    end: Time | None = None,
    tz: str = "UTC",
    anchor: Time | None = None,
    rolling: str | timedelta | None = None,
    bands: bool = False,
    fill: bool = False,
    trades: str | None = None,
) -> pd.DataFrame:
    """VWAP, volume and candles for each product and window, from `start` up to `end`.

    `every` is a length such as "15s", "4h", "1d" or "1mo", or "all" for one row a product.
    `anchor` (a time, or "day") and `rolling` (a length) make `vwap` reach back over earlier
    windows. `bands` adds `stddev`, and `fill` adds windows that had no trade. `trades` names
    another model or table.
    """
    zone = get_time_zone(tz)
    length = None if every == "all" else WindowLength.parse(every, "every")
    query = VwapQuery(bands=bands)
    _set_bounds(query, zone, start, end, None if anchor == "day" else anchor)
    query.rolling = _count_rolling_windows(rolling, length, anchor)
    if anchor == "day" and not (length and 0 < length.seconds <= SECONDS_PER_DAY):
        raise WorkbenchError(f"anchor='day' needs windows of a day or less, not {every!r}.")

    source = TradeSource.from_name(wb, trades)
    names = None if products is None else source.parse_products(products)
    is_open = None in (query.start, query.end)
    # An open range needs a look at the data, to fill it or to know which clock changes it holds.
    needs_extents = fill or (is_open and zone.utcoffset(None) is None)
    extents = source.fetch_extents(names, exact=fill and is_open) if needs_extents else {}
    known = [time for extent in extents.values() for time in extent]
    known += [time for time in (query.start, query.end) if time is not None]
    first, last = min(known, default=0), max(known, default=0)
    if length:
        query.windows = Windows(length, zone, first, last, query.rolling)
    if anchor == "day":
        query.days = Windows(WindowLength(SECONDS_PER_DAY), zone, first, last)
    _extend_scan_start(query)
    if fill:
        query.spine = _build_spine(query, extents)
    return read_frame(source, query, names, zone)


def _set_bounds(
    query: VwapQuery, zone: ZoneInfo, start: Time | None, end: Time | None, anchor: Time | None
) -> None:
    given = {"start": start, "end": end, "anchor": anchor}
    times = {
        name: parse_micros(time, name, zone) for name, time in given.items() if time is not None
    }
    for name in ("start", "anchor"):
        if name in times and "end" in times and times[name] >= times["end"]:
            raise WorkbenchError(
                f"{name}={given[name]!r} is not before end={end!r}, which is left out of the range."
            )
    query.end, query.anchored = times.pop("end", None), anchor is not None
    query.start = max(times.values(), default=None)
    query.scan_start = times.get("anchor", query.start)


def _count_rolling_windows(
    rolling: str | timedelta | None, every: WindowLength | None, anchor: Time | None
) -> int:
    if rolling is None:
        return 0
    if anchor is not None:
        raise WorkbenchError("Give anchor or rolling, not both: each says where the VWAP begins.")
    span = WindowLength.parse(rolling, "rolling")
    if every and bool(every.months) == bool(span.months):
        count, rest = divmod(span.months or span.seconds, every.months or every.seconds)
        if not rest:
            return count
    raise WorkbenchError(
        f"rolling={rolling!r} is not a whole number of windows. Choose an `every` that divides it."
    )


def _extend_scan_start(query: VwapQuery) -> None:
    """The first window needs trades from before `start`, or its VWAP would depend on the range."""
    windows, start = query.days or query.windows, query.start
    if windows and start is not None and (query.days or query.rolling):
        query.scan_start = windows.find_start(
            windows.get_number(start) - max(query.rolling - 1, 0), start
        )


def _build_spine(
    query: VwapQuery, extents: dict[str, tuple[int, ...]]
) -> list[tuple[str, int, int]]:
    """Each product's first and last window."""
    spine: list[tuple[str, int, int]] = []
    for product, (first, last) in extents.items():
        first = first if query.start is None else query.start
        last = last if query.end is None else query.end - 1
        if first <= last:
            first, last = map(query.windows.get_number, (first, last)) if query.windows else (0, 0)
            spine.append((product, first, last))
    if (count := sum(last - first + 1 for _, first, last in spine)) > MAX_FILLED_ROWS:
        raise WorkbenchError(
            f"fill would give {count:,} rows, and the limit is {MAX_FILLED_ROWS:,}. "
            "Narrow start and end, or lengthen every."
        )
    return spine
