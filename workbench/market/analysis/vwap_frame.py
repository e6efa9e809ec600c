"""From the query's exact rows to the DataFrame that `vwap` returns."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from workbench.clickhouse.decimal_math import to_floats
from workbench.clickhouse.notes import add_notes
from workbench.market.analysis.vwap_gaps import count_missing_trades
from workbench.market.analysis.vwap_query import OUT_OF_RANGE, PRICES, VwapQuery
from workbench.market.analysis.vwap_source import Products, TradeSource
from workbench.times import MICROS_PER_SECOND

_MAX_EXACT_NOTIONAL = 1e22  # dividing decimals adds 18 digits, and past this they wrap


def read_frame(
    source: TradeSource, query: VwapQuery, products: Products, tz: ZoneInfo
) -> pd.DataFrame:
    rows = source.fetch_arrow(query.build_sql(source, products))
    keys = [key for key in ("product_id", "number", "is_shown") if key in rows.column_names]
    rows = rows.sort_by([(key, "ascending") for key in keys])
    by_product = dict(_split_by_product(rows))
    if products and not by_product.keys() >= set(products):
        source.fetch_extents(products)  # tells a mistyped product from one that did not trade then
    shown = abs(rows["number"].to_numpy()) < OUT_OF_RANGE
    if "is_shown" in keys:
        shown &= rows["is_shown"].to_numpy() > 0
    rows = rows.filter(shown)

    def get_floats(name: str) -> np.ndarray:
        return to_floats(rows[name]).to_numpy()

    counts = rows["trades"].to_numpy().astype(np.int64)
    own = get_floats("volume"), get_floats("notional")
    volume, notional = (
        (get_floats("whole_volume"), get_floats("whole_notional")) if query.has_spans else own
    )
    vwap = get_floats("mean").copy()
    np.divide(notional, volume, out=vwap, where=abs(notional) >= _MAX_EXACT_NOTIONAL)
    columns = {
        "product_id": pd.array(rows["product_id"], dtype="str"),
        "window_start": pd.DatetimeIndex(_get_window_starts(query, rows), tz="UTC").tz_convert(tz),
        "vwap": vwap,
        **({"stddev": np.sqrt(rows["variance"].to_numpy().clip(0))} if query.bands else {}),
        "total_volume": own[0],
        "total_volume_price": own[1],
        "num_trades": counts,
        **{name: np.where(counts, get_floats(sums), np.nan) for name, sums in PRICES.items()},
        "missing_trades": _count_missing(source, query, products, by_product, len(shown))[shown],
    }
    return add_notes(pd.DataFrame(columns))


def _get_window_starts(query: VwapQuery, rows: pa.Table) -> np.ndarray:
    if query.windows:
        micros = rows["start_second"].to_numpy() * MICROS_PER_SECOND
    elif query.start is None:
        micros = rows["first_time"].to_numpy() // (60 * MICROS_PER_SECOND) * 60 * MICROS_PER_SECOND
    else:
        micros = np.full(len(rows), query.start)
    return micros.astype("datetime64[us]")


def _split_by_product(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    counted = rows["product_id"].value_counts()  # in order of first appearance
    edges = pairwise([0, *counted.field("counts").to_numpy().cumsum()])
    for product, (begin, end) in zip(counted.field("values").to_pylist(), edges, strict=True):
        yield product, rows[begin:end]


def _count_missing(
    source: TradeSource,
    query: VwapQuery,
    products: Products,
    by_product: dict[str, pa.Table],
    count: int,
) -> Any:
    if not source.has_ids:
        return pd.array(np.full(count, np.nan), dtype="Int64")
    around = {}
    if not all(_has_both_sides(query, rows["number"].to_numpy()) for rows in by_product.values()):
        around = source.fetch_adjacent_ids(products, query.scan_start, query.end)
    missing = [np.zeros(0, np.int64)]
    for product, rows in by_product.items():
        eras = rows["era" if query.has_spans else "number"].to_numpy()
        begins = np.searchsorted(eras, eras - (query.rolling or 1), "right")
        missing.append(
            count_missing_trades(rows, begins, np.arange(len(rows)) + 1, *around.get(product, ()))
        )
    return np.concatenate(missing)


def _has_both_sides(query: VwapQuery, numbers: np.ndarray) -> bool:
    return (query.scan_start is None or numbers[0] == -OUT_OF_RANGE) and (
        query.end is None or numbers[-1] == OUT_OF_RANGE
    )
