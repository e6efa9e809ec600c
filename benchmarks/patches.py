"""What each speed patch of dbt saves, as a share of the wait without it."""

import statistics
from collections.abc import Callable
from itertools import count
from unittest import mock

from benchmarks import projects
from benchmarks.harness import Bench, timed
from workbench import Workbench, embedded
from workbench.dbt_runtime import patches

MODEL_COUNT = 100


def run(bench: Bench) -> None:
    root = projects.generate(bench.directory / "project", MODEL_COUNT)
    bench.stack.callback(embedded.stop_server, root)
    wb, serial = Workbench(root), count()
    wb.dbt("run")

    def edit_and_run(command: str) -> None:
        projects.model_path(root, 0).write_text(projects.model_sql(0, [], offset=next(serial)))
        wb.dbt(f"{command} -s m0")

    workloads = {
        "edit and run": (lambda: edit_and_run("run"), 40),
        "edit and test": (lambda: edit_and_run("test"), 40),
        "full parse": (lambda: wb.dbt("parse --no-partial-parse"), 3),
        "all tests": (lambda: wb.dbt("test"), 3),
    }
    for patch in patches.PATCHES:
        if patch.is_for_speed:
            savings = (f"{name} {_measure_saving(patch, *w):.0%}" for name, w in workloads.items())
            bench.note(f"{patch.name}: {', '.join(savings)}")


def _measure_saving(patch: patches.Patch, work: Callable[[], object], round_count: int) -> float:
    others = [other for other in patches.PATCHES if other is not patch]
    ratios = []
    for _ in range(round_count):
        seconds = timed(work).seconds
        with mock.patch.object(patches, "PATCHES", others):
            ratios.append(seconds / timed(work).seconds)
    return 1 - statistics.median(ratios)
