"""View of a DataFrame with notes."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pandas as pd
from markupsafe import Markup

from workbench.clickhouse.notes import NotedFrame, get_notes
from workbench.render import print_result, render_html, render_text

_NOTE = Markup('<p style="font-size: 0.9em; opacity: 0.75; white-space: pre-wrap">{}</p>')
_MULTILINE_NOTE = Markup('<pre style="font-size: 0.9em; opacity: 0.75; overflow-x: auto">{}</pre>')
_DISPLAY_LIMITS = ("max_rows", "max_columns", "max_colwidth", "width")


def _show_small_floats(frame: pd.DataFrame) -> AbstractContextManager[object]:
    """With pandas' six decimals, every price of a coin such as SHIB displays as 0.00001."""
    magnitudes = frame.head(1000).select_dtypes("float64").abs()
    has_small_floats = ((magnitudes > 0) & (magnitudes < 1e-3)).any(axis=None)
    if pd.options.display.float_format or not has_small_floats:
        return nullcontext()
    return pd.option_context("display.float_format", _format_float)


def _format_float(number: float) -> str:
    """Use six decimals, or six significant digits below 1."""
    if number and not 1e-15 < abs(number) < 1e16:
        return f"{number:.6g}"
    return np.format_float_positional(number, 6, fractional=bool(abs(number) >= 1), trim="0")


@render_text.register
def _render_text(frame: NotedFrame) -> str:
    notes = get_notes(frame)
    with _show_small_floats(frame):
        table = [pd.DataFrame.__repr__(frame)] if len(frame.columns) or not notes else []
    return "\n".join([*table, *notes])


@render_html.register
def _render_html(frame: NotedFrame) -> str | None:
    with _show_small_floats(frame):
        table = pd.DataFrame._repr_html_(frame)
    notes = ((_MULTILINE_NOTE if "\n" in note else _NOTE).format(note) for note in get_notes(frame))
    return table and table + "".join(notes)


@print_result.register
def _print_untruncated(frame: NotedFrame) -> None:
    with pd.option_context({f"display.{name}": None for name in _DISPLAY_LIMITS}):
        print(frame)
