"""Finds the keys on which a layer's two sides differ, in memory that does not grow with them.

Each row is hashed into one of 65,536 buckets. One pass compares the buckets' checksums, and
only the rows of unequal buckets are then matched one by one.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.clickhouse.merging import get_row_selection
from workbench.diff.comparison import build_floats_differ, build_hash, build_signed_union
from workbench.diff.view_sides import ViewSides
from workbench.sql.text import quote_name, unquote

if TYPE_CHECKING:
    import pandas as pd

# What does not fit, such as a view's own GROUP BY over all of its source, goes to disk.
SPILL_SETTINGS = {
    "max_bytes_before_external_group_by": 128 << 20,
    "max_bytes_before_external_sort": 128 << 20,
    "aggregation_memory_efficient_merge_threads": 1,
}
_MAX_LISTED_IDS = 10_000  # a longer list of numbers would exceed the largest query
_FLOAT = re.compile(r"(?:(?:Nullable|LowCardinality)\(|SimpleAggregateFunction\(\w+, )*B?Float")
Buckets = Collection[int]


@dataclass(frozen=True)
class DifferenceCounts:
    rows: int = 0
    vanished: int = 0  # stored, and no longer in the source
    unexplained: int = 0  # the vanished, and those stored with other values than the source gives


class BucketComparison:
    def __init__(self, sides: ViewSides) -> None:
        self.sides = sides
        self._keys = [f"_k{n}" for n in range(len(sides.keys))]
        # Such an engine keeps one of the rows that it is given for a key.
        self._keeps_one_row = sides.table.merges_rows and not sides.sums

    def find_unequal_buckets(self, buckets: Buckets | None = None) -> dict[int, int]:
        """The buckets that differ, each with a fingerprint of how."""
        if self._keeps_one_row or self._floats:
            how = f"sum(_fingerprint) AS _gap FROM ({self._group_by_key(buckets)})"
        else:
            gap = "sumIf(_hash, _stored) - sumIf(_hash, NOT _stored)"
            how = f"{gap} AS _gap FROM ({self._build_signed_rows(buckets)})"
        found = self._fetch_rows(
            f"SELECT toUInt16(_id) AS _bucket, {how} GROUP BY 1 HAVING _gap != 0"
        )
        return {bucket: gap for bucket, gap in found if buckets is None or bucket in buckets}

    def count_differences(self, buckets: Buckets) -> DifferenceCounts:
        counts = "sum(_rows), sum(_vanished), sum(_vanished + _altered)"
        return DifferenceCounts(
            *self._fetch_rows(f"SELECT {counts} FROM ({self._group_by_key(buckets)})")[0]
        )

    def fetch_differing_keys(self, buckets: Buckets, limit: int = 1000) -> pd.DataFrame:
        """The first keys that differ, each with its problem."""
        names = [f"_k{n} AS {quote_name(unquote(key))}" for n, key in enumerate(self.sides.keys)]
        kinds = ("missing", "doubled", "altered", "vanished")
        words = ", ".join(f"if(_{kind} > 0, '{kind}', '')" for kind in kinds)
        problem = f"arrayStringConcat(arrayFilter(word -> word != '', [{words}]), ', ')"
        entries = [*names, f"replace({problem}, 'vanished', 'not in source') AS _problem"]
        frame = self.sides.warehouse.fetch_frame(
            f"SELECT {', '.join(entries)}, toInt64(_rows) AS _count "
            f"FROM ({self._group_by_key(buckets)}) "
            f"ORDER BY {', '.join(self._keys) or 1} LIMIT {limit}",
            settings=SPILL_SETTINGS,
        )
        return frame.rename(columns={"_problem": "problem", "_count": "differing_rows"})

    def build_difference_filter(self, buckets: Buckets) -> str:
        """A condition on the table's columns that holds for every row that differs."""
        differing = (
            self._group_by_key(buckets) if self._keeps_one_row else self._group_by_row(buckets)
        )
        listing = f"SELECT DISTINCT _id FROM ({differing}) LIMIT {_MAX_LISTED_IDS + 1}"
        ids = [row[0] for row in self._fetch_rows(listing)]
        identity = self._build_row_id(self.sides.keys, self.sides.list_value_expressions())
        if len(ids) > _MAX_LISTED_IDS:
            return _build_bucket_filter(identity, buckets)
        return f"{identity} IN ({', '.join(map(str, ids)) or 'NULL'})"

    def _fetch_rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.sides.warehouse.fetch_rows(sql, settings=SPILL_SETTINGS)

    @cached_property
    def _types(self) -> dict[str, str]:
        return self.sides.warehouse.fetch_column_types(
            self.sides.build_merged_select(self.sides.build_stored_select())
        )

    @cached_property
    def _floats(self) -> list[str]:
        """Values that depend a little on the order in which they were added up."""
        values = [name for name in self._types if name.startswith("_v")]
        return [name for name in values if self.sides.sums and "Float" in self._types[name]]

    def _hash_values(self, expressions: dict[str, str]) -> str:
        return build_hash((sql, self._types[name]) for name, sql in expressions.items())

    def _build_row_id(self, keys: list[str], values: list[str]) -> str:
        """What a row is known by: its key where rows merge, otherwise all of it."""
        if self.sides.table.merges_rows:
            return self._hash_values(dict(zip(self._keys, keys, strict=True)))
        return self._hash_values({f"_v{n}": value for n, value in enumerate(values)})

    def _build_signed_rows(self, buckets: Buckets | None) -> str:
        sides = self.sides
        values = [f"_v{n}" for n in range(len(sides.columns))]
        identity = self._build_row_id(self._keys, values)
        exact = {name: name for name in [*self._keys, *values] if name not in self._floats}
        # Digits are all that floats inside arrays, maps and tuples have in common.
        floats = [
            f"[ifNull(toFloat64({name}), nan)]"
            if _FLOAT.match(self._types[name])
            else f"arrayMap(toFloat64OrZero, extractAll(toString({name}), '[-+.e0-9]+'))"
            for name in self._floats
        ]
        entries = [
            *self._keys,
            f"{identity} AS _id",
            f"{self._hash_values(exact) if sides.table.merges_rows else '_id'} AS _hash",
            f"arrayConcat({', '.join(['emptyArrayFloat64()', *floats])}) AS _floats",
            *(["_version", "_sign"] if self._keeps_one_row else []),
        ]
        # Filtering before the merge spares it the other buckets' keys.
        in_buckets = _build_bucket_filter(
            self._build_row_id(sides.keys, sides.list_value_expressions()), buckets
        )
        ranks = self._build_rank_columns()
        stored, expected = (
            f"SELECT {', '.join(entries)} FROM "
            f"({sides.build_merged_select(f'SELECT * FROM ({rows}) WHERE {in_buckets}', ranks)})"
            for rows in (sides.build_stored_select(), sides.build_recomputed_select())
        )
        return f"SELECT *, _side < 0 AS _stored FROM ({build_signed_union(stored, expected)})"

    def _build_rank_columns(self) -> str:
        """Which of a key's rows wins, and whether that leaves a row at all."""
        if not self._keeps_one_row:
            return ""
        rule = get_row_selection(self.sides.table)
        is_ranked = rule.version and unquote(rule.version) not in self.sides.excluded_columns
        version = rule.version if is_ranked and not rule.sign else 0
        sign = rule.sign or f"1 - {rule.is_deleted or 0}"
        return f"{version} AS _version, toInt64({sign}) AS _sign"

    def _group_by_row(self, buckets: Buckets | None) -> str:
        """How often each side has each distinct row."""
        types = " ".join(self._types[name] for name in self._floats)
        apart = build_floats_differ("a", "b", types, is_engine_sum=True)
        ours, theirs = "anyIf(_floats, _stored)", "anyIf(_floats, NOT _stored)"
        drift = (
            f"length({ours}) != length({theirs}) OR arrayExists((a, b) -> {apart}, "
            f"{ours}, arrayResize({theirs}, length({ours})))"
        )
        entries = [
            *self._keys,
            "_id, _hash, toInt64(countIf(_stored)) AS _actual",
            "toInt64(count()) - _actual AS _expected",
            f"_actual AND _expected AND ({drift}) AS _drift" if self._floats else "0 AS _drift",
            f"cityHash64({ours}) AS _float_hash" if self._floats else "0 AS _float_hash",
        ]
        if self._keeps_one_row:
            entries.append("any(_version) AS _rank, sumIf(_sign, NOT _stored) AS _net")
        return (
            f"SELECT {', '.join(entries)} FROM ({self._build_signed_rows(buckets)}) "
            f"GROUP BY {', '.join([*self._keys, '_id', '_hash'])}"
            + ("" if self._keeps_one_row else " HAVING _actual != _expected OR _drift")
        )

    def _group_by_key(self, buckets: Buckets | None) -> str:
        """For each key that differs, how many rows are missing, doubled, altered or vanished."""
        if self._keeps_one_row:
            collapses = get_row_selection(self.sides.table).sign
            due = "sum(_net) > 0" if collapses else "maxIf((_rank, _net), _expected > 0).2 > 0"
            wins = (
                "max(_actual AND _expected) "
                "AND maxIf(_rank, _actual > 0) = maxIf(_rank, _expected > 0)"
            )
            counts = [
                f"toInt64({due} AND NOT ({wins})) AS _absent",
                f"toInt64(max(_actual) AND NOT ({due} AND {wins})) AS _surplus, 0 AS _doubled",
            ]
        else:
            counts = [
                "sum(greatest(_expected - _actual, 0) + _drift) AS _absent",
                "sum(if(_expected = 0, _actual, _drift)) AS _surplus",
                "sumIf(_actual - _expected, _actual > _expected AND _expected > 0) AS _doubled",
            ]
        entries = [
            *self._keys,
            *counts,
            "least(_absent, _surplus) AS _altered, _absent - _altered AS _missing",
            "_surplus - _altered AS _vanished, _absent + _vanished + _doubled AS _rows",
            "any(_id) AS _first",
            "sum(cityHash64(_hash, _actual, _expected, _float_hash)) AS _fingerprint",
        ]
        return (
            f"SELECT *, _first AS _id FROM (SELECT {', '.join(entries)} "
            f"FROM ({self._group_by_row(buckets)}) GROUP BY {', '.join(self._keys) or 'tuple()'} "
            "HAVING _rows > 0)"
        )


def _build_bucket_filter(identity: str, buckets: Buckets | None) -> str:
    if buckets is None or len(buckets) > _MAX_LISTED_IDS:
        return "1"
    return f"toUInt16({identity}) IN ({', '.join(map(str, buckets)) or 'NULL'})"
