"""Replay against a plain loop, its memory as the file grows, and the live feed's latency."""

import json
import os
import statistics
import threading
import time
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import Bench, Timed, timed
from tests.market.exchange import Exchange, ticker
from tests.market.layers import RAW, empty
from workbench import Workbench, embedded, market
from workbench.market.feeds.messages import TRADES
from workbench.scaffold import copy_template

MESSAGES = 1_000_000
MESSAGES_A_SECOND = 5_000


class Loader:
    def __init__(self, root: Path) -> None:
        self.wb = Workbench(root)
        self.wb.dbt("run -s +vwap_5_minute")

    def replay(self, path: Path) -> Timed:
        return self._measured(market.replay, self.wb, path)

    def plain_loop(self, path: Path) -> Timed:
        return self._measured(self._loop, path)

    def _loop(self, path: Path) -> None:
        """What a person would write. It checks nothing and drops no duplicates."""
        client, columns = self.wb.client(), TRADES.names
        decimals = [field.name for field in TRADES if pa.types.is_decimal(field.type)]
        with path.open() as file:
            while lines := list(islice(file, 100_000)):
                rows = []
                for message in map(json.loads, lines):
                    message["time"] = datetime.fromisoformat(message["time"])
                    for name in decimals:
                        message[name] = Decimal(message[name])
                    rows.append([message[name] for name in columns])
                client.insert(RAW, rows, column_names=columns)

    def _measured(self, load, *arguments) -> Timed:
        empty(self.wb)
        seconds = timed(load, *arguments).seconds
        return Timed(
            seconds, self.wb.warehouse.fetch_rows("from marts.vwap_5_minute select * order by all")
        )

    def live(self, url: str) -> None:
        self.feed = market.live(empty(self.wb), "BTC-USD", url)

    def stop(self) -> int:
        return self.feed.stop().loaded


def write_recording(path: Path, messages: int) -> None:
    """Simulated tickers, each with every field that a real one has."""
    random = np.random.default_rng(0)
    line = json.dumps(ticker("BTC-USD", 0, "|time|", "|price|", "|size|"), separators=(",", ":"))
    pieces = (line.replace(":0,", ":|id|,") + "\n").split("|")
    with path.open("wb") as file:
        for first in range(1, messages, 100_000):
            ids = np.arange(first, first + 100_000)
            times = (np.datetime64("2026-01-05", "us") + ids * 250_001).astype(str)
            cents, lots = (
                random.integers(9_000_000, 9_001_000, len(ids)),
                random.integers(10**7, 10**8, len(ids)),
            )
            values = {
                "id": pa.array(ids).cast("string"),
                "time": pc.binary_join_element_wise(pa.array(times), "Z", ""),
                "price": pc.utf8_replace_slice(pa.array(cents).cast("string"), 5, 5, "."),
                "size": pc.binary_join_element_wise("0.", pa.array(lots).cast("string"), ""),
            }
            lines = pc.binary_join_element_wise(*(values.get(p, p) for p in pieces), "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def run(bench: Bench) -> None:
    root = copy_template("dbt", bench.directory)
    bench.stack.callback(embedded.stop_server, root)
    ours, plain = (bench.ours("benchmarks.feed:Loader", root) for _ in range(2))
    _latency(bench, root, ours)

    write_recording(path := bench.directory / "recording.jsonl", MESSAGES)
    bench.compare(
        "replay 1M messages through all layers",
        lambda: ours.replay(path),
        {"json.loads and client.insert": lambda: plain.plain_loop(path)},
        target=2,
        rounds=1,
        warm_up=False,
    )
    server = psutil.Process(embedded.get_status(root).pid)
    before = ours.peak_megabytes(), server.memory_info().rss >> 20

    # Through a pipe, to spare the disk 4 GB.
    os.mkfifo(pipe := bench.directory / "long.jsonl")
    threading.Thread(target=write_recording, args=(pipe, 10 * MESSAGES), daemon=True).start()
    long = ours.replay(pipe)
    assert sum(row[5] for row in long.answer) == 10 * MESSAGES
    bench.note(
        f"replay 10M messages: {long.seconds:.0f} s; peak memory {ours.peak_megabytes():.0f} MB "
        f"({before[0]:.0f} MB at 1M); warehouse afterwards {server.memory_info().rss >> 20} MB "
        f"({before[1]} MB)"
    )


def _latency(bench: Bench, root: Path, ours) -> None:
    """Each trade's age when a query on the mart first counts it."""
    warehouse, ages, shown = Workbench(root).warehouse, [], 0
    with Exchange(["BTC-USD"]) as exchange:
        ours.live(exchange.url)
        exchange.rate = MESSAGES_A_SECOND / 2  # each trade comes as a ticker and as a match
        tape, end = exchange.tape["BTC-USD"], time.monotonic() + 10
        while time.monotonic() < end:
            time.sleep(0.03)
            now_shown = warehouse.fetch_value("select sum(num_trades) from marts.vwap_5_minute")
            now = datetime.now(UTC)
            ages += [
                (now - datetime.fromisoformat(t["time"])).total_seconds()
                for t in tape[shown:now_shown]
            ]
            shown = now_shown
        exchange.pause()
        time.sleep(0.5)
        assert ours.stop().answer == len(tape)
    bench.note(
        f"live trade to mart at {MESSAGES_A_SECOND:,} messages/s: median "
        f"{statistics.median(ages):.2f} s, worst {max(ages):.2f} s "
        f"({'meets' if max(ages) <= 1 else 'MISSES'} 1 s)"
    )
