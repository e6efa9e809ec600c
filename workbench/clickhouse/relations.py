"""Introspect tables and views."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.clickhouse.ddl import format_system_table
from workbench.clickhouse.merging import build_merged_select
from workbench.clickhouse.queries import Warehouse
from workbench.errors import make_not_found_error
from workbench.sql.text import Relation, mask_sql, quote_value, split_arguments, split_call, unquote

_FAMILY = re.compile(r"(Replicated|Shared)?(\w*MergeTree)")


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    default_kind: str = ""  # DEFAULT, MATERIALIZED, ALIAS, EPHEMERAL or empty
    comment: str = ""

    @property
    def is_state(self) -> bool:
        return self.type.startswith("AggregateFunction(")


@dataclass(frozen=True)
class Table:
    """A table or view. A Distributed table has the family, keys and TTL of its shards."""

    relation: Relation
    engine: str  # as declared: ReplicatedSummingMergeTree, Distributed, View
    engine_arguments: tuple[str, ...]
    family: str | None  # MergeTree, SummingMergeTree and so on; None for other engines
    family_arguments: tuple[str, ...]  # without the Keeper path and replica name
    sorting_key: tuple[str, ...]  # expressions, quoted as SQL
    partition_key: str
    ttl: str
    columns: tuple[Column, ...]
    rows: int | None  # before merging; None where the engine keeps no count
    bytes: int | None
    comment: str
    engine_full: str
    create_query: str
    local: Relation | None = None  # the table on each shard, if Distributed

    @property
    def merges_rows(self) -> bool:
        """Whether rows with the same sorting key become one."""
        return self.family not in (None, "MergeTree")

    @property
    def sums_rows(self) -> bool:
        """Whether rows with the same sorting key are aggregated."""
        return self.family in ("SummingMergeTree", "AggregatingMergeTree")

    @property
    def selected_columns(self) -> tuple[Column, ...]:
        """The columns that `SELECT *` gives."""
        return tuple(column for column in self.columns if column.default_kind in ("", "DEFAULT"))


@dataclass(frozen=True)
class MaterializedView:
    relation: Relation
    source: Relation | None  # whose inserts fire it; None if it is refreshable or never fires
    target: Relation
    query: str
    refreshable: bool


def fetch_table(warehouse: Warehouse, relation: Relation) -> Table:
    """The metadata of `relation`. Raises if it does not exist."""
    if found := fetch_tables(warehouse, [relation]).get(relation):
        return found
    names = warehouse.fetch_rows("SELECT database || '.' || name FROM system.tables")
    raise make_not_found_error("table", relation.label, (name for (name,) in names))


def fetch_tables(warehouse: Warehouse, relations: Iterable[Relation]) -> dict[Relation, Table]:
    """The metadata of those `relations` that exist."""
    found = _read_tables(warehouse, list(relations))
    return {relation: _add_shard_metadata(warehouse, table) for relation, table in found.items()}


def fetch_materialized_views(warehouse: Warehouse) -> list[MaterializedView]:
    """Every materialized view on the server, whoever made it."""
    dependencies = warehouse.fetch_rows(
        "SELECT view_database, view_name, database, name FROM system.tables "
        "ARRAY JOIN dependencies_database AS view_database, dependencies_table AS view_name"
    )
    sources = {Relation(*row[:2]): Relation(*row[2:]) for row in dependencies}
    views = []
    # Only newer servers have the target's columns, and COLUMNS may match nothing.
    for database, name, uuid, create, query, known in warehouse.fetch_rows(
        "SELECT database, name, toString(uuid), create_table_query, as_select, "
        "['', COLUMNS('^target_(database|table)$')] FROM system.tables "
        "WHERE engine = 'MaterializedView' ORDER BY database, name"
    ):
        relation = Relation(database, name)
        if named := _find_clause(create, r" TO (?!INNER )(\S+\.\S+)"):
            target = Relation.parse(named)
        else:
            inner = f".inner_id.{uuid}" if uuid.strip("0-") else f".inner.{name}"
            target = Relation(database, known[-1] or inner)
        refreshable = bool(_find_clause(create, r" (REFRESH) (?:EVERY|AFTER|DEPENDS) "))
        views.append(MaterializedView(relation, sources.get(relation), target, query, refreshable))
    return views


def fetch_downstream_views(warehouse: Warehouse, source: Relation) -> list[MaterializedView]:
    """The views that an insert into this table fires, at any depth."""
    views, shard = fetch_materialized_views(warehouse), fetch_distributed_tables(warehouse)
    reached, fired = [source], []
    for table in reached:
        for view in views:
            if view.source in (table, shard.get(table, table)) and view not in fired:
                fired.append(view)
                reached.append(view.target)
    return fired


def fetch_distributed_tables(warehouse: Warehouse) -> dict[Relation, Relation]:
    """Each Distributed table, and the table that it stands for on each shard."""
    rows = warehouse.fetch_rows(
        "SELECT database, name, engine_full FROM system.tables WHERE engine = 'Distributed'"
    )
    return {
        Relation(db, name): _parse_local_table(db, split_call(full)[1]) for db, name, full in rows
    }


def fetch_merged_select(warehouse: Warehouse, relation: Relation) -> str:
    """SQL for a relation's rows as they will be once merged, with aggregate states finalized."""
    return build_merged_select(fetch_storage_table(warehouse, relation))


def fetch_storage_table(warehouse: Warehouse, relation: Relation) -> Table:
    """The table that holds a relation's rows: its target, if it is a materialized view."""
    table = fetch_table(warehouse, relation)
    if table.engine != "MaterializedView":
        return table
    view = next(view for view in fetch_materialized_views(warehouse) if view.relation == relation)
    return fetch_table(warehouse, view.target)


def parse_engine_family(engine: str) -> tuple[str | None, tuple[str, ...]]:
    """An engine clause's plain MergeTree kind, and its arguments without Keeper's."""
    name, arguments = split_call(engine.strip())
    if not (family := _FAMILY.fullmatch(name)):
        return None, ()
    keeper = 2 if family[1] and arguments and arguments[0].startswith("'") else 0
    return family[2], tuple(arguments[keeper:])


def parse_key_expressions(key: str) -> tuple[str, ...]:
    """A key's expressions, whether or not it is written in brackets, as dbt writes it."""
    parts = split_arguments(key)
    if len(parts) == 1 and re.fullmatch(r"(tuple)?\(.*\)", parts[0], re.DOTALL):
        inner = split_call(parts[0])[1]
        # In `(a) + (b)` the first bracket closes early.
        if len(inner) != 1 or parts[0].partition("(")[2][:-1].strip() == inner[0]:
            return parse_key_expressions(", ".join(inner))
    return tuple(parts)


def build_relation_filter(relations: Iterable[Relation], name: str = "name") -> str:
    """A condition on a system table. Plain ones let the server skip other tables unopened."""
    pairs = tuple({(r.database, r.name) for r in relations} or {("", "")})
    databases, names = zip(*pairs, strict=True)
    return (
        f"database IN {quote_value(databases)} AND {name} IN {quote_value(names)} "
        f"AND has({quote_value(list(pairs))}, (database, {name}))"
    )


def _read_tables(
    warehouse: Warehouse, relations: list[Relation], cluster: str | None = None
) -> dict[Relation, Table]:
    if not relations:
        return {}
    # Plain conditions on each column let the server skip other tables without opening them.
    databases = quote_value(tuple({relation.database for relation in relations}))
    names = quote_value(tuple({relation.name for relation in relations}))
    columns: dict[Relation, dict[Column, None]] = {relation: {} for relation in relations}
    for database, name, *column in warehouse.fetch_rows(
        "SELECT database, table, name, type, default_kind, comment "
        f"FROM {format_system_table('columns', cluster)} "
        f"WHERE database IN {databases} AND table IN {names} ORDER BY position"
    ):
        columns.get(Relation(database, name), {})[Column(*column)] = None
    found = {}
    for (
        database,
        name,
        engine,
        full,
        create,
        key,
        partition,
        rows,
        size,
        comment,
    ) in warehouse.fetch_rows(
        "SELECT database, name, engine, engine_full, create_table_query, sorting_key, "
        "partition_key, total_rows, total_bytes, comment "
        f"FROM {format_system_table('tables', cluster)} "
        f"WHERE database IN {databases} AND name IN {names}"
    ):
        if (relation := Relation(database, name)) not in columns:
            continue
        arguments = tuple(split_call(full)[1])
        family, family_arguments = parse_engine_family(full)
        found[relation] = Table(
            relation,
            engine,
            arguments,
            family=family,
            family_arguments=family_arguments,
            sorting_key=parse_key_expressions(key),
            partition_key=partition
            if len(parts := parse_key_expressions(partition)) != 1
            else parts[0],
            ttl=_find_clause(full, r" TTL (.*?)(?: SETTINGS |$)"),
            columns=tuple(columns[relation]),
            rows=rows,
            bytes=size,
            comment=comment,
            engine_full=full,
            create_query=create,
        )
    return found


def _parse_local_table(own_database: str, engine_arguments: Sequence[str]) -> Relation:
    database, name = map(unquote, engine_arguments[1:3])
    return Relation(database or own_database, name)


def _add_shard_metadata(warehouse: Warehouse, table: Table) -> Table:
    if table.engine != "Distributed":
        return table
    cluster = unquote(table.engine_arguments[0])
    local = _parse_local_table(table.relation.database, table.engine_arguments)
    # The queried node need not hold a shard itself.
    shards = _read_tables(warehouse, [local]) or _read_tables(warehouse, [local], cluster)
    shard = shards.get(local, table)
    return replace(
        table,
        family=shard.family,
        family_arguments=shard.family_arguments,
        sorting_key=shard.sorting_key,
        partition_key=shard.partition_key,
        ttl=shard.ttl,
        local=local,
    )


def _find_clause(sql: str, pattern: str) -> str:
    """The first group of a pattern that is sought outside quotes and before any SELECT."""
    found = re.search(pattern, re.split(r" AS \(*(?:SELECT|WITH) ", mask_sql(sql))[0])
    return sql[found.start(1) : found.end(1)] if found else ""
