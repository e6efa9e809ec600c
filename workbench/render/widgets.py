"""HTML fragments of the notebook's widgets."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from workbench.displayable import Sql
from workbench.progress import Progress
from workbench.render.markup import render_template

if TYPE_CHECKING:
    from pandas import DataFrame

    from workbench.lineage.page import Page
    from workbench.lineage.picture import Attributes

# Three outputs follow each other: the widget, this marker, and the static image. Until the widget
# has the class wb-drawn it is hidden, and with it the "model not found" of a reopened notebook.
FALLBACK_MARKER = """<style>
.jp-OutputArea-child:has(+ * .wb-stand-in):not(:has(.wb-drawn)),
.jp-OutputArea-child:has(.wb-stand-in),
.jp-OutputArea-child:has(.wb-drawn) + * + .jp-OutputArea-child { display: none }
</style><span class="wb-stand-in"></span>"""
_NODE_PANEL = """
{% if "column" in data %}
<h3>{{ data.name }}.{{ data.column }}</h3>
<pre>{{ "unknown: " ~ data.unknown if data.unknown else data.expression }}</pre>
{% endif %}
{{ page | html }}
<div class="wb-below">
{% if sql %}<h4>SQL</h4>{{ sql | html }}{% endif %}
{% if rows is not none %}<h4>First rows</h4>
{% if rows is string %}<pre>{{ rows }}</pre>
{% else %}<div class="wb-rows">{{ rows | table }}</div>{% endif %}
{% endif %}
</div>
"""


def render_node_panel(data: Attributes, page: Page, sql: Sql, rows: DataFrame | str | None) -> str:
    """`rows` is the preview, the error from fetching it, or None if the node is not built."""
    return render_template(_NODE_PANEL, data=data, page=page, sql=sql, rows=rows)


def render_progress(progress: Progress) -> str:
    attributes = Markup(' value="{}" max="{}"').format(progress.done, progress.total)
    bar = Markup("<progress{}></progress>").format(attributes if progress.total else "")
    return Markup("{} {}").format(bar, progress.label)
