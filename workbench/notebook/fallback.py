"""A widget where a kernel is running, and a static image everywhere else."""

from anywidget import AnyWidget
from IPython.display import DisplayHandle, display

from workbench.render.widgets import FALLBACK_MARKER


def display_with_fallback(widget: AnyWidget, image: dict[str, str]) -> DisplayHandle:
    """`image` is a MIME bundle. The handle replaces it."""
    view = {"model_id": widget.model_id, "version_major": 2, "version_minor": 1}
    display({"application/vnd.jupyter.widget-view+json": view, "text/plain": ""}, raw=True)
    display({"text/html": FALLBACK_MARKER, "text/plain": ""}, raw=True)
    return display(image, raw=True, display_id=True)
