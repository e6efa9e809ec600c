"""A copy of `dbt/` whose `prod` target is a server on loopback."""

from tests.support import copy_directory, prod_variables
from workbench import Workbench, market

TRADES = "staging.stg_coinbase__trades"


def open_trading_project(output, directory, monkeypatch):
    for name, value in prod_variables(output).items():
        monkeypatch.setenv(name, value)
    return Workbench(copy_directory("dbt", directory), "prod")


def feed_trades(wb, seed):
    return market.simulate(wb, trades=500, seed=seed, target="prod")


def corrupt_trades(warehouse):
    """Change one stored trade, which a repair must then replace."""
    trade_id = warehouse.fetch_value(f"select min(trade_id) from {TRADES}")
    warehouse.run_command(
        f"alter table {TRADES} update price = price * 2 where trade_id = {trade_id}",
        settings={"mutations_sync": 2},
    )
