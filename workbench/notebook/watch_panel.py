"""A running watch, as a panel that updates after each round."""

import ipywidgets
from IPython.display import display

from workbench.monitoring.watch import Watch
from workbench.render.watch import render_panel


def display_panel(watch: Watch) -> None:
    title, table = ipywidgets.HTML(), ipywidgets.HTML()
    stop = ipywidgets.Button(description="Stop", layout={"width": "6em"})
    stop.on_click(lambda _: watch.stop(wait=False))

    def update_panel(_: Watch) -> None:
        title.value, table.value = map(str, render_panel(watch))
        stop.disabled = not watch.running

    watch.listeners.append(update_panel)
    update_panel(watch)
    panel = ipywidgets.VBox([ipywidgets.HBox([stop, title]), table])
    # Without widgets, as in a saved notebook, the text is displayed.
    display(panel._repr_mimebundle_() | {"text/plain": repr(watch)}, raw=True)
