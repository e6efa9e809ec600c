"""Finds the values of a query that an existing table's narrower column would change."""

import re
from typing import Any

from workbench.sql.text import quote_name, quote_value

_NUMBER = re.compile(r"U?Int\d|B?Float\d|Decimal")
_TIME_ZONE = re.compile(r"\('[^']*'\)|, '[^']*'")


def get_integer_range(dtype: str) -> range | None:
    """The values of a ClickHouse integer type, or None for any other type."""
    if not (match := re.fullmatch(r"(U?)Int(\d+)", dtype)):
        return None
    count = 2 ** int(match[2])
    return range(count) if match[1] else range(-count // 2, count // 2)


def build_loss_condition(stored: Any, selected: Any, *, keeps_nulls: bool) -> str | None:
    """SQL that holds for a value of the column `selected` that `stored` cannot hold.

    None if the two types rule that out. With `keeps_nulls`, the caller makes `stored` Nullable.
    """
    name = quote_name(stored.name)
    conditions = []
    if selected.is_nullable and not (stored.is_nullable or keeps_nulls):
        conditions.append(f"isNull({name})")
    if _may_change_values(stored.dtype, selected.dtype):
        converted = f"CAST(assumeNotNull({name}), {quote_value(stored.dtype)})"
        if selected.is_numeric() and stored.is_float():  # `!=` would compare them as floats.
            converted = f"toDecimal256OrZero(toString({converted}), {selected.numeric_scale})"
        conditions.append(f"{name} = {name} AND {converted} != {name}")  # NaN stays NaN.
    return " OR ".join(conditions) or None


def _may_change_values(*dtypes: str) -> bool:
    limits, values = map(get_integer_range, dtypes)
    if limits and values:
        return not (values[0] in limits and values[-1] in limits)
    stored, selected = (_TIME_ZONE.sub("", dtype) for dtype in dtypes)
    are_numbers = all(map(_NUMBER.match, dtypes))
    are_times = all(dtype.startswith("Date") for dtype in dtypes)
    return stored != selected and (are_numbers or are_times)
