"""View of a running `docs serve`."""

from markupsafe import Markup

from workbench.dbt_runtime.docs_site import DocsSite
from workbench.render import render_html, render_text

_HTML = Markup('dbt docs: <a href="{0}" target="_blank">{0}</a>')

render_text.register(DocsSite, lambda site: f"dbt docs: {site.url}")
render_html.register(DocsSite, lambda site: _HTML.format(site.url))
