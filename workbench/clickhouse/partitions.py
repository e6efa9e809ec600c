"""Copy rows between tables of the same structure by hard-linking their parts."""

from collections.abc import Iterable
from itertools import batched

from workbench.clickhouse.cluster import is_fully_replicated, sync_replicas
from workbench.clickhouse.ddl import alter_table, create_table, drop_table, format_system_table
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import Table, fetch_storage_table
from workbench.sql.text import Relation, quote_value

# Keeps an ALTER below the default max_query_size of 256 KiB.
_PARTITIONS_PER_STATEMENT = 400
_EMPTY_SOURCE_SETTING = "allow_replace_partition_from_empty_source"


def attach_partitions(warehouse: Warehouse, destination: Relation, source: Relation) -> None:
    """Add all rows of `source` to `destination`, firing no view and leaving `source` unchanged.

    Each partition is atomic; the whole is not. A materialized view stands for its inner table.
    """
    table, source = (
        fetch_storage_table(warehouse, destination),
        fetch_storage_table(warehouse, source).relation,
    )
    partition_ids = list_partition_ids(warehouse, source)
    if not partition_ids:
        return
    if table.engine.startswith(("Replicated", "Shared")):
        _move_from_clone(warehouse, table, source, partition_ids)
    else:
        # ClickHouse 24.8 has no ATTACH PARTITION ALL FROM.
        _alter_partitions(
            warehouse, table, table.relation, "ATTACH", partition_ids, f"FROM {source}"
        )
    sync_replicas(warehouse, [table.relation])


def list_partition_ids(warehouse: Warehouse, table: Relation) -> list[str]:
    """The IDs of the partitions that have an active part on any shard."""
    sync_replicas(warehouse, [table])
    parts = format_system_table("parts", warehouse.cluster)
    rows = warehouse.fetch_rows(
        f"SELECT DISTINCT partition_id FROM {parts} WHERE database = {quote_value(table.database)} "
        f"AND table = {quote_value(table.name)} AND active ORDER BY partition_id"
    )
    return [partition_id for (partition_id,) in rows]


def _move_from_clone(
    warehouse: Warehouse, table: Table, source: Relation, partition_ids: list[str]
) -> None:
    """A Replicated table deduplicates ATTACH PARTITION by checksum, but not REPLACE or MOVE."""
    clone = Relation(source.database, f"{source.name}__workbench_clone")
    drop_table(warehouse, clone)
    try:
        create_table(warehouse, clone, f"AS {table.relation}")
        _alter_partitions(warehouse, table, clone, "REPLACE", partition_ids, f"FROM {source}")
        sync_replicas(warehouse, [clone])
        _alter_partitions(
            warehouse, table, clone, "MOVE", partition_ids, f"TO TABLE {table.relation}"
        )
    finally:
        drop_table(warehouse, clone)


def _alter_partitions(
    warehouse: Warehouse,
    template: Table,
    relation: Relation,
    action: str,
    partition_ids: Iterable[str],
    operand: str,
) -> None:
    """Run `action` on each partition of `relation`, which is replicated as `template` is."""
    # ON CLUSTER runs once for each shard, and a table that all shards share needs it once.
    all_shards = not is_fully_replicated(template)
    alter_partitions(warehouse, relation, action, partition_ids, operand, all_shards=all_shards)


def alter_partitions(
    warehouse: Warehouse,
    relation: Relation,
    action: str,
    partition_ids: Iterable[str],
    operand: str,
    *,
    all_shards: bool = False,
) -> None:
    """Run `action` on each partition of `relation`; without `all_shards`, on one shard only."""
    settings = {}
    # Newer servers refuse REPLACE from an empty partition, which any one shard may have.
    if action == "REPLACE" and warehouse.fetch_value(
        f"SELECT count() FROM system.settings WHERE name = '{_EMPTY_SOURCE_SETTING}'"
    ):
        settings[_EMPTY_SOURCE_SETTING] = 1
    for batch in batched(partition_ids, _PARTITIONS_PER_STATEMENT, strict=False):
        commands = (f"{action} PARTITION ID {quote_value(each)} {operand}" for each in batch)
        alter_table(warehouse, relation, ", ".join(commands), settings, all_shards=all_shards)
