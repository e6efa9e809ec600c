"""Where the last run spent its time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.authoring.query_log import Usage, fetch_usage
from workbench.dbt_runtime import NodeResult, Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError
from workbench.traversal import find_reachable
from workbench.wording import format_dbt_command

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Step:
    node: NodeResult
    start: float  # seconds after the run's first node started
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def compute_timings(project: Project) -> Timings:
    run = project.last_run
    nodes = run.nodes if run else list(project.last_results().values())
    spans = {n: (n.started_at, n.finished_at) for n in nodes if n.started_at and n.finished_at}
    if not spans:
        what = "The last run ran no node" if run else "Nothing has run on this target yet"
        raise WorkbenchError(
            f"{what}, so there is nothing to time. Try {format_dbt_command('build')}."
        )
    run_start = min(start for start, _ in spans.values())
    steps = [
        Step(node, (start - run_start).total_seconds(), (end - run_start).total_seconds())
        for node, (start, end) in sorted(spans.items(), key=lambda item: item[1])
    ]
    try:
        usage = fetch_usage(project.warehouse, list(spans))
        note = "" if usage else "ClickHouse's query log holds nothing of this run."
    except WorkbenchError as error:
        usage, note = {}, f"Rows, bytes and memory need system.query_log: {error}"
    return Timings(steps, find_critical_path(project.load_graph(), steps), usage, note)


def find_critical_path(graph: ProjectGraph, steps: list[Step]) -> list[str]:
    """The slowest chain of nodes that each had to wait for the one before."""

    def get_parent_ids(key: str) -> list[str]:
        return graph[key].parent_ids if key in graph else []

    # For each node, the slowest chain that ends in it; and in it or one of its tests.
    built: dict[str, tuple[float, tuple[str, ...]]] = {}
    tested: dict[str, tuple[float, tuple[str, ...]]] = {}
    ends: dict[str, float] = {}
    for step in steps:
        key, kind = step.node.unique_id, step.node.kind
        chains = [tested.get(key, (0.0, ()))]
        # Look through the parents that are ephemeral or were not selected.
        upstream = find_reachable(
            get_parent_ids(key), lambda k: () if k in built else get_parent_ids(k)
        )
        for parent in upstream & built.keys():
            chains.append(built[parent])
            # `build` holds a model back until its parents' tests have passed.
            if kind != "test" and parent in tested and ends[tested[parent][1][-1]] <= step.start:
                chains.append(tested[parent])
        seconds, chain = max(chains)
        built[key], ends[key] = (seconds + step.seconds, (*chain, key)), step.end
        for parent in get_parent_ids(key) if kind in ("test", "unit_test") else ():
            tested[parent] = max(built[key], tested.get(parent, built[key]))
    return list(max(built.values())[1])


@dataclass(frozen=True, repr=False)
class Timings(Displayable):
    _view = "timings"

    steps: list[Step]
    critical_path: list[str]  # unique_ids, in order
    usage: dict[str, Usage]
    note: str

    def to_frame(self) -> pd.DataFrame:
        """Every node of the run, slowest first."""
        import pandas as pd

        unknown = dict.fromkeys(Usage._fields)
        rows = [
            {
                "unique_id": (key := step.node.unique_id),
                "status": step.node.status,
                "thread": step.node.thread,
                "start": step.start,
                "seconds": step.seconds,
                "critical": self.is_critical(step),
                **(self.usage[key]._asdict() if key in self.usage else unknown),
            }
            for step in self.slowest_steps
        ]
        counts = dict.fromkeys(Usage._fields[1:], "Int64")
        return pd.DataFrame(rows).astype({"query_seconds": float, **counts})

    def is_critical(self, step: Step) -> bool:
        return step.node.unique_id in self.critical_path

    @property
    def slowest_steps(self) -> list[Step]:
        return sorted(self.steps, key=lambda step: -step.seconds)

    @property
    def seconds(self) -> float:
        return max(step.end for step in self.steps) or 1e-6
