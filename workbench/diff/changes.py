"""Counts the rows and columns that differ between two sides.

Summed by key, a column's hashes cancel if it is unchanged, and its values leave the size of the
change. So one pass keeps a few numbers for each key, and no rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from workbench.clickhouse import Warehouse
from workbench.diff.alignment import Pair
from workbench.diff.comparison import build_floats_differ, build_hash, build_signed_union
from workbench.diff.sides import Sides

EXAMPLES = 5
_MAX_NARROW_COLUMNS = 100  # Above this, the query exceeds ClickHouse's default size limits.
_WIDE_SETTINGS = {"max_ast_elements": 10**7, "max_expanded_ast_elements": 10**8}


@dataclass(frozen=True)
class Movement:
    rows: int
    example: int
    total: Any = None
    largest: Any = None


@dataclass(frozen=True, eq=False)
class Counts:
    example_ids: dict[int, str]  # "added", "removed" or "changed", by the id of a match
    movements: dict[str, Movement]
    rows_before: int
    rows_after: int
    added: int
    removed: int
    changed: int
    rounded: int  # rows whose only differences are floats' last digits
    repeated_keys: int


class ChangeSummary:
    def __init__(
        self, warehouse: Warehouse, sides: Sides, pairs: list[Pair], key: list[str]
    ) -> None:
        self._warehouse, self._sides = warehouse, sides
        self._is_wide = len(pairs) > _MAX_NARROW_COLUMNS
        self._settings = sides.settings | (_WIDE_SETTINGS if self._is_wide else {})
        self._pairs = {f"_diff{n}": pair for n, pair in enumerate(pairs)}
        # With no key a row is known by all of its values, and so is only ever added or removed.
        self._keys = [c for c, pair in self._pairs.items() if pair.name in key or not key]
        self._values = {c: pair for c, pair in self._pairs.items() if c not in self._keys}
        by_type: dict[object, list[str]] = {}
        for c, pair in self._values.items():
            types = sides.before.declared[pair.name], sides.after.declared[pair.name]
            by_type.setdefault(pair.measure and types, []).append(c)
        self._groups = {f"_group{n}": columns for n, columns in enumerate(by_type.values())}

    def count_changes(self) -> Counts:
        counts = self._fetch_counts(self._build_signed_rows(repeats=False))
        if not (counts.repeated_keys and self._values):
            return replace(counts, repeated_keys=0)
        return replace(
            self._fetch_counts(self._build_signed_rows(repeats=True)),
            rows_before=counts.rows_before,
            rows_after=counts.rows_after,
            repeated_keys=counts.repeated_keys,
        )

    def fetch_examples(self, counts: Counts) -> pd.DataFrame:
        """Rows labelled added, removed, before and after. Each changed column has one pair."""
        kinds = counts.example_ids | {m.example: "changed" for m in counts.movements.values()}
        names = [pair.name for pair in self._pairs.values()]
        if not kinds:
            return pd.DataFrame(columns=names)
        labels = {"added": {1: "added"}, "removed": {-1: "removed"}}
        frame = self._warehouse.fetch_frame(
            f"SELECT _id, _side, {', '.join(self._pairs)} "
            f"FROM ({self._build_signed_rows(bool(counts.repeated_keys))}) "
            f"WHERE _id IN ({', '.join(map(str, kinds))}) "
            f"ORDER BY {', '.join(self._keys)}, _id, _side LIMIT 1 BY _id, _side",
            settings=self._settings,
        )
        index = [
            labels.get(kinds[match], {-1: "before", 1: "after"}).get(side)
            for match, side in zip(frame.pop("_id"), frame.pop("_side"), strict=True)
        ]
        frame = frame.set_axis(names, axis=1).set_axis(index)
        return frame[frame.index.notna()]

    def _build_signed_rows(self, repeats: bool) -> str:
        """Both sides' rows. Those that are to be compared with each other share an `_id`."""
        before = ", ".join(f"{pair.before} AS {c}" for c, pair in self._pairs.items())
        after = ", ".join(f"{pair.after} AS {c}" for c, pair in self._pairs.items())
        rows = build_signed_union(
            f"SELECT {before} FROM ({self._sides.before.sql})",
            f"SELECT {after} FROM ({self._sides.after.sql})",
        )
        columns, keys = ", ".join(self._pairs), ", ".join(self._keys)
        if not repeats:
            return f"SELECT _side, {columns}, {_hash_columns(*self._keys)} AS _id FROM ({rows})"
        # Equal rows cancel. What is left of a key is paired off in the order of its values.
        net = f"SELECT {columns}, sum(_side) AS _net FROM ({rows}) GROUP BY ALL HAVING _net != 0"
        left = (
            f"SELECT {columns}, toInt8(sign(_net)) AS _side FROM ({net}) "
            "ARRAY JOIN range(abs(_net)) AS _copy"
        )
        position = f"row_number() OVER (PARTITION BY {keys}, _side ORDER BY {columns})"
        return (
            f"SELECT _side, {columns}, {_hash_columns(*self._keys, position)} AS _id FROM ({left})"
        )

    def _group_by_id(self, rows: str) -> str:
        """For each `_id`: its rows on each side, and for each column whether and how it moved.

        The columns of one type share arrays, because the time that ClickHouse takes to plan a
        query grows with the square of its columns.
        """
        sums, flags = ["_id, count() AS _n, sum(_side) AS _gain"], ["*"]
        for group, columns in self._groups.items():
            pair = self._values[columns[0]]
            arrays = {"hash": f"_side * {_hash_columns('{0}')}"}
            is_moved, parameters = "hash != 0", ["hash"]
            value = "assumeNotNull({0})"  # Meaningful where `count` is 2.
            if pair.measure:
                arrays["count"] = "isNotNull({0})"
            if pair.measure == "float":
                arrays |= {"old": f"if(_side < 0, {value}, 0)", "new": f"if(_side > 0, {value}, 0)"}
                type_name = self._sides.before.declared[pair.name]
                is_sum = self._sides.table.sums_rows
                differ = build_floats_differ("old", "new", type_name, is_engine_sum=is_sum)
                is_moved, parameters = f"hash != 0 AND (count != 2 OR {differ})", list(arrays)
                flags.append(f"{_map_arrays(group, 'new - old', 'old', 'new')} AS {group}_delta")
            elif pair.measure:
                # A difference of 64-bit integers may not fit in 64 bits.
                sign = "toInt128(_side)" if pair.measure == "integer" else "_side"
                arrays["delta"] = f"{sign} * {value}"
            sums += [
                f"{self._sum_each(map(template.format, columns))} AS {group}_{name}"
                for name, template in arrays.items()
            ]
            flags.append(f"{_map_arrays(group, is_moved, *parameters)} AS {group}_moved")
        any_moved, any_differs = (
            " OR ".join(["0", *(f"arrayExists(x -> x != 0, {g}_{name})" for g in self._groups)])
            for name in ("moved", "hash")
        )
        grouped = f"SELECT {', '.join(sums)} FROM ({rows}) GROUP BY _id"
        return (
            f"SELECT *, _n = 2 AND _gain = 0 AND ({any_moved}) AS _changed, "
            f"_n = 2 AND _gain = 0 AND ({any_differs}) AS _differs "
            f"FROM (SELECT {', '.join(flags)} FROM ({grouped}))"
        )

    def _sum_each(self, values: Iterable[str]) -> str:
        """An array of sums. sumForEach is quicker to plan, and three times slower per row."""
        if self._is_wide:
            return f"sumForEach([{', '.join(values)}])"
        return f"[{', '.join(f'sum({value})' for value in values)}]"

    def _fetch_counts(self, rows: str) -> Counts:
        totals = [
            "sum(intDiv(_n - _gain, 2)), sum(intDiv(_n + _gain, 2))",
            "sum(greatest(_gain, 0)), sum(greatest(-_gain, 0)), countIf(_changed)",
            "countIf(_differs AND NOT _changed), countIf(_n + abs(_gain) > 2)",
        ]
        kinds = {"added": "_gain > 0", "removed": "_gain < 0", "changed": "_changed"}
        samples = [f"groupArraySortedIf({EXAMPLES})(_id, {test})" for test in kinds.values()]
        movements = [
            _build_movements(group, self._values[columns[0]].measure)
            for group, columns in self._groups.items()
        ]
        entries = [f"({', '.join(totals)})", f"[{', '.join(samples)}]", *movements]
        [(numbers, ids, *moved)] = self._warehouse.fetch_rows(
            f"SELECT {', '.join(entries)} FROM ({self._group_by_id(rows)})",
            settings=self._settings,
        )
        examples = {match: kind for kind, some in zip(kinds, ids, strict=True) for match in some}
        by_column = {
            self._values[column].name: Movement(*facts)
            for columns, arrays in zip(self._groups.values(), moved, strict=True)
            for column, *facts in zip(columns, *arrays, strict=False)  # empty if no row changed
            if facts[0]
        }
        return Counts(examples, by_column, *numbers)


def _hash_columns(*names: str) -> str:
    return build_hash((name, "") for name in names)  # `align_columns` has made each hashable.


def _map_arrays(group: str, expression: str, *names: str) -> str:
    arrays = ", ".join(f"{group}_{name}" for name in names)
    return f"arrayMap(({', '.join(names)}) -> {expression}, {arrays})"


def _build_movements(group: str, measure: str | None) -> str:
    """A tuple of arrays, with one array for each field of `Movement`."""
    calls = [
        ("sum", f"{group}_moved"),
        ("minIf", f"{_map_arrays(group, '_id', 'moved')}, {group}_moved"),
    ]
    if measure:
        has_size = "moved AND count = 2" + (" AND isFinite(delta)" if measure == "float" else "")
        sized = _map_arrays(group, has_size, "moved", "count", "delta")
        calls += [
            ("sumOrNullIf", f"{group}_delta, {sized}"),
            (
                "argMaxOrNullIf",
                f"{group}_delta, {_map_arrays(group, 'abs(delta)', 'delta')}, {sized}",
            ),
        ]
    return f"({', '.join(f'{name}ForEachIf({arguments}, _changed)' for name, arguments in calls)})"
