"""The table comparison: how two sides' rows are combined, identified and judged equal.

The warehouse reads both sides as one table, in which a stored row has `_side` -1 and an expected
row +1, so that equal rows cancel in a sum. `changes` aggregates that table by column, for `diff`,
and `buckets` by key and in bounded memory, for `reconcile`.
"""

import re
from collections.abc import Iterable

_UNHASHABLE = re.compile(r"JSON|Dynamic|Variant")
_ROUNDING = 1e-12
_SUM_ROUNDING = 1e-9
_FLOAT32_SUM_ROUNDING = 1e-4
_CANCELLATION_ULPS = 64


def build_signed_union(stored: str, expected: str) -> str:
    """Both queries must give the same columns in the same order."""
    return " UNION ALL ".join(
        f"SELECT *, toInt8({side}) AS _side FROM ({query})"
        for side, query in ((-1, stored), (1, expected))
    )


def build_hash(expressions: Iterable[tuple[str, str]]) -> str:
    """A 64-bit hash of (SQL, type name) pairs. Inside a tuple, NULL hashes like any other value."""
    values = [f"toString({sql})" if _UNHASHABLE.search(name) else sql for sql, name in expressions]
    return f"cityHash64(tuple({', '.join(values) or 0}))"


def build_floats_differ(left: str, right: str, type_name: str, *, is_engine_sum: bool) -> str:
    """A condition on two Float64 values that holds if they differ by more than rounding.

    An engine's sum is rounded to `type_name` again in each merge. Where its addends cancel, the
    error is relative to them, and the result's lowest set bit reveals their last place.
    """
    magnitude = f"greatest(abs({left}), abs({right}))"
    allowed = f"{_ROUNDING} * {magnitude}"
    if is_engine_sum:
        tolerance = _FLOAT32_SUM_ROUNDING if "Float32" in type_name else _SUM_ROUNDING
        ulp = f"greatest({_build_lowest_bit_sql(left)}, {_build_lowest_bit_sql(right)})"
        cancellation = f"least({tolerance}, {_CANCELLATION_ULPS} * {ulp})"
        allowed = f"greatest({tolerance} * {magnitude}, {cancellation})"
    non_finite = f"NOT isFinite({left} - {right}) AND {left} != {right}"
    both_nan = f"isNaN({left}) AND isNaN({right})"
    return f"(abs({left} - {right}) > {allowed} OR ({non_finite} AND NOT ({both_nan})))"


def _build_lowest_bit_sql(value: str) -> str:
    bits = f"bitOr(reinterpretAsUInt64({value}), {1 << 52})"
    return f"abs({value}) * bitAnd({bits}, toUInt64(bitNot({bits}) + 1)) / {1 << 52}"
