"""Exact arithmetic on Arrow decimals, with precision that follows the values."""

import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import MAX_PREC, Context, Decimal, InvalidOperation, localcontext
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from workbench.errors import WorkbenchError

type ArrowValues = pa.Array | pa.ChunkedArray | pa.Scalar
DIGITS = 76
EXACT = Context(prec=MAX_PREC)


class DecimalError(WorkbenchError, TypeError):
    """A decimal type cannot hold a value. pandas expects a TypeError for a lossy assignment."""


def _wrap_operator(method: Callable[..., Any], context: Context | None = EXACT) -> Any:
    """Wrap a Decimal operator to run in `context`, and to give a float for a float operand."""

    def apply_operator(self: Decimal, *operands: Any) -> Any:
        if operands and isinstance(operands[0], float):
            return getattr(float(self), method.__name__)(*operands)
        with localcontext(context):
            result = method(self, *(int(x) if isinstance(x, np.integer) else x for x in operands))
        return PlainDecimal(result) if isinstance(result, Decimal) else result

    return apply_operator


class PlainDecimal(Decimal):
    """A Decimal with exact +, - and *, written without an exponent or trailing zeros."""

    __slots__ = ()

    __add__, __radd__ = _wrap_operator(Decimal.__add__), _wrap_operator(Decimal.__radd__)
    __sub__, __rsub__ = _wrap_operator(Decimal.__sub__), _wrap_operator(Decimal.__rsub__)
    __mul__, __rmul__ = _wrap_operator(Decimal.__mul__), _wrap_operator(Decimal.__rmul__)
    __neg__, __pos__ = _wrap_operator(Decimal.__neg__), _wrap_operator(Decimal.__pos__)
    __abs__, __round__ = _wrap_operator(Decimal.__abs__), _wrap_operator(Decimal.__round__)
    __truediv__ = _wrap_operator(Decimal.__truediv__, None)  # a quotient may have no last digit
    __rtruediv__ = _wrap_operator(Decimal.__rtruediv__, None)

    def __str__(self) -> str:
        return f"{self.normalize(EXACT):f}"

    def __repr__(self) -> str:
        return f"Decimal('{self}')"

    def __format__(self, spec: str, /) -> str:  # type: ignore[override]
        return super().__format__(spec) if spec else str(self)

    # NumPy's functions, a histogram's among them, take one of these as a float.
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(
            *map(_as_float, args), **{name: _as_float(item) for name, item in kwargs.items()}
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        number = float if ufunc.nin == 1 else Decimal
        inputs = tuple(number(item) if isinstance(item, Decimal) else item for item in inputs)
        is_exact = ufunc in (np.add, np.subtract, np.multiply)
        with localcontext(EXACT if is_exact else None):
            return getattr(ufunc, method)(*inputs, **kwargs)


def to_floats(values: ArrowValues) -> ArrowValues:
    """The nearest floats, by way of text: Arrow's direct cast can be off in the last digit."""
    return values.cast(pa.string()).cast(pa.float64())


def to_decimals(values: Any) -> ArrowValues:
    """Convert a sequence of numbers to Arrow decimals, at a scale that holds them all."""
    if isinstance(values, pd.Series | pd.Index):
        values = values.array
    if getattr(getattr(values, "dtype", None), "kind", "") in ("i", "u"):
        values = pa.array(values)
    elif isinstance(values, pd.arrays.ArrowExtensionArray):
        values = values.__arrow_array__()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        if pa.types.is_decimal(values.type):
            return values
        if pa.types.is_integer(values.type):
            return values.cast(pa.decimal256(DIGITS, 0))
        values = values.to_pylist()
    numbers = list(map(_to_decimal, values))
    scale = max((-int(number.as_tuple().exponent) for number in numbers if number), default=0)
    scale = max(scale, 0)
    if _count_whole_digits(numbers) + scale > DIGITS:
        raise _make_overflow_error()
    return pa.array(numbers, pa.decimal256(DIGITS, scale))


def to_exact_operand(operand: Any) -> ArrowValues | None:
    """Convert integers and decimals to Arrow decimals. Return None for any other operand."""
    if isinstance(operand, int | np.integer | np.bool_ | Decimal) or operand is pd.NA:
        is_finite = not isinstance(operand, Decimal) or operand.is_finite()
        return to_decimals([operand])[0] if is_finite else None
    if not pd.api.types.is_list_like(operand):
        return None
    if pa.types.is_decimal(getattr(getattr(operand, "dtype", None), "pyarrow_dtype", pa.null())):
        return to_decimals(operand)
    kind = pd.api.types.infer_dtype(operand, skipna=True)
    if kind in ("mixed", "mixed-integer", "unknown-array", "empty"):
        is_exact = all(isinstance(x, int | np.integer | Decimal) or pd.isna(x) for x in operand)
        is_exact &= not pd.api.types.is_float_dtype(operand)
    else:
        is_exact = kind in ("integer", "decimal", "boolean")
    return to_decimals(operand) if is_exact else None


def cast_exactly(values: ArrowValues, arrow_type: pa.DataType) -> ArrowValues:
    """Cast decimals to `arrow_type`. Raise DecimalError if any value would change."""
    if values.type == arrow_type:
        return values
    # Arrow detects lost decimal places, but not every overflow.
    whole_digits = _count_whole_digits(_get_extremes(values))
    if whole_digits <= arrow_type.precision - arrow_type.scale:
        with suppress(pa.ArrowInvalid):
            return values.cast(arrow_type)
    scale = max(_trim_scale(values).type.scale, arrow_type.scale)
    if whole_digits + scale > DIGITS:
        raise _make_overflow_error()
    raise DecimalError(
        f"decimal({arrow_type.precision}, {arrow_type.scale}) cannot hold a value with "
        f"{whole_digits} whole digits and {scale} decimal places. Round the value first, or "
        f'convert the column with .astype("decimal({DIGITS}, {scale})") or .astype(float).'
    )


def widen_to_hold(values: ArrowValues, others: ArrowValues) -> ArrowValues:
    """Return `values` in a type that also holds `others`: their own type if it does."""
    with suppress(DecimalError):
        cast_exactly(others, values.type)
        return values
    scale = max(values.type.scale, _trim_scale(others).type.scale)
    return cast_exactly(values, pa.decimal256(DIGITS, scale))


def widen_for_sum(values: ArrowValues) -> ArrowValues:
    """The same values with enough precision for their sum, which Arrow would silently overflow."""
    max_precision = DIGITS - len(str(len(values)))
    if (values := _trim_precision(values)).type.precision > max_precision:
        values = _trim_precision(_trim_scale(values))
    if values.type.precision > max_precision:
        raise _make_overflow_error()
    return values.cast(pa.decimal256(DIGITS, values.type.scale))


def compute_exactly(function: Callable[..., ArrowValues], *operands: ArrowValues) -> ArrowValues:
    """Call an Arrow compute function on operands whose declared types leave it room."""
    with suppress(pa.ArrowInvalid):
        return function(*map(_trim_precision, operands))
    try:
        return function(*(_trim_precision(_trim_scale(operand)) for operand in operands))
    except pa.ArrowInvalid as error:
        raise _make_overflow_error() if "precision" in str(error) else error from None


def divide_with_remainder(
    dividends: ArrowValues, divisors: ArrowValues
) -> tuple[ArrowValues, ArrowValues]:
    """Floor division and its remainder, as for integers. A zero divisor gives nulls."""
    scale = max(dividends.type.scale, divisors.type.scale)
    operands = (np.array(_to_python(operand), object) for operand in (dividends, divisors))
    pairs = [_floor_divmod(*pair) for pair in np.broadcast(*operands)]
    quotients, remainders = (to_decimals(map(operator.itemgetter(n), pairs)) for n in (0, 1))
    with suppress(DecimalError):
        remainders = cast_exactly(remainders, pa.decimal256(DIGITS, scale))
    return quotients, remainders


def _floor_divmod(
    dividend: Decimal | None, divisor: Decimal | None
) -> tuple[Decimal | None, Decimal | None]:
    if dividend is None or not divisor:
        return None, None
    quotient, remainder = EXACT.divmod(dividend, divisor)  # truncates towards zero
    if remainder and (remainder < 0) != (divisor < 0):
        return EXACT.subtract(quotient, 1), EXACT.add(remainder, divisor)
    return quotient, remainder


def _to_decimal(value: object) -> Decimal | None:
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if pd.isna(value) is True:
        return None
    if isinstance(value, int | np.integer | np.bool_):
        return Decimal(int(value))
    if isinstance(value, Decimal | float | np.floating | str):
        # By way of text, because the float 0.1 stands for the decimal 0.1.
        with suppress(InvalidOperation):
            if (number := Decimal(str(value))).is_finite():
                return number.normalize(EXACT)
    raise DecimalError(
        f"A decimal column cannot hold {value!r}. Convert it with .astype(float) or "
        ".astype(object) first."
    )


def _to_python(values: ArrowValues) -> Any:
    return values.as_py() if isinstance(values, pa.Scalar) else values.to_pylist()


def _get_extremes(values: ArrowValues) -> Iterable[Decimal | None]:
    if isinstance(values, pa.Scalar):
        return [values.as_py()]
    return pc.min_max(values).as_py().values()


def _count_whole_digits(numbers: Iterable[Decimal | None]) -> int:
    return max([0, *(number.adjusted() + 1 for number in numbers if number)])


def _trim_precision(values: ArrowValues) -> ArrowValues:
    """The same values, declared with no more whole digits than the largest has."""
    precision = _count_whole_digits(_get_extremes(values)) + values.type.scale
    return pc.cast(values, pa.decimal256(max(precision, 1), values.type.scale), safe=False)


def _trim_scale(values: ArrowValues) -> ArrowValues:
    """The same values, declared with no more decimal places than they use."""
    for scale in range(values.type.scale):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.decimal256(DIGITS, scale))
    return values


def _make_overflow_error() -> DecimalError:
    return DecimalError(
        f"The exact result could need more than {DIGITS} digits. "
        "Round the columns first, or use .astype(float)."
    )


def _as_float(value: Any) -> Any:
    return float(value) if isinstance(value, Decimal) else value
