"""View of the YAML that `document` wrote."""

from workbench.authoring.documenting import Documented
from workbench.render import render_text


@render_text.register
def _render_documented(text: Documented) -> str:
    return "".join(f"# {note}\n" for note in text.notes) + str.__str__(text)
