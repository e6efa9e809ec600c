"""`python -m benchmarks [AREA ...]`"""

import os
import sys
import tempfile
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from benchmarks.harness import QUIET, Bench

AREAS = ["loop", "frames", "feed", "lineage", "loading", "diff", "vwap", "verbs", "patches"]

os.environ.update(QUIET)
for area in sys.argv[1:] or AREAS:
    print(area, flush=True)
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        import_module(f"benchmarks.{area}").run(Bench(Path(directory), stack))
