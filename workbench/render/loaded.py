"""View of `load`'s result."""

from markupsafe import Markup

from workbench.ingest.loaded import Loaded
from workbench.render import render_html, render_text
from workbench.wording import format_count


def _summarize_load(loaded: Loaded) -> list[str]:
    row_count = format_count(int(loaded), "row")
    return [f"Loaded {row_count} into {loaded.relation.label}.", *loaded.notes]


@render_text.register
def _render_text(loaded: Loaded) -> str:
    return "\n".join([*_summarize_load(loaded), "", loaded.sources_entry])


@render_html.register
def _render_html(loaded: Loaded) -> str:
    summary = Markup("<br>").join(_summarize_load(loaded))
    return Markup("<p>{}</p><pre>{}</pre>").format(summary, loaded.sources_entry)
