"""How a long call tells the notebook or the terminal where it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    label: str
    done: float = 0
    total: float | None = None


Listener = Callable[[Progress], None]
_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


def report_progress(label: str, done: float = 0, total: float | None = None) -> None:
    """Tell the caller's listener, if it has one. Background threads have none."""
    if listener := _listener.get():
        listener(Progress(label, done, total))


@contextmanager
def listen_to_progress(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
