"""The write lock, the journal and `load` on the stand-in cluster."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest

from tests.ingest.conftest import load_table
from tests.support import wait_until
from workbench import WorkbenchError
from workbench.clickhouse import Warehouse
from workbench.clickhouse.preview import preview_relation
from workbench.clickhouse.relations import fetch_table
from workbench.sql.text import Relation
from workbench.streaming.feed_status import FeedStatus, list_feed_statuses, publish_status
from workbench.streaming.journal import Journal
from workbench.streaming.lock import write_lock
from workbench.streaming.streams import pause_writers

pytestmark = pytest.mark.embedded("starts a cluster of its own")
BATCH = pa.table({"k": [1, 1, 2], "n": [10, 20, 30]})


@pytest.mark.parametrize("name", ["all_events", "events"])
def test_a_batch_whose_answer_was_lost_is_settled_and_counts_once(
    warehouse, totals, monkeypatch, name
):
    insert, source = Journal.insert, Relation("shop", name)

    def unanswered(*arguments):
        insert(*arguments)
        raise ConnectionError

    monkeypatch.setattr(Journal, "insert", unanswered)
    with pytest.raises(ConnectionError), write_lock(warehouse, source) as held:
        held.insert(BATCH)
    monkeypatch.undo()
    with write_lock(warehouse, source) as held:
        assert totals() == (60, 60)
        held.insert(BATCH)
    assert totals() == (120, 120)


def test_a_pause_keeps_out_a_writer_that_comes_through_a_distributed_table(
    warehouse, totals, cluster
):
    def write():
        with write_lock(warehouse, Relation("shop", "all_events")) as held:
            held.insert(BATCH)

    queued = "select count() from workbench.write_locks final where stage = 1"
    with ThreadPoolExecutor(1) as pool:
        with pause_writers(warehouse, [Relation("shop", "events")]):
            written = pool.submit(write)
            wait_until(lambda: written.done() or cluster.rows.fetch_value(queued))
            assert totals() == (0, 0)
        written.result()
    assert totals() == (60, 60)


def test_a_read_only_target_sees_the_feeds_and_syncs_nothing(warehouse, cluster):
    status = FeedStatus("id", "replay", "running", 1, 0, 0, 1.0, None, 0)
    source, viewer = Relation("shop", "events"), Warehouse(warehouse.profile, read_only=True)
    publish_status(warehouse, source, status, running=True)
    assert list_feed_statuses(viewer) == [status]
    publish_status(warehouse, source, status, running=False)
    assert list_feed_statuses(viewer) == []


def test_load_creates_appends_and_replaces_on_every_node(warehouse, cluster):
    def stored():
        cluster.replicate()
        return sorted(preview_relation(warehouse, Relation("loaded", "codes")).code)

    rows = pd.DataFrame({"code": ["007", "008"]})
    load_table(warehouse, rows, "loaded.codes")
    for _ in range(2):  # a Replicated table would drop a block that it has seen
        load_table(warehouse, rows, "loaded.codes", mode="append")
    assert stored() == ["007"] * 3 + ["008"] * 3
    for code in "ab":
        load_table(warehouse, pd.DataFrame({"code": [code]}), "loaded.codes", mode="replace")
        assert stored() == [code]
    listed = "select table, total_replicas from system.replicas where database = 'loaded'"
    assert [node.fetch_rows(listed) for node in cluster.nodes] == [[("codes", 2)]] * 2


def test_load_appends_through_a_distributed_table_and_replaces_no_shard(warehouse, totals):
    for _ in range(2):
        load_table(warehouse, BATCH.to_pandas(), "shop.all_events", mode="append")
    assert totals() == (120, 120)
    warehouse.run_command("create table shop.part on cluster team as shop.events")
    for name in ("shop.all_events", "shop.part"):
        with pytest.raises(WorkbenchError, match="replace"):
            load_table(warehouse, BATCH.to_pandas(), name, mode="replace")


@pytest.mark.parametrize("elsewhere", ["", "sums"], ids=["holds a shard", "holds none"])
def test_a_distributed_table_is_read_as_its_shards_merge(
    warehouse, totals, cluster, monkeypatch, elsewhere
):
    for token in "ab":
        settings = {"insert_deduplication_token": token}
        cluster.rows.insert_arrow(Relation("shop", "sums"), BATCH, settings)
    monkeypatch.setattr(cluster, "elsewhere", elsewhere)
    spread = Relation("shop", "all_sums")
    facts = fetch_table(warehouse, spread)
    assert (facts.family, facts.sorting_key) == ("SummingMergeTree", ("k",))
    assert preview_relation(warehouse, spread).to_numpy().tolist() == [[1, 60], [2, 60]]


def test_the_stand_in_notices_what_a_cluster_would_get_wrong(warehouse, totals, cluster):
    with pytest.raises(WorkbenchError, match="without ON CLUSTER"):
        warehouse.run_command("drop table shop.events")
    warehouse.insert_arrow(Relation("shop", "events"), BATCH)
    warehouse.fetch_rows("select * from shop.sums")
    assert [fault.split(":")[0] for fault in cluster.faults] == [
        "DDL without ON CLUSTER",
        "May miss rows of shop.sums",
    ]
    cluster.faults.clear()
