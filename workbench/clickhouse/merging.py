"""How each engine merges, and SQL that gives a table's rows as they are after the last merge."""

import re
from typing import TYPE_CHECKING, NamedTuple

from workbench.sql.text import extract_names, quote_name, split_arguments, split_call, unquote

if TYPE_CHECKING:
    from workbench.clickhouse.relations import Column, Table

_NUMBER = re.compile(r"(Nullable\()?(U?Int\d|B?Float|Decimal)")
AGGREGATING_FAMILIES = ("SummingMergeTree", "AggregatingMergeTree", "CoalescingMergeTree")
DEDUPLICATING_FAMILIES = (
    "ReplacingMergeTree",
    "CollapsingMergeTree",
    "VersionedCollapsingMergeTree",
)


class RowSelection(NamedTuple):
    """The columns by which a deduplicating engine chooses among a key's rows, or empty."""

    version: str = ""
    is_deleted: str = ""
    sign: str = ""


def build_merged_select(table: Table) -> str:
    source = f"{table.relation} FINAL" if table.merges_rows else str(table.relation)
    # FINAL merges within each shard, and one key's rows may lie on several.
    across_shards = table.local and not get_row_selection(table).sign
    return (
        build_merged_select_from(table, source)
        if across_shards
        else _build_finalized_select(table, source)
    )


def build_merged_select_from(table: Table, source: str) -> str:
    """The rows of `source`, a table or a query in brackets, merged by this table's engine."""
    if table.family in AGGREGATING_FAMILIES:
        return _build_aggregated_select(table, source)
    if table.family in DEDUPLICATING_FAMILIES:
        return _build_finalized_select(table, f"({_build_deduplicated_select(table, source)})")
    return _build_finalized_select(table, source)


def build_finalized_column(name: str, type_name: str) -> str:
    """A select-list entry that gives a column's value, even if it stores an aggregate state."""
    column = quote_name(name)
    is_state = type_name.startswith("AggregateFunction(")
    return f"finalizeAggregation({column}) AS {column}" if is_state else column


def _build_finalized_select(table: Table, source: str) -> str:
    columns = ", ".join(
        build_finalized_column(column.name, column.type) for column in table.selected_columns
    )
    return f"SELECT {columns} FROM {source}"


def _build_deduplicated_select(table: Table, source: str) -> str:
    """The one row that is kept for each key: the highest version, then the last."""
    key, rule = ", ".join(table.sorting_key) or "''", get_row_selection(table)
    rows = f"SELECT *, rowNumberInAllBlocks() AS _arrival FROM {source}"
    if not rule.sign:
        newest = ", ".join(f"{rank} DESC" for rank in filter(None, (rule.version, "_arrival")))
        kept = f"SELECT * FROM ({rows}) ORDER BY {newest} LIMIT 1 BY {key}"
        return f"SELECT * FROM ({kept}) WHERE NOT {rule.is_deleted}" if rule.is_deleted else kept
    key = ", ".join(filter(None, (key, rule.version)))
    netted = f"SELECT *, sum({rule.sign}) OVER (PARTITION BY {key}) AS _net FROM ({rows})"
    return (
        f"SELECT * FROM ({netted}) WHERE _net > 0 AND {rule.sign} > 0 "
        f"ORDER BY _arrival DESC LIMIT 1 BY {key}"
    )


def get_row_selection(table: Table) -> RowSelection:
    first, second, *_ = *table.family_arguments, "", ""
    if "Collapsing" in (table.family or ""):
        return RowSelection(sign=first, version=second)
    return RowSelection(first, second) if table.family == "ReplacingMergeTree" else RowSelection()


def build_survival_condition(table: Table, columns: dict[str, Column]) -> str:
    """A HAVING condition on merged `columns`, by alias, for the rows that the engine keeps."""
    is_summing = table.family == "SummingMergeTree"
    sums = [alias for alias, column in columns.items() if is_summing and is_summed(table, column)]
    # A summing table deletes a row whose sums are all zero, unless it holds a state or a map.
    if not sums or any("Aggregate" in c.type or "Map." in c.name for c in table.columns):
        return "count() > 0"
    return f"ifNull({' OR '.join(f'{alias} != 0' for alias in sums)}, 1)"


def _build_aggregated_select(table: Table, source: str) -> str:
    # An alias with the column's own name would shadow it inside other aggregates.
    columns = {f"_merged_{n}": column for n, column in enumerate(table.selected_columns)}
    values = {alias: build_merge_expression(table, column) for alias, column in columns.items()}
    inner = ", ".join(f"{value} AS {alias}" for alias, value in values.items())
    outer = ", ".join(f"{alias} AS {quote_name(c.name)}" for alias, c in columns.items())
    return (
        f"SELECT {outer} FROM (SELECT {inner} FROM {source} "
        f"GROUP BY {', '.join(table.sorting_key) or 'tuple()'} "
        f"HAVING {build_survival_condition(table, columns)})"
    )


def build_merge_expression(table: Table, column: Column) -> str:
    """A column's finalized value over the rows of one sorting key."""
    name = quote_name(column.name)
    kind, arguments = split_call(column.type)
    if column.name in map(unquote, table.sorting_key):
        return name
    if kind == "SimpleAggregateFunction":
        return f"{arguments[0]}({name})"
    if kind == "AggregateFunction":
        function = next(argument for argument in arguments if not argument.isdigit())  # a version
        return re.sub(r"^\w+", r"\g<0>Merge", function) + f"({name})"
    if table.family == "CoalescingMergeTree":
        return f"anyLast({name})"
    if table.family != "SummingMergeTree":
        return f"any({name})"
    nest, dot, _ = column.name.partition(".")
    if dot and nest.endswith("Map"):
        parts = [
            quote_name(part.name) for part in table.columns if part.name.startswith(nest + dot)
        ]
        return f"sumMapWithOverflow({', '.join(parts)}).{parts.index(name) + 1}"
    return f"sumWithOverflow({name})" if is_summed(table, column) else f"any({name})"


def is_summed(table: Table, column: Column) -> bool:
    if table.family_arguments:
        listed = table.family_arguments[0].removeprefix("tuple").strip("()[]")
        return column.name in map(unquote, split_arguments(listed))
    keys = " ".join([*table.sorting_key, table.partition_key])
    in_keys = column.name in extract_names(keys)
    return bool(_NUMBER.match(column.type)) and not in_keys
