"""Candles, VWAP with bands, and volume, as SVG that reads on a light or a dark page."""

import io
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

LEFT, RIGHT = 0.025, 0.9  # where the windows lie, as shares of the width
_UP, _DOWN, _VWAP, _TEXT = "#26a69a", "#ef5350", "#5b8def", "#858585"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "price",  # the same data gives the same bytes
    "text.parse_math": False,
    "font.size": 9,
    **dict.fromkeys(("text.color", "xtick.color", "ytick.color", "grid.color"), _TEXT),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.18,
    "legend.frameon": False,
}


def format_number(value: float) -> str:
    """Eight digits and never an exponent, for SHIB as for BTC."""
    return np.format_float_positional(value, 8, fractional=False, trim="-")


def render_chart(frame: pd.DataFrame, title: str, restarts: pd.Series) -> str:
    """`frame` has every window, empty ones too. `restarts` marks those where the VWAP does."""
    with rc_context(_STYLE):
        figure = Figure(figsize=(10, 4.4))
        figure.subplots_adjust(LEFT, 0.11, RIGHT, 0.92, hspace=0.06)
        prices, volumes = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        prices.set_title(title, loc="left", fontsize=10)
        if len(frame):
            times = dates.date2num(frame.window_start.dt.tz_convert(None))
            step = float(np.median(np.diff(times))) if len(times) > 1 else 1 / 1440
            positioned = frame.assign(x=times + step / 2)
            _draw_vwap(prices, positioned, np.flatnonzero(restarts))
            _draw_candles(prices, volumes, positioned, step)
            _configure_time_axis(volumes, times[0], times[-1] + step, frame.window_start.dt.tz)
        else:
            prices.set_axis_off()
            volumes.set_axis_off()
        for axes, ticks, prune in ((prices, 7, None), (volumes, 3, "lower")):
            axes.yaxis.tick_right()
            axes.yaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], prune=prune))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
            axes.tick_params(length=0)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _draw_vwap(axes: Axes, frame: pd.DataFrame, restarts: Any) -> None:
    x, vwap, stddev = (
        np.insert(frame[name].to_numpy(), restarts, np.nan) for name in ("x", "vwap", "stddev")
    )
    axes.plot(x, vwap, color=_VWAP, linewidth=1.4, label="VWAP", zorder=3)
    gaps = np.pad(np.isnan(vwap), 1, constant_values=True)
    is_isolated = gaps[:-2] & gaps[2:]  # a line needs two points
    axes.plot(x[is_isolated], vwap[is_isolated], ".", color=_VWAP, zorder=3)
    for width, label in ((1, "±1 and ±2 standard deviations"), (2, None)):
        low, high = vwap - width * stddev, vwap + width * stddev
        axes.fill_between(x, low, high, color=_VWAP, alpha=0.11, linewidth=0, label=label)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.99), ncols=2, borderaxespad=0)


def _draw_candles(prices: Axes, volumes: Axes, frame: pd.DataFrame, step: float) -> None:
    for color, rows in (
        (_UP, frame[frame.close >= frame.open]),
        (_DOWN, frame[frame.close < frame.open]),
    ):
        wicks = np.column_stack([rows.low, rows.high, np.full(len(rows), np.nan)])
        prices.plot(rows.x.to_numpy().repeat(3), wicks.ravel(), color=color, linewidth=0.7)
        _draw_bars(prices, rows.x, step, rows.open, rows.close, color=color, linewidth=0.7)
        _draw_bars(volumes, rows.x, step, 0 * rows.x, rows.total_volume, color=color, alpha=0.55)
    volumes.set_ylim(0, 1.05 * frame.total_volume.max() or 1)


def _draw_bars(axes: Axes, x: Any, step: float, bottom: Any, top: Any, **style: Any) -> None:
    """One path for them all: a patch for each is slow, and large in a saved notebook."""
    left, right = x - 0.3 * step, x + 0.3 * step
    corners = np.array([[left, bottom], [left, top], [right, top], [right, bottom]])
    path = Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))
    axes.add_artist(PathPatch(path, zorder=2, **{"linewidth": 0, **style}))


def _configure_time_axis(axes: Axes, first: float, last: float, tz: Any) -> None:
    locator = dates.AutoDateLocator(tz, minticks=4, maxticks=10)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz))
    axes.set_xlim(first, last)
