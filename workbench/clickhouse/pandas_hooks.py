"""Exact `merge`, `nlargest` and `nsmallest` on decimals, for which pandas has no public hook."""

from typing import Any

import numpy as np
import pandas as pd
from pandas._libs.hashtable import ObjectFactorizer
from pandas.core.methods.selectn import SelectNSeries
from pandas.core.reshape import merge


class _MergeKeyFactorizer(ObjectFactorizer):
    """Numbers the keys of a merge between two decimal types, or decimals and integers."""

    def factorize(self, values: Any, mask: Any = None) -> Any:
        return super().factorize(np.where(mask, None, values))


def install_pandas_hooks(dtype_class: type[pd.api.extensions.ExtensionDtype]) -> None:
    # pandas looks up a numeric dtype's factorizer by its scalar type.
    merge._factorizers.setdefault(dtype_class.type, _MergeKeyFactorizer)
    compute = SelectNSeries.compute

    def compute_by_rank(self: SelectNSeries, method: str) -> pd.Series:
        """pandas would compare the values as floats. Other dtypes are unaffected."""
        if not isinstance(self.obj.dtype, dtype_class):
            return compute(self, method)
        ranks = self.obj.reset_index(drop=True).rank(method="dense").astype(float)
        return self.obj.iloc[compute(SelectNSeries(ranks, self.n, self.keep), method).index]

    SelectNSeries.compute = compute_by_rank
