"""The price explorer. The browser asks and Python draws, so no picture is kept as state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import pandas as pd
from IPython.display import DisplayHandle
from traitlets import Bool, List, Unicode, observe

from workbench import market
from workbench.api import Workbench
from workbench.errors import WorkbenchError
from workbench.market.analysis.vwap_source import TradeSource
from workbench.market.analysis.windows import WindowLength
from workbench.notebook import ANCHORS
from workbench.notebook.fallback import display_with_fallback
from workbench.render import price_chart
from workbench.times import MICROS_PER_SECOND, Time, from_micros, get_time_zone, parse_micros

_AUTO_INTERVALS = ("1s", "5s", "15s", "1m", "5m", "15m", "1h", "4h", "1d", "1w", "1mo")
_TARGET_WINDOWS, _MAX_WINDOWS = 200, 500


class PriceExplorer(anywidget.AnyWidget):
    """Setting a trait redraws, as its control does. `data` is what is on show."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

    product = Unicode().tag(sync=True)
    every = Unicode("auto").tag(sync=True)
    last = Unicode("all", help="How much to show, back from the newest trade.").tag(sync=True)
    between = List[Any](help="A start and an end, in place of `last`.").tag(sync=True)
    anchor = Unicode("range", help="Where the VWAP restarts: range, day or window.").tag(sync=True)
    follow = Bool(True).tag(sync=True)

    def __init__(
        self,
        wb: Workbench,
        product: str = "",
        every: str = "auto",
        start: Time | None = None,
        end: Time | None = None,
        tz: str = "UTC",
        trades: str | None = None,
        last: str = "all",
        anchor: str = "range",
    ) -> None:
        self._wb, self._tz, self._trades = wb, get_time_zone(tz), trades
        self._image_handles: list[DisplayHandle] = []
        self._response: dict[str, Any] = {}
        bounds = [None if time is None else str(time) for time in (start, end)]
        controls = {"product": product, "every": every, "last": last, "anchor": anchor}
        # Counting another table's rows may be expensive, so following it is the user's choice.
        super().__init__(**controls, between=bounds if any(bounds) else [], follow=trades is None)
        self._render_chart()
        self.on_msg(self._handle_message)

    def __repr__(self) -> str:
        return f"PriceExplorer({self._response.get('title')!r})"

    def _ipython_display_(self) -> None:
        self._image_handles.append(display_with_fallback(self, self._build_image_bundle()))

    def _build_image_bundle(self) -> dict[str, str]:
        return {"image/svg+xml": self._response["svg"], "text/plain": repr(self)}

    @observe("product", "every", "last", "between", "anchor")
    def _handle_change(self, _change: Any) -> None:
        if self._response:
            self._update_chart()

    def set_state(self, sync_data: Any) -> None:
        """Apply a control's change. No cell is running, so an error goes to the widget."""
        with self._send_errors():
            super().set_state(sync_data)

    def _handle_message(self, _widget: Any, request: str, _buffers: Any) -> None:
        with self._send_errors():
            if request == "show":
                self.send(self._response)
            elif self._get_source().count_trades() == self._drawn_count:
                self.send({})
            else:
                self._update_chart()

    @contextmanager
    def _send_errors(self) -> Iterator[None]:
        try:
            yield
        except WorkbenchError as error:
            self._drawn_count = -1  # the next poll tries again
            self.send({"error": str(error)})

    def _update_chart(self) -> None:
        self._render_chart()
        self.send(self._response)
        for handle in self._image_handles:
            handle.update(self._build_image_bundle(), raw=True)

    def _get_source(self) -> TradeSource:
        return TradeSource.from_name(self._wb, self._trades)

    def _render_chart(self) -> None:
        if self.anchor not in ANCHORS:
            raise WorkbenchError(f"anchor is {' or '.join(ANCHORS)}, not {self.anchor!r}.")
        source = self._get_source()
        extents = source.fetch_extents(None)
        count = source.count_trades()
        named = self.product and source.parse_products(self.product)[0]
        product = named or max(sorted(extents), key=lambda p: extents[p][1], default="")
        if product:
            self.data, title = self._fetch_windows(source, product)
        else:
            self.data = market.vwap(self._wb, bands=True, trades=self._trades)
            title = "No trades yet. %dbt feed simulate makes some."
        days = self.data.window_start.dt.date
        restarts = (days != days.shift()) & (self.anchor == "day" and days.duplicated().any())
        self._drawn_count = count
        self._response = {
            "svg": price_chart.render_chart(self.data, title, restarts),
            "title": title,
            "product": product,
            "products": sorted(extents),
            "plot": [price_chart.LEFT, price_chart.RIGHT],
            "windows": [
                [row.window_start.isoformat(), _format_tooltip(row)]
                for row in self.data.itertuples()
            ],
        }

    def _fetch_windows(self, source: TradeSource, product: str) -> tuple[pd.DataFrame, str]:
        start, end = self._resolve_range(*source.fetch_extents([product], exact=True)[product])
        every, notes = self.every, []
        if every == "auto":
            every = next(
                (e for e in _AUTO_INTERVALS if end - start <= _TARGET_WINDOWS * _to_micros(e)),
                "1mo",
            )
        shown = max(start, end - _MAX_WINDOWS * _to_micros(every))
        if shown > start:
            notes.append(f"only the last {_MAX_WINDOWS} windows")
        day = "day" if _to_micros(every) < _to_micros("1d") else None
        anchors: dict[str, Time | None] = {"range": from_micros(start), "day": day, "window": None}
        view = (product, every, from_micros(shown), from_micros(end), self._tz.key)
        frame = market.vwap(
            self._wb, *view, anchors[self.anchor], bands=True, fill=True, trades=self._trades
        )
        if frame.missing_trades.sum():
            notes.append("trades are missing")
        return frame, " · ".join([product, every, self._tz.key, *notes])

    def _resolve_range(self, first: int, newest: int) -> tuple[int, int]:
        start, end = first, newest + 1
        if self.between:
            low, high = self.between
            start = parse_micros(low, "start", self._tz) if low else start
            end = parse_micros(high, "end", self._tz) if high else max(end, start + 1)
            return (start if low else min(start, end - 1)), end
        return (
            start if self.last == "all" else max(start, end - _to_micros(self.last, "last"))
        ), end


def _to_micros(length: str, name: str = "every") -> int:
    return WindowLength.parse(length, name).max_seconds * MICROS_PER_SECOND


def _format_tooltip(row: Any) -> str:
    names = {"open": "O", "high": "H", "low": "L", "close": "C", "vwap": "VWAP", "stddev": "±"}
    names |= {"total_volume": "volume", "num_trades": "trades"}
    values = {label: getattr(row, name) for name, label in names.items()}
    shown = [
        f"{label} {price_chart.format_number(v)}" for label, v in values.items() if pd.notna(v)
    ]
    return "  ".join([f"{row.window_start:%Y-%m-%d %H:%M:%S}", *shown])
