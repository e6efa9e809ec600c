"""What `load` may do to a table that exists."""

import re

from workbench.clickhouse import relations
from workbench.clickhouse.cluster import count_shards
from workbench.clickhouse.ledger import WRITE_JOURNAL
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import Table
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, mask_sql, quote_value
from workbench.wording import format_verb

_LOCAL_ENGINES = ("Memory", "Log", "TinyLog", "StripeLog", "Join", "Set")
_DEFINITION_KEYWORD = re.compile(
    r" (?:TTL|INDEX|PROJECTION|CONSTRAINT|DEFAULT|MATERIALIZED|ALIAS|EPHEMERAL|CODEC)\b"
)


def get_destination(warehouse: Warehouse, relation: Relation, mode: str) -> Table | None:
    """Return the table if it exists. Raise if it may not be written in `mode`."""
    if not warehouse.fetch_value(f"EXISTS TABLE {relation}"):
        return None
    name = relation.label
    if mode == "create":
        raise WorkbenchError(f"{name} exists. Pass --mode append or --mode replace.")
    table = relations.fetch_table(warehouse, relation)
    if table.engine.endswith(("View", "Dictionary")):
        raise WorkbenchError(f"Cannot {mode} here: the engine of {name} is {table.engine}.")
    if mode == "replace":
        _check_replaceable(warehouse, table)
    elif WRITE_JOURNAL.read_rows(warehouse, "1", f"source = {quote_value(name)}"):
        raise WorkbenchError(
            f"A feed writes {name}, and `load` would store rows that it already holds a second "
            f"time. Use {format_verb('feed replay')}, which stores each once. Nothing was loaded."
        )
    return table


def has_custom_definition(table: Table) -> bool:
    """Whether the table is more than the unsorted MergeTree that `load` creates."""
    return bool(
        table.family != "MergeTree"
        or table.sorting_key
        or table.partition_key
        or _DEFINITION_KEYWORD.search(mask_sql(table.create_query))
    )


def _check_replaceable(warehouse: Warehouse, table: Table) -> None:
    name = table.relation.label
    if table.local or not (table.family or table.engine in _LOCAL_ENGINES):
        raise WorkbenchError(f"Cannot replace here: the engine of {name} is {table.engine}.")
    if count_shards(warehouse, table) > 1:
        raise WorkbenchError(
            f"Cannot replace {name}: it is one shard's part of a table, and the new one would "
            "hold every row on each shard. Load into another table."
        )
    has_fixed_path = table.engine.startswith("Replicated") and "{uuid}" not in table.engine_full
    if has_fixed_path and has_custom_definition(table):
        raise WorkbenchError(
            f"Cannot replace {name} and keep its definition: its Keeper path has no {{uuid}}, so "
            "a second table cannot use it. Truncate it and pass --mode append."
        )
    for view in relations.fetch_materialized_views(warehouse):
        if table.relation in (view.source, view.target):
            role = "feeds" if view.source == table.relation else "is fed by"
            raise WorkbenchError(
                f"{name} {role} the materialized view {view.relation.label}, which replacing it "
                "would leave wrong. Use --mode append, or load into another table."
            )
