"""Sums of trades: from whole minutes where that is exact, and from single trades elsewhere.

Times are microseconds since 1970, and None is no bound.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from workbench.clickhouse import QueryError, Warehouse
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.market.analysis.vwap_tables import build_trades_subquery
from workbench.market.feeds.fields import parse_product_ids
from workbench.sql.text import quote_value
from workbench.times import MICROS_PER_SECOND
from workbench.wording import format_dbt_command, format_verb

if TYPE_CHECKING:
    from workbench.api import Workbench

Products = Sequence[str] | None
_MINUTE = 60 * MICROS_PER_SECOND
_TRADES, _MINUTES = "stg_coinbase__trades", "int_trades_per_minute"


class _Aggregate(NamedTuple):
    of_trades: str
    of_minutes: str
    merge: str  # joins such a sum of trades with one of minutes. {} is either


_AGGREGATES = {
    "volume": _Aggregate("sum(size)", "sum(total_volume)", "sum({})"),
    "notional": _Aggregate("sum(price * size)", "sum(total_volume_price)", "sum({})"),
    "squares": _Aggregate(
        "sum(price * price * size)", "sum(total_volume_price_squared)", "sum({})"
    ),
    "trades": _Aggregate("count()", "sum(num_trades)", "sum({})"),
    "first_id": _Aggregate("min(trade_id)", "min(first_trade_id)", "min({})"),
    "last_id": _Aggregate("max(trade_id)", "max(last_trade_id)", "max({})"),
    "first_time": _Aggregate("min(micros)", "min(micros)", "min({})"),
    "opening": _Aggregate("argMin(price, {order})", "argMinMerge(open)", "argMin({}, p.first_id)"),
    "highest": _Aggregate("max(price)", "max(high)", "max({})"),
    "lowest": _Aggregate("min(price)", "min(low)", "min({})"),
    "closing": _Aggregate("argMax(price, {order})", "argMaxMerge(close)", "argMax({}, p.last_id)"),
}


@dataclass(frozen=True)
class TradeSource:
    warehouse: Warehouse
    trades: str  # a table or subquery, with exact decimals and an integer trade_id
    minutes: str | None = None
    has_ids: bool = True
    label: str = _TRADES

    @classmethod
    def from_name(cls, wb: Workbench, name: str | None) -> TradeSource:
        """The project's trading models, or another model, source or DATABASE.TABLE."""
        if name is not None:
            trades, has_ids = build_trades_subquery(wb, name)
            return cls(wb.warehouse, trades, has_ids=has_ids, label=name)
        with wb.project.pin_snapshot():
            try:
                nodes = [wb.project.find_node(model) for model in (_TRADES, _MINUTES)]
            except WorkbenchError as error:
                raise WorkbenchError(f"{error} Name other trades with `--trades TABLE`.") from None
            trades, minutes = (str(wb.project.resolve_relation(node)) for node in nodes)
            return cls(wb.warehouse, trades, minutes)

    def parse_products(self, products: str | Iterable[str]) -> list[str]:
        """Coinbase's products are spelled as the feeds accept them; another table's, as given."""
        given = [products] if isinstance(products, str) else list(map(str, products))
        return parse_product_ids(given) if given and self.minutes else given

    def fetch_arrow(self, sql: str) -> pa.Table:
        try:
            return self.warehouse.fetch_arrow(sql)
        except QueryError as error:
            if self.minutes and error.name in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE"):
                remedy = f"Run {format_dbt_command(f'build -s +{_MINUTES}')}."
                raise WorkbenchError(f"The trading models are not built. {remedy}") from None
            if error.name == "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO":
                self._reject_negative_size()  # which also trips the guard of the bands
            raise

    def _reject_negative_size(self) -> None:
        sql = f"select product_id, toString(size) from {self.trades} where size < 0 limit 1"
        for product, size in self.warehouse.fetch_rows(sql):
            raise WorkbenchError(
                f"{self.label} has a negative size: {size} for {product}. "
                "Correct that trade, or take abs(size) in a model."
            ) from None

    def count_trades(self) -> int:
        """Count in the table that a feed's insert reaches last."""
        table, _, sums = self._get_layer(single=False)
        return self.fetch_arrow(f"select {sums['trades']} from {table}")[0][0].as_py()

    def fetch_extents(self, products: Products, exact: bool = False) -> dict[str, tuple[int, ...]]:
        """Each product's first and last time: to the minute, unless `exact`."""
        columns = ("min(micros)", "max(micros)")
        found = self._fetch_by_product(_filter_products(products), *columns)
        if exact and self.minutes and found:
            ends = _filter_minutes("trade_time", [time for pair in found.values() for time in pair])
            found = self._fetch_by_product(
                f"{_filter_products(products)} and {ends}", *columns, single=True
            )
        if unknown := [product for product in products or () if product not in found]:
            if known := self.fetch_extents(None):
                raise make_not_found_error("traded product", unknown[0], known)
            raise WorkbenchError(
                f"There are no trades yet. {format_verb('feed simulate')} makes some."
            )
        return found

    def fetch_adjacent_ids(
        self, products: Products, low: int | None, high: int | None
    ) -> dict[str, tuple[int | None, ...]]:
        """Each product's last id before the minute of `low`, and first after that of `high`."""
        first, last = ("first_trade_id", "last_trade_id") if self.minutes else ("trade_id",) * 2
        before = "false" if low is None else f"micros < {_floor_to_minute(low)}"
        after = "false" if high is None else f"micros >= {_floor_to_minute(high) + _MINUTE}"
        columns = f"maxOrNullIf({last}, {before})", f"minOrNullIf({first}, {after})"
        return self._fetch_by_product(_filter_products(products), *columns)

    def build_aggregates(
        self,
        names: Sequence[str],
        keys: Mapping[str, str],
        products: Products,
        low: int | None,
        high: int | None,
        cuts: Iterable[int | None] | None,
        derived: Sequence[str] = (),
    ) -> str:
        """SQL for the named sums, by product and by `keys`, which are expressions of `micros`.

        A key may change within a minute only at `cuts`, or anywhere if `cuts` is None. The rows
        reach a little past `low` and `high`, where they mostly find the ids on either side.
        """
        low = None if low is None else _floor_to_minute(low) - _MINUTE
        high = None if high is None else _floor_to_minute(high) + 2 * _MINUTE
        group = ", ".join(["product_id", *keys])

        def select_layer(single: bool, condition: str = "true", derived: Sequence[str] = ()) -> str:
            table, time, sums = self._get_layer(single)
            columns = [f"{sql} as {name}" for name, sql in keys.items()]
            columns += [*(f"{sums[name]} as {name}" for name in names), *derived]
            return f"""
                with {_to_micros_sql(time)} as micros
                select product_id, {", ".join(columns)} from {table}
                where {_filter_products(products)}
                    and {_filter_range(time, low, high)} and {condition}
                group by {group}"""

        split = [time for time in cuts or () if time is not None and time % _MINUTE]
        if cuts is None or not self.minutes or not split:
            return select_layer(cuts is None, derived=derived)
        whole = select_layer(False, f"not {_filter_minutes('minute_start', split)}")
        single = select_layer(True, _filter_minutes("trade_time", split))
        merged = (f"{_AGGREGATES[name].merge.format(f'p.{name}')} as {name}" for name in names)
        columns = [group, *merged, *derived]
        both = f"(select * from ({whole}) union all select * from ({single})) as p"
        return f"select {', '.join(columns)} from {both} group by {group}"

    def _get_layer(self, single: bool) -> tuple[str, str, dict[str, str]]:
        """A table, its time column and the SQL for each aggregate."""
        if self.minutes and not single:
            return (
                self.minutes,
                "minute_start",
                {name: aggregate.of_minutes for name, aggregate in _AGGREGATES.items()},
            )
        # Only Coinbase's ids are known to be in order of time.
        order = "trade_id" if self.minutes else "(trade_time, trade_id, price)"
        sums = {
            name: aggregate.of_trades.format(order=order) for name, aggregate in _AGGREGATES.items()
        }
        checked = f"(select * from {self.trades} where not throwIf(size < 0, 'Negative size'))"
        return self.trades if self.minutes else checked, "trade_time", sums

    def _fetch_by_product(
        self, condition: str, *columns: str, single: bool = False
    ) -> dict[str, Any]:
        table, time, _ = self._get_layer(single)
        values = ", ".join(f"{sql} as v{n}" for n, sql in enumerate(columns))
        result = self.fetch_arrow(
            f"with {_to_micros_sql(time)} as micros select product_id, {values} "
            f"from {table} where {condition} group by product_id"
        )
        return {row.pop("product_id"): tuple(row.values()) for row in result.to_pylist()}


def _floor_to_minute(time: int) -> int:
    return time // _MINUTE * _MINUTE


def _filter_products(products: Products) -> str:
    return "true" if products is None else f"product_id in {quote_value(list(products))}"


def _filter_range(column: str, low: int | None, high: int | None) -> str:
    limits = [(sign, time) for sign, time in ((">=", low), ("<", high)) if time is not None]
    conditions = [
        f"{column} {sign} toDateTime64({time // MICROS_PER_SECOND}, 0)" for sign, time in limits
    ]
    return " and ".join(conditions) or "true"


def _filter_minutes(column: str, times: Iterable[int]) -> str:
    minutes = sorted({_floor_to_minute(time) // MICROS_PER_SECOND for time in times})
    return f"(toStartOfMinute({column}) in {minutes})"


def _to_micros_sql(column: str) -> str:
    if column == "minute_start":
        return f"toInt64({column}) * {MICROS_PER_SECOND}"
    return f"toUnixTimestamp64Micro({column})"
