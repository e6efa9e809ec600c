"""Consistent reads on a cluster, where replicas lag and each request may reach any node."""

import re
from collections.abc import Iterable

from workbench.clickhouse.ddl import sync_replica
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import (
    Table,
    fetch_distributed_tables,
    fetch_downstream_views,
    fetch_tables,
)
from workbench.sql.text import Relation, quote_value


def select_from_all_replicas(
    warehouse: Warehouse, relation: Relation, columns: str, where: str = "1", final: bool = False
) -> str:
    """A query that returns every acknowledged row, once for each replica that has it."""
    rest = f"{'final ' if final else ''}where {where}"
    if not warehouse.cluster:
        return f"select {columns} from {relation} {rest}"
    nodes = f"clusterAllReplicas({quote_value(warehouse.cluster)}, {relation})"
    return f"select {columns} from {nodes} {rest} settings skip_unavailable_shards = 1"


def sync_replicas(warehouse: Warehouse, relations: Iterable[Relation]) -> None:
    """Wait until every node has all that was written to these tables."""
    for table in fetch_tables(warehouse, relations).values() if warehouse.cluster else ():
        if table.engine.startswith("Replicated"):
            sync_replica(warehouse, table.relation)


def sync_stream_replicas(warehouse: Warehouse, sources: Iterable[Relation]) -> None:
    """Sync `sources` and the targets of all their downstream materialized views."""
    for source in sources if warehouse.cluster else ():
        sync_replicas(
            warehouse,
            [source, *(view.target for view in fetch_downstream_views(warehouse, source))],
        )


def include_distributed_tables(
    warehouse: Warehouse, relations: Iterable[Relation]
) -> set[Relation]:
    """These tables, and the Distributed ones through which rows reach them."""
    found = set(relations)
    return found | {
        distributed
        for distributed, local in fetch_distributed_tables(warehouse).items()
        if local in found
    }


def is_fully_replicated(table: Table) -> bool:
    """Whether its Keeper path is the same on all nodes, so that each holds all of its rows."""
    replicated = table.engine.startswith("Replicated")
    return replicated and not re.search(r"\{(?!uuid\})", table.engine_arguments[0])


def count_shards(warehouse: Warehouse, table: Table) -> int:
    """The number of shards that `table` is split over. A query on it reads only one."""
    if not warehouse.cluster or table.local or is_fully_replicated(table):
        return 1
    cluster = quote_value(warehouse.cluster)
    return (
        warehouse.fetch_value(
            f"select max(shard_num) from system.clusters where cluster = {cluster}"
        )
        or 1
    )
