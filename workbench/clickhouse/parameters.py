"""Validate and convert Python values for the driver to bind to `{name:Type}`."""

import ast
import re
from calendar import timegm
from collections import UserString
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import Any

from clickhouse_connect.driver.binding import format_bind_value

from workbench.clickhouse.type_names import split_member
from workbench.errors import WorkbenchError
from workbench.sql.text import mask_sql, split_call
from workbench.times import parse_time

_TIME_TYPE = re.compile(r"(?:(?:Array|Nullable)\(\s*)*(Date(?:32|Time(?:64)?)?)\b")
# ClickHouse may read a number of any other length as a date.
_UNIX_TIMES = range(10**8, 10**10)
_PLACEHOLDER = re.compile(r"\{\s*([A-Za-z_]\w*)\s*:\s*([A-Za-z][^{}]*)\}")
_ALIAS_BITS = {
    "tinyint": 8,
    "smallint": 16,
    "mediumint": 32,
    "int": 32,
    "integer": 32,
    "bigint": 64,
}
_TIME_RANGES = {
    "date": (datetime(1970, 1, 1), datetime(2149, 6, 6, 23, 59, 59)),
    "datetime": (datetime(1970, 1, 1), datetime(2106, 2, 7, 6, 28, 15)),
    **dict.fromkeys(
        ["date32", "datetime64"], (datetime(1900, 1, 1), datetime(2299, 12, 31, 23, 59, 59))
    ),
}
_MAX_FLOAT32 = Decimal("3.4028235e38")


def bind_parameters(sql: str, params: Mapping[str, Any] | None) -> tuple[str, Any]:
    """Return the query and the values that it names, each checked against its type.

    Given other values, the driver would read `%` as a placeholder. It formats a value for one
    type, so a name with a second type becomes a second parameter.
    """
    if not params or "{" not in sql:
        return sql, None
    aliases: dict[tuple[str, str], str] = {}
    values: dict[str, Any] = {}
    pieces, position = [], 0
    for match in _PLACEHOLDER.finditer(mask_sql(sql)):
        name, type_name = match[1], sql[match.start(2) : match.end(2)].strip()
        if name not in params:
            continue
        if (name, type_name) not in aliases:
            alias = aliases[name, type_name] = f"{name}__{len(aliases)}" if name in values else name
            try:
                _check_value(params[name], type_name)
            except ValueError as error:
                raise WorkbenchError(f"Cannot bind {{{name}:{type_name}}}: {error}.") from None
            values[alias] = _to_bindable(params[name], type_name)
        pieces += [sql[position : match.start()], f"{{{aliases[name, type_name]}:{type_name}}}"]
        position = match.end()
    return "".join([*pieces, sql[position:]]), values


def _check_value(value: Any, type_name: str) -> None:
    """Raise ValueError for a value that ClickHouse would wrap, clamp or cut without an error."""
    name, arguments = _split_type(type_name)
    value = _to_python(value)
    if name in ("nullable", "lowcardinality") and arguments:
        if value is not None or name != "nullable":
            _check_value(value, arguments[0])
    elif value is None and name not in ("dynamic", "variant", "json"):
        raise ValueError(f"a missing value needs Nullable({type_name})")
    elif name in ("array", "map", "tuple") and arguments:
        for item, item_type in _pair_with_types(value, name, arguments):
            _check_value(item, item_type)
    elif name in _TIME_RANGES:
        _check_time(value, type_name, *_TIME_RANGES[name])
    elif name != "string":
        with suppress(InvalidOperation):  # the server refuses what is not a number
            _check_number(Decimal(str(value)), type_name)


@lru_cache(maxsize=256)
def _split_type(type_name: str) -> tuple[str, list[str]]:
    """A type's arguments, and its name in lower case with SQL's aliases resolved."""
    name, arguments = split_call(type_name)
    if bits := _ALIAS_BITS.get(name := name.lower()):
        return f"{'u' * ('unsigned' in type_name.lower())}int{bits}", []
    aliases = {"timestamp": "datetime", "numeric": "decimal", "float": "float32", "real": "float32"}
    return aliases.get(name, name), arguments


def _pair_with_types(value: Any, name: str, arguments: list[str]) -> Iterable[tuple[Any, str]]:
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
    if isinstance(value, str) or not isinstance(value, Iterable):
        return ()
    if name == "array":
        return ((item, arguments[0]) for item in value)
    if name == "map" and isinstance(value, Mapping):
        return (each for pair in value.items() for each in zip(pair, arguments, strict=False))
    members = dict(map(split_member, arguments))
    if isinstance(value, Mapping):
        return ((item, members[key]) for key, item in value.items() if key in members)
    return zip(value, (split_member(member)[1] for member in arguments), strict=False)


def _check_number(number: Decimal, type_name: str) -> None:
    name, arguments = _split_type(type_name)
    if match := re.fullmatch(r"(u?)int(\d+)", name):
        bits = int(match[2])
        minimum = 0 if match[1] else -(2 ** (bits - 1))
        if not minimum <= number < minimum + 2**bits:
            raise ValueError(f"{number} is outside {minimum} to {minimum + 2**bits - 1}")
    elif name.startswith("decimal") and number.is_finite():
        has_scale = len(arguments) == (2 if name == "decimal" else 1)
        scale = int(arguments[-1]) if has_scale else 0
        if len(f"{number:f}".partition(".")[2].rstrip("0")) > scale:
            raise ValueError(f"{number} has more than {scale} decimal places")
    elif name == "float32" and number.is_finite() and abs(number) > _MAX_FLOAT32:
        raise ValueError(f"{number} is outside ±{_MAX_FLOAT32}")


def _check_time(value: Any, type_name: str, minimum: datetime, maximum: datetime) -> None:
    if isinstance(value, int) and _split_type(type_name)[0] == "datetime":
        _check_number(Decimal(value), "UInt32")
    elif isinstance(value, date) or re.match(r"\d{4}-\d\d-\d\d", str(value)):
        timestamp = parse_time(str(value))
        if timestamp.tzinfo and "time" in type_name.lower():
            timestamp = timestamp.astimezone(UTC)
        if not minimum <= timestamp.replace(tzinfo=None, microsecond=0) <= maximum:
            raise ValueError(f"{value} is outside {minimum:%Y-%m-%d} to {maximum:%Y-%m-%d}")


def _to_python(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if str(getattr(value, "dtype", "")) == "datetime64[ns]":  # which NumPy would list as integers
        import pandas as pd

        value = pd.to_datetime(value)
    if hasattr(value, "tolist"):  # NumPy's and pandas' arrays and scalars
        return value.tolist()
    return value


def _to_bindable(value: Any, type_name: str) -> Any:
    value = _to_python(value)
    if isinstance(value, list | set | frozenset | range):
        return [_to_bindable(item, type_name) for item in value]
    if isinstance(value, datetime) and (named := _TIME_TYPE.match(type_name)):
        return _to_bindable_time(value, named[1])
    if isinstance(value, Mapping) and re.search(r"\bMap\(", type_name):
        # The driver writes a dict as JSON, and leaves alone only text that is not a str.
        pairs = (
            ":".join(
                format_bind_value(_to_bindable(part, type_name), top_level=False) for part in pair
            )
            for pair in value.items()
        )
        return UserString(f"{{{','.join(pairs)}}}")
    return value


def _to_bindable_time(value: datetime, type_name: str) -> Any:
    if not type_name.startswith("DateTime"):
        return value.date() if value.time() == time() else value  # as a DataFrame holds a Date
    if value.tzinfo is None or (seconds := timegm(value.utctimetuple())) not in _UNIX_TIMES:
        return value
    # The driver writes local time, which is ambiguous when daylight saving time ends.
    nanoseconds = value.microsecond * 1000 + getattr(value, "nanosecond", 0)
    return f"{seconds}.{nanoseconds:09}" if type_name == "DateTime64" else str(seconds)
