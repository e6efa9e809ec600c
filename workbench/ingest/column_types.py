"""Arrow types to ClickHouse types, and values made to fit a ClickHouse type without loss."""

import re
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from workbench.clickhouse.type_names import Type
from workbench.sql.text import quote_name
from workbench.times.columns import DATE_RANGE, check_dates

_ARROW_TYPES = {
    **{f"Int{bits}": pa.type_for_alias(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UInt{bits}": pa.type_for_alias(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "Float32": pa.float32(),
    "Float64": pa.float64(),
    "Bool": pa.bool_(),
    "String": pa.string(),
    "Date32": pa.date32(),
}
_TYPE_NAMES = {arrow_type: name for name, arrow_type in _ARROW_TYPES.items()} | {
    pa.binary(): "String"
}
_UNITS = ("s", "ms", "us", "ns")
_DATE_RANGES = {
    "Date": (date(1970, 1, 1), date(2149, 6, 6)),
    "DateTime": (date(1970, 1, 1), date(2106, 2, 6)),
}
_EARLIEST_EPOCH = 10**8  # in 1973: a smaller number is in another unit, or no time at all


def to_storable_type(arrow_type: pa.DataType) -> pa.DataType:
    """The nearest type to `kind` that the warehouse has."""
    if pa.types.is_dictionary(arrow_type):
        return to_storable_type(arrow_type.value_type)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return to_storable_type(arrow_type.storage_type)
    name = re.split(r"\W", str(arrow_type))[0].removeprefix("large_").removesuffix("_view")
    match name:
        case "string" | "null" | "time32" | "time64":
            return pa.string()
        case "binary" | "fixed_size_binary":
            return pa.binary()
        case "halffloat":
            return pa.float32()
        case "date64":
            return pa.date32()
        case "duration":
            return pa.int64()
        case "list" | "fixed_size_list":
            return pa.list_(to_storable_type(arrow_type.value_type))
        case "struct":
            return pa.struct([(field.name, to_storable_type(field.type)) for field in arrow_type])
    return arrow_type


def format_type(arrow_type: pa.DataType, nullable: bool) -> str:
    """Raises KeyError for a type that ClickHouse lacks. What is nested may always be null."""
    if pa.types.is_map(arrow_type):
        key = format_type(arrow_type.key_type, False)
        return f"Map({key}, {format_type(arrow_type.item_type, True)})"
    if pa.types.is_list(arrow_type):
        return f"Array({format_type(arrow_type.value_type, True)})"
    if pa.types.is_struct(arrow_type):
        fields = (
            f"{quote_name(field.name)} {format_type(field.type, True)}" for field in arrow_type
        )
        return f"Tuple({', '.join(fields)})"
    if pa.types.is_decimal(arrow_type):
        name = f"Decimal({arrow_type.precision}, {arrow_type.scale})"
    elif pa.types.is_timestamp(arrow_type):
        name = f"DateTime64({3 * _UNITS.index(arrow_type.unit)}, 'UTC')"
    else:
        name = _TYPE_NAMES[arrow_type]
    return f"Nullable({name})" if nullable else name


def choose_decimal_type(whole_digits: int, scale: int) -> pa.DataType:
    """Wide enough for products of such columns, whose overflow ClickHouse may not notice."""
    if scale == 0 and whole_digits <= 18:
        return pa.int64()
    if scale <= 8 and whole_digits + scale <= 19:
        return pa.decimal128(38, scale)
    return pa.decimal256(76, scale)


def _check_range(text: pa.Array, bits: int, signed: bool) -> None:
    minimum = -(2 ** (bits - 1)) if signed else 0
    if not all(minimum <= int(value) < minimum + 2**bits for value in text.drop_null().to_pylist()):
        raise ValueError("the server would wrap it")


def _cast_number(values: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_floating(arrow_type) and not pa.types.is_floating(values.type):
        values = values.cast(pa.string())  # only from text is the result the nearest float
    elif pa.types.is_decimal(arrow_type) and pa.types.is_integer(values.type):
        values = values.cast(pa.decimal128(38, 0))  # or Arrow judges by the type, not the values
    return values.cast(arrow_type)


@dataclass(frozen=True)
class DeclaredType:
    """A type that the user or an existing table has fixed."""

    text: str
    has_default: bool = False

    @cached_property
    def type(self) -> Type:
        return Type.parse(self.text)

    @property
    def nullable(self) -> bool:
        return self.text.removeprefix("LowCardinality(").startswith("Nullable(")

    @property
    def zone(self) -> str:
        return self.type.get_time_zone() or "UTC"

    @cached_property
    def arrow(self) -> pa.DataType | None:
        """None for a type that only the server can check, such as UUID or an Enum."""
        match self.type.name, self.type.arguments:
            case "Decimal", (precision, scale):
                wide = int(precision) > 38
                return (pa.decimal256 if wide else pa.decimal128)(int(precision), int(scale))
            case "DateTime", _:
                return pa.timestamp("s", "UTC")
            case "DateTime64", (precision_digits, *_):
                return pa.timestamp(_UNITS[(int(precision_digits) + 2) // 3], "UTC")
            case "Date", _:
                return pa.date32()
        return _ARROW_TYPES.get(self.type.name)

    def cast_exactly(self, values: pa.Array) -> pa.Array:
        """Raises ValueError if any value would change."""
        if pa.types.is_floating(values.type) and self.type.name.startswith("Float"):
            values = values if self.nullable else values.fill_null(float("nan"))
        if wide := re.fullmatch(r"(U?)Int(128|256)", self.type.name):
            _check_range(values, bits=int(wide[2]), signed=not wide[1])
        can_be_empty = self.type.name == "String" or pa.types.is_nested(values.type)
        if values.null_count and not (self.nullable or self.has_default or can_be_empty):
            raise ValueError("a value is missing")
        if self.arrow is None or values.type == pa.binary():
            return values
        if not pa.types.is_temporal(self.arrow):
            return _cast_number(values, self.arrow)
        if self.type.name.startswith("DateTime"):
            values = self._cast_timestamps(values)
        elif not values.cast(pa.date32()).cast(values.type).equals(values):
            raise ValueError("a time of day would be lost")
        limits = _DATE_RANGES.get(self.type.name, DATE_RANGE)
        return check_dates(values.cast(self.arrow), limits)

    def _cast_timestamps(self, values: pa.Array) -> pa.Array:
        """Whole numbers count the type's own ticks. Times with no zone are in the type's zone."""
        assert self.arrow
        precision_digits = int(self.type.arguments[0]) if self.type.name == "DateTime64" else 0
        tick = 10 ** (-precision_digits % 3)  # in Arrow's units
        if pa.types.is_integer(values.type):
            if (
                pc.min(values).as_py() or _EARLIEST_EPOCH * 10**9
            ) < _EARLIEST_EPOCH * 10**precision_digits:
                raise ValueError("too small for a time")
            return pc.multiply_checked(values, tick).cast(self.arrow)
        if not getattr(values.type, "tz", None):
            values = pc.assume_timezone(values.cast(pa.timestamp(self.arrow.unit)), self.zone)
        ticks = values.cast(self.arrow).cast(pa.int64())
        if tick > 1 and not pc.multiply(pc.divide(ticks, tick), tick).equals(ticks):
            raise ValueError("part of a second would be lost")
        return values
