"""Eight clients query while a feed runs and dbt builds. SOAK_SECONDS=600 is the full run."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from workbench import embedded, market

pytestmark = pytest.mark.embedded("it measures the memory of the warehouse's process")

SECONDS = float(os.environ.get("SOAK_SECONDS", "8"))
# Simulated ids count up from 1, so a right total equals the last id, at every moment.
TOTALS = """
    select product_id, sum(num_trades) as trades, max(last_trade_id) as last_id
    from intermediate.int_trades_per_minute group by product_id
"""


def test_no_error_no_wrong_total_and_flat_memory(trading):
    trading.dbt("run-operation simulate_shop")
    trading.dbt("build")
    feed = market.simulate(trading, rate=200, seed=1)
    done = threading.Event()
    processes = psutil.Process(), psutil.Process(embedded.get_status(trading.project.root).pid)

    def query(warehouse):
        answers, seen = 0, 0
        while not done.wait(0.05):
            totals = warehouse.fetch_frame(TOTALS)
            assert totals.trades.tolist() == totals.last_id.tolist()
            assert totals.trades.sum() >= seen
            answers, seen = answers + 1, totals.trades.sum()
        return answers

    megabytes = []
    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(query, trading.warehouse) for _ in range(8)]
        try:
            deadline = time.monotonic() + SECONDS
            while time.monotonic() < deadline or len(megabytes) < 2:
                trading.dbt("build --exclude-resource-type unit_test")
                megabytes.append([process.memory_info().rss >> 20 for process in processes])
        finally:
            done.set()
            feed.stop()
    answers = [client.result() for client in clients]
    print(f"{len(megabytes)} builds, {sum(answers)} answers, {feed.loaded} trades; MB {megabytes}")

    assert all(answers)
    assert trading.warehouse.fetch_frame(TOTALS).trades.sum() == feed.loaded > 0
    halfway, last = megabytes[(len(megabytes) - 1) // 2], megabytes[-1]
    assert all(after < before * 1.25 + 200 for before, after in zip(halfway, last, strict=True))
