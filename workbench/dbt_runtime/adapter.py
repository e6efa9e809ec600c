"""dbt-clickhouse's adapter, looking up the relations that a run names, not all of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import agate
from dbt.adapters import base
from dbt.adapters.clickhouse.cache import ReferenceKey
from dbt.adapters.clickhouse.impl import ClickHouseAdapter
from dbt.adapters.clickhouse.relation import ClickHouseRelationType
from dbt.adapters.clickhouse.util import engine_can_atomic_exchange
from dbt_common.exceptions import DbtDatabaseError, DbtRuntimeError

from workbench.dbt_runtime.connections import Connections
from workbench.dbt_runtime.corrections import seeds
from workbench.dbt_runtime.corrections.overflow import build_loss_condition
from workbench.sql.text import Relation, quote_value, select_from

# Past this many lookups, one listing of the whole database is cheaper.
_MAX_LOOKUPS = 8
_LISTING_MACROS = ("list_relations_without_caching", "clickhouse__list_relations_without_caching")
_COLUMN_MACROS = (
    "get_columns_in_relation",
    "clickhouse__get_columns_in_relation",
    "sql_convert_columns_in_relation",
)
_DESCRIBE = """describe table {} settings print_pretty_type_names = 0, describe_compact_output = 1,
    describe_include_subcolumns = 0, describe_include_virtual_columns = 0"""
_PLAIN_TYPES = {
    "View": ClickHouseRelationType.View,
    "Dictionary": ClickHouseRelationType.Dictionary,
}
_LOOKUP = """
    select name, engine, (select any(engine) from system.databases where name = {schema})
    from system.tables
    where database = {schema} and (name = {name} or startsWith(name, {name} || '__'))
    union all
    select name, engine, '' from system.tables
    where engine = 'MaterializedView' and position(create_table_query, {name}) > 0
"""
# dbt's decorator for the methods that templates may call. It has no annotations.
available: Callable[[Any], Any] = base.available


class ClickHouseAdapterOnDemand(ClickHouseAdapter):  # dbt reads the type from this name
    ConnectionManager = Connections
    connections: Any

    def forget_relations(self) -> None:
        """Each call starts from what the warehouse holds now."""
        self.cache.clear()
        self._listed: set[str] = set()
        self._looked_up: list[tuple[str, str]] = []

    def list_relations(self, database: str | None, schema: str) -> list[Any]:
        with self.cache.lock:
            if schema not in self._listed:
                location = self.Relation.create(database="", schema=schema).without_identifier()
                for relation in self.list_relations_without_caching(location):
                    # What was looked up may be half-way through a rebuild on another thread.
                    if not self._is_known(schema, relation.identifier):
                        self.cache.add(relation)
                self._listed.add(schema)
            return self.cache.get_relations(database, schema)

    def get_relation(self, database: str | None, schema: str, identifier: str) -> Any:
        with self.cache.lock:
            if not self._is_known(schema, identifier) and not self._look_up(schema, identifier):
                self.list_relations(database, schema)
            cached = self.cache.relations.get(ReferenceKey(schema, identifier))
            return cached.inner if cached else None

    def get_columns_in_relation(self, relation: Any) -> list[Any]:
        """As the adapter's macro, which costs each table model a context and a slower query."""
        if isinstance(relation, self.Relation) and self._are_stock(_COLUMN_MACROS):
            parts = relation.schema, relation.identifier
            # The macro also answers for a table that is missing, or temporary.
            if all(parts) and not relation.is_temporary:
                with suppress(DbtDatabaseError):
                    rows = self._fetch_rows(_DESCRIBE.format(Relation(*parts)))
                    return [self.Column(name, kind) for name, kind in rows]
        return super().get_columns_in_relation(relation)

    @available
    @classmethod
    def convert_type(cls, agate_table: Any, col_idx: int) -> str:
        return seeds.infer_column_type(agate_table, col_idx)

    @available
    def get_csv_data(self, table: Any) -> str:
        """Python quotes a row's only field if it is empty, and ClickHouse reads `""` as 0."""
        if len(table.columns) == 1 and None in table.columns[0].values():
            rows = [["\\N" if value is None else str(value)] for value in table.columns[0]]
            table = agate.Table(rows, table.column_names, [agate.Text(cast_nulls=False)])
        return super().get_csv_data(table)

    @available
    def validate_seed(self, model: Any, agate_table: Any) -> None:
        seeds.validate_seed(agate_table, model["config"].get("column_types") or {})

    @available
    def seed_fits_table(self, model: Any, agate_table: Any, relation: Any) -> bool:
        column_types = model["config"].get("column_types") or {}
        return seeds.fits_columns(agate_table, column_types, self.get_columns_in_relation(relation))

    @available
    def refuse_overflow(
        self, relation: Any, sql: str, settings: dict[str, Any] | None, keeps_nulls: bool = False
    ) -> None:
        """Raise if inserting the rows of `sql` into `relation` would change a value."""
        selected = self.get_column_schema_from_query(sql, query_settings=settings)
        stored = self.get_columns_in_relation(relation)
        for value, column, source in self._find_losses(
            sql, selected, stored, settings, keeps_nulls
        ):
            raise DbtRuntimeError(
                f"{value} does not fit the {column.dtype} column {column.name} of "
                f"{relation.identifier}. Convert it in the SQL, or widen the column, as with ALTER "
                f"TABLE {relation} MODIFY COLUMN {self.quote(column.name)} {source.data_type}."
            )

    @available
    def refuse_narrowing(self, relation: Any, sql: str, settings: dict[str, Any] | None) -> None:
        """Raise if giving `relation` the column types of `sql` would change a stored value."""
        selected = self.get_column_schema_from_query(sql, query_settings=settings)
        stored = self.get_columns_in_relation(relation)
        for value, column, source in self._find_losses(
            f"select * from {relation}", stored, selected
        ):
            raise DbtRuntimeError(
                f"The stored {value} does not fit the {column.dtype} column {column.name} of "
                f"{relation.identifier}. Cast the column to {source.data_type} in the SQL."
            )

    def _find_losses(
        self,
        sql: str,
        sources: list[Any],
        destinations: list[Any],
        settings: dict[str, Any] | None = None,
        keeps_nulls: bool = False,
    ) -> Iterator[tuple[str, Any, Any]]:
        """A value of `sql` that its destination column cannot hold, that column, and its source."""
        by_name = {column.name: column for column in sources}
        for column in destinations:
            source = by_name.get(column.name)
            if source and (
                is_lost := build_loss_condition(column, source, keeps_nulls=keeps_nulls)
            ):
                text = f"ifNull(toString({self.quote(column.name)}), 'NULL')"
                query = select_from(sql, text, f"WHERE {is_lost} LIMIT 1")
                for (value,) in self._fetch_rows(query, settings=dict(settings or {})):
                    yield value, column, source

    def _fetch_rows(self, sql: str, **options: Any) -> list[Any]:
        return self.connections.get_thread_connection().handle.query(sql, **options).result_set

    def _are_stock(self, macros: tuple[str, ...]) -> bool:
        by_name = self.get_macro_resolver().get_macros_by_name()
        return all(len(by_name[macro]) == 1 for macro in macros)

    def _is_known(self, schema: str, identifier: Any) -> bool:
        return schema in self._listed or any(
            schema == known and (identifier == name or str(identifier).startswith(f"{name}__"))
            for known, name in self._looked_up
        )

    def _look_up(self, schema: str, name: str) -> bool:
        """Cache a relation and dbt's `name__backup` kin, unless the adapter's listing is needed."""
        if (
            not (schema and name)
            or len(self._looked_up) >= _MAX_LOOKUPS
            or self.get_clickhouse_cluster_name()
            or not self._are_stock(_LISTING_MACROS)
        ):
            return False
        rows = self._fetch_rows(_LOOKUP.format(schema=quote_value(schema), name=quote_value(name)))
        if any(engine == "MaterializedView" for _, engine, _ in rows):
            return False
        for identifier, engine, database_engine in rows:
            kind = _PLAIN_TYPES.get(engine, ClickHouseRelationType.Table)
            exchanges = self.supports_atomic_exchange() and engine_can_atomic_exchange(
                database_engine
            )
            relation = self.Relation.create(
                database="",
                schema=schema,
                identifier=identifier,
                type=kind,
                can_exchange=exchanges and kind == ClickHouseRelationType.Table,
            )
            self.cache.add(relation)
        self._looked_up.append((schema, name))
        return True
