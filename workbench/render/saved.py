"""View of a saved file."""

from workbench.authoring.saving import Saved
from workbench.render import render_text


@render_text.register
def _render_saved(saved: Saved) -> str:
    return {
        "created": f"Created {saved.label}.",
        "saved": f"Saved {saved.label}.",
        "unchanged": f"{saved.label} has this text already.",
        "outdated": f"Not saved: {saved.label} is newer than this text. {saved.remedy}",
    }[saved.outcome]
