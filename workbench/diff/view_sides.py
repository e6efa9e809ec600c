"""The two sides of a comparison: what a layer stores, and what its views would give it."""

import re
from dataclasses import dataclass
from functools import cached_property

from workbench.clickhouse import Warehouse
from workbench.clickhouse.merging import build_merge_expression, build_survival_condition
from workbench.clickhouse.relations import Column, Table, build_relation_filter
from workbench.sql.text import (
    extract_names,
    mask_sql,
    quote_name,
    quote_value,
    split_arguments,
    unquote,
)

_VOLATILE = re.compile(
    r"\b(now\w*|today|yesterday|UTCTimestamp|rand\w*|generate(UUID|ULID|Snow)\w*|hostName|queryID)\(",
    re.IGNORECASE,
)
# Their value depends on the order in which rows arrive, or on chance.
_UNREPEATABLE = re.compile(
    r"AggregateFunction\((\d+, )?(any|first_value|last_value|topK|approx_top|histogram"
    r"|(quantiles?|median)(?!s?Exact)|group\w*Array\w*\(|groupArrayMoving|groupConcat)"
)
_UNORDERED = re.compile(r"AggregateFunction\((\d+, )?group(Uniq)?Array")


@dataclass
class ViewSides:
    warehouse: Warehouse
    table: Table
    queries: list[str]
    scope: str | None = None  # a condition on the table's columns

    @property
    def sums(self) -> bool:
        return self.table.sums_rows

    @cached_property
    def condition(self) -> str:
        """The rows to compare. Those that the table's own TTL may have removed are left out."""
        expiring = [
            f"NOT (({when}) <= now() + 60 AND {where})"
            for when, where in list_expiry_rules(self.table)
        ]
        return " AND ".join([self.scope or "1", *expiring])

    @cached_property
    def keys(self) -> list[str]:
        return [
            key for key in self.table.sorting_key if self._volatile.isdisjoint(extract_names(key))
        ]

    @cached_property
    def columns(self) -> list[Column]:
        """Those whose values a recomputation can be held to."""
        return [
            column
            for column in self.table.columns
            if column.name in self._filled - self._volatile and self._is_repeatable(column)
        ]

    @property
    def excluded_columns(self) -> list[str]:
        return sorted(self._filled - {column.name for column in self.columns})

    def build_stored_select(self) -> str:
        """The stored rows. Sums are left for `merged` to fold."""
        final = " FINAL" if self.table.merges_rows and not self.sums else ""
        names = ", ".join(quote_name(column.name) for column in self._all_columns)
        return f"SELECT {names} FROM {self.table.relation}{final} WHERE {self.condition}"

    def build_recomputed_select(self) -> str:
        """The rows that the views would insert, if all of the source came in at once."""
        inserts = map(self._cast_to_table, self.queries, self._query_types, strict=True)
        return f"SELECT * FROM ({' UNION ALL '.join(inserts)}) WHERE {self.condition}"

    def build_merged_select(self, rows: str, extra: str = "") -> str:
        """Rows as the engine leaves them, with keys named _k0, _k1 and values _v0, _v1."""
        keys = [f"{key} AS _k{n}" for n, key in enumerate(self.keys)]
        values = [f"{value} AS _v{n}" for n, value in enumerate(self.list_value_expressions())]
        sql = f"SELECT {', '.join([*keys, *values, extra or '0 AS _none'])} FROM ({rows})"
        if not self.sums:
            return sql
        aliases = {f"_v{n}": column for n, column in enumerate(self.columns)}
        grouping = ", ".join(f"_k{n}" for n in range(len(keys))) or "tuple()"
        return f"{sql} GROUP BY {grouping} HAVING {build_survival_condition(self.table, aliases)}"

    def list_value_expressions(self) -> list[str]:
        if not self.sums:
            return [
                f"{'finalizeAggregation' if c.is_state else ''}({quote_name(c.name)})"
                for c in self.columns
            ]
        return [
            f"{'arraySort' if _UNORDERED.search(c.type) else ''}"
            f"({build_merge_expression(self.table, c)})"
            for c in self.columns
        ]

    def _is_repeatable(self, column: Column) -> bool:
        if self.table.family == "CoalescingMergeTree":
            return column.name in map(unquote, self.keys)
        arbitrary = self.sums and build_merge_expression(self.table, column).startswith("any(")
        return not arbitrary and not _UNREPEATABLE.search(column.type)

    def _cast_to_table(self, query: str, yields: dict[str, str]) -> str:
        """A view's rows with the table's types, and its defaults for the columns they lack."""
        aliases = {name: f"_given{n}" for n, name in enumerate(yields)}
        given = ", ".join(f"{quote_name(name)} AS {alias}" for name, alias in aliases.items())
        entries = []
        for column in self._all_columns:
            kind = quote_value(column.type)
            value = self._defaults.get(column.name) or f"defaultValueOfTypeName({kind})"
            if alias := aliases.get(column.name):
                loses_nulls = yields[column.name].startswith("Nullable") and "Null" not in kind
                value = (
                    f"if({alias} IS NULL, {value}, CAST(assumeNotNull({alias}), {kind}))"
                    if loses_nulls
                    else alias
                )
            entries.append(f"CAST({value}, {kind}) AS {quote_name(column.name)}")
        return f"SELECT {', '.join(entries)} FROM (SELECT {given} FROM ({query}))"

    @property
    def _all_columns(self) -> list[Column]:
        return [c for c in self.table.columns if c.default_kind not in ("ALIAS", "EPHEMERAL")]

    @cached_property
    def _query_types(self) -> list[dict[str, str]]:
        """Each query's columns and their types."""
        return [self.warehouse.fetch_column_types(query) for query in self.queries]

    @cached_property
    def _filled(self) -> set[str]:
        return set().union(*self._query_types) & {column.name for column in self._all_columns}

    @cached_property
    def _defaults(self) -> dict[str, str]:
        if not any(column.default_kind for column in self._all_columns):
            return {}
        where = build_relation_filter([self.table.relation], "table")
        return dict(
            self.warehouse.fetch_rows(
                f"SELECT name, default_expression FROM system.columns WHERE {where}"
            )
        )

    @cached_property
    def _volatile(self) -> set[str]:
        """Columns such as `now() AS loaded_at`, which no recomputation gives again."""
        names = {name for name, value in self._defaults.items() if _VOLATILE.search(value)}
        return (names - self._filled).union(*map(_find_volatile_aliases, self.queries))


def list_expiry_rules(table: Table) -> list[tuple[str, str]]:
    """When a table's TTL deletes or rolls up a row, and on what condition."""
    rules = split_arguments(table.ttl)
    # What follows a GROUP BY has commas of its own, and ClickHouse lists that rule as it was given.
    last = next((n for n, rule in enumerate(rules) if " GROUP BY " in mask_sql(rule)), len(rules))
    found = []
    for rule in rules[: last + 1]:
        if not re.search(r" (TO DISK|TO VOLUME|RECOMPRESS) ", mask_sql(rule)):
            when, _, where = rule.split(" GROUP BY ")[0].partition(" WHERE ")
            found.append((when, f"({where or 1})"))
    return found


def _find_volatile_aliases(query: str) -> set[str]:
    if not _VOLATILE.search(mask_sql(query)):
        return set()
    import sqlglot

    tree = sqlglot.parse_one(query, read="clickhouse", error_level=sqlglot.ErrorLevel.IGNORE)
    aliases = [
        (node.alias, node.this.sql("clickhouse")) for node in tree.find_all(sqlglot.exp.Alias)
    ]
    found = {name for name, sql in aliases if _VOLATILE.search(sql.replace("CURRENT_", "now("))}
    while more := {name for name, sql in aliases if found.intersection(extract_names(sql))} - found:
        found |= more
    return found
