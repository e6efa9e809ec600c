"""Each batch is written down before it is inserted, so that another can finish the insert.

An insert that dies part-way leaves some layers with the batch and some without. Repeating it
under the same deduplication token fills in those without, and leaves the others alone.
"""

import re
import uuid
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from workbench.clickhouse.ddl import alter_table
from workbench.clickhouse.ledger import SYNC_INSERT_SETTINGS, WRITE_JOURNAL
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import fetch_downstream_views, fetch_tables
from workbench.sql.text import Relation, quote_name, quote_value

if TYPE_CHECKING:
    import pyarrow as pa

_VIEWS = (
    "select toString(uuid), database, name from system.tables where engine = 'MaterializedView'"
)
_REPEATABLE = SYNC_INSERT_SETTINGS | {
    "deduplicate_blocks_in_dependent_materialized_views": 1,
    "max_insert_threads": 1,  # tokens number the blocks, so each attempt must cut the same ones
    "max_partitions_per_insert_block": 0,
}


@dataclass
class Journal:
    """One writer's page, for one turn with the lock.

    `fence` is a condition that fails the query unless the caller still holds the lock.
    """

    warehouse: Warehouse
    source: Relation
    writer: str
    turn: int
    fence: str

    def record_batch(self, batch: pa.Table, version: int) -> str:
        """Write the batch down, and give the token to insert it under."""
        import pyarrow as pa

        from workbench.clickhouse.arrow_io import build_insert_body

        token = uuid.uuid4().hex
        views = [row[0] for row in self.warehouse.fetch_rows(_VIEWS)]
        _enable_deduplication(self.warehouse, self.source, frozenset(views))
        packed = bytes(build_insert_body("", batch, compress=True))
        row = self._build_row(version) | {"token": token, "views": views, "batch": packed}
        entry = pa.table({name: [value] for name, value in row.items()})
        relation = WRITE_JOURNAL.get_relation(self.warehouse)
        WRITE_JOURNAL.run_insert(
            self.warehouse,
            lambda: self.warehouse.insert_arrow(relation, entry, SYNC_INSERT_SETTINGS),
        )
        return token

    def insert(self, batch: pa.Table, token: str) -> None:
        """The server checks the fence, as a writer may freeze after any check of its own."""
        types = {row[0]: row[1] for row in self.warehouse.fetch_rows(f"describe {self.source}")}
        # The server itself names a column that the table lacks.
        columns = (f"{quote_name(name)} {types.get(name, 'String')}" for name in batch.column_names)
        select = f"select * from input({quote_value(', '.join(columns))}) where {self.fence}"
        settings = _REPEATABLE | {"insert_deduplication_token": token}
        self.warehouse.insert_arrow(self.source, batch, settings, select)

    def clear(self, version: int) -> None:
        WRITE_JOURNAL.write_row(self.warehouse, self._build_row(version))

    def replay_open_batch(self) -> None:
        """Finish the insert that this page's writer left open, if it left one."""
        import pyarrow as pa

        page = f"source = {quote_value(self.source.label)} and writer = {quote_value(self.writer)}"
        for version, token, views, batch in WRITE_JOURNAL.read_rows(
            self.warehouse,
            "version, token, views, hex(batch)",
            f"{page} and turn = {self.turn} and token != ''",
        ):
            # A view made since then has already caught up from the source, and would count the
            # batch twice. Nobody was told that the batch was stored, so it may be dropped.
            if fetch_tables(self.warehouse, [self.source]) and not self._has_views_besides(views):
                self.insert(pa.ipc.open_stream(bytes.fromhex(batch)).read_all(), token)
            self.clear(version + 1)

    def _has_views_besides(self, known: list[str]) -> bool:
        new = {
            Relation(*row[1:]) for row in self.warehouse.fetch_rows(_VIEWS) if row[0] not in known
        }
        return any(
            view.relation in new for view in fetch_downstream_views(self.warehouse, self.source)
        )

    def _build_row(self, version: int) -> dict[str, object]:
        key = {"source": self.source.label, "writer": self.writer}
        return key | {"version": version, "turn": self.turn}


@lru_cache(maxsize=8)
def _enable_deduplication(warehouse: Warehouse, source: Relation, _views: frozenset[str]) -> None:
    """Make every layer remember tokens, also one whose author did not think of it."""
    layers = fetch_tables(
        warehouse, [source, *(view.target for view in fetch_downstream_views(warehouse, source))]
    )
    for table in fetch_tables(warehouse, [t.local or t.relation for t in layers.values()]).values():
        shared = table.engine.startswith(("Replicated", "Shared"))
        setting = f"{'' if shared else 'non_'}replicated_deduplication_window"
        if table.family and not re.search(rf"\b{setting} = '?[1-9]", table.engine_full):
            # A replicated table also forgets by age, and a batch may stay open for days.
            age = f", {setting}_seconds = {30 * 24 * 3600}" if shared else ""
            alter_table(warehouse, table.relation, f"modify setting {setting} = 1000{age}")
