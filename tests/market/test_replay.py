import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.market.exchange import make_match, ticker
from tests.market.layers import (
    MINUTES,
    RAW,
    STAGING,
    assert_layers_hold,
    count,
    trades_of,
    write_lines,
)
from tests.support import recording
from workbench import WorkbenchError, market
from workbench.ingest import json_reader
from workbench.market.feeds import recordings

START = datetime(2025, 1, 31, 23, 50, tzinfo=UTC)


def make_tickers(number, product="BTC-USD"):
    return [
        ticker(product, n, START + timedelta(seconds=n // 2), f"{100 + n % 17}.29", f"0.{n:05}")
        for n in range(1, number + 1)
    ]


def get_counts(counts):
    return counts.loaded, counts.duplicates, counts.skipped


@pytest.mark.parametrize(
    ("name", "counts", "product", "volume", "vwap", "windows"),
    [
        ("btcusd_2025-11-12", (5996, 0, 4), "BTC-USD", "109.66611997", "98865.9025156126", 6),
        ("matches_2021-04-17", (107, 107, 3), "SKL-USD", "48069.6", "0.7914671703", 1),
    ],
)
def test_real_recordings(pipeline, name, counts, product, volume, vwap, windows):
    path = recording(f"coinbase_ticker_{name}.jsonl")
    messages = map(json.loads, path.read_text().splitlines())
    trades = trades_of(message for message in messages if message["type"] == "ticker")

    assert get_counts(market.replay(pipeline, path)) == counts
    assert_layers_hold(pipeline, trades)
    assert get_counts(market.replay(pipeline, path)) == (0, counts[0] + counts[1], counts[2])
    pipeline.warehouse.run_command(f"optimize table {MINUTES} final")
    assert_layers_hold(pipeline, trades)
    ((stored_volume, stored_vwap, stored_windows),) = pipeline.warehouse.fetch_rows(
        "select sum(size), sum(price * size) / sum(size),"
        " uniqExact(toStartOfFiveMinutes(trade_time))"
        f" from {STAGING} where product_id = '{product}'"
    )
    assert (stored_volume, stored_windows) == (Decimal(volume), windows)
    assert round(stored_vwap, 10) == Decimal(vwap)


def test_the_least_and_greatest_prices_over_unmerged_inserts(pipeline, tmp_path):
    chance = random.Random(1)
    messages = []
    for n in range(1, 601):
        when = START + timedelta(seconds=n)
        tiny, huge = f"0.0000000{chance.randint(1, 9)}", f"100000{chance.random() * 9:.2f}"
        messages += [
            ticker("TINY-USD", n, when, tiny, str(chance.randrange(1, 10**13))),
            ticker("HUGE-USD", n, when, huge, f"{chance.random() * 9999 + 1e-8:.8f}"),
        ]
    chance.shuffle(messages)  # so that most trades are late
    pipeline.warehouse.run_command(f"system stop merges {MINUTES}")
    for part in range(4):
        market.replay(pipeline, write_lines(tmp_path / "part.jsonl", messages[part::4]))
    assert count(pipeline, MINUTES) > count(pipeline, f"{MINUTES} final")
    assert_layers_hold(pipeline, trades_of(messages))
    pipeline.warehouse.run_command(f"system start merges {MINUTES}")
    pipeline.warehouse.run_command(f"optimize table {MINUTES} final")
    assert_layers_hold(pipeline, trades_of(messages))


def test_a_trade_counts_once_on_either_channel_and_keeps_its_quotes(pipeline, tmp_path):
    both, only_matched = make_tickers(2)
    path = write_lines(tmp_path / "feed.jsonl", [make_match(both), both, make_match(only_matched)])
    assert get_counts(market.replay(pipeline, path)) == (2, 1, 0)
    assert_layers_hold(pipeline, trades_of([both, only_matched]))
    quotes = pipeline.warehouse.fetch_rows(f"select best_bid from {RAW} order by trade_id")
    assert quotes == [(Decimal(both["best_bid"]),), (None,)]


def test_overlapping_replays_at_once(pipeline, tmp_path):
    messages = make_tickers(3000) + make_tickers(500, "ETH-USD")
    messages += [ticker("SOL-USD", n * 5000, START) for n in range(1, 100)]
    messages += [ticker(f"P{n}-USD", 1, START) for n in range(600)]
    samples = [random.Random(seed).sample(messages, 3500) for seed in range(4)]
    paths = [write_lines(tmp_path / f"{n}.jsonl", sample) for n, sample in enumerate(samples)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda path: market.replay(pipeline, path), paths))
    trades = trades_of(message for sample in samples for message in sample)
    assert sum(result.loaded for result in results) == len(trades)
    assert_layers_hold(pipeline, trades)


def test_a_broken_last_line_loads_nothing_unless_skipped(pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(json_reader, "BLOCK_LENGTH", 10_000)
    monkeypatch.setattr(recordings, "BATCH_ROWS", 100)
    path = write_lines(tmp_path / "feed.jsonl", make_tickers(300))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(WorkbenchError, match=r"Line 300 of feed\.jsonl.*--skip-bad"):
        market.replay(pipeline, path)
    assert count(pipeline) == 0
    counts = market.replay(pipeline, path, skip_bad=True)
    assert get_counts(counts) == (299, 0, 1)
    assert "Line 300" in repr(counts)
    assert_layers_hold(pipeline, trades_of(make_tickers(299)))


def test_load_refuses_to_append_to_the_table_of_a_feed(pipeline, tmp_path):
    market.replay(pipeline, write_lines(tmp_path / "feed.jsonl", make_tickers(5)))
    with pytest.raises(WorkbenchError, match="feed replay"):
        pipeline.load(pipeline.warehouse.fetch_frame(f"select * from {RAW}"), RAW, mode="append")
    assert_layers_hold(pipeline, trades_of(make_tickers(5)))


def test_bands_name_a_negative_size_that_another_program_stored(pipeline):
    pipeline.warehouse.run_command(
        f"insert into {RAW} (product_id, trade_id, time, price, last_size, side) "
        "values ('BTC-USD', 1, '2025-01-01 00:00:00', 100, -2.5, 'buy')"
    )
    with pytest.raises(WorkbenchError, match=r"negative size: -2\.5 for BTC-USD"):
        market.vwap(pipeline, bands=True)


def test_a_project_without_the_source_is_told_so(make_project, tmp_path):
    with pytest.raises(WorkbenchError, match=r"coinbase\.coinbase_ticker"):
        market.replay(make_project({}), write_lines(tmp_path / "feed.jsonl", make_tickers(1)))
