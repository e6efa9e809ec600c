"""CSVs of simulated trades, from 1 MB to 1 GB, into a table."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Timed, timed

ROWS = int(os.environ.get("WORKBENCH_BENCH_CSV_ROWS", 11_800_000))
TRADES = """
select
    'simulated-venue' as exchange,
    ['BTCUSDT', 'ETHUSDT', 'SOLUSDT'][number % 3 + 1] as symbol,
    1582329602111000 + number * 1731 as timestamp,
    timestamp + cityHash64(number) % 400000 as local_timestamp,
    42377944 + number as id,
    if(cityHash64(number, 1) % 2, 'buy', 'sell') as side,
    toDecimal64(900000 + cityHash64(number, 2) % 100000, 2) / 100 as price,
    toDecimal64(1 + cityHash64(number, 3) % 5000, 3) / 1000 as amount
from numbers({rows})
into outfile {path} format CustomSeparatedWithNames
settings format_custom_escaping_rule = 'Raw', format_custom_field_delimiter = ','
"""
CREATE = """
create table default.trades (exchange String, symbol String, timestamp Int64, local_timestamp Int64,
    id Int64, side String, price Float64, amount Float64) order by tuple()
"""
DROP = "drop table default.trades sync"
TOTALS = """
select count(), sum(id), countIf(side = 'buy'), sum(toInt64(round(price * 100))) from default.trades
"""


class Loader:
    def __init__(self, address: dict[str, Any]) -> None:
        import clickhouse_connect

        self.client = clickhouse_connect.get_client(**address, compress=False)

    def load(self, path: str) -> None:
        raise NotImplementedError

    def run(self, path: str) -> Timed:
        seconds = timed(self.load, path).seconds
        totals = self.client.query(TOTALS).result_rows
        self.client.command(DROP)  # or its merges would slow the next
        return Timed(seconds, totals)


class Ours(Loader):
    def __init__(self, address: dict[str, Any]) -> None:
        from workbench.clickhouse import Warehouse

        super().__init__(address)
        self.warehouse = Warehouse(lambda: address)

    def load(self, path: str) -> None:
        from workbench.ingest import load_table
        from workbench.streaming.lock import write_lock

        load_table(self.warehouse, path, "default.trades", write_lock=write_lock)

    def insert(self, path: str) -> Timed:
        """The warehouse's own time: a new table, and one insert of rows that are already parsed."""
        from pyarrow.csv import read_csv

        rows = read_csv(path)
        seconds = timed(self.client.command, CREATE).seconds
        seconds += timed(self.client.insert_arrow, "default.trades", rows).seconds
        self.client.command(DROP)
        return Timed(seconds, None)


class Pandas(Loader):
    """It is given the table's types, and reads decimals as floats."""

    def load(self, path: str) -> None:
        import pandas as pd

        self.client.command(CREATE)
        self.client.insert_df("default.trades", pd.read_csv(path))


def run(bench: Bench) -> None:
    from workbench import embedded
    from workbench.clickhouse import Warehouse
    from workbench.sql.text import quote_value

    address = asdict(embedded.ensure_running(bench.directory))
    bench.stack.callback(embedded.stop_server, bench.directory)

    def trades(rows: int) -> Path:
        path = bench.directory / f"{rows}.csv"
        Warehouse(lambda: address).command(TRADES.format(rows=rows, path=quote_value(str(path))))
        return path

    ours = bench.ours("benchmarks.loading:Ours", address)
    pandas = bench.peer("benchmarks.loading:Pandas", address)
    peaks = []
    for rows, rounds in ((10_000, 15), (ROWS // 40, 5), (ROWS // 4, 3), (ROWS, 3)):
        path = trades(rows)
        size = f"{path.stat().st_size / 1e6:,.0f} MB"
        bench.compare(
            f"load a CSV of {size}",
            lambda path=path: ours.run(str(path)),
            {"read_csv + insert_df": lambda path=path: pandas.run(str(path))},
            target=2,
            rounds=rounds,
            warm_up=rows < ROWS,
            floor=(lambda path=path: ours.insert(str(path))) if rows == 10_000 else None,
        )
        peaks.append(f"{ours.peak_megabytes():,.0f} ({pandas.peak_megabytes():,.0f}) for {size}")
    bench.note(f"peak memory in MB, with pandas' in brackets: {', '.join(peaks)}")
