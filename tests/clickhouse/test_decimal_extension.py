"""pandas' own test suite for extension arrays, on the decimal dtype."""

import pandas as pd
import pytest
from pandas.tests.extension import base
from pandas.tests.extension.conftest import *  # noqa: F403 (the suite's fixtures)

from workbench.clickhouse.decimals import DecimalArray, DecimalDtype

DTYPE = DecimalDtype.construct_from_string("decimal(76, 2)")

IMMUTABLE = "Arrow memory is immutable, so a view does not see an assignment, as with ArrowDtype."
EMPTY_OPERAND = "A product's scale is the sum of both scales; an empty object column has none."
EXPECTED_FAILURES = {
    "test_setitem_preserves_views": IMMUTABLE,
    "test_transpose": IMMUTABLE,
    "test_view": IMMUTABLE,
    "test_to_numpy": "np.asarray gives floats, for NumPy's functions; to_numpy gives Decimals.",
    "test_value_counts_with_normalize": "The shares are double[pyarrow], as with ArrowDtype.",
    "test_arith_series_with_array[__mul__]": EMPTY_OPERAND,
    "test_arith_series_with_array[__rmul__]": EMPTY_OPERAND,
}


def make_array(*values):
    return DecimalArray._from_sequence(values, dtype=DTYPE)


@pytest.fixture
def dtype():
    return DTYPE


@pytest.fixture
def data():
    return make_array("1.25", "2.5", "0.75", "3", "1.25", "4.5", "2", "0.5", "6.25", "1.5")


@pytest.fixture
def data_for_twos():
    return make_array(*[2] * 10)


@pytest.fixture
def data_missing():
    return make_array(None, "1.25")


@pytest.fixture
def data_for_sorting():
    return make_array("1.25", "2.5", "-0.75")


@pytest.fixture
def data_missing_for_sorting():
    return make_array("1.25", None, "-0.75")


@pytest.fixture
def data_for_grouping():
    return make_array("1.25", "1.25", None, None, "-0.75", "-0.75", "1.25", "2.5")


@pytest.fixture(params=[None, lambda values: values])
def sort_by_key(request):
    return request.param


class TestDecimalArray(base.ExtensionTests):
    series_scalar_exc = frame_scalar_exc = series_array_exc = divmod_exc = None

    def _honors_copy_keyword(self, data):
        return False  # fillna always returns a new array

    def _supports_reduction(self, ser, op_name):
        return True

    def _supports_accumulation(self, ser, op_name):
        return True

    def _get_expected_reduction_dtype(self, arr, op_name, skipna):
        return arr.dtype if op_name in ("sum", "min", "max") else pd.Float64Dtype()

    def _cast_pointwise_result(self, op_name, obj, other, pointwise_result):
        """The documented type of each operator's result."""
        name = op_name.strip("_").removeprefix("r")
        dtypes = {"mul": "decimal(76, 4)", "floordiv": "decimal(76, 0)"}
        dtypes |= dict.fromkeys(["truediv", "pow"], "float64")
        dtypes |= dict.fromkeys(["add", "sub", "mod"], DTYPE)
        return pointwise_result.astype(dtypes.get(name, "bool[pyarrow]"))

    @pytest.fixture(autouse=True)
    def mark_expected_failure(self, request):
        if reason := EXPECTED_FAILURES.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
