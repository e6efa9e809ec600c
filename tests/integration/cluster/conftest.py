import shutil
from contextlib import ExitStack

import pytest

from tests.integration.cluster.nodes import ZOOKEEPER, engine, zookeeper
from tests.integration.cluster.stand_in import serving
from tests.support import copy_directory
from workbench import Workbench
from workbench.clickhouse import Warehouse

PATH = "'/clickhouse/tables/{uuid}/{shard}', '{replica}'"


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    if not (ZOOKEEPER.exists() and shutil.which("java")):
        pytest.skip("needs Java and Debian's package zookeeper")
    directory = tmp_path_factory.mktemp
    with ExitStack() as stack:
        keeper = stack.enter_context(zookeeper(directory("keeper")))
        nodes = [stack.enter_context(engine(directory("node"), keeper, shard)) for shard in (1, 2)]
        yield stack.enter_context(serving(nodes, stack.enter_context(engine(directory("rows")))))


@pytest.fixture
def cluster(running_cluster):
    """Fails the test for a statement that would have gone wrong on a real cluster."""
    running_cluster.replicate()
    yield running_cluster
    faults, running_cluster.faults = running_cluster.faults, []
    assert not faults, "\n".join(dict.fromkeys(faults))


@pytest.fixture(scope="session")
def warehouse(running_cluster):
    return Warehouse(lambda: running_cluster.profile)


@pytest.fixture(scope="module")
def wb(running_cluster, tmp_path_factory):
    """A copy of `dbt/`, built on the cluster through its `prod` target."""
    profile = running_cluster.profile
    with pytest.MonkeyPatch.context() as patch:
        for key in ("host", "port", "secure", "cluster"):
            patch.setenv(f"CLICKHOUSE_{key.upper()}", str(profile[key]))
        patch.setenv("DBT_ENV_SECRET_CLICKHOUSE_PASSWORD", profile["password"])
        wb = Workbench(copy_directory("dbt", tmp_path_factory.mktemp("project")), "prod")
        wb.dbt("run-operation simulate_shop --args '{batch: 1, into: prod}'")
        wb.dbt("build --exclude-resource-type test")
        yield wb


@pytest.fixture(scope="session")
def stream(warehouse):
    """Replicated `events` and their `sums`, each behind a Distributed table, as teams have them.

    As in dbt's own tables, deduplication is off.
    """
    warehouse.run_command("create database shop on cluster team")
    for name, family in (("events", "MergeTree"), ("sums", "SummingMergeTree")):
        warehouse.run_command(
            f"create table shop.{name} on cluster team (k Int64, n Int64) "
            f"engine = Replicated{family}({PATH}) order by k "
            "settings replicated_deduplication_window = 0"
        )
        warehouse.run_command(
            f"create table shop.all_{name} on cluster team as shop.{name} "
            f"engine = Distributed(single, shop, {name}, k)"
        )
    warehouse.run_command(
        "create materialized view shop.summing on cluster team to shop.sums "
        "as select k, n from shop.events"
    )


@pytest.fixture
def totals(stream, cluster):
    """Empties the stream, and gives a way to read the total of each layer."""
    for name in ("events", "sums"):
        cluster.rows.run_command(f"truncate table shop.{name}")
    cluster.rows.run_command("truncate table if exists workbench.write_journal")
    sql = "select (select sum(n) from shop.events), (select sum(n) from shop.sums)"
    return lambda: cluster.rows.fetch_rows(sql)[0]
