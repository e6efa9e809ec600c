"""`vwap` and `slippage` against Decimal arithmetic on the raw trades."""

import math
import os
import random
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from tests.market.layers import MINUTES, RAW, STAGING
from tests.support import db, recording, run_command
from workbench import WorkbenchError, market

CASES = int(os.environ.get("VWAP_CASES", "20"))
SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3600, 86400))
LENGTHS = {"1s": 1, "15s": 15, "70s": 70, "1m": 60, "5m": 300, "7m": 420, "1h": 3600, "90m": 5400}
LENGTHS |= {"2h": 7200, "4h": 14400, "1d": 86400, "36h": 129600, "1w": 604800}
PRICES = {"BTC-USD": Decimal("1000000"), "SHIB-USD": Decimal("0.00000001")}
CHANGES = [
    ("America/New_York", datetime(2025, 3, 9, 7, tzinfo=UTC)),
    ("America/New_York", datetime(2025, 11, 2, 6, tzinfo=UTC)),
    ("Pacific/Chatham", datetime(2025, 4, 5, 14, tzinfo=UTC)),  # 45 minutes off, and it changes
    ("Pacific/Chatham", datetime(2025, 9, 27, 14, tzinfo=UTC)),
    ("America/Havana", datetime(2025, 3, 9, 5, tzinfo=UTC)),  # at midnight
    ("America/Havana", datetime(2025, 11, 2, 5, tzinfo=UTC)),
    ("Asia/Kathmandu", datetime(2025, 10, 31, 18, 15, tzinfo=UTC)),  # a new month
    ("UTC", datetime(2025, 11, 1, tzinfo=UTC)),
]


class Trade(NamedTuple):
    product_id: str
    trade_id: int
    time: datetime
    price: Decimal
    size: Decimal


def make_trades():
    """Dense around each clock change and sparse between, with ties in time and lost ids."""
    rng, trades = random.Random(1), []
    for product, level in PRICES.items():
        times = [
            change + rng.uniform(-1, 1) * spread
            for _, change in CHANGES
            for spread in [3 * MINUTE, 3 * HOUR, 3 * DAY] * 35
        ]
        times += [change + n * MINUTE for _, change in CHANGES for n in (-60, 0, 0, 1)] + times[::9]
        for trade_id, time in enumerate(sorted(times), 1000):
            price = level + level * rng.randint(-99, 99) / 10**8
            size = Decimal(rng.randint(1, 10**8)) / 10**8 / min(level * 1000, 1)
            if rng.random() > 0.04:
                trades.append(Trade(product, trade_id, time, price, size))
    return trades


TRADES = make_trades()


@pytest.fixture(scope="module")
def wb(trading):
    trading.dbt("run -s +vwap_5_minute")
    client = trading.client()
    client.command(f"system stop merges {MINUTES}")
    names = ["product_id", "trade_id", "time", "price", "last_size"]
    for part in range(3):  # so that a minute is spread over several rows
        client.insert(RAW, TRADES[part::3], names)
    return trading


def window_starts(every, tz, low, high):
    """Walks along the clock, and notes each time that it shows or skips a window's start."""
    seconds = LENGTHS.get(every)
    step = timedelta(seconds=math.gcd(seconds or 900, 900))
    margin = timedelta(seconds=20 * (seconds or 3 * 86400))

    def label(time):
        clock = time.astimezone(tz).replace(tzinfo=None)
        if not seconds:
            return (clock.year, clock.month), False
        if seconds >= 86400:
            return (clock - datetime(1, 1, 1)) // (seconds * SECOND), False
        count, rest = divmod(clock.hour * 3600 + clock.minute * 60 + clock.second, seconds)
        return (clock.date(), count), rest == 0

    starts, time = [], (low - margin - HOUR).replace(minute=0, second=0, microsecond=0)
    previous = label(time)[0]
    while time <= high:
        time += step
        current, on_the_dot = label(time)
        if on_the_dot or current > previous:
            starts.append(time)
        previous = current
    return [*starts, datetime.max.replace(tzinfo=UTC)]


def missing_between(trades, low, high):
    before = [t.trade_id for t in trades if t.time < low]
    after = [t.trade_id for t in trades if t.time >= high]
    ids = {t.trade_id for t in trades}
    return len(set(range(max(before, default=min(ids)), min(after, default=max(ids)))) - ids)


def compute_expected(trades, low, high, reach):
    own = [t for t in trades if low <= t.time < high]
    span = [t for t in trades if reach <= t.time < high]
    prices = [t.price for t in own] or [math.nan]
    vwap = stddev = math.nan
    if volume := sum(t.size for t in span):
        vwap = sum(t.price * t.size for t in span) / volume
        stddev = (sum(t.size * (t.price - vwap) ** 2 for t in span) / volume).sqrt()
    return {
        "vwap": vwap,
        "stddev": stddev,
        "total_volume": sum(t.size for t in own),
        "total_volume_price": sum(t.price * t.size for t in own),
        "num_trades": len(own),
        **{"open": prices[0], "high": max(prices), "low": min(prices), "close": prices[-1]},
        "missing_trades": missing_between(trades, reach, high),
    }


def expected_rows(product, every, tz, start, end, anchor, windows, fill):
    trades = [t for t in TRADES if t.product_id == product]
    if isinstance(anchor, datetime):
        start = max(start or anchor, anchor)
    low, high = start or trades[0].time, end or trades[-1].time + timedelta.resolution
    if every == "all":
        starts = [start or low.replace(second=0, microsecond=0), high]
    else:
        starts = window_starts(every, tz, low, high)
    days = window_starts("1d", tz, low, high) if anchor == "day" else None
    for n in range(bisect_right(starts, low) - 1, len(starts) - 1):
        first, last = max(starts[n], low), min(starts[n + 1], high)
        if first >= last or not (fill or any(first <= t.time < last for t in trades)):
            continue
        reach = starts[n - windows + 1] if windows else anchor or first
        if days:
            reach = days[bisect_right(days, first) - 1]
        yield product, starts[n], compute_expected(trades, first, last, reach)


def random_case(rng, name, change):
    tz, every = ZoneInfo(name), rng.choice([*LENGTHS, "1mo", "all"])
    seconds = LENGTHS.get(every, 30 * 86400)
    spread = min(seconds * rng.choice([0.4, 5, 30]), 86400 * 60) * SECOND

    def near(sign):
        time = change + sign * rng.uniform(0.01, 1) * spread
        round_time = time.replace(second=0, microsecond=0) + (sign > 0) * MINUTE
        return rng.choice([time, time, round_time])

    can_be_open = seconds >= 4 * 3600
    start, end = (None if can_be_open and rng.random() < 0.3 else near(sign) for sign in (-1, 1))
    mode = rng.choice(["plain", "anchor", "day", "rolling"])
    anchor = {"anchor": near(-1), "day": "day" if seconds <= 86400 else None}.get(mode)
    windows = rng.choice([1, 2, 12]) if mode == "rolling" and every in LENGTHS else 0
    return every, tz, start, end, anchor, windows, rng.random() < 0.5


def assert_close(actual, expected, context):
    assert actual == pytest.approx(float(expected), rel=1e-12, abs=0, nan_ok=True), context


@pytest.mark.parametrize(("name", "change"), CHANGES)
def test_every_option_equals_decimal_arithmetic(wb, name, change):
    rng, compared = random.Random(f"{name} {change}"), 0
    for _ in range(CASES):
        case = every, _, start, end, anchor, windows, fill = random_case(rng, name, change)
        products = rng.choice([None, ["BTC-USD"], ["SHIB-USD"]])
        rolling = f"{windows * LENGTHS[every]}s" if windows else None
        bands, table = rng.random() < 0.7, rng.choice([None, None, "stg_coinbase__trades"])
        frame = market.vwap(
            wb, products, every, start, end, name, anchor, rolling, bands, fill, table
        )
        with localcontext(prec=90):
            expected = [row for p in products or PRICES for row in expected_rows(p, *case)]
        assert str(frame.window_start.dt.tz) == name
        keys = zip(frame.product_id, frame.window_start.dt.tz_convert(UTC), strict=True)
        assert list(keys) == [row[:2] for row in expected], (case, table)
        assert ("stddev" in frame) == bands
        for actual, (*key, values) in zip(frame.to_dict("records"), expected, strict=True):
            for column in values.keys() & actual.keys():
                assert_close(actual[column], values[column], (column, key, case, table))
        compared += len(expected)
    assert compared > CASES


def test_the_defaults_give_the_mart(wb):
    mart = wb.sql("select * from {{ ref('vwap_5_minute') }} order by product_id, window_start")
    frame = market.vwap(wb)
    assert list(frame.columns) == [*mart.columns, "missing_trades"]
    pd.testing.assert_frame_equal(frame[mart.columns], mart, check_dtype=False, check_exact=True)


def test_days_around_a_clock_change_have_23_and_25_hours(wb):
    for day, after, hours in [("2025-03-09", "2025-03-10", 23), ("2025-11-02", "2025-11-03", 25)]:
        frame = market.vwap(wb, "BTC-USD", "1h", day, after, "America/New_York", fill=True)
        assert len(frame) == hours
        assert frame.window_start[0] == pd.Timestamp(day, tz="America/New_York")


@pytest.mark.parametrize(
    ("written", "tz", "meant"),
    [
        ("2025/3/9 9:30", "UTC", "2025-03-09 09:30Z"),
        ("2025-03", "Asia/Tokyo", "2025-02-28 15:00Z"),
        ("2025-03-09 14:30:00.5 UTC", "Asia/Tokyo", "2025-03-09 14:30:00.5Z"),
        ("2025-11-02", "America/Havana", "2025-11-02 04:00Z"),  # the first of two midnights
        # A time that the clock skipped is the moment of the jump, also off the hour.
        ("2025-03-09 02:30", "America/New_York", "2025-03-09 07:00Z"),
        ("2025-09-28 02:50", "Pacific/Chatham", "2025-09-27 14:00Z"),
        ("2025-09-28 03:00", "Pacific/Chatham", "2025-09-27 14:00Z"),
        ("2025-10-05 02:10", "Australia/Lord_Howe", "2025-10-04 15:30Z"),
    ],
)
def test_a_bound_is_read_on_the_local_clock(wb, written, tz, meant):
    frame = market.vwap(wb, "BTC-USD", "all", start=written, tz=tz)
    assert list(frame.window_start.dt.tz_convert(UTC)) == [pd.Timestamp(meant)]


def test_whole_minutes_do_not_read_the_trades(wb):
    expected = market.vwap(wb, every="1h", start="2025-03-09", tz="Asia/Kathmandu", bands=True)
    wb.sql(f"detach table {STAGING}")
    try:
        frame = market.vwap(wb, every="1h", start="2025-03-09", tz="Asia/Kathmandu", bands=True)
    finally:
        wb.sql(f"attach table {STAGING}")
    pd.testing.assert_frame_equal(frame, expected)


def test_the_daily_mart_builds_a_table_for_each_market(wb):
    for product, tz in [("BTC-USD", "America/New_York"), ("SHIB-USD", "Asia/Kathmandu")]:
        wb.dbt(["build", "-s", "vwap_daily", "--vars", f"{{market: {product}, time_zone: {tz}}}"])
    for product, tz in [("BTC-USD", "America/New_York"), ("SHIB-USD", "Asia/Kathmandu")]:
        table = db("marts.vwap_daily_") + product.lower().replace("-", "_")
        stored = wb.sql(f"select * from {table} order by day").to_dict("records")
        rows = expected_rows(product, "1d", ZoneInfo(tz), None, None, None, 0, False)
        for row, (_, start, values) in zip(stored, rows, strict=True):
            assert pd.Timestamp(row["day"]).date() == start.astimezone(ZoneInfo(tz)).date()
            for column in values.keys() - {"stddev", "missing_trades"}:
                assert_close(row[column], values[column], row)


def test_the_daily_mart_never_replaces_another_zone_unasked(wb):
    def build(variables, flags=""):
        wb.dbt(f"run -s vwap_daily --vars '{{market: SHIB-USD, {variables}}}' {flags}")

    def get_zones(suffix=""):
        table = db("marts.vwap_daily_shib_usd") + suffix
        return [
            zone for (zone,) in wb.warehouse.fetch_rows(f"select distinct time_zone from {table}")
        ]

    build("time_zone: America/New_York", "--full-refresh")
    for arguments in [("",), ("", "--full-refresh"), ("time_zone: Asia/Tokyo",)]:
        with pytest.raises(WorkbenchError, match="holds days in America/New_York"):
            build(*arguments)
    build("time_zone: America/New_York")
    build("table_per_zone: true")
    assert (get_zones(), get_zones("_utc")) == (["America/New_York"], ["UTC"])
    build("time_zone: Asia/Kathmandu", "--full-refresh")
    assert get_zones() == ["Asia/Kathmandu"]


def test_another_table_may_have_floats_nulls_and_no_ids(wb):
    wb.sql(
        """
        create table prints engine = MergeTree order by tuple() as select * from values(
            'product_id Int32, trade_time DateTime, price Nullable(Float64), size UInt8',
            (7, '1965-01-01 00:00:01', 0.29, 1), (7, '1965-01-01 00:00:02', 1e-8, 3),
            (7, '1965-01-01 00:00:03', null, 5))""".replace("DateTime", "DateTime64(3)")
    )
    (row,) = market.vwap(
        wb, "7", "1d", end="1966-01-01", trades=db("analytics.prints")
    ).itertuples()
    assert (row.vwap, row.total_volume, row.open, row.close) == (0.0725000075, 4, 0.29, 1e-8)
    assert row.window_start == pd.Timestamp("1965-01-01", tz="UTC")
    assert row.missing_trades is pd.NA


def test_sums_too_large_for_decimals_are_right_or_refused(wb):
    wb.sql("""
        create view huge as select 'X' as product_id, now() as trade_time,
            30000 as price, toUInt64(1e19) as size from numbers(2)""")
    assert list(market.vwap(wb, trades=db("analytics.huge")).vwap) == [30000]
    with pytest.raises(WorkbenchError, match="too large for exact bands"):
        market.vwap(wb, trades=db("analytics.huge"), bands=True)
    wb.sql("create view signed as select * replace (-1 as size) from huge")
    product = wb.warehouse.fetch_value(f"select any(product_id) from {db('analytics.signed')}")
    for bands in (False, True):
        with pytest.raises(WorkbenchError, match=f"has a negative size: -1 for {product}"):
            market.vwap(wb, trades=db("analytics.signed"), bands=bands)


def test_the_binance_recording_gives_its_reference_values(wb):
    text = recording("tardis_binance_futures_trades_2020-02-22.csv").read_text()
    rows = [line.split(",") for line in text.splitlines()]
    columns = dict(zip(rows[0], zip(*rows[1:], strict=True), strict=True))
    wb.sql("""
        create table binance (
            product_id String, micros String, price String, size String,
            trade_time DateTime64(6) default fromUnixTimestamp64Micro(toInt64(micros))
        ) engine = MergeTree order by tuple()""")
    data = [columns[name] for name in ("symbol", "timestamp", "price", "amount")]
    names = ["product_id", "micros", "price", "size"]
    wb.client().insert(db("analytics.binance"), data, names, column_oriented=True)
    (row,) = market.vwap(wb, every="all", trades=db("analytics.binance")).itertuples()
    assert (row.total_volume, round(row.vwap, 10)) == (4024.301, 9683.3551884986)


def test_an_empty_range_has_the_columns(wb):
    frame = market.vwap(wb, start="2030-01-01", bands=True, rolling="1h")
    assert frame.empty
    assert {"vwap", "stddev", "missing_trades"} < set(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"products": "BTC-UDS"}, "Did you mean BTC-USD"),
        ({"products": "x' or 1 --", "trades": "stg_coinbase__trades"}, "No traded product"),
        ({"every": "5"}, "not a length"),
        ({"every": "0m"}, "not a length"),
        ({"every": "1M"}, "not a length"),
        ({"tz": "America/NewYork"}, "Did you mean America/New_York"),
        ({"start": "03/04/2025"}, "written like"),
        ({"start": "2025-02-30"}, "written like"),
        ({"start": "2025-03-09-05:00"}, "written like"),
        ({"start": "2025-11-02 01:30", "tz": "America/New_York"}, "happened twice"),
        ({"start": "2025-03-09", "end": "2025-03-09"}, "not before end"),
        ({"rolling": "7m"}, "whole number of windows"),
        ({"rolling": "1h", "anchor": "day"}, "not both"),
        ({"every": "1w", "anchor": "day"}, "a day or less"),
        ({"every": "1s", "fill": True}, "the limit is 2,000,000"),
        ({"trades": "coinbase.coinbase_ticker"}, "has no trade_time, size"),
        ({"trades": "stg_orders"}, "stg_orders"),
    ],
)
def test_mistakes_are_named(wb, options, message):
    with pytest.raises(WorkbenchError, match=message):
        market.vwap(wb, **options)


def test_the_command_line_takes_the_same_options(wb):
    words = ["vwap", "BTC-USD", "--every", "all", "--start", "2025-11-02", "--tz", "Asia/Tokyo"]
    done = run_command("workbench", *words, "--bands", cwd=wb.project.root)
    start = datetime(2025, 11, 1, 15, tzinfo=UTC)
    count = sum(t.product_id == "BTC-USD" and t.time >= start for t in TRADES)
    assert {"stddev", str(count), "00:00:00+09:00"} < set(done.stdout.split()), done.stderr


def make_fills(rng):
    for order in range(60):
        first = rng.randrange(len(TRADES) - 40)
        product, side = TRADES[first].product_id, rng.choice(["buy", "SELL"])
        placed = TRADES[first].time - rng.choice([0, 1, 500]) * SECOND
        for trade in rng.sample(TRADES[first : first + 40], rng.randint(1, 4)):
            if trade.product_id == product:
                yield order, product, side, trade.time, trade.price, trade.size / 2, placed


FILLS = pd.DataFrame(
    make_fills(random.Random(2)),
    columns=["order_id", "product_id", "side", "trade_time", "price", "size", "order_time"],
)


@pytest.mark.parametrize("table", [None, "stg_coinbase__trades"])
@pytest.mark.parametrize("begins", ["order_time", "trade_time"])
def test_slippage_equals_decimal_arithmetic(wb, begins, table):
    fills = FILLS if begins == "order_time" else FILLS.drop(columns="order_time")
    frame = market.slippage(wb, fills, trades=table)
    assert list(frame.order_id) == list(fills.order_id.unique())
    for row in frame.itertuples():
        own = fills[fills.order_id == row.order_id]
        low, high = own[begins].min(), own.trade_time.max() + timedelta.resolution
        assert (row.start, row.end) == (low, own.trade_time.max())
        with localcontext(prec=90):
            life = compute_expected(
                [t for t in TRADES if t.product_id == row.product_id], low, high, low
            )
            price = (own.price * own["size"]).sum() / own["size"].sum()
            cost = price - life["vwap"] if row.side == "buy" else life["vwap"] - price
            assert_close(row.market_vwap, life["vwap"], row)
            assert_close(row.slippage_bps, cost / life["vwap"] * 10_000, row)
            assert_close(row.share_of_volume, own["size"].sum() / life["total_volume"], row)
        assert row.missing_trades == life["missing_trades"]


def test_slippage_reads_fills_as_typed_and_has_no_price_without_a_market(wb):
    typed = {"Order ID": ["a"], "Product ID": "btc-usd ", "Side": "Buy", "Time": "2031-01-01 09:00"}
    fills = pd.DataFrame(typed | {"Price": "100.5", "Size": 0.1}).reindex([0, 1])
    (row,) = market.slippage(wb, fills, tz="Asia/Tokyo").itertuples()
    assert row.start == pd.Timestamp("2031-01-01", tz="UTC")
    assert (row.average_price, row.market_volume) == (100.5, 0)
    assert math.isnan(row.slippage_bps)
    assert market.slippage(wb, fills.head(0)).empty


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"side": "long"}, "Row 0 of fills: side is 'long'"),
        ({"size": "1,5"}, "size is '1,5', not a number"),
        ({"size": -1}, "above zero"),
        ({"price": None}, "price is empty"),
        ({"trade_time": 1741503600}, "not a time"),
        ({"order_id": 1}, "another product or side"),
        ({"product_id": "BTC-UDS"}, "Did you mean BTC-USD"),
    ],
)
def test_bad_fills_are_named(wb, change, message):
    with pytest.raises(WorkbenchError, match=message):
        market.slippage(wb, FILLS.assign(**change))
