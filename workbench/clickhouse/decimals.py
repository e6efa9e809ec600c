"""Exact decimal columns that print as plain numbers and work in ordinary pandas.

pandas' own Arrow decimals print as 2.0E-7, and refuse arithmetic whose declared precision could
pass 76 digits. Here precision follows the values. What can be exact is; the rest gives floats.
"""

import builtins
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.arrays import ArrowExtensionArray

from workbench.clickhouse.decimal_math import (
    DIGITS,
    EXACT,
    ArrowValues,
    DecimalError,
    PlainDecimal,
    cast_exactly,
    compute_exactly,
    divide_with_remainder,
    to_decimals,
    to_exact_operand,
    to_floats,
    widen_for_sum,
    widen_to_hold,
)
from workbench.clickhouse.pandas_hooks import install_pandas_hooks

_COMPARISONS = {
    operator.eq: "equal",
    operator.ne: "not_equal",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
}
_ARITHMETIC = {"add": pc.add, "sub": pc.subtract, "mul": pc.multiply}
_DIVISIONS = ("floordiv", "mod")
_EXACT_REDUCTIONS = {"sum", "min", "max", "first", "last"}
_ACCUMULATORS: dict[str, Callable[[Any, Any], Any]] = {
    "cumsum": EXACT.add,
    "cumprod": EXACT.multiply,
    "cummin": min,
    "cummax": max,
}


@pd.api.extensions.register_extension_dtype
class DecimalDtype(pd.api.extensions.ExtensionDtype):
    # Not an ArrowDtype: `describe` fails on those when they hold decimals.
    type = Decimal
    na_value = pd.NA
    numpy_dtype = np.dtype(object)
    _is_numeric = True
    _metadata = ("pyarrow_dtype",)

    def __init__(self, pyarrow_dtype: pa.DataType) -> None:
        self.pyarrow_dtype = pyarrow_dtype

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"decimal({self.pyarrow_dtype.precision}, {self.pyarrow_dtype.scale})"

    @classmethod
    def construct_from_string(cls, string: str) -> DecimalDtype:
        if not isinstance(string, str):
            raise TypeError(f"'construct_from_string' expects a string, got {type(string)}")
        if not (match := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", string)):
            raise TypeError(f"Cannot construct a 'DecimalDtype' from '{string}'")
        precision, scale = map(int, match.groups())
        return cls((pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale))

    def construct_array_type(self) -> builtins.type[DecimalArray]:
        return DecimalArray

    def __from_arrow__(self, values: ArrowValues) -> DecimalArray:
        return DecimalArray._from_sequence(values, dtype=self)

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        if all(dtype == self for dtype in dtypes):
            return self
        if all(isinstance(dtype, DecimalDtype) or dtype.kind in "iu" for dtype in dtypes):
            scale = max(dtype.pyarrow_dtype.scale for dtype in dtypes if dtype.kind not in "iu")
            return DecimalDtype(pa.decimal256(DIGITS, scale))
        numeric = all(isinstance(dtype, DecimalDtype) or dtype.kind in "iuf" for dtype in dtypes)
        return np.dtype(float) if numeric else None


class DecimalArray(ArrowExtensionArray):
    def __init__(self, values: ArrowValues) -> None:
        super().__init__(values)
        if pa.types.is_decimal(values.type):
            self._dtype = DecimalDtype(values.type)

    def _from_pyarrow_array(self, values: ArrowValues) -> Any:
        return (DecimalArray if pa.types.is_decimal(values.type) else ArrowExtensionArray)(values)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Any:
        if isinstance(dtype, pd.ArrowDtype):  # as groupby's count asks of any Arrow array
            return ArrowExtensionArray._from_sequence(scalars, dtype=dtype)
        values = to_decimals(scalars)
        if dtype is not None:
            values = cast_exactly(values, pd.api.types.pandas_dtype(dtype).pyarrow_dtype)
        return cls(values)

    @classmethod
    def _from_sequence_of_strings(cls, strings: Any, *, dtype: Any, copy: bool = False) -> Any:
        return cls._from_sequence(strings, dtype=dtype)

    def _cast_pointwise_result(self, values: Any) -> Any:
        if (decimals := _infer_decimals(values)) is None:
            return pd.Series(list(values)).array if len(values) else self[:0].copy()
        return DecimalArray(decimals)._cast_if_exact(self._pa_array.type)

    def _validate_setitem_value(self, value: Any) -> Any:
        """An assignment cannot change the dtype, so it refuses a value that would be rounded."""
        values = cast_exactly(_to_decimal_array(value), self._pa_array.type)
        return values if pd.api.types.is_list_like(value) else values[0]

    def _widen_for(self, value: Any) -> DecimalArray:
        return DecimalArray(widen_to_hold(self._pa_array, _to_decimal_array(value)))

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True) -> Any:
        widened = self._widen_for(value) if self._hasna and not isinstance(value, dict) else self
        return ArrowExtensionArray.fillna(widened, value, limit, copy)

    def _where(self, mask: Any, value: Any) -> Any:
        replacements = value[~mask] if pd.api.types.is_list_like(value) else value
        result = self._widen_for(replacements)
        result[~mask] = replacements
        return result

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> DecimalArray:
        """Round half to even. 9.99 may become 10, which needs another whole digit."""
        widened = self._pa_array.cast(pa.decimal256(DIGITS, self._pa_array.type.scale))
        try:
            rounded = pc.round(widened, ndigits=decimals)
        except pa.ArrowInvalid:
            rounded = to_decimals(x if x is pd.NA else round(x, decimals) for x in self)
        return DecimalArray(rounded)._cast_if_exact(self._pa_array.type)

    def _cast_if_exact(self, arrow_type: pa.DataType) -> DecimalArray:
        with suppress(DecimalError):
            return DecimalArray(cast_exactly(self._pa_array, arrow_type))
        return self

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pd.api.types.pandas_dtype(dtype)
        if dtype.kind in "iu" and not isinstance(dtype, np.dtype):  # pandas would go through floats
            return pd.array([x if x is pd.NA else int(x) for x in self], dtype)
        if isinstance(dtype, pd.StringDtype):  # Arrow would write 2E-7
            return pd.array([x if x is pd.NA else str(x) for x in self], dtype)
        return super().astype(dtype, copy)

    def __invert__(self) -> Any:
        raise TypeError("bad operand type for unary ~: a decimal column")

    def interpolate(self, **kwargs: Any) -> Any:
        return pd.array(self._to_floats()).interpolate(**kwargs)

    def __getitem__(self, item: Any) -> Any:
        return _to_plain_decimal(super().__getitem__(item))

    def __iter__(self) -> Iterator[Any]:
        for text in self._pa_array.cast(pa.string()).to_pylist():
            yield pd.NA if text is None else PlainDecimal(text)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy, and the libraries built on it, can only work with floats."""
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        return self.to_numpy(float if dtype is None else dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # NumPy has no loops for decimals. Operators reach the exact methods below.
        if (
            ufunc.nin == 1
            and method == "__call__"
            and ufunc not in (np.abs, np.negative, np.positive)
        ):
            return ufunc(self._to_floats(), **kwargs)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def to_numpy(
        self, dtype: Any = None, copy: bool = False, na_value: Any = pd.api.extensions.no_default
    ) -> Any:
        if dtype is not None and np.dtype(dtype).kind == "f":
            values = self._to_floats().astype(dtype, copy=False)
        else:
            values = np.fromiter(self, object, len(self))
        if na_value is not pd.api.extensions.no_default:
            values[self.isna()] = na_value
        return values if dtype is None else values.astype(dtype, copy=False)

    def isin(self, values: Any) -> np.ndarray:
        members = {Decimal(str(item)) if isinstance(item, float) else item for item in values}
        return np.fromiter((item in members for item in self), bool, len(self))

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        # pandas asks only for the rows that it shows, so these line up at the point.
        scale = max((len(str(value).partition(".")[2]) for value in self[:1000]), default=0)

        def format_value(value: Any) -> str:
            if not isinstance(value, Decimal):
                return str(value)
            return f"{value:.{max(scale, len(str(value).partition('.')[2]))}f}"

        return format_value

    def _arith_method(self, other: Any, op: Any) -> Any:
        name = op.__name__.removeprefix("r")
        operand = to_exact_operand(other) if name in (*_ARITHMETIC, *_DIVISIONS) else None
        if operand is None:
            return op(self._to_floats(), _to_float_operand(other))
        self._check_length(operand)
        pair = (self._pa_array, operand) if name == op.__name__ else (operand, self._pa_array)
        if name in _DIVISIONS:
            return DecimalArray(divide_with_remainder(*pair)[_DIVISIONS.index(name)])
        result = compute_exactly(_ARITHMETIC[name], *pair)
        return DecimalArray(result.cast(pa.decimal256(DIGITS, result.type.scale), safe=False))

    def __divmod__(self, other: Any) -> Any:
        return NotImplemented if _is_container(other) else (self // other, self % other)

    def __rdivmod__(self, other: Any) -> Any:
        return NotImplemented if _is_container(other) else (other // self, other % self)

    def _cmp_method(self, other: Any, op: Any) -> Any:
        if (operand := to_exact_operand(other)) is None:
            return op(ArrowExtensionArray(to_floats(self._pa_array)), other)
        self._check_length(operand)
        function = getattr(pc, _COMPARISONS[op])
        return ArrowExtensionArray(compute_exactly(function, self._pa_array, operand))

    def _check_length(self, operand: Any) -> None:
        if not isinstance(operand, pa.Scalar) and len(operand) != len(self):
            raise ValueError(f"Lengths must match: {len(self)} and {len(operand)}.")

    def _reduce(self, name: str, *, keepdims: bool = False, **kwargs: Any) -> Any:
        if name not in _EXACT_REDUCTIONS:
            return pd.array(self._to_floats())._reduce(name, keepdims=keepdims, **kwargs)
        values = DecimalArray(widen_for_sum(self._pa_array)) if name == "sum" else self
        return _to_plain_decimal(
            ArrowExtensionArray._reduce(values, name, keepdims=keepdims, **kwargs)
        )

    def _groupby_op(self, *, how: str, **kwargs: Any) -> Any:
        if how in _ACCUMULATORS:
            result = np.full(len(self), pd.NA)
            for group, rows in pd.Series(kwargs["ids"]).groupby(kwargs["ids"]).indices.items():
                if group >= 0:
                    result[rows] = self.take(rows)._accumulate_values(
                        how, kwargs.get("skipna", True)
                    )
            return self._from_objects(result)
        if how in ("idxmin", "idxmax", "rank"):
            return pd.array(self._rank(method="dense"), "Int64")._groupby_op(how=how, **kwargs)
        if how not in _EXACT_REDUCTIONS:
            return pd.array(self._to_floats())._groupby_op(how=how, **kwargs)
        values = DecimalArray(widen_for_sum(self._pa_array)) if how == "sum" else self
        return ArrowExtensionArray._groupby_op(values, how=how, **kwargs)

    def _groupby_quantile(self, **kwargs: Any) -> Any:
        return pd.array(self._to_floats())._groupby_quantile(**kwargs)

    def _accumulate(self, name: str, *, skipna: bool = True, **kwargs: Any) -> DecimalArray:
        return self._from_objects(self._accumulate_values(name, skipna))

    def _quantile(self, qs: Any, interpolation: str) -> Any:
        return pd.array(self._to_floats())._quantile(qs, interpolation)

    def _accumulate_values(self, name: str, skipna: bool) -> np.ndarray:
        missing = self.isna() if skipna else np.logical_or.accumulate(self.isna())
        result = np.full(len(self), pd.NA)
        result[~missing] = list(accumulate(self[~missing], _ACCUMULATORS[name]))
        return result

    def _from_objects(self, values: Any) -> DecimalArray:
        return DecimalArray(to_decimals(values))._cast_if_exact(self._pa_array.type)

    def _to_floats(self) -> np.ndarray:
        return to_floats(self._pa_array).to_numpy().copy()


install_pandas_hooks(DecimalDtype)


def _to_decimal_array(value: Any) -> ArrowValues:
    return to_decimals(value if pd.api.types.is_list_like(value) else [value])


def _infer_decimals(values: Any) -> ArrowValues | None:
    """Arrow decimals if `values` are Decimals, with or without integers. Otherwise None."""
    if any(isinstance(value, Decimal) for value in values):
        with suppress(DecimalError):  # such as the 28 digits of a quotient beside a large number
            return to_exact_operand(np.fromiter(values, object, len(values)))
    return None


def _is_container(value: object) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame | pd.Index)


def _to_plain_decimal(value: Any) -> Any:
    return PlainDecimal(value) if isinstance(value, Decimal) else value


def _to_float_operand(operand: Any) -> Any:
    holds_objects = getattr(operand, "dtype", None) == np.dtype(object)
    if isinstance(operand, DecimalArray) or holds_objects:
        return operand.astype(float)
    return float(operand) if isinstance(operand, Decimal) else operand
