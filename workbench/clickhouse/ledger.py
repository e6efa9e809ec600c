"""The workbench's metadata tables, through which writers coordinate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.clickhouse.cluster import select_from_all_replicas
from workbench.clickhouse.ddl import build_unsharded_engine, create_database, create_table
from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.queries import Warehouse
from workbench.sql.text import Relation, quote_value

SYNC_INSERT_SETTINGS = {"async_insert": 0}
_MISSING = ("UNKNOWN_TABLE", "UNKNOWN_DATABASE")


def get_metadata_relation(warehouse: Warehouse, name: str) -> Relation:
    """One of the workbench's tables, in the database that the profile chooses for them."""
    return Relation(warehouse.profile().get("workbench_database") or "workbench", name)


@dataclass(frozen=True)
class Ledger:
    """One row for each source table and writer: the one with the highest `version`.

    `written_at` is by the server's clock, the only one that all writers share.
    """

    name: str
    columns: str

    def get_relation(self, warehouse: Warehouse) -> Relation:
        return get_metadata_relation(warehouse, self.name)

    def write_row(self, warehouse: Warehouse, row: Mapping[str, Any]) -> None:
        values = ", ".join(map(quote_value, row.values()))
        sql = f"insert into {self.get_relation(warehouse)} ({', '.join(row)}) select {values}"
        self.run_insert(
            warehouse, lambda: warehouse.run_command(sql, settings=SYNC_INSERT_SETTINGS)
        )

    def run_insert(self, warehouse: Warehouse, insert: Callable[[], None]) -> None:
        """Run `insert`, creating the table and retrying if it is missing."""
        try:
            insert()
        except QueryError as error:
            if error.name not in _MISSING:
                raise
            self._create_table(warehouse)
            insert()

    def build_select(self, warehouse: Warehouse, columns: str, where: str) -> str:
        relation = self.get_relation(warehouse)
        if not warehouse.cluster:
            return f"select {columns} from {relation} final where {where}"
        copies = select_from_all_replicas(warehouse, relation, "*", final=True)
        newest = "order by version desc, written_at desc limit 1 by source, writer"
        return f"select {columns} from (select * from ({copies}) {newest}) where {where}"

    def read_rows(self, warehouse: Warehouse, columns: str, where: str) -> list[tuple[Any, ...]]:
        try:
            return warehouse.fetch_rows(self.build_select(warehouse, columns, where))
        except QueryError as error:
            if error.name in _MISSING:
                return []
            raise

    def _create_table(self, warehouse: Warehouse) -> None:
        relation = self.get_relation(warehouse)
        create_database(warehouse, relation.database)
        definition = f"""(
                source String, writer String, version UInt64, {self.columns},
                written_at DateTime64(3, 'UTC') default now64(3)
            )
            engine = {build_unsharded_engine(warehouse, "ReplacingMergeTree", "version")}
            order by (source, writer)
            settings old_parts_lifetime = 10, replicated_deduplication_window = 0
        """
        create_table(warehouse, relation, definition, exist_ok=True)


# A feed records each batch here before inserting it (streaming/journal.py). The row outlives the
# insert, so `load` can tell which tables a feed writes.
WRITE_JOURNAL = Ledger(
    "write_journal", "turn UInt64, token String, views Array(String), batch String codec(NONE)"
)
