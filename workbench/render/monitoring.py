"""Views of `status`, and of the rows that fail a test."""

import os
from pathlib import Path

from workbench.monitoring.failures import FailingRows
from workbench.monitoring.status import Status
from workbench.render import render_html, render_text
from workbench.render.markup import render_template

_STATUS_HTML = """<table>{% for label, text in rows %}
<tr><th>{{ label }}</th><td style="text-align:left">{{ text }}</td></tr>{% endfor %}</table>"""


def _list_status_rows(status: Status) -> list[tuple[str, str]]:
    path = status.project
    read_only_note = " (read-only until named with --target)" if status.read_only else ""
    return [
        ("project", str(path) if path == Path.cwd() else os.path.relpath(path)),
        ("target", status.target + read_only_note),
        ("warehouse", status.warehouse),
        *(("feed", str(feed)) for feed in status.feeds or ["none running"]),
        *(
            (role, f"lacks GRANT {'; GRANT '.join(grants)}")
            for role, grants in status.missing_grants.items()
        ),
    ]


@render_text.register
def _render_status_text(status: Status) -> str:
    return "\n".join(f"{label:<10} {text}" for label, text in _list_status_rows(status))


@render_html.register
def _render_status_html(status: Status) -> str:
    return render_template(_STATUS_HTML, rows=_list_status_rows(status))


@render_text.register
def _render_rows_text(failing: FailingRows) -> str:
    return f"\n{failing.title}\n{failing.rows.to_string(index=False)}"


@render_html.register
def _render_rows_html(failing: FailingRows) -> str:
    return render_template("<p><b>{{ title | prose }}</b></p>{{ rows | table }}", **vars(failing))
