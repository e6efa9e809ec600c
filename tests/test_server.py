"""The main verbs through the `prod` target of `dbt/`, which must keep to its prefix.

Without `--server`, an embedded warehouse plays the server.
"""

from contextlib import ExitStack
from decimal import Decimal, localcontext

import pandas as pd
import pytest

from tests.server.gateway import PREFIX, Server, gateway
from tests.support import SERVER, copy_directory, opened, prod_variables, stand_in
from workbench import market


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    root = copy_directory("dbt", tmp_path_factory.mktemp("server"))
    with ExitStack() as stack:
        server = SERVER or Server(
            stack.enter_context(stand_in(tmp_path_factory.mktemp("stand_in")))
        )
        output = stack.enter_context(gateway(server))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in prod_variables(output).items():
            patch.setenv(name, value)
        wb = stack.enter_context(opened(root, target="prod", vars={"prefix": PREFIX}))
        wb.dbt("run-operation simulate_shop --args '{batch: 1, into: prod}'")
        wb.dbt("build")
        market.simulate(wb, trades=5000, seed=1, target="prod")
        yield wb
        assert not server.refused


def assert_mart_equals_the_trades(wb):
    expected = {}
    with localcontext(prec=80):
        for trade in wb.preview("coinbase.coinbase_ticker", limit=None).itertuples():
            sums = expected.setdefault(
                (trade.product_id, trade.time.floor("5min")), [Decimal(0)] * 2
            )
            sums[:] = sums[0] + trade.price * trade.last_size, sums[1] + trade.last_size
    mart = wb.preview("vwap_5_minute", limit=None).set_index(["product_id", "window_start"])
    prices = {key: float(paid / size) for key, (paid, size) in expected.items()}
    assert mart.vwap.to_dict() == pytest.approx(prices, rel=1e-12, abs=0)


def test_trades_stream_to_the_mart_and_survive_a_full_refresh(wb):
    assert_mart_equals_the_trades(wb)
    wb.dbt("build -s +vwap_5_minute --full-refresh")
    market.simulate(wb, trades=500, seed=2, target="prod")
    assert_mart_equals_the_trades(wb)
    assert wb.reconcile().ok.tolist() == [True, True]


def test_analysis_and_checks(wb):
    total = wb.sql("select count() from {{ ref('stg_coinbase__trades') }}").iloc[0, 0]
    assert market.vwap(wb, every="all").num_trades.sum() == total
    assert f"{total:,}" in str(wb.describe("stg_coinbase__trades"))
    assert wb.check().empty
    difference = wb.diff("mart_revenue")
    assert (difference.added, difference.removed, difference.changed) == (0, 0, 0)
    assert ("model.analytics.stg_coinbase__trades", "size") in wb.column_lineage(
        "vwap_5_minute", "vwap"
    ).graph


def test_load_and_sample(wb):
    assert wb.load(pd.DataFrame({"code": ["007", "007"]}), f"{PREFIX}raw.codes") == 2
    assert wb.sql(f"select code from {PREFIX}raw.codes").code.tolist() == ["007", "007"]
    wb.sample("stg_users", "prod", limit=10)
    assert len(wb.retarget("embedded").preview("raw.kafka_users")) == 10
