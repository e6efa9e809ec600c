"""View of a table diff."""

import pandas as pd

from workbench.diff.result import Diff
from workbench.render import render_html, render_text
from workbench.render.markup import render_template

_HTML = """
<p><b>{{ title }}</b><br>{{ headline }}</p>
{% for name, frame, index in tables %}<p><b>{{ name }}</b></p>{{ frame | table(index) }}{% endfor %}
<p style="font-size: 0.9em; opacity: 0.75">{{ notes | join("<br>" | safe) }}</p>
"""


@render_text.register
def _render_text(diff: Diff) -> str:
    tables = [
        f"\n{name}\n{frame.to_string(index=index, max_colwidth=60)}"
        for name, frame, index in _list_tables(diff)
    ]
    return "\n".join([diff.title, _format_headline(diff), *_list_notes(diff), *tables])


@render_html.register
def _render_html(diff: Diff) -> str:
    headline, tables, notes = _format_headline(diff), _list_tables(diff), _list_notes(diff)
    return render_template(_HTML, title=diff.title, headline=headline, tables=tables, notes=notes)


def _format_headline(diff: Diff) -> str:
    if diff.same:
        return f"No difference in {diff.rows_before:,} rows."
    return (
        f"{diff.rows_before:,} → {diff.rows_after:,} rows: {diff.added:,} added, "
        f"{diff.removed:,} removed, {diff.changed:,} changed."
    )


def _list_notes(diff: Diff) -> list[str]:
    notes = [
        f"Matched by {', '.join(diff.key)}, from {diff.key_origin}."
        if diff.key
        else "No key, so a changed row counts as removed and added. Give one with --key."
    ]
    if diff.repeated_keys:
        notes.append(
            f"Keys that repeat: {diff.repeated_keys:,}. "
            "Their equal rows were matched first, and the rest in order of value."
        )
    if diff.rounded:
        notes.append(
            f"Rows that differ only by float rounding count as unchanged: {diff.rounded:,}."
        )
    return [*notes, *diff.remarks]


def _list_tables(diff: Diff) -> list[tuple[str, pd.DataFrame, bool]]:
    """Return each non-empty table's title, rows, and whether to show its index."""
    tables = [("Columns", diff.columns.map(_format_cell), False), ("Examples", diff.examples, True)]
    return [table for table in tables if len(table[1])]


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.10g}"
    return "" if value is None else str(value)
