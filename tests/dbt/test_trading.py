"""The trading project, as stock dbt and a fresh clone meet it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.market.exchange import ticker
from tests.market.layers import MINUTES, assert_layers_hold, count, trades_of, write_lines
from tests.support import (
    TARGET,
    copy_directory,
    db,
    opened,
    prod_environment,
    run_command,
    stock_environment,
)
from workbench import Workbench, WorkbenchError, market

MODELS = ["+vwap_5_minute", "minute_spine"]
START = datetime(2025, 1, 31, 23, 40, tzinfo=UTC)
TICKERS = [
    ticker("BTC-USD", n, START + timedelta(seconds=n // 2 * 130), f"{100 + n * 7 % 13}.29")
    for n in range(1, 41)
]


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    """Half the trades come before the first build and half after, in a zone half an hour off."""
    directory = tmp_path_factory.mktemp("trading")
    root = copy_directory("dbt", directory)
    with pytest.MonkeyPatch.context() as patch, opened(root) as workbench:
        patch.setenv("TZ", "Asia/Kolkata")
        before = write_lines(directory / "before.jsonl", TICKERS[::2])
        assert "Loaded 20" in run_command("workbench", "feed", "replay", before, cwd=root).stdout
        stock = run_command("dbt", "build", "-s", *MODELS, cwd=root, env=stock_environment(root))
        assert stock.returncode == 0, stock.stdout
        market.replay(workbench, write_lines(directory / "after.jsonl", TICKERS[1::2]))
        yield workbench


def test_trades_count_once_through_every_build(wb):
    assert_layers_hold(wb, trades_of(TICKERS))
    for flags in ([], ["--full-refresh"]):
        wb.dbt(["build", "-s", *MODELS, *flags])
        assert_layers_hold(wb, trades_of(TICKERS))


def test_the_spine_has_every_minute(wb):
    spine = wb.warehouse.fetch_rows(f"select * from {db('utilities')}.minute_spine order by 1")
    assert spine == [(START + timedelta(minutes=n),) for n in range(20 * 130 // 60 + 1)]


def test_the_singular_test_finds_a_doubled_minute(wb):
    wb.warehouse.run_command(f"insert into {MINUTES} select * from {MINUTES} limit 1")
    assert not wb.dbt("test -s assert_vwap_matches_trades --no-raise").success
    wb.dbt("run -s int_trades_per_minute --full-refresh")


def test_every_model_and_column_is_described(wb):
    for name in ("stg_coinbase__trades", "int_trades_per_minute", "vwap_5_minute", "minute_spine"):
        node = wb.project.find_node(name)
        stored = [row[0] for row in wb.warehouse.fetch_rows(f"describe {node.relation_name}")]
        assert [name for name, column in node.columns.items() if column.description] == stored
        assert node.description and node.get_config("group") == "trading"


def test_a_prefix_moves_every_database(wb):
    before = set(wb.warehouse.fetch_rows("show databases"))
    prefixed = Workbench(wb.project.root, vars={"prefix": db("ci_")})
    prefixed.dbt(["build", "-s", *MODELS])
    market.simulate(prefixed, trades=50, target=TARGET)
    assert all(
        name.startswith(db("ci_"))
        for (name,) in set(wb.warehouse.fetch_rows("show databases")) - before
    )
    assert (
        wb.warehouse.fetch_value(f"select sum(num_trades) from {db('ci_marts')}.vwap_5_minute")
        == 50
    )
    assert count(wb) == len(TICKERS)


def test_a_cluster_gets_replicated_engines(wb, tmp_path):
    listed = run_command(
        *("dbt", "ls", "-q", "-t", "prod", "-s", "+int_trades_per_minute", "--output", "json"),
        *("--resource-type", "model", "--target-path", tmp_path),
        cwd=wb.project.root,
        env={"CLICKHOUSE_HOST": "127.0.0.1", "CLICKHOUSE_CLUSTER": "main"},
    )
    engines = {json.loads(line)["config"]["engine"] for line in listed.stdout.splitlines()}
    keeper = "('/clickhouse/workbench/{uuid}', '{shard}-{replica}')"
    assert engines == {f"ReplicatedMergeTree{keeper}", f"ReplicatedAggregatingMergeTree{keeper}"}


@pytest.mark.embedded("an embedded warehouse plays the server")
def test_feeds_write_to_a_server_only_when_it_is_named(wb, tmp_path, monkeypatch):
    """This module's warehouse plays the server, for a copy whose default target is `prod`."""
    for name, value in prod_environment(wb.project.root).items():
        monkeypatch.setenv(name, value)
    root = copy_directory("dbt", tmp_path)
    profiles = root / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("target: embedded", "target: prod"))
    with opened(root, vars={"prefix": "team_"}) as team:
        with pytest.raises(WorkbenchError, match="read-only"):
            market.replay(team, write_lines(tmp_path / "feed.jsonl", TICKERS))
        assert market.simulate(team.retarget("prod"), trades=5).target == "embedded"
        assert not wb.warehouse.fetch_value("exists database team_coinbase")
        market.simulate(team, trades=7, target="prod")
        assert count(wb, "team_coinbase.coinbase_ticker") == 7
