"""diff on ten million rows, beside fetching both sides and comparing them in pandas."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench

ROWS = int(os.environ.get("BENCH_DIFF_ROWS", 10_000_000))
SOURCE = f"""
create table orders_raw engine MergeTree order by id as
select
    number as id,
    toDateTime('2024-01-01', 'UTC') + number as ordered_at,
    cityHash64(number) % 100000 as customer_id,
    ['placed', 'shipped', 'returned'][cityHash64(number, 1) % 3 + 1] as status,
    cityHash64(number, 2) % 100000 / 100 as amount
from numbers({ROWS})
"""
MODEL = """
select id, ordered_at, customer_id, status, {price} as price from default.orders_raw where {rows}
"""
CONFIG = "{{ config(materialized='table', order_by='id') }}"
EDITS = {
    "1 row in 100 changed": MODEL.format(price="amount + (id % 100 = 7)", rows="id % 1000 != 1"),
    "every row changed": MODEL.format(price="amount + 1", rows="true"),
}


class Ours:
    def __init__(self, root: str) -> None:
        from workbench import Workbench

        self.wb, self.file = Workbench(root), Path(root, "models/orders.sql")
        self.file.write_text(CONFIG + MODEL.format(price="amount", rows="id % 1000 != 0"))
        self.wb.dbt("run")

    def diff(self, sql: str) -> tuple[int, int, int]:
        self.file.write_text(CONFIG + sql)
        result = self.wb.diff("orders")
        return result.added, result.removed, result.changed


class Pandas:
    def __init__(self, address: dict[str, Any]) -> None:
        import clickhouse_connect

        self.client = clickhouse_connect.get_client(**address, compress=False)

    def diff(self, sql: str) -> tuple[int, int, int]:
        # Arrow is the driver's fastest way to a DataFrame.
        before, after = (
            self.client.query_arrow(query).to_pandas() for query in ("select * from orders", sql)
        )
        both = before.merge(after, on="id", suffixes=("", "_new"))
        changed = False
        for name in before.columns.drop("id"):
            changed |= both[name] != both[f"{name}_new"]
        return len(after) - len(both), len(before) - len(both), int(changed.sum())


def run(bench: Bench) -> None:
    from workbench import embedded
    from workbench.clickhouse import Warehouse

    root = bench.directory
    (root / "models").mkdir()
    (root / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    address = asdict(embedded.ensure_running(root))
    bench.stack.callback(embedded.stop_server, root)
    Warehouse(lambda: address).command(SOURCE)
    ours = bench.ours("benchmarks.diff:Ours", str(root))
    peer = bench.peer("benchmarks.diff:Pandas", address)
    for edit, sql in EDITS.items():
        bench.compare(
            f"diff, {ROWS:,} rows, {edit}",
            partial(ours.diff, sql),
            {"pandas": partial(peer.diff, sql)},
            target=2,
            rounds=3,
            warm_up=False,
        )
    bench.note(
        f"peak memory of the kernel: workbench {ours.peak_megabytes():,.0f} MB | "
        f"pandas {peer.peak_megabytes():,.0f} MB"
    )
