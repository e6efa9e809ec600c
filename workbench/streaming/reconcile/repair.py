"""Replace a table's differing rows by swapping in corrected copies of their partitions."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workbench.clickhouse.cluster import sync_replicas
from workbench.clickhouse.ddl import build_unsharded_engine, create_table, drop_table
from workbench.clickhouse.partitions import alter_partitions
from workbench.clickhouse.relations import build_relation_filter
from workbench.diff.buckets import SPILL_SETTINGS
from workbench.diff.view_sides import ViewSides
from workbench.sql.text import Relation, quote_name, quote_value

_SWAP_ATTEMPTS = 5
_INSERT_SETTINGS = SPILL_SETTINGS | {"insert_deduplicate": 0, "max_partitions_per_insert_block": 0}


def replace_rows(sides: ViewSides, condition: str) -> None:
    """Recompute the rows that match `condition`, firing no view.

    No statement deletes from the table, so each partition holds its old rows or its new ones.
    Nothing changes if another program keeps writing to the partitions that must be swapped.
    """
    warehouse, target = sides.warehouse, sides.table.relation
    columns = ", ".join(quote_name(column.name) for column in sides.table.selected_columns)
    outdated = f"{sides.scope or 1} AND {condition}"
    with _create_staging_table(sides, "rows") as recomputed:
        warehouse.run_command(
            f"INSERT INTO {recomputed} ({columns}) "
            f"SELECT {columns} FROM ({sides.build_recomputed_select()}) WHERE {condition}",
            settings=_INSERT_SETTINGS,
        )
        sync_replicas(warehouse, [recomputed, target])
        outdated_ids = _find_partition_ids(sides, target, outdated)
        partition_ids = sorted(outdated_ids | _find_partition_ids(sides, recomputed, "1"))
        # ATTACH is safe beside other writers, but a Replicated table may deduplicate it.
        if not outdated_ids and not sides.table.engine.startswith(("Replicated", "Shared")):
            alter_partitions(warehouse, target, "ATTACH", partition_ids, f"FROM {recomputed}")
            return
        for _ in range(_SWAP_ATTEMPTS):
            with _create_staging_table(sides, "swap") as copy:
                versions = _get_partition_versions(sides, partition_ids)
                alter_partitions(warehouse, copy, "REPLACE", partition_ids, f"FROM {target}")
                warehouse.run_command(
                    f"ALTER TABLE {copy} DELETE WHERE {outdated}", settings={"mutations_sync": 2}
                )
                sync_replicas(warehouse, [copy])
                warehouse.run_command(
                    f"INSERT INTO {copy} ({columns}) SELECT {columns} FROM {recomputed}",
                    settings=_INSERT_SETTINGS,
                )
                sync_replicas(warehouse, [copy, target])
                if _get_partition_versions(sides, partition_ids) == versions:
                    alter_partitions(warehouse, target, "REPLACE", partition_ids, f"FROM {copy}")
                    sync_replicas(warehouse, [target])
                    return


@contextmanager
def _create_staging_table(sides: ViewSides, purpose: str) -> Iterator[Relation]:
    """The name depends on the target alone, so the next repair drops what a killed one left."""
    warehouse, target = sides.warehouse, sides.table
    digest = hashlib.sha256(target.relation.name.encode()).hexdigest()[:16]
    staging = Relation(target.relation.database, f"workbench_repair_{purpose}_{digest}")
    engine = build_unsharded_engine(warehouse, str(target.family), *target.family_arguments)
    clauses = re.split(r"( (?:PARTITION BY|PRIMARY KEY|ORDER BY) )", target.engine_full)[1:]
    drop_table(warehouse, staging)
    try:
        create_table(
            warehouse, staging, f"AS {target.relation} ENGINE = {engine}{''.join(clauses)}"
        )
        yield staging
    finally:
        drop_table(warehouse, staging)


def _find_partition_ids(sides: ViewSides, table: Relation, condition: str) -> set[str]:
    rows = sides.warehouse.fetch_rows(
        f"SELECT DISTINCT _partition_id FROM {table} WHERE {condition}"
    )
    return {partition_id for (partition_id,) in rows}


def _get_partition_versions(sides: ViewSides, partition_ids: list[str]) -> list[tuple[Any, ...]]:
    """A value that changes when one of the target's partitions takes an insert."""
    return sides.warehouse.fetch_rows(
        "SELECT partition_id, max(max_block_number) FROM system.parts "
        f"WHERE {build_relation_filter([sides.table.relation], 'table')} AND active "
        f"AND has({quote_value(partition_ids)}, partition_id) GROUP BY partition_id ORDER BY ALL"
    )
