"""Views of a watch, one of its rounds, and one check's result."""

from collections import Counter

from workbench.monitoring.watch import Watch
from workbench.monitoring.watch.rounds import CheckResult, Round
from workbench.render import render_html, render_text
from workbench.render.markup import render_template

_STATES_BY_SEVERITY = ("error", "fail", "warn", "unknown", "pass")
_HTML = """
<style>.workbench-watch :is(td, th) {text-align:left;padding:2px 12px 2px 0}</style>
<div class="workbench-watch" style="line-height:1.5"><b>{{ headline }}</b>
<div style="max-height:32em;overflow:auto"><table>
<tr><th>State</th><th>Kind</th><th>Check</th><th>Since (UTC)</th><th></th></tr>
{% for r in results %}
<tr style="vertical-align:top">
<td>{{ r.outcome.state | status }}</td>
<td>{{ r.check.kind }}</td><td style="overflow-wrap:anywhere">{{ r.check.name }}</td>
<td style="white-space:nowrap">{{ r.since.strftime("%F %T") }}</td>
<td>{{ r.outcome.message | prose }}</td></tr>
{% if r.outcome.rows is not none %}
<tr><td></td><td colspan="4">
{# With zero width, a wide table scrolls and does not widen the outer table. #}
<div style="overflow-x:auto;width:0;min-width:100%">{{ r.outcome.rows | table }}</div></td></tr>
{% endif %}
{% endfor %}
</table></div>{% for note in notes %}<div>{{ note }}</div>{% endfor %}</div>
"""


def _summarize_round(round_: Round) -> tuple[str, list[CheckResult]]:
    """Return the headline, and the results with the most severe first."""
    results = sorted(round_.results, key=lambda r: _STATES_BY_SEVERITY.index(r.outcome.state))
    counts = Counter(result.outcome.state for result in results)
    summary = ", ".join(f"{count} {state}" for state, count in counts.items())
    return f"{summary} at {round_.checked_at:%T} UTC", results


@render_text.register
def _render_check_text(result: CheckResult) -> str:
    check, outcome = result.check, result.outcome
    line = f"{outcome.state:<7} {check.kind:<9} {check.name}  since {result.since:%F %T} UTC"
    rows = "" if outcome.rows is None else "\n" + outcome.rows.to_string(index=False)
    return f"{line}  {outcome.message}".rstrip() + rows.replace("\n", "\n        ")


@render_text.register
def _render_round_text(round_: Round) -> str:
    headline, results = _summarize_round(round_)
    return "\n".join([headline, *map(str, results), *round_.notes])


@render_html.register
def _render_round_html(round_: Round) -> str:
    headline, results = _summarize_round(round_)
    return render_template(_HTML, headline=headline, results=results, notes=round_.notes)


@render_text.register
def _render_watch_text(watch: Watch) -> str:
    return watch.headline + (f"\n{watch.latest}" if watch.latest else "")


def render_panel(watch: Watch) -> tuple[str, str]:
    """Return the HTML of the live panel's title and body."""
    title = render_template("<b>{{ headline }}</b>", headline=watch.headline)
    if watch.latest:
        return title, _render_round_html(watch.latest)
    return title, "Checking…" if watch.running else "It was stopped before its first round ended."
