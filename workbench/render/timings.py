"""View of a run's timeline."""

from jinja2.filters import do_filesizeformat

from workbench.authoring.timings import Step, Timings
from workbench.render import render_html, render_text
from workbench.render.markup import render_template
from workbench.wording import format_count

_SLOWEST_STEP_COUNT = 15
_HEADINGS = ("seconds", "in ClickHouse", "rows read", "bytes read", "rows written", "peak memory")
_BAR_WIDTH = 24
# Only styles that JupyterLab's sanitizer keeps in an untrusted notebook.
_HTML = """
<b>{{ summary[0] }}</b>
<table style="table-layout:auto">
<thead><tr>
  <th></th><th>0 to {{ "%.2f" % timings.seconds }} s, critical path in orange</th>
  {% for heading in headings %}<th>{{ heading }}</th>{% endfor %}
</tr></thead>
<tbody>
{% for step, cells in rows %}
<tr>
  <td style="text-align:left;max-width:24em;overflow:hidden;white-space:nowrap"
      title="{{ step.node.unique_id }}: {{ step.node.status }}">
    {{- step.node.name }}{{ " (failed)" if step.node.failed }}</td>
  <td style="width:260px"><div style="min-width:100px"><div style="min-width:2px;height:12px;
    margin-left:{{ "%.1f" % (100 * step.start / timings.seconds) }}%;
    width:{{ "%.1f" % (100 * step.seconds / timings.seconds) }}%;
    background-color:{{ "#e8710a" if timings.is_critical(step) else "#8da2b8" }}">
  </div></div></td>
  {% for cell in cells %}<td style="white-space:nowrap">{{ cell }}</td>{% endfor %}
</tr>
{% endfor %}
</tbody>
</table>
{% for line in summary[1:] %}<div>{{ line }}</div>{% endfor %}
"""


def _list_rows(timings: Timings) -> list[tuple[Step, list[str]]]:
    """Return the critical path and the slowest steps, in start order, with their cells."""
    slowest = set(timings.slowest_steps[:_SLOWEST_STEP_COUNT])
    steps = (step for step in timings.steps if step in slowest or timings.is_critical(step))
    return [(step, [f"{step.seconds:.2f}", *_format_usage(timings, step)]) for step in steps]


def _format_usage(timings: Timings, step: Step) -> list[str]:
    if (usage := timings.usage.get(step.node.unique_id)) is None:
        return [""] * (len(_HEADINGS) - 1)
    return [
        f"{usage.query_seconds:.2f}",
        f"{usage.read_rows:,}",
        do_filesizeformat(usage.read_bytes),
        f"{usage.written_rows:,}",
        do_filesizeformat(usage.peak_memory),
    ]


def _summarize_run(timings: Timings, row_count: int) -> list[str]:
    path = list(filter(timings.is_critical, timings.steps))
    threads = format_count(len({step.node.thread for step in timings.steps}), "thread")
    lines = [
        f"{format_count(len(timings.steps), 'node')} in {timings.seconds:.2f} s on {threads}",
        f"Critical path, {sum(step.seconds for step in path):.2f} s: "
        + " → ".join(step.node.name for step in path),
    ]
    if omitted := len(timings.steps) - row_count:
        lines.append(f"Not shown: {format_count(omitted, 'quicker node')}. .to_frame() has all.")
    return [*lines, *filter(None, [timings.note])]


@render_text.register
def _render_text(timings: Timings) -> str:
    rows = _list_rows(timings)
    name_width = max(len(step.node.name) for step, _ in rows)
    table = [("", "", list(_HEADINGS))]
    for step, cells in rows:
        offset = min(int(step.start / timings.seconds * _BAR_WIDTH), _BAR_WIDTH - 1)
        length = max(1, round(step.end / timings.seconds * _BAR_WIDTH) - offset)
        bar = " " * offset + ("#" if timings.is_critical(step) else "-") * length
        table.append((step.node.name, bar, cells))
    lines = [
        f"{name:<{name_width}} {bar:<{_BAR_WIDTH}}{''.join(c.rjust(14) for c in cells)}".rstrip()
        for name, bar, cells in table
    ]
    headline, *footer = _summarize_run(timings, len(rows))
    return "\n".join([headline, *lines, *footer])


@render_html.register
def _render_html(timings: Timings) -> str:
    rows = _list_rows(timings)
    summary = _summarize_run(timings, len(rows))
    return render_template(_HTML, timings=timings, headings=_HEADINGS, rows=rows, summary=summary)
