"""HTML templates and text columns, shared by the views."""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from workbench.displayable import Displayable

if TYPE_CHECKING:
    from pandas import DataFrame

# The classes keep JupyterLab from typesetting text between dollar signs.
_NO_MATHJAX = Markup('<div class="tex2jax_ignore mathjax_ignore">{}</div>')
_STATUS_COLORS = {
    **dict.fromkeys(("error", "fail", "runtime error", "partial success"), "#e5484d"),
    **dict.fromkeys(("warn", "warning"), "#d97706"),
    **dict.fromkeys(
        ("skipped", "unknown", "no-op", "reused", "cancelled", "not started", "undone"), "#888"
    ),
}


def render_template(template: str, **values: object) -> Markup:
    """Render a Jinja template with autoescaping and the filters registered below."""
    return _NO_MATHJAX.format(Markup(_compile_template(template).render(values)))


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def render_value(value: object) -> Markup:
    """Return a result's HTML, or any other value as preformatted text."""
    html = value._repr_html_() if isinstance(value, Displayable) else None
    return (
        Markup(html)
        if html
        else Markup('<pre style="white-space:pre-wrap">{}</pre>').format(str(value))
    )


def _render_prose(text: str) -> Markup:
    """Render backticks as code. No other markup is interpreted."""
    return Markup(re.sub(r"(?<!`)`([^`\n]+)`(?!`)", r"<code>\1</code>", str(escape(text))))


def _render_status(status: str) -> Markup:
    color = _STATUS_COLORS.get(status, "#30a46c")
    return Markup('<span style="color:{};font-weight:600">{}</span>').format(color, status)


def _render_table(frame: DataFrame, index: bool = False) -> Markup:
    return Markup(frame.to_html(index=index, border=0))


_jinja = Environment(
    autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
)
_jinja.filters.update(
    prose=_render_prose, status=_render_status, table=_render_table, html=render_value
)
_compile_template = cache(_jinja.from_string)
