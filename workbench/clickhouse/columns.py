"""From an Arrow column and its ClickHouse type to the values that it holds.

Arrow alone does not tell: a uint32 may be a DateTime or an IPv4 address, and an int8 an Enum.
"""

import ipaddress
import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from workbench.clickhouse.decimal_math import ArrowValues, to_floats
from workbench.clickhouse.decimals import DecimalArray
from workbench.clickhouse.memory_limit import OBJECT_BYTES, MemoryBudget
from workbench.clickhouse.type_names import Type

_STRING_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)
_decode_signed = partial(int.from_bytes, byteorder="little", signed=True)
_decode_unsigned = partial(int.from_bytes, byteorder="little")
_OBJECT_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Int128": _decode_signed,
    "Int256": _decode_signed,
    "UInt128": _decode_unsigned,
    "UInt256": _decode_unsigned,
    "IPv4": ipaddress.IPv4Address,
    "IPv6": ipaddress.IPv6Address,
    "UUID": lambda value: uuid.UUID(value) if isinstance(value, str) else value,
}
_JSON_TYPES = ("JSON", "Dynamic")


@dataclass(frozen=True)
class ColumnConverter:
    zone: str  # of a DateTime that names none
    floats: bool

    def convert_column(self, values: pa.ChunkedArray, type_: Type, nullable: bool) -> Any:
        """An array for a DataFrame."""
        if (
            type_.name in _OBJECT_CONVERTERS
            or type_.name in _JSON_TYPES
            or pa.types.is_nested(values.type)
        ):
            # An address or a document is far larger as an object than in Arrow.
            MemoryBudget().add_usage(len(values), OBJECT_BYTES * len(values) + 10 * values.nbytes)
            items = (item for chunk in values.chunks for item in self._to_objects(chunk, type_))
            return np.fromiter(items, object, len(values))
        if type_.name.startswith("Enum"):
            numbers, dtype = _get_categories(type_, values.type)
            codes = pc.index_in(values, numbers).fill_null(-1).to_numpy()
            return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        return _to_pandas(self._cast_to_logical_type(values, type_), nullable)

    def _cast_to_logical_type(self, values: ArrowValues, type_: Type) -> ArrowValues:
        """Cast from the wire type to the Arrow type that matches `type_`."""
        arrow_type = values.type
        if type_.name == "DateTime" and pa.types.is_integer(arrow_type):
            zone = _translate_time_zone(type_.get_time_zone() or self.zone)
            return values.cast(pa.int64()).cast(pa.timestamp("s", zone))
        if pa.types.is_timestamp(arrow_type):
            return values.cast(
                pa.timestamp(arrow_type.unit, _translate_time_zone(arrow_type.tz or self.zone))
            )
        if type_.name == "Date" and pa.types.is_integer(arrow_type):
            return values.cast(pa.int32()).cast(pa.date32())
        if type_.name in ("Time", "Time64"):
            unit = "ns" if type_.arguments and int(type_.arguments[0]) > 6 else "us"
            return pa.chunked_array([pa.array(pd.to_timedelta(values.to_pylist()).as_unit(unit))])
        if pa.types.is_decimal(arrow_type) and self.floats:
            return to_floats(values)
        if pa.types.is_fixed_size_binary(arrow_type):
            return _strip_padding(values)
        if pa.types.is_string(arrow_type) and not _is_utf8(values):
            return values.cast(pa.binary())
        return values

    def _to_objects(self, values: pa.Array, type_: Type) -> list[Any]:
        """Python values, with None for NULL."""
        if convert := _OBJECT_CONVERTERS.get(type_.name):
            return [None if item is None else convert(item) for item in values.to_pylist()]
        if type_.name in _JSON_TYPES:
            return [text and _parse_json(text) for text in values.cast(pa.binary()).to_pylist()]
        if pa.types.is_nested(values.type):
            return self._to_containers(values, type_)
        if type_.name.startswith("Enum"):
            return list(map(type_.get_enum_labels().get, values.to_pylist()))
        values = self._cast_to_logical_type(values, type_)
        if pa.types.is_decimal(values.type):
            return DecimalArray(values).to_numpy(na_value=None).tolist()
        return values.to_pylist()

    def _to_containers(self, values: pa.Array, type_: Type) -> list[Any]:
        if pa.types.is_union(values.type):
            members = [
                self._to_objects(values.field(n), Type.parse(field.name))
                for n, field in enumerate(values.type)
            ]
            locations = zip(values.type_codes.to_pylist(), values.offsets.to_pylist(), strict=True)
            return [members[member][offset] for member, offset in locations]
        if pa.types.is_struct(values.type):
            fields = [
                self._to_objects(part, type_.get_member_type(n))
                for n, part in enumerate(values.flatten())
            ]
            rows: list[Any] = list(zip(*fields, strict=True)) if fields else [()] * len(values)
            if names := type_.get_member_names():
                rows = [dict(zip(names, row, strict=True)) for row in rows]
            valid = values.is_valid().to_pylist()
            return [row if present else None for row, present in zip(rows, valid, strict=True)]
        spans = pairwise(values.offsets.to_pylist())
        if pa.types.is_map(values.type):
            keys = self._to_objects(values.keys, type_.get_member_type(0))
            pairs = list(
                zip(keys, self._to_objects(values.items, type_.get_member_type(1)), strict=True)
            )
            return [_build_mapping(pairs[start:end]) for start, end in spans]
        items = self._to_objects(values.values, type_.get_member_type(0))
        return [items[start:end] for start, end in spans]


@lru_cache(maxsize=64)
def _get_categories(enum: Type, arrow_type: pa.DataType) -> tuple[pa.Array, pd.CategoricalDtype]:
    labels = enum.get_enum_labels()
    return pa.array(list(labels), arrow_type), pd.CategoricalDtype(
        list(labels.values()), ordered=True
    )


def _to_pandas(values: pa.ChunkedArray, nullable: bool) -> Any:
    arrow_type = values.type
    if pa.types.is_decimal(arrow_type):
        return DecimalArray(values)
    if pa.types.is_string(arrow_type):
        return _STRING_DTYPE.__from_arrow__(values)
    if pa.types.is_date(arrow_type):
        return _to_writable_numpy(values.cast(pa.timestamp("s")))
    if pa.types.is_timestamp(arrow_type):
        return pd.array(_to_writable_numpy(values), copy=False).view(
            pd.DatetimeTZDtype(arrow_type.unit, arrow_type.tz)
        )
    if nullable and pa.types.is_boolean(arrow_type):
        return pd.BooleanDtype().__from_arrow__(values)
    if nullable and (pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)):
        # Built from a mask, so that 64-bit integers stay exact and a NaN does not become NULL.
        masked = (
            pd.arrays.IntegerArray if pa.types.is_integer(arrow_type) else pd.arrays.FloatingArray
        )
        return masked(_to_writable_numpy(values.fill_null(0)), _to_writable_numpy(values.is_null()))
    return _to_writable_numpy(values)


def _translate_time_zone(name: str) -> str:
    """ClickHouse's name of a time zone as pandas knows it."""
    offset = re.fullmatch(r"Fixed/UTC([+-]\d\d:\d\d):00", name)
    return offset[1] if offset else name.replace("Etc/UTC", "UTC")


def _to_writable_numpy(values: pa.ChunkedArray) -> np.ndarray:
    """A NumPy array that pandas may change. Arrow exposes its buffers as read-only."""
    array = values.to_numpy()
    if not array.flags.writeable and values.num_chunks == 1 and len(array):
        chunk = values.chunk(0)
        array = np.frombuffer(chunk.buffers()[1], array.dtype)[chunk.offset :][: len(array)]
    return np.require(array, requirements="W")


def _is_utf8(values: ArrowValues) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _strip_padding(values: ArrowValues) -> ArrowValues:
    """A FixedString as text, as ClickHouse compares it, unless it holds a hash or the like."""
    text = values.cast(pa.binary()).cast(pa.string(), safe=False)
    if _is_utf8(text):
        text = pc.ascii_rtrim(text, "\0")
        if not pc.any(pc.match_substring_regex(text, r"[\x00-\x1f]")).as_py():
            return text
    return values


def _parse_json(text: bytes) -> Any:
    """Parsed JSON, in which a string that is not UTF-8 is bytes."""
    try:
        return json.loads(text.decode())
    except UnicodeDecodeError:
        return _restore_bytes(json.loads(text.decode(errors="surrogateescape")))


def _restore_bytes(value: Any) -> Any:
    if isinstance(value, dict):
        return {_restore_bytes(key): _restore_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restore_bytes, value))
    if isinstance(value, str) and re.search(r"[\udc80-\udcff]", value):
        return value.encode(errors="surrogateescape")
    return value


def _build_mapping(pairs: list[tuple[Any, Any]]) -> Any:
    """A dict, or the pairs themselves where a dict would lose some or cannot hold the keys."""
    try:
        mapping = dict(pairs)
    except TypeError:
        return pairs
    return mapping if len(mapping) == len(pairs) else pairs
