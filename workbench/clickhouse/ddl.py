"""DDL that runs on every node if the profile names a cluster. The only writer of ON CLUSTER."""

import re
from collections.abc import Mapping

from workbench.clickhouse.queries import Values, Warehouse
from workbench.sql.text import Relation, mask_sql, quote_name, quote_value


def create_database(warehouse: Warehouse, name: str) -> None:
    """Create it if it is missing. IF NOT EXISTS alone would need the CREATE DATABASE grant."""
    if not warehouse.fetch_value(f"EXISTS DATABASE {quote_name(name)}"):
        _run_ddl(warehouse, f"CREATE DATABASE IF NOT EXISTS {quote_name(name)}")


def create_table(
    warehouse: Warehouse, relation: Relation, definition: str, *, exist_ok: bool = False
) -> None:
    """`definition` is columns and an engine, or `AS other_table` to copy that structure."""
    _run_ddl(warehouse, f"CREATE TABLE {'IF NOT EXISTS ' * exist_ok}{relation}", definition)


def create_view(warehouse: Warehouse, create_query: str) -> None:
    """`create_query` is a view's `create_table_query` in system.tables."""
    tail = re.split(r"(VIEW \S+)", mask_sql(create_query), maxsplit=1)[-1]
    _run_ddl(warehouse, create_query[: -len(tail)], create_query[-len(tail) :])


def drop_table(warehouse: Warehouse, relation: Relation, *, sync: bool = False) -> None:
    """Drop a table of any size. `sync` waits for queries on it, even a dead process's."""
    settings = {"max_table_size_to_drop": 0}
    _run_ddl(warehouse, f"DROP TABLE IF EXISTS {relation}", "SYNC" * sync, settings)


def drop_view(warehouse: Warehouse, view: Relation) -> None:
    _run_ddl(warehouse, f"DROP VIEW IF EXISTS {view}", "SYNC")


def exchange_tables(warehouse: Warehouse, first: Relation, second: Relation) -> None:
    _run_ddl(warehouse, f"EXCHANGE TABLES {first} AND {second}")


def rename_tables(warehouse: Warehouse, new_names: Mapping[Relation, Relation]) -> None:
    renames = ", ".join(f"{old} TO {new}" for old, new in new_names.items())
    _run_ddl(warehouse, f"RENAME TABLE {renames}")


def alter_table(
    warehouse: Warehouse,
    relation: Relation,
    changes: str,
    settings: Values = None,
    *,
    all_shards: bool = True,
) -> None:
    if all_shards:
        _run_ddl(warehouse, f"ALTER TABLE {relation}", changes, settings)
    else:
        warehouse.run_command(f"ALTER TABLE {relation} {changes}", settings=settings)


def sync_replica(warehouse: Warehouse, relation: Relation) -> None:
    _run_ddl(warehouse, "SYSTEM SYNC REPLICA", f"{relation} LIGHTWEIGHT")


def build_unsharded_engine(warehouse: Warehouse, family: str = "MergeTree", *arguments: str) -> str:
    """An engine with which every node of a cluster holds all the rows, whatever its shard."""
    if warehouse.cluster:
        family = f"Replicated{family}"
        arguments = ("'/clickhouse/workbench/{uuid}'", "'{shard}-{replica}'", *arguments)
    return f"{family}({', '.join(arguments)})"


def format_system_table(name: str, cluster: str | None) -> str:
    """A table expression for `system.<name>` on one replica of each shard of `cluster`."""
    return f"cluster({quote_value(cluster)}, system.{name})" if cluster else f"system.{name}"


def _run_ddl(warehouse: Warehouse, head: str, tail: str = "", settings: Values = None) -> None:
    on_cluster = f" ON CLUSTER {quote_name(cluster)}" if (cluster := warehouse.cluster) else ""
    warehouse.run_command(f"{head}{on_cluster} {tail.strip()}".rstrip(), settings=settings)
