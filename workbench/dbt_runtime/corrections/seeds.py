"""Column types that store a seed's values unchanged.

Stock dbt-clickhouse infers Int32, Float32, Date or DateTime whatever the values, and never
Nullable. ClickHouse then wraps, rounds or clamps a value, and stores 0 or 1970 for an empty one.
"""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from dbt.adapters.clickhouse.column import ClickHouseColumn
from dbt.adapters.clickhouse.impl import ClickHouseAdapter
from dbt_common.clients.agate_helper import from_csv
from dbt_common.exceptions import DbtRuntimeError

from workbench.dbt_runtime.corrections.overflow import get_integer_range
from workbench.dbt_runtime.node import Node

_DATE_RANGES = {
    "Date": (date(1970, 1, 1), date(2149, 6, 6)),
    "Date32": (date(1900, 1, 1), date(2299, 12, 31)),
    "DateTime": (date(1970, 1, 1), date(2106, 2, 6)),
    "DateTime64": (date(1900, 1, 1), date(2299, 12, 31)),
}
_WIDER_TYPES = {
    "Int32": ("Int64", "UInt64", "Int128", "Int256", "UInt256"),
    "Float32": ("Float64",),
    "Date": ("Date32",),
    "DateTime": ("DateTime64(6)",),
}


def infer_column_type(table: Any, index: int) -> str:
    """The stock type if it stores the column's values, else the first wider type that does."""
    column, stock_type = table.columns[index], _get_stock_type(table, index)
    if stock_type == "String":  # An empty field is an empty string.
        return stock_type
    values = column.values_without_nulls()
    candidates = [stock_type, *_WIDER_TYPES.get(stock_type, ())]
    if stock_type == "Float32":
        scale = max(
            (-value.as_tuple().exponent for value in values if value.is_finite()), default=0
        )
        candidates += [f"Decimal({digits}, {scale})" for digits in (38, 76) if scale <= digits]
    for name in candidates:
        if (misfit := _find_misfit(name, values)) is None:
            return f"Nullable({name})" if len(values) < len(column) else name
    raise DbtRuntimeError(
        f"No ClickHouse type stores {misfit} in the seed column {column.name!r}. "
        "Change the value, or declare the column as String in `column_types`."
    )


def validate_seed(table: Any, column_types: Mapping[str, str]) -> None:
    """Raise if a value is out of range for its declared type, or for every inferred type."""
    for index, column in enumerate(table.columns):
        if not (declared := column_types.get(column.name)):
            infer_column_type(table, index)
        elif (misfit := _find_misfit(declared, column.values_without_nulls())) is not None:
            raise DbtRuntimeError(
                f"{misfit} in the seed column {column.name!r} is out of range for {declared}. "
                "Declare a wider type in `column_types`."
            )


def fits_columns(table: Any, column_types: Mapping[str, str], stored: Sequence[Any]) -> bool:
    """Whether an existing table with the `stored` columns can hold the seed's values."""
    for existing in stored:
        if existing.name not in table.column_names:
            continue
        index = table.column_names.index(existing.name)
        name = column_types.get(existing.name) or infer_column_type(table, index)
        required, column = ClickHouseColumn(existing.name, name), table.columns[index]
        values = column.values_without_nulls()
        if required.is_nullable and not existing.is_nullable and len(values) < len(column):
            return False
        if existing.dtype != required.dtype:
            values = [_parse_text(value, existing.dtype, exact=True) for value in values]
            if _find_misfit(existing.dtype, values) is not None:
                return False
    return True


def find_corrected_types(seed: Node) -> Iterator[tuple[str, str]]:
    """The name and type of each undeclared column of a seed node that stock dbt stores wrongly."""
    column_types = seed.get_config("column_types", {})
    table = from_csv(seed.seed_path, column_types, delimiter=seed.get_config("delimiter"))
    for index, name in enumerate(table.column_names):
        try:
            inferred = infer_column_type(table, index)
        except DbtRuntimeError:
            inferred = "String"
        if inferred != _get_stock_type(table, index):
            yield name, inferred


def _get_stock_type(table: Any, index: int) -> str:
    name = ClickHouseAdapter.convert_type(table, index)
    return "Int32" if name == "integer" else name


def _find_misfit(type_name: str, values: Sequence[Any]) -> Any:
    """The first of `values` that a column of that type would change, or None."""
    dtype = ClickHouseColumn("", type_name).dtype
    return next((v for v in values if not _fits_type(_parse_text(v, dtype), dtype)), None)


def _parse_text(value: Any, dtype: str, exact: bool = False) -> Any:
    """dbt leaves a declared column as text. Its type may round, unless `exact` is set."""
    if isinstance(value, str):
        with suppress(ValueError, ArithmeticError):
            if dtype.startswith("Date"):
                moment = datetime.fromisoformat(value.strip())
                return moment if exact else moment.date()
            if get_integer_range(dtype) or (exact and dtype.startswith(("Float", "Decimal"))):
                return Decimal(value)
    return value


def _fits_type(value: Any, dtype: str) -> bool:
    """False if ClickHouse would silently change `value`. What it cannot parse, it rejects."""
    family, *arguments = re.split(r"[(), ]+", dtype)
    if isinstance(value, date) and family in _DATE_RANGES:
        first, last = _DATE_RANGES[family]
        if not isinstance(value, datetime):
            return first <= value <= last
        if family in ("Date", "Date32") and value.time() != datetime.min.time():
            return False
        scale = int(arguments[0]) if family == "DateTime64" and arguments else 0
        return first <= value.date() <= last and not value.microsecond % 10 ** max(6 - scale, 0)
    if not isinstance(value, Decimal) or not value.is_finite():
        return True
    if limits := get_integer_range(family):
        return value == int(value) and int(value) in limits
    if family == "Float32":
        # Exactly: a Float32 that prints as 19.99 does not equal 19.99 in a query.
        return abs(value) < 2**127 and struct.unpack("f", struct.pack("f", value))[0] == value
    if family == "Float64":
        return Decimal(repr(float(value))) == value
    if family == "Decimal" and len(arguments) > 2:
        precision, scale = map(int, arguments[:2])
        decimals = f"{value:f}".partition(".")[2].rstrip("0")
        return len(decimals) <= scale and value.adjusted() < precision - scale
    return True
