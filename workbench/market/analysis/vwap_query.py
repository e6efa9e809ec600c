"""The query behind `vwap`. It stays in exact decimals, and has no step that the options don't need.

For a day of trades, ClickHouse spends longer on planning a query than on running it.
"""

from dataclasses import dataclass, field

from workbench.market.analysis.vwap_source import Products, TradeSource
from workbench.market.analysis.windows import Windows
from workbench.sql.text import quote_value
from workbench.times import MICROS_PER_SECOND

OUT_OF_RANGE = 10**12  # the window number of what lies after the range, and negated, before it
PRICES = {"open": "opening", "high": "highest", "low": "lowest", "close": "closing"}  # their sums
_OVERFLOW_MESSAGE = "Price² × size is too large for exact bands. Rescale price or size in a model."


@dataclass
class VwapQuery:
    """Times are microseconds since 1970. Trades before `start` count only in `vwap`."""

    bands: bool
    windows: Windows | None = None  # None for one window in all
    scan_start: int | None = None
    start: int | None = None
    end: int | None = None
    anchored: bool = False
    days: Windows | None = None  # set when each day is an anchor
    rolling: int = 0  # in windows
    spine: list[tuple[str, int, int]] = field(default_factory=list)

    @property
    def has_spans(self) -> bool:
        """Whether a row's VWAP takes in earlier windows."""
        return bool(self.anchored or self.days or self.rolling)

    def build_sql(self, source: TradeSource, products: Products) -> str:
        """One row for each product and window, and two where `start` cuts one."""
        ratios = ["volume", "notional", *(["squares"] if self.bands else [])]
        names = [*ratios, "trades", "first_id", "last_id", *PRICES.values()]
        by_minute = not self.windows or self.windows.is_minute_aligned
        sql = source.build_aggregates(
            names if self.windows else [*names, "first_time"],
            self._build_keys(),
            products,
            self.scan_start,
            self.end,
            cuts=(self.scan_start, self.start, self.end) if by_minute else None,
            derived=[] if self.has_spans or self.spine else self._build_measures(""),
        )
        if self.spine:
            sql = self._fill_windows(sql)
        if self.has_spans:
            return self._add_running_sums(sql, ratios)
        return (
            f"select *, {', '.join(self._build_measures(''))} from ({sql})" if self.spine else sql
        )

    def _build_keys(self) -> dict[str, str]:
        second = f"intDiv(floor(micros, -6), {MICROS_PER_SECOND})"
        number = self.windows.build_number_sql(second) if self.windows else "toInt64(0)"
        if self.scan_start is not None:
            number = f"if(micros < {self.scan_start}, -{OUT_OF_RANGE}, {number})"
        if self.end is not None:
            number = f"if(micros < {self.end}, {number}, toInt64({OUT_OF_RANGE}))"
        if self.scan_start == self.start:
            return {"number": number}
        return {"number": number, "is_shown": f"micros >= {self.start}"}

    def _fill_windows(self, sql: str) -> str:
        return f"""
            select * from ({sql}) as traded
            full join (
                select extent.1 as product_id,
                    arrayJoin(range(toInt64(extent.2), toInt64(extent.3) + 1)) as number
                    {"" if self.scan_start == self.start else ", toUInt8(1) as is_shown"}
                from (select arrayJoin({quote_value(self.spine)}) as extent)
            ) as spine using (product_id, {", ".join(self._build_keys())})
            settings join_use_nulls = 0"""

    def _add_running_sums(self, sql: str, sums: list[str]) -> str:
        """Subtract two running sums: a frame that slides costs its length for every row."""
        era = "number"
        if self.anchored:
            era = f"toInt64(number > -{OUT_OF_RANGE})"
        elif self.days:
            day = self.days.build_number_sql("start_second")
            era = f"if(abs(number) = {OUT_OF_RANGE}, number, {day})"
        spans = [f"sum({n}) over so_far - sum({n}) over earlier as span_{n}" for n in sums]
        frame = "(partition by product_id order by {} range between unbounded preceding and {})"
        return f"""
            with {", ".join(spans)}
            select *, {era} as era, {", ".join(self._build_measures("span_"))}
            from ({sql})
            window
                earlier as {frame.format("era", f"{self.rolling or 1} preceding")},
                so_far as {frame.format("number", "current row")}"""

    def _build_measures(self, prefix: str) -> list[str]:
        volume, notional, squares = (prefix + name for name in ("volume", "notional", "squares"))
        columns = [f"{notional} / nullIf({volume}, 0) as mean"]
        if self.windows:
            columns.append(f"{self.windows.build_start_sql('number')} as start_second")
        if self.has_spans:
            columns += [f"{volume} as whole_volume", f"{notional} as whole_notional"]
        if self.bands:
            # Σ size × (price − centre)², expanded in decimals: in floats it would cancel to noise.
            # The centre is the mean cut to 18 decimals, and the last term takes out what that adds.
            centre = "toDecimal256(mean, 18)"
            spread = f"{squares} - {centre} * (2 * {notional} - {centre} * {volume})"
            rough = f"pow(toFloat64({notional}), 2) > 1e22 * toFloat64({volume})"
            columns.append(
                f"toFloat64({spread}) / toFloat64({volume}) - pow(toFloat64(mean - {centre}), 2) "
                f"+ throwIf({rough}, '{_OVERFLOW_MESSAGE}') as variance"
            )
        return columns
