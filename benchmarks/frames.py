"""A million rows to a DataFrame."""

import re
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Timed, timed

TRADES = """
create table {name} engine MergeTree order by trade_id as
select
    ['BTC-USD', 'ETH-USD', 'SOL-USD'][number % 3 + 1] as product_id,
    number as trade_id,
    toDateTime64('2024-01-01', 6, 'UTC') + intDiv(number, 10) as trade_time,
    toDecimal64(6000000 + cityHash64(number) % 100000, 8) / 100 as exact_price,
    toDecimal64(cityHash64(number, 1) % 100000000, 8) / 100000000 as exact_size,
    exact_price::{number} as price,
    exact_size::{number} as size,
    if(number % 2, 'buy', 'sell')::Enum8('buy' = 1, 'sell' = 2) as side
from numbers(1000000)
"""
QUERY = "select product_id, trade_id, trade_time, price, size, side from {name}"


class Reader:
    def fetch(self, sql: str) -> Any:
        raise NotImplementedError

    def read(self, sql: str) -> Timed:
        run = timed(self.fetch, sql)
        frame = run.answer
        totals = len(frame), int(frame.trade_id.sum()), round(float(frame.price.sum()))
        return Timed(run.seconds, (*totals, int((frame.side == "buy").sum())))

    def memory(self, sql: str) -> tuple[float, float]:
        """Megabytes that reading added to the process at its peak, and that the frame takes."""
        self.fetch(f"{sql} limit 10")
        before = _megabytes("VmRSS")
        frame = self.fetch(sql)
        return _megabytes("VmHWM") - before, frame.memory_usage(deep=True).sum() / 2**20


class Ours(Reader):
    def __init__(self, address: dict[str, Any]) -> None:
        from workbench.clickhouse import Warehouse

        self.warehouse = Warehouse(lambda: address)

    def fetch(self, sql: str) -> Any:
        return self.warehouse.fetch_frame(sql)

    def drain(self, sql: str) -> Timed:
        """The warehouse's own time: the same bytes, received and dropped."""
        fetch = partial(self.warehouse.create_client().raw_stream, sql, fmt="ArrowStream")
        return timed(lambda: sum(map(len, fetch().stream(1 << 20))))


class QueryDf(Reader):
    def __init__(self, address: dict[str, Any]) -> None:
        import clickhouse_connect

        self.client = clickhouse_connect.get_client(**address, compress=False)

    def fetch(self, sql: str) -> Any:
        return self.client.query_df(sql)


class JupySql(Reader):
    def __init__(self, address: dict[str, Any]) -> None:
        from IPython import InteractiveShell

        self.shell = InteractiveShell.instance()
        self.shell.run_line_magic("load_ext", "sql")
        self.shell.run_line_magic("config", "SqlMagic.autopandas = True")
        url = "clickhousedb://{user}:{password}@{host}:{port}/default?compression=false"
        self.shell.run_line_magic("sql", url.format(**address))

    def fetch(self, sql: str) -> Any:
        return self.shell.run_cell_magic("sql", "", sql)


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def run(bench: Bench) -> None:
    from workbench import embedded
    from workbench.clickhouse import Warehouse

    address = asdict(embedded.ensure_running(bench.directory))
    bench.stack.callback(embedded.stop_server, bench.directory)
    cases = [
        ("floats", "Float64", 2),
        ("decimals", "Decimal(38, 12)", 5),
        ("wide", "Decimal(76, 18)", 5),
    ]
    for name, number, target in cases:
        Warehouse(lambda: address).command(TRADES.format(name=name, number=number))
        sql, work = QUERY.format(name=name), f"1M rows, prices and sizes as {number}"
        ours = bench.ours("benchmarks.frames:Ours", address)
        peers = {
            "query_df": bench.peer("benchmarks.frames:QueryDf", address),
            "JupySQL": bench.peer("benchmarks.frames:JupySql", address),
        }
        workers = {"workbench": ours, **peers}
        memory = {who: worker.memory(sql).answer for who, worker in workers.items()}
        bench.compare(
            work,
            partial(ours.read, sql),
            {who: partial(peer.read, sql) for who, peer in peers.items()},
            target=target,
            warm_up=False,
            rounds=3,
            floor=partial(ours.drain, sql),
        )
        peaks = (
            f"{who} {peak:.0f} MB for a frame of {size:.0f} MB"
            for who, (peak, size) in memory.items()
        )
        bench.note(f"{work}, peak memory: {' | '.join(peaks)}")
        for worker in workers.values():
            worker.close()
