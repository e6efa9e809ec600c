"""`dbt/` and the verbs on the stand-in cluster."""

import json
import re
from decimal import Decimal, localcontext

import pytest

from workbench import WorkbenchError, market
from workbench.streaming.rebuild.rebuild import _Rebuild

pytestmark = [
    pytest.mark.embedded("starts a cluster of its own"),
    pytest.mark.usefixtures("cluster"),
]
MINUTES = "intermediate.int_trades_per_minute"


def assert_mart_equals_the_trades(wb, cluster):
    cluster.replicate()
    sums = {}
    with localcontext(prec=80):
        for trade in wb.preview("coinbase.coinbase_ticker", limit=None).itertuples():
            key = trade.product_id, trade.time.floor("5min")
            paid, size, count = sums.get(key, (Decimal(0), Decimal(0), 0))
            sums[key] = paid + trade.price * trade.last_size, size + trade.last_size, count + 1
    mart = wb.preview("vwap_5_minute", limit=None).set_index(["product_id", "window_start"])
    assert sums
    assert mart.num_trades.to_dict() == {key: count for key, (_, _, count) in sums.items()}
    prices = {key: float(paid / size) for key, (paid, size, _) in sums.items()}
    assert mart.vwap.to_dict() == pytest.approx(prices, rel=1e-12, abs=0)


def replay(wb, ids):
    """Made-up trades, a few in each five-minute window."""
    trades = [
        {"type": "ticker", "product_id": "TEST-USD", "trade_id": n, "side": "buy"}
        | {
            "time": f"2025-01-01T{n // 60:02}:{n % 60:02}:00Z",
            "price": f"{n}.1",
            "last_size": f"0.{n}",
        }
        for n in ids
    ]
    path = wb.project.root / "trades.jsonl"
    path.write_text("\n".join(map(json.dumps, trades)))
    return market.replay(wb, path)


def test_every_table_is_one_replicated_table_on_all_nodes(wb, cluster):
    paths = "select database || '.' || table, zookeeper_path from system.replicas"
    one, other = (dict(node.fetch_rows(paths)) for node in cluster.nodes)
    assert one == other
    assert {"coinbase.coinbase_ticker", MINUTES, "seeds.country_codes"} <= one.keys()
    assert {"snapshots.users_history", "staging.stg_orders", "workbench.write_locks"} <= one.keys()


def test_trades_stream_to_the_mart_once(wb, cluster):
    assert replay(wb, range(1, 21)).loaded == 20
    again = replay(wb, range(11, 26))
    assert (again.loaded, again.duplicates) == (5, 10)
    assert_mart_equals_the_trades(wb, cluster)


def test_full_refreshes_wait_for_the_replicas_and_find_free_keeper_paths(wb, cluster):
    for first in (30, 40):
        replay(wb, range(first, first + 10))
        wb.dbt("run -s +vwap_5_minute --full-refresh")
    replay(wb, range(50, 60))
    assert_mart_equals_the_trades(wb, cluster)


def test_a_second_batch_is_built_incrementally(wb, cluster):
    wb.dbt("run-operation simulate_shop --args '{batch: 2, into: prod}'")
    wb.dbt("build -s country_codes stg_users users_history")
    cluster.replicate()
    users = wb.preview("stg_users", limit=None).user_id
    assert sorted(users) == sorted(
        set(wb.preview("raw.kafka_users", limit=None).user_id.str.strip()) - {""}
    )


def test_reconcile_finds_and_repairs_a_difference(wb, cluster):
    replay(wb, range(60, 70))
    cluster.replicate()
    assert wb.reconcile().ok.tolist() == [True, True]
    cluster.rows.run_command(f"insert into {MINUTES} select * from {MINUTES} limit 1")
    assert wb.reconcile().differing_rows.tolist() == [0, 1]
    assert wb.reconcile(repair=True).ok.all()
    assert_mart_equals_the_trades(wb, cluster)


def test_describe_and_check_see_through_the_replicated_engine(wb, cluster):
    page = str(wb.describe("int_trades_per_minute"))
    assert "ReplicatedAggregatingMergeTree" in page
    assert "minute_start" in page
    assert wb.check("+vwap_5_minute").empty


def test_a_teams_sharded_tables(warehouse, totals, cluster, make_project):
    """Agreement on one node's shard says nothing of the others."""
    output = cluster.profile | {"type": "clickhouse", "schema": "shop"}
    sources = [{"name": "shop", "tables": [{"name": "sums"}, {"name": "all_sums"}]}]
    profiles = {"shop": {"target": "dev", "outputs": {"dev": output}}}
    files = {"profiles.yml": profiles, "models/sources.yml": {"sources": sources}}
    shop = make_project({name: json.dumps(content) for name, content in files.items()})
    cluster.rows.run_command("insert into shop.all_events values (1, 5), (2, 6), (3, 7)")
    page = str(shop.describe("shop.all_sums"))
    assert "Distributed" in page
    assert re.search(r"rows\W+3\b", page)
    assert "shards" not in page
    assert shop.describe("shop.sums").facts["shards"].startswith("2,")
    (shop.project.root / "models/same.sql").write_text("select * from shop.all_sums")
    whole, part = (shop.diff("same", against=f"shop.{name}") for name in ("all_sums", "sums"))
    assert (whole.added, whole.removed, whole.changed, whole.remarks) == (0, 0, 0, ())
    assert "2 shards" in str(part)
    assert shop.reconcile().ok.isna().tolist() == [True]
    cluster.rows.run_command("insert into shop.sums values (1, 1)")
    assert shop.reconcile().ok.tolist() == [False]


@pytest.mark.parametrize("dies", [False, True])
def test_a_failed_full_refresh_gets_its_tables_back(wb, cluster, monkeypatch, dies):
    """Staging is rebuilt with no rows, and then the layer below it fails."""
    [staging] = wb.project.root.glob("models/**/stg_coinbase__trades.sql")
    [minutes] = wb.project.root.glob("models/**/int_trades_per_minute.sql")
    good = {path: path.read_text() for path in (staging, minutes)}
    first = 100 + 10 * dies
    replay(wb, range(first, first + 5))
    staging.write_text(f"select * from (\n{good[staging]}\n) where trade_id < 0")
    minutes.write_text(good[minutes].replace("sumSimpleState(size)", "sumSimpleState(nothing)"))
    with monkeypatch.context() as patch, pytest.raises(WorkbenchError, match="nothing"):
        if dies:  # The next writer has to put it back.
            patch.setattr(_Rebuild, "finish", lambda *_, **__: None)
        wb.dbt("run -s +vwap_5_minute --full-refresh")
    for path, text in good.items():
        path.write_text(text)
    replay(wb, range(first + 5, first + 10))
    assert_mart_equals_the_trades(wb, cluster)
    assert wb.reconcile().ok.all()
