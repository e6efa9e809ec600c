"""Garbage collector tuning for dbt's long jobs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# dbt keeps a million live objects, which the default threshold would scan repeatedly.
GC_THRESHOLD = 200_000


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    previous = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous)
