"""How many trades a sum may lack, going by the gaps in their ids."""

import numpy as np
import pyarrow as pa

_MIN_ID, _MAX_ID = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def count_missing_trades(
    sums: pa.Table,
    begins: np.ndarray,
    ends: np.ndarray,
    before: int | None = None,
    after: int | None = None,
) -> np.ndarray:
    """For the rows of `sums` from each of `begins` up to each of `ends`.

    The rows are one product's, in order of time, with the ids `before` and `after` around them.
    An id that is absent at the edge of a span could belong to it, and so it counts.
    """
    counts, firsts, lasts = (
        sums[name].fill_null(0).to_numpy().astype(np.int64)
        for name in ("trades", "first_id", "last_id")
    )
    firsts = np.append(np.where(counts, firsts, _MAX_ID), _MAX_ID if after is None else after)
    lasts = np.append(_MIN_ID if before is None else before, np.where(counts, lasts, _MIN_ID))
    highest_before = np.maximum.accumulate(lasts)
    lowest_from = np.minimum.accumulate(firsts[::-1])[::-1]
    previous, following = highest_before[begins], lowest_from[ends]
    low = np.where(previous > _MIN_ID, previous + 1, lowest_from[begins])
    high = np.where(following < _MAX_ID, following - 1, highest_before[ends])
    expected = np.where((low < _MAX_ID) & (high > _MIN_ID), high - low + 1, 0)
    totals = np.append(0, counts.cumsum())
    return np.maximum(0, expected - (totals[ends] - totals[begins]))
