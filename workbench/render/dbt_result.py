"""View of a dbt command's result."""

import sys
from dataclasses import replace

from workbench.dbt_runtime.results import CANCELLED, UNDONE, NodeResult, Result
from workbench.render import print_result, render_html, render_text
from workbench.render.markup import render_template

_MAX_ROWS = 25
_LIST_COMMANDS = ("ls", "list")
_HTML = """\
<b>{{ result.headline }}</b>
<table>
{% for node in rows %}
<tr><td>{{ node.status | status }}</td>
<td>{{ node.kind }}</td><td style="text-align:left">{{ node.name }}</td>
<td style="white-space:nowrap">{{ "%.2f" % node.seconds }} s</td>
<td style="text-align:left;white-space:pre-wrap">{{ node.message }}</td></tr>
{% endfor %}
</table>
{% for text in [result.output | join("\\n"), truncation_note] if text %}{{ text | html }}
{% endfor %}
{% for note in result.warnings + result.errors + result.notes if note | string %}
<div style="border-left:4px solid #d97706;padding-left:8px;margin:6px 0">{{ note | html }}</div>
{% endfor %}
"""


def _select_rows(result: Result) -> tuple[list[NodeResult], str]:
    """Return the nodes to list, and a note if truncated. Problems are never omitted."""
    if result.command in _LIST_COMMANDS:
        return [], ""
    rows = [n for n in result.reported_nodes if n.status != "pass" or len(result.nodes) <= 10]
    if len(rows) <= _MAX_ROWS:
        return rows, ""
    problems = [node for node in rows if node.failed or node.status in ("warn", CANCELLED, UNDONE)]
    slowest = sorted(set(rows) - set(problems), key=lambda node: -node.seconds)[:5]
    return problems + slowest, "Only problems and the slowest nodes are shown. .to_frame() has all."


@render_text.register
def _render_text(result: Result) -> str:
    rows, truncation_note = _select_rows(result)
    status_width = max([8, *(len(node.status) for node in rows)])
    name_width = max((len(node.name) for node in rows), default=0)
    table = [
        f"  {n.status:<{status_width}} {n.name:<{name_width}} {n.seconds:6.2f} s  {n.message}"
        for n in rows
    ]
    summary = [*result.output, result.headline, *map(str.rstrip, table), truncation_note]
    notes = [*result.warnings, *result.errors, *map(str, result.notes)]
    return "\n".join(filter(None, summary + notes))


@render_html.register
def _render_html(result: Result) -> str:
    rows, truncation_note = _select_rows(result)
    return render_template(_HTML, result=result, rows=rows, truncation_note=truncation_note)


@print_result.register
def _print_result(result: Result) -> None:
    if result.command in _LIST_COMMANDS:  # A pipe gets the list alone.
        sys.stdout.writelines(f"{line}\n" for line in result.output)
        print(replace(result, output=[]), file=sys.stderr)
    else:
        print(result)
