"""Tables and views as they were before a write, to restore if it fails or its process dies.

A checkpoint is saved in the warehouse, so that whoever next takes the write lock can restore it.
"""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

from workbench.clickhouse.ddl import (
    create_table,
    create_view,
    drop_table,
    exchange_tables,
    format_system_table,
    rename_tables,
)
from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.ledger import SYNC_INSERT_SETTINGS, Ledger
from workbench.clickhouse.partitions import attach_partitions
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import (
    Table,
    fetch_materialized_views,
    fetch_storage_table,
    fetch_tables,
)
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, quote_value

_NAMES = "Array(String)"
CHECKPOINTS = Ledger(
    "checkpoints",
    f"roots {_NAMES}, layers {_NAMES}, kept {_NAMES}, views {_NAMES}, creates {_NAMES}, "
    f"marks {_NAMES}, remedy String",
)
# These store rows, but have no parts to hard-link.
_ENGINES_COPIED_BY_INSERT = ("Log", "TinyLog", "StripeLog", "Memory", "Join", "EmbeddedRocksDB")
_CANNOT_EXCHANGE = ("NOT_IMPLEMENTED", "UNSUPPORTED_METHOD")


class Scope(StrEnum):
    """What a checkpoint spans. The values are stored in the ledger's `source` column."""

    STREAM = ""  # a whole command's changes to one stream
    NODE = "node"  # one dbt node's writes to one table, and to those that its views fill


@dataclass(eq=False)
class Checkpoint:
    """A materialized view with an inner table stands for that table."""

    warehouse: Warehouse
    roots: list[Relation]  # Taking the lock on one of these restores an abandoned checkpoint.
    layers: list[Relation]  # the tables that the write may change
    views: dict[Relation, str] = field(default_factory=dict)  # the statement that creates each
    kept: list[Relation] = field(default_factory=list)  # the tables that have a copy
    fingerprints: list[str] = field(default_factory=list)  # the roots', if the copies are enough
    remedy: str = ""  # the command that repairs the tables otherwise
    scope: Scope = Scope.STREAM
    saved_as: str = ""

    @property
    def created(self) -> list[Relation]:
        """The tables that did not exist before."""
        return [t for t in self.layers if t not in self.kept] if self.scope is Scope.NODE else []

    def get_copy(self, table: Relation) -> Relation:
        return get_copy_name(table, "saved" if self.scope is Scope.NODE else "kept")

    def copy_table(self, name: Relation, rows: Relation) -> None:
        """Copy the table `rows`. A MergeTree is copied by hard links, which take no time."""
        self._clone_table(self.get_copy(name), rows)
        self.kept.append(name)

    def save(self) -> None:
        lists = {"roots": self.roots, "layers": self.layers, "kept": self.kept, "views": self.views}
        row: dict[str, object] = {name: list(map(str, names)) for name, names in lists.items()}
        row |= {
            "creates": list(self.views.values()),
            "marks": self.fingerprints,
            "remedy": self.remedy,
        }
        self.saved_as = uuid.uuid4().hex
        self._write_row(row | {"version": 0})

    def restore(self, changed: Collection[Relation], keep_replaced_as: str = "") -> list[Relation]:
        """Restore those of `changed` that can be. It may be repeated if it dies part-way.

        With `keep_replaced_as`, each replaced table is renamed with that suffix, not dropped.
        """
        if len(fetch_tables(self.warehouse, map(self.get_copy, self.kept))) < len(self.kept):
            raise WorkbenchError("The copies of the old tables are gone.")
        swapped = [table for table in self.kept if table in changed and table not in self.views]
        created = [table for table in self.created if table in changed]
        for added in fetch_materialized_views(self.warehouse):
            if added.target in (*swapped, *created) and added.relation not in self.views:
                drop_table(self.warehouse, added.relation)
        for table in swapped:
            self._dispose_table(self._swap_back(table), table, keep_replaced_as)
        for table in fetch_tables(self.warehouse, created):
            self._dispose_table(table, table, keep_replaced_as)
        views = [view for view in self.views if view in changed]
        for view in views:
            recreate_view(self.warehouse, view, self.views[view])
            if view in self.kept:
                attach_partitions(self.warehouse, view, self.get_copy(view))
        return swapped + created + views

    def discard(self) -> None:
        if self.saved_as:
            self._write_row({"version": 1})
        for table in self.kept:
            drop_table(self.warehouse, self.get_copy(table))

    def _write_row(self, row: dict[str, object]) -> None:
        CHECKPOINTS.write_row(self.warehouse, row | {"source": self.scope, "writer": self.saved_as})

    def _swap_back(self, table: Relation) -> Relation:
        """Use a second copy, so that the first remains for a retry. Returns the replaced table."""
        warehouse, spare = self.warehouse, get_copy_name(table, "spare")
        self._clone_table(spare, self.get_copy(table))
        create_table(warehouse, table, f"AS {spare}", exist_ok=True)
        try:
            exchange_tables(warehouse, spare, table)
        except QueryError as error:
            if error.name not in _CANNOT_EXCHANGE:
                raise
            drop_table(warehouse, replaced := get_copy_name(table, "replaced"))
            rename_tables(warehouse, {table: replaced, spare: table})
            return replaced
        return spare

    def _dispose_table(self, replaced: Relation, table: Relation, suffix: str) -> None:
        if suffix:
            rename_tables(self.warehouse, {replaced: get_copy_name(table, suffix)})
        else:
            drop_table(self.warehouse, replaced)

    def _clone_table(self, copy: Relation, table: Relation) -> None:
        warehouse = self.warehouse
        drop_table(warehouse, copy)
        try:
            create_table(warehouse, copy, f"AS {table}")
            if fetch_storage_table(warehouse, table).family:
                attach_partitions(warehouse, copy, table)
            else:
                warehouse.run_command(
                    f"INSERT INTO {copy} SELECT * FROM {table}", None, SYNC_INSERT_SETTINGS
                )
        except QueryError:
            drop_table(warehouse, copy)
            raise


def can_copy(table: Table) -> bool:
    """Whether the table itself stores rows that can be read back."""
    return not table.local and bool(table.family or table.engine in _ENGINES_COPIED_BY_INSERT)


def list_open_checkpoints(warehouse: Warehouse) -> list[Checkpoint]:
    """The checkpoints of writes that are running or have died, the latest first."""
    columns = "written_at, roots, layers, kept, views, creates, marks, remedy, source, writer"
    found = []
    for _, *names, creates, marks, remedy, scope, saved_as in sorted(
        CHECKPOINTS.read_rows(warehouse, columns, "version = 0"), reverse=True
    ):
        roots, layers, kept, views = (list(map(Relation.parse, some)) for some in names)
        definitions = dict(zip(views, creates, strict=True))
        found.append(
            Checkpoint(
                warehouse, roots, layers, definitions, kept, marks, remedy, Scope(scope), saved_as
            )
        )
    return found


def get_table_fingerprint(warehouse: Warehouse, table: Relation) -> str | None:
    """A text that changes when a table takes an insert or is replaced, and not when it merges.

    It starts with the table's UUID. Only a MergeTree table that has one has a mark.
    """
    database, name = quote_value(table.database), quote_value(table.name)
    return warehouse.fetch_value(
        "SELECT concat(toString(uuid), ' ', (SELECT toString(sum(cityHash64(*))) FROM ("
        "SELECT shardNum() AS shard, partition_id, max(max_block_number) "
        f"FROM {format_system_table('parts', warehouse.cluster)} "
        f"WHERE database = {database} AND table = {name} AND active GROUP BY shard, partition_id"
        f"))) FROM system.tables WHERE database = {database} AND name = {name} "
        "AND engine LIKE '%MergeTree' AND notEmpty(uuid)"
    )


def get_copy_name(table: Relation, purpose: str = "kept") -> Relation:
    return Relation(table.database, f"{table.name}__workbench_{purpose}")


def recreate_view(warehouse: Warehouse, view: Relation, create: str) -> None:
    if not create.startswith(("CREATE VIEW ", "CREATE MATERIALIZED VIEW ")):
        raise WorkbenchError(f"The saved definition of {view.label} is not that of a view.")
    drop_table(warehouse, view)
    try:
        create_view(warehouse, create)
    except QueryError as error:
        raise WorkbenchError(
            f"The view {view.label} is gone, as it could not be put back: {error} "
            "Fix its model, and run it."
        ) from error
