"""View of `describe`'s page."""

import re
from collections.abc import Sequence

from jinja2.filters import do_filesizeformat

from workbench.lineage.page import Page
from workbench.render import render_html, render_text
from workbench.render.markup import align_columns, render_template

_HTML = """
<h3>{{ name }}</h3>
{% for paragraph in description.split("\\n\\n") if paragraph %}
<p style="white-space:pre-line">{{ paragraph | prose }}</p>
{% endfor %}
{% for title, rows in sections.items() %}
{% if title %}<h4>{{ title }}</h4>{% endif %}
<table class="wb-{{ title | lower or 'facts' }}" style="margin-left:0">
{% for row in rows %}<tr>
{% for cell in row %}
<td style="text-align:left">{{ cell | prose if loop.last else cell }}</td>
{% endfor %}
</tr>{% endfor %}
</table>
{% endfor %}
"""


def _format_fact(label: str, value: object) -> str:
    if isinstance(value, int):
        return do_filesizeformat(value) if label == "size" else f"{value:,}"
    return ", ".join(value) if isinstance(value, list) else str(value)


def _list_sections(page: Page) -> dict[str, Sequence[Sequence[str]]]:
    facts = [(k, _format_fact(k, v)) for k, v in page.facts.items() if v not in (None, "", [])]
    sections = ("", facts), ("Columns", page.columns), ("Tests", page.tests)
    return {title: rows for title, rows in sections if rows}


@render_text.register
def _render_text(page: Page) -> str:
    lines = [page.name, *filter(None, [page.description])]
    for title, rows in _list_sections(page).items():
        lines += ["", title] if title else [""]
        lines += [f"  {line}" for line in align_columns(rows)]
    return "\n".join(lines)


@render_html.register
def _render_html(page: Page) -> str:
    # As in Markdown, wrapped lines are joined and list items are not.
    description = re.sub(r"(?<!\n)\n(?!\s*(?:\n|[-*|#]|\d+\.))", " ", page.description)
    sections = _list_sections(page)
    return render_template(_HTML, name=page.name, description=description, sections=sections)
