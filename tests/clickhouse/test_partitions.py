import pytest

from workbench.clickhouse.partitions import alter_partitions, attach_partitions
from workbench.sql.text import Relation

SOURCE, DESTINATION = Relation("parts", "source"), Relation("parts", "destination")


def create_tables(warehouse, partition_key):
    warehouse.run_command("drop database if exists parts sync")
    warehouse.run_command("create database parts")
    warehouse.run_command(
        f"create table {SOURCE} (n Int64) engine MergeTree partition by {partition_key} order by n "
        "settings non_replicated_deduplication_window = 100"
    )
    warehouse.run_command(f"create table {DESTINATION} as {SOURCE}")


def read_values(warehouse, relation):
    return [n for (n,) in warehouse.fetch_rows(f"select n from {relation} order by n")]


@pytest.mark.parametrize("partition_key", ["tuple()", "n % 3", "toString(n)"])
def test_attach_adds_every_row_each_time(warehouse, partition_key):
    create_tables(warehouse, partition_key)
    attach_partitions(warehouse, DESTINATION, SOURCE)
    warehouse.run_command(f"insert into {SOURCE} select number from numbers(5)")
    attach_partitions(warehouse, DESTINATION, SOURCE)
    attach_partitions(warehouse, DESTINATION, SOURCE)
    assert read_values(warehouse, DESTINATION) == sorted([*range(5)] * 2)
    assert read_values(warehouse, SOURCE) == [*range(5)]


def test_replace_changes_only_the_named_partitions_and_may_empty_one(warehouse):
    create_tables(warehouse, "n % 3")
    warehouse.run_command(f"insert into {DESTINATION} values (0), (1), (2)")
    warehouse.run_command(f"insert into {SOURCE} values (3), (5)")
    alter_partitions(warehouse, DESTINATION, "REPLACE", ["0", "1"], f"FROM {SOURCE}")
    assert read_values(warehouse, DESTINATION) == [2, 3]
