import io
import pickle
import random
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import accumulate, pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest

from workbench.errors import WorkbenchError

matplotlib.use("agg")
TRADES = [
    ("BTC", "64321.57", "0.0000002"),
    ("BTC", "64322.1", "1.5"),
    ("SHIB", "0.00001234", "91000000000"),
    ("SHIB", "0.29", None),
]
PRICES = [Fraction(price) for _, price, _ in TRADES]
NOTIONAL = [Fraction(price) * Fraction(size) for _, price, size in TRADES[:3]]


@pytest.fixture(params=["Decimal(76, 18)", "Decimal(38, 12)"])
def trades(warehouse, request):
    kind = request.param
    return warehouse.fetch_frame(
        f"select t.1 product, t.2::{kind} price, t.3::Nullable({kind}) size "
        "from (select arrayJoin({rows:Array(Tuple(String, String, Nullable(String)))}) t)",
        {"rows": TRADES},
    )


def to_fractions(values):
    return [Fraction(value) for value in values.dropna()]


def test_they_print_as_plain_numbers(trades):
    texts = [repr(trades), trades._repr_html_(), repr(trades["size"]), trades.to_csv()]
    texts += [str(trades["size"].min()), repr(trades["size"][0]), repr(trades.iloc[0])]
    for text in [*texts, str(trades["size"].astype(str).tolist())]:
        assert "0.0000002" in text
        assert "E-" not in text
        assert "0.00000020" not in text


def test_adding_and_multiplying_are_exact(trades):
    price, size = trades.price, trades["size"]
    assert to_fractions(price * size) == NOTIONAL
    assert Fraction((price * size).sum()) == sum(NOTIONAL)
    assert to_fractions(price * price * price * price * price) == [p**5 for p in PRICES]
    assert to_fractions(1 - price + Decimal("1E-30")) == [
        1 - p + Fraction(1, 10**30) for p in PRICES
    ]
    assert to_fractions(np.arange(4) * -price) == [-n * p for n, p in enumerate(PRICES)]
    assert to_fractions(price.diff()) == [PRICES[n + 1] - PRICES[n] for n in range(3)]
    assert to_fractions(price.cumsum()) == [sum(PRICES[: n + 1]) for n in range(4)]
    assert to_fractions(price.round(1)) == [round(p, 1) for p in PRICES]


def test_groups_sum_exactly(trades):
    groups = trades.assign(notional=trades.price * trades["size"]).groupby("product")
    assert to_fractions(groups.notional.sum()) == [sum(NOTIONAL[:2]), NOTIONAL[2]]
    assert to_fractions(groups.price.last()) == [PRICES[1], PRICES[3]]
    assert to_fractions(groups.price.cumsum()) == [
        PRICES[0],
        sum(PRICES[:2]),
        PRICES[2],
        sum(PRICES[2:]),
    ]


def test_a_sum_does_not_wrap_around(warehouse):
    large = warehouse.fetch_frame("select toDecimal128(repeat('9', 38), 0) x, 1 g from numbers(10)")
    assert int(large.x.sum()) == int(large.groupby("g").x.sum()[1]) == 10 * (10**38 - 1)
    with pytest.raises(WorkbenchError, match="more than 76 digits"):
        large.x * large.x * large.x


USES = {
    "divide": lambda f: f.price / f["size"],
    "divide by zero": lambda f: f.price / 0,
    "reciprocal": lambda f: 1 / f.price,
    "power": lambda f: f.price**2,
    "with floats": lambda f: f.price * 0.5 + np.ones(4),
    "with a float column": lambda f: pd.Series([1.5] * 4) * f.price,
    "share": lambda f: f.price / f.price.sum(),
    "scalar with a float": lambda f: pd.Series([f.price.sum() / 2.5, 0.5 * f.price.max()]),
    "log": lambda f: np.log(f.price),
    "maximum": lambda f: np.maximum(f.price, 1.5),
    "abs": lambda f: (-f.price).abs(),
    "describe": lambda f: f.describe(),
    "statistics": lambda f: f.price.agg(["mean", "median", "std", "var"]),
    "frame sum": lambda f: f.sum(numeric_only=True),
    "frame mean": lambda f: f.mean(numeric_only=True),
    "row sum": lambda f: f[["price", "size"]].sum(axis=1),
    "frame product": lambda f: f[["price", "size"]] * 2,
    "group statistics": lambda f: f.groupby("product").price.agg(["mean", "std", "min", "count"]),
    "group median": lambda f: f.groupby("product").price.quantile(0.5),
    "group transform": lambda f: f.groupby("product").price.transform("sum"),
    "group by it": lambda f: f.groupby("price")["size"].sum(),
    "pivot": lambda f: f.pivot_table(index="product", values="price"),
    "resample": lambda f: f.price.set_axis(pd.date_range("2024", periods=4)).resample("2D").ohlc(),
    "rolling": lambda f: f.price.rolling(2).mean(),
    "change": lambda f: f.price.pct_change(),
    "correlation": lambda f: f[["price", "size"]].corr(),
    "filter": lambda f: f.price[(f.price > 0.29) & (f.price < 64322)],
    "equal to a float": lambda f: f.price[f.price == 0.29],
    "query": lambda f: f.query("price > 1").price,
    "sort": lambda f: f.sort_values("price").price,
    "largest": lambda f: f.nlargest(2, "price").price,
    "position": lambda f: pd.Series([f.price.idxmax(), *f.groupby("product").price.idxmin()]),
    "positions": lambda f: f[["price", "size"]].idxmax(),
    "rank": lambda f: f.price.rank(),
    "fill": lambda f: f["size"].fillna(0),
    "fill with a float": lambda f: f["size"].fillna(0.5),
    "clip": lambda f: f.price.clip(1, 100),
    "where": lambda f: f.price.where(f.price > 1, 0),
    "concat": lambda f: pd.concat([f.price, f.price * f.price, pd.Series([1])]),
    "concat floats": lambda f: pd.concat([f.price, pd.Series([1.5])]),
    "merge": lambda f: f.merge(f, on="price").size_x,
    "cut": lambda f: pd.cut(f.price, [0, 1, 10**5], labels=False),
    "cut in two": lambda f: pd.qcut(f.price, 2, labels=False),
    "map": lambda f: f.price.map(lambda price: price * 2),
    "whole": lambda f: f.price.astype(int),
    "weighted": lambda f: pd.Series([np.average(f.price[:3], weights=f["size"][:3])]),
    "member": lambda f: f.price[f.price.isin([0.29, 7])],
    "member of a column": lambda f: f.price[f.price.isin(f.price[:2] * 1)],
    "distinct": lambda f: pd.concat([f.price, f.price]).drop_duplicates(),
    "counts": lambda f: f.price.value_counts().sort_index(),
    "shift": lambda f: f["size"].shift(1).ffill(),
    "transpose": lambda f: f[["price", "size"]].T,
    "unstack": lambda f: f.set_index("product", append=True).price.unstack(),
    "melt": lambda f: f.melt("product").value,
    "index": lambda f: f.set_index("price").sort_index()["size"],
    "apply": lambda f: f[:3].apply(lambda row: row.price * row["size"], axis=1),
    "assign": lambda f: f.price.mask(f.price > 1, f["size"]),
    "none": lambda f: (f.price[:0] * f["size"][:0]).agg(["sum"]),
    "pickle": lambda f: pickle.loads(pickle.dumps(f)).price * f["size"],
    "parquet": lambda f: pd.read_parquet(io.BytesIO(f.to_parquet())).price,
}


@pytest.mark.parametrize("use", USES)
def test_ordinary_pandas_gives_what_it_gives_for_floats(trades, use):
    floats = pd.DataFrame(TRADES, columns=trades.columns).astype({"price": float, "size": float})
    expected = USES[use](floats)
    np.testing.assert_allclose(USES[use](trades).astype(float), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["line", "bar", "box", "scatter"])
def test_they_plot(trades, kind):
    axes = trades.plot(x="size" if kind == "scatter" else None, y="price", kind=kind)
    assert max(axes.dataLim.x1, axes.dataLim.y1) >= 64322.1
    matplotlib.pyplot.close("all")


def test_they_make_a_histogram(trades):
    both = trades.plot.hist(bins=[0, 1, 10**11])
    assert [bar.get_height() for bar in both.patches] == [2, 2, 1, 2]
    for axes in (trades.plot.hist(y="price", bins=2), trades.hist("price", bins=2)[0, 0]):
        assert [bar.get_height() for bar in axes.patches] == [2, 2]
    matplotlib.pyplot.close("all")


def test_values_that_floats_cannot_tell_apart_stay_apart(warehouse):
    texts = [f"1.00000000000000000{n}" for n in (2, 1, 3)]
    frame = warehouse.fetch_frame(f"select toDecimal256(arrayJoin({texts}), 18) x")
    assert list(map(str, frame.sort_values("x").x)) == sorted(texts)
    assert frame.to_csv(index=False).split() == ["x", *texts]
    assert frame.x.nunique() == len(frame.merge(frame)) == len(frame.groupby("x")) == 3
    assert len(frame.drop_duplicates()) == len(set(frame.x.to_numpy())) == 3
    assert (frame.x == Decimal(texts[1])).sum() == frame.x.isin([Decimal(texts[1])]).sum() == 1
    assert frame.x.idxmax() == frame.groupby([0, 0, 0]).x.idxmax()[0] == 2
    assert frame.x.rank().tolist() == [2, 1, 3]
    assert frame.set_index("x").index.get_loc(Decimal(texts[2])) == 2
    assert (
        list(map(str, frame.x.map(lambda x: x))) == list(map(str, frame.x.astype(object))) == texts
    )


def test_floats_are_the_nearest_ones(warehouse):
    generator = random.Random(1)
    texts = [f"{generator.randrange(10**6)}.{generator.randrange(10**8):08}" for _ in range(2000)]
    sql = "select toDecimal256(arrayJoin({texts:Array(String)}), 18) x, [x] xs"
    frame = warehouse.fetch_frame(sql, {"texts": texts}, floats=True)
    assert frame.x.dtype == float
    assert frame.x.tolist() == [xs[0] for xs in frame["xs"]] == list(map(float, texts))


def make_column(*values, dtype="decimal(18, 2)"):
    return pd.Series(values, dtype=dtype)


def test_floor_division_and_remainder_are_exact():
    column = make_column("1.1", "-7.5", "0.3", "2")
    assert to_fractions(column // Decimal("0.1")) == [11, -75, 3, 20]
    assert to_fractions(column % Decimal("0.1")) == [0, 0, 0, 0]
    assert (column // 0).isna().all()


@pytest.mark.parametrize("value", [0.001, Decimal("0.001"), "column", 10**16])
def test_an_assignment_that_would_change_the_value_names_the_remedy(value):
    frame = pd.DataFrame({"p": make_column("1.1", "2")})
    value = frame.p * Decimal("0.001") if value == "column" else value
    with pytest.raises(WorkbenchError, match=r"astype\(\"decimal\(76, \d\)\"\)") as raised:
        frame.loc[frame.p > 1, "p"] = value
    assert to_fractions(frame.p) == [Fraction("1.1"), 2]
    frame = frame.astype(str(raised.value).split('"')[1])
    frame.loc[frame.p > 1, "p"] = value
    assert frame.p[1] == Decimal(str(value[1] if isinstance(value, pd.Series) else value))


def test_assigning_small_floats_is_not_rounded_to_zero():
    frame = pd.DataFrame({"p": make_column("1.1", "-7.5", "0.3", "2")})
    with pytest.raises(WorkbenchError, match="astype"):
        frame.loc[frame.p > 1, "p"] = frame.p * 0.001


def test_rows_and_sums_beside_an_integer_column():
    frame = pd.DataFrame({"p": make_column("1.1", "-7.5"), "n": [2**62 + 1, 3]})
    assert to_fractions(frame.iloc[0]) == [Fraction("1.1"), 2**62 + 1]
    assert to_fractions(frame.sum()) == [Fraction("-6.4"), 2**62 + 4]
    products = frame.apply(lambda row: row.p * row.n, axis=1)
    assert to_fractions(products) == [Fraction("1.1") * (2**62 + 1), Fraction("-22.5")]


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("dtype", ["decimal(18, 4)", "decimal(76, 18)", "int64", "Int64", "float"])
@pytest.mark.parametrize("keys", [[1, 2, 5], [5, 2, 1, 2]])
def test_merge_matches_by_value(how, dtype, keys):
    left = pd.DataFrame({"k": make_column("1", "1.5", "2"), "a": range(3)})
    right = pd.DataFrame({"k": pd.Series(keys, dtype=dtype), "b": range(len(keys))})
    for first, second in ((left, right), (right, left)):
        expected = first.astype(float).merge(second.astype(float), on="k", how=how)
        pd.testing.assert_frame_equal(first.merge(second, on="k", how=how).astype(float), expected)


def test_filling_widens_the_scale():
    column = make_column("1", "2", "2", None)
    assert column.fillna(column.mean())[3] == Decimal(str(5 / 3))
    assert column.where(column > 1, Decimal("0.001"))[0] == Decimal("0.001")
    assert column.dtype == "decimal(18, 2)"


def draw_decimals(generator, count):
    """Values of up to 32 digits, two of which differ only in the last."""
    scale, digits = generator.randint(0, 18), generator.randint(1, 32)
    integers = [generator.randrange(1 - 10**digits, 10**digits - 1) for _ in range(count - 1)]
    integers.insert(generator.randrange(count), max(integers) + 1)
    values = [Decimal(f"{integer}E-{scale}") for integer in integers]
    precision = generator.choice([max(digits, scale), 38, 76])
    return values, make_column(*values, dtype=f"decimal({precision}, {scale})")


def floor_divide(a, b):
    return (a // b) - (a % b != 0 and (a < 0) != (b < 0))


@pytest.mark.parametrize("seed", range(25))
def test_exact_operations_agree_with_python_decimal(seed):
    generator = random.Random(seed)
    (xs, x), (ys, y) = draw_decimals(generator, 6), draw_decimals(generator, 6)
    pairs, groups = list(zip(xs, ys, strict=True)), [0, 0, 0, 1, 1, 1]
    frame, places = pd.DataFrame({"x": x, "y": y}), generator.randint(-3, 20)
    with localcontext(prec=200):
        cases = [
            (lambda: x + y, [a + b for a, b in pairs]),
            (lambda: ys[0] - x, [ys[0] - a for a in xs]),
            (lambda: x * y, [a * b for a, b in pairs]),
            (lambda: x // y, [floor_divide(a, b) for a, b in pairs if b]),
            (lambda: x % y, [a - b * floor_divide(a, b) for a, b in pairs if b]),
            (lambda: x < y, [a < b for a, b in pairs]),
            (lambda: -x.abs(), [-abs(a) for a in xs]),
            (lambda: x.round(places), [round(a, places) for a in xs]),
            (lambda: x.cumsum(), list(accumulate(xs))),
            (lambda: x.diff(), [b - a for a, b in pairwise(xs)]),
            (lambda: x.sort_values(), sorted(xs)),
            (lambda: x.rank(method="min"), [sorted(xs).index(a) + 1 for a in xs]),
            (lambda: x.clip(upper=ys[0]), [min(a, ys[0]) for a in xs]),
            (lambda: x.mask(x < y, y), [max(pair) for pair in pairs]),
            (lambda: x.shift(1).fillna(y), [ys[0], *xs[:-1]]),
            (lambda: x.shift(1).combine_first(y), [ys[0], *xs[:-1]]),
            (lambda: x.map(lambda a: a * a + 1), [a * a + 1 for a in xs]),
            (lambda: x.astype(str).astype(x.dtype), xs),
            (lambda: x.groupby(groups).sum(), [sum(xs[:3]), sum(xs[3:])]),
            (lambda: x.groupby(groups).max(), [max(xs[:3]), max(xs[3:])]),
            (lambda: x.groupby(groups).diff(), [xs[n + 1] - xs[n] for n in (0, 1, 3, 4)]),
            (lambda: pd.concat([x, y]), xs + ys),
            (lambda: frame.sum(), [sum(xs), sum(ys)]),
            (lambda: frame.sum(axis=1), [a + b for a, b in pairs]),
            (lambda: frame.max(axis=1), [max(pair) for pair in pairs]),
            (lambda: frame.apply(lambda row: row.x * row.y, axis=1), [a * b for a, b in pairs]),
        ]
    for index, (operation, expected) in enumerate(cases):  # under the default context of 28 digits
        assert list(operation().dropna()) == expected, index


@pytest.mark.parametrize(("method", "expected"), [("nlargest", [3, 1]), ("nsmallest", [4, 0])])
def test_selecting_n_rows_ranks_digits_that_a_float_would_lose(warehouse, method, expected):
    frame = warehouse.fetch_frame(
        "select 1 as tie, toDecimal128OrNull('1.00000000000000000' || digit, 18) as price "
        "from (select arrayJoin(['2', '3', 'missing', '4', '1']) as digit)"
    )
    selected = getattr(frame.price, method)(2)
    assert list(selected.index) == expected
    assert selected.dtype == frame.price.dtype
    assert list(getattr(frame, method)(2, ["tie", "price"]).index) == expected
    assert list(getattr(frame.groupby("tie").price, method)(2)[1].index) == expected
