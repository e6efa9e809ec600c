import contextlib
import os
import random

from IPython.core.interactiveshell import InteractiveShell

from workbench import WorkbenchError
from workbench.notebook.magics import Workbench as Magics

# Left out: what reaches the network, never ends, or starts a process for each call.
VERBS = """run build test ls compile show preview status open seed parse retry source run-operation
    lineage impact find describe diff failures check reconcile timings document load sample vwap
    edit help"""
WORDS = (
    """orders orders.id +orders+ tag:x state:modified path:/ @ + * , . << -- - -s --select
    --exclude --limit --vars --target --defer --state --cte --column --inline --output --threads
    --into --where --every --start --tz --selector --args --profiles-dir --project-dir --floats
    --full-refresh --no-raise --resource-type --sample --event-time-start --from --against
    freshness -1 0 99999999999999999999 embedded {} [] {a: '{a:1}' '{1:2}' '{{' '{%' "'" ' ` ;
    $x # é \\ a.b.c config.x:y '' 'a\0b' """
    + "x" * 5000
)


def test_random_lines_raise_only_our_errors(make_project, monkeypatch):
    wb = make_project({"models/orders.sql": "select 1 as id"})
    monkeypatch.chdir(wb.project.root)
    magics = Magics(InteractiveShell.instance())
    generator = random.Random(int(os.environ.get("FUZZ_SEED", "0")))
    escaped = []
    for _ in range(int(os.environ.get("FUZZ_LINES", "300"))):
        line = " ".join(
            [
                generator.choice(VERBS.split()),
                *generator.choices(WORDS.split(), k=generator.randrange(4)),
            ]
        )
        magics.opened = wb
        try:
            with contextlib.suppress(WorkbenchError):
                magics.dbt(line, "select 1" if generator.random() < 0.05 else None)
        except Exception as error:
            escaped.append(f"{line[:100]!r}: {error!r:.200}")
    assert not escaped, "\n".join(escaped)
