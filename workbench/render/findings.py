"""View of `check`'s findings, with untruncated messages."""

import textwrap

from workbench.lint.findings import COLUMNS, Findings
from workbench.render import render_html, render_text
from workbench.render.markup import render_template
from workbench.wording import format_count

_HTML = """
<b>{{ headline }}</b>
<table>
{% for rule, severity, model, message in rows %}
<tr><td>{{ severity | status }}</td>
{% for text in (model, rule, message) %}<td style="text-align:left">{{ text }}</td>{% endfor %}
</tr>
{% endfor %}
</table>
"""


def _format_headline(findings: Findings) -> str:
    counts = findings["severity"].value_counts(sort=False)
    summary = ", ".join(format_count(count, str(severity)) for severity, count in counts.items())
    return f"Checked {format_count(findings.attrs['models'], 'model')}: {summary or 'no findings'}."


@render_text.register
def _render_text(findings: Findings) -> str:
    entries = [
        f"{severity}  {model}  [{rule}]\n{textwrap.indent(textwrap.fill(message, 96), '    ')}"
        for rule, severity, model, message in findings[COLUMNS].to_numpy()
    ]
    return "\n".join([*entries, _format_headline(findings)])


@render_html.register
def _render_html(findings: Findings) -> str:
    rows = findings[COLUMNS].to_numpy()
    return render_template(_HTML, headline=_format_headline(findings), rows=rows)
