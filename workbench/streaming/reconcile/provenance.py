"""What the workbench has seen of where a table's rows came from. ClickHouse keeps no such record.

Tables are known by their UUID, so a note says nothing about one that has been replaced since.
"""

from typing import Literal

from workbench.clickhouse import Warehouse
from workbench.clickhouse.ledger import Ledger
from workbench.sql.text import Relation, quote_value
from workbench.streaming.streams import Layer, fetch_definitions

_FACTS = Ledger("provenance", "state String")
Fact = Literal[
    "follows",  # a layer held no row that its sources lacked; the state is their `identities`
    "built",  # dbt wrote all of a table's rows; the state is its mark
    "landing",  # dbt made a table with no rows, for others to fill; the state is its UUID
]


def record_fact(warehouse: Warehouse, table: Relation, fact: Fact, state: str | None) -> None:
    if state and not warehouse.read_only and not is_recorded(warehouse, table, fact, state):
        # Of rows with the same version, the last one stays.
        _FACTS.write_row(warehouse, {"source": str(table), "writer": fact, "state": state})


def is_recorded(warehouse: Warehouse, table: Relation, fact: Fact, state: str | None) -> bool:
    where = f"source = {quote_value(str(table))} AND writer = {quote_value(fact)}"
    return _FACTS.read_rows(warehouse, "state", where) == [(state,)]


def fetch_uuids(warehouse: Warehouse, *tables: Relation) -> str | None:
    """The tables' UUIDs, if each has one."""
    found = fetch_definitions(warehouse, tables)
    known = all(table in found and found[table].has_identity for table in tables)
    return " ".join(found[table].uuid for table in tables) if known else None


def fetch_layer_uuids(warehouse: Warehouse, layer: Layer) -> str | None:
    """Which tables a layer and its sources are now."""
    return fetch_uuids(warehouse, layer.target, *sorted(layer.sources))


def record_derivation(warehouse: Warehouse, layer: Layer) -> None:
    """The caller holds the write lock, so no table has been swapped since it looked."""
    record_fact(warehouse, layer.target, "follows", fetch_layer_uuids(warehouse, layer))


def is_derived_from_sources(warehouse: Warehouse, layer: Layer) -> bool:
    """Whether all of a layer's rows are known to come from the tables that are its sources now."""
    return is_recorded(warehouse, layer.target, "follows", fetch_layer_uuids(warehouse, layer))


def is_landing(warehouse: Warehouse, table: Relation) -> bool:
    return is_recorded(warehouse, table, "landing", fetch_uuids(warehouse, table))
