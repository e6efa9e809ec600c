from functools import partial

import pytest

from tests.support import db, empty_warehouse
from workbench import ingest
from workbench.clickhouse import Warehouse
from workbench.ingest import csv_reader, sampler, upload
from workbench.streaming.lock import write_lock

RAW = db("raw")
load_table = partial(ingest.load_table, write_lock=write_lock)
sample_tables = partial(sampler.sample_tables, write_lock=write_lock)


@pytest.fixture
def warehouse(warehouse):
    """The shared one, in which each test must leave no stage behind."""
    yield warehouse
    leftovers = warehouse.fetch_rows(
        f"select name from system.tables where database = '{RAW}' and name like '\\_loading%'"
    )
    on_cluster = f" on cluster `{warehouse.cluster}`" if warehouse.cluster else ""
    warehouse.run_command(f"drop database if exists {RAW}{on_cluster} sync")
    assert not leftovers


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with empty_warehouse(tmp_path_factory.mktemp("team")) as output:
        yield Warehouse(output)


@pytest.fixture
def load_text(warehouse, tmp_path):
    """Save text or bytes as a file, and load it into raw.t."""

    def run(text, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_table(warehouse, path, f"{RAW}.t", **options)

    return run


@pytest.fixture
def small_batches(monkeypatch):
    """So that a small file is read and sent in many pieces, as a large one is."""
    monkeypatch.setattr(csv_reader, "BLOCK_LENGTH", 600)
    monkeypatch.setattr(upload, "INSERT_BYTES", 1500)
