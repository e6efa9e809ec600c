"""What the notebooks share: scratch projects, and the checks behind their exercises."""

import textwrap
from itertools import chain, permutations
from pathlib import Path

import numpy as np
import pandas as pd
from IPython.display import Markdown

from workbench.notebook import copy_model, create_scratch_project, current

HERE = Path(__file__).resolve().parent


def scratch(name, files=None):
    """Recreate `.scratch/NAME`: a copy of `dbt/`, or just these files. It has its own data."""
    create_scratch_project(HERE, name, files)


def keep(model):
    """Copy a model and its YAML from the open scratch project into the real one."""
    return [f"dbt/{path}" for path in copy_model(current(), model, HERE.parent / "dbt")]


TRADES = "{{ ref('stg_coinbase__trades') }}"
# For each exercise: a query whose rows are the right answer, and a hint.
EXERCISES = {
    "sell share": (
        f"select countIf(side = 'sell') / count() from {TRADES}",
        "`countIf(condition)` counts only some rows. Divide it by `count()`.",
    ),
    "largest trade": (
        f"select product_id, max(price * size) from {TRADES} group by 1",
        "Large means money: price times size. Group by product.",
    ),
    "minute vwap": (
        f"select product_id, sum(price * size) / sum(size) from {TRADES} group by 1",
        "Add up both sums first, and divide last. An average of ratios weighs every minute alike.",
    ),
    "busiest window": (
        f"select product_id, max(n) from (select product_id, count() as n from {TRADES} "
        "group by product_id, toStartOfFiveMinutes(trade_time)) group by 1",
        "The mart has `num_trades` for each window. You want each product's largest.",
    ),
    "rate": (
        "select 100 * sum(orders) / max(total_users) from {{ ref('mart_user_growth') }}",
        "The macro's third argument, `n`, says per how many users.",
    ),
    "crossed": (
        f"select trade_id from {TRADES} where size <= 0 or price <= 0",
        "A test returns the rows that are wrong. Look at both price and size.",
    ),
    "origin": (
        "select 'last_size'",
        "Run `%dbt lineage --column vwap_5_minute.total_volume`, and read the leftmost box.",
    ),
    "upgrades": (
        "select count() - uniqExact(user_id) from {{ ref('users_history') }}",
        "A version that has been replaced has a `dbt_valid_to`.",
    ),
    "same numbers": (
        "select 0",
        "`legacy_sales` keeps only the fulfilled orders. The layers must too.",
    ),
    "buy share": (
        f"select product_id, sumIf(size, side = 'buy') / sum(size) from {TRADES} group by 1",
        "Weigh by size: `sumIf(size, side = 'buy')` over `sum(size)`, for each product.",
    ),
    "tokyo day": (
        f"select sum(price * size) / sum(size) from {TRADES} where product_id = 'SIM-ETH-USD' "
        "and toDate(trade_time, 'Asia/Tokyo') = '2025-03-09'",
        "Bounds follow `--tz`, and `--end` is the first moment that is left out.",
    ),
    "leading zeros": (
        "select postcode from {{ source('shop', 'stores') }} where city = 'Boston'",
        "Read `postcode` from `{{ source('shop', 'stores') }}`, for Boston alone.",
    ),
}


def grade(exercise, answer):
    """Say whether an answer, a value or a DataFrame, is right. Columns may come in any order."""
    query, hint = EXERCISES[exercise]
    expected = current().sql(query, floats=True)
    given = answer if isinstance(answer, pd.DataFrame) else pd.DataFrame([answer])
    if given.shape != expected.shape:
        shapes = (" × ".join(map(str, frame.shape)) for frame in (expected, given))
        verdict = (
            "**Not yet.** Rows × columns should be {}, and yours are {}. ".format(*shapes) + hint
        )
    elif any(
        _frames_match(given.iloc[:, list(o)], expected) for o in permutations(range(given.shape[1]))
    ):
        verdict = "**Right.**"
    else:
        verdict = f"**Not yet.** {hint}"
    shown = given.head().to_string(index=False, header=given is answer)
    return Markdown(f"{verdict}\n\nYour answer:\n\n{textwrap.indent(shown, '    ')}")


def _frames_match(*frames):
    given, expected = (
        chain(*sorted(frame.itertuples(index=False), key=lambda row: str(row[0])))
        for frame in frames
    )
    return all(map(_values_match, given, expected, strict=True))


def _values_match(given, expected):
    if isinstance(expected, str):
        return str(given).rpartition(".")[2] == expected  # `table.column` names the column
    try:
        return any(
            np.isclose(float(given), exact, rtol=1e-9, atol=0) for exact in _get_roundings(expected)
        )
    except TypeError, ValueError:
        return False


def _get_roundings(number):
    """A share may be rounded to four places, and dollars to cents."""
    return number, round(number, 4), round(number, 2 if number > 1 else 6)
