"""One live line for a long cell. A quick cell shows none."""

import contextvars
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from IPython.display import display

from workbench.progress import Progress, listen_to_progress
from workbench.render.widgets import render_progress

_REFRESH_SECONDS = 0.3


def _build_bundle(progress: Progress) -> dict[str, str]:
    return {"text/html": render_progress(progress), "text/plain": progress.label}


@contextmanager
def show_progress_bar() -> Iterator[None]:
    latest: list[Progress] = []
    finished = threading.Event()

    def refresh_display() -> None:
        handle = None
        while not finished.wait(_REFRESH_SECONDS):
            if handle:
                handle.update(_build_bundle(latest[0]), raw=True)
            else:
                handle = display(_build_bundle(latest[0]), raw=True, display_id=True)
        if handle:
            handle.update({"text/html": "", "text/plain": ""}, raw=True)

    # The cell's context tells the kernel where the thread's output belongs.
    thread = threading.Thread(
        target=contextvars.copy_context().run, args=[refresh_display], daemon=True
    )
    starting = threading.Lock()

    def store_progress(progress: Progress) -> None:
        latest[:] = [progress]
        if starting.acquire(blocking=False):
            thread.start()

    try:
        with listen_to_progress(store_progress):
            yield
    finally:
        finished.set()
        if thread.is_alive():
            thread.join()
