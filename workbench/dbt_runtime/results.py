"""What a dbt command is about to do, and what it did."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from workbench.dbt_runtime.node import Node
from workbench.displayable import Displayable, ExitCode

if TYPE_CHECKING:
    import pandas as pd

    from workbench.dbt_runtime.project import Project

CANCELLED, NOT_STARTED, UNDONE = "cancelled", "not started", "undone"
_FAILED_STATUSES = ("error", "fail", "runtime error", "partial success")


@dataclass(frozen=True)
class NodeResult:
    unique_id: str
    status: str
    seconds: float = 0.0
    message: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    thread: str = ""
    query_ids: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.status in _FAILED_STATUSES

    @property
    def kind(self) -> str:
        return self.unique_id.partition(".")[0]

    @property
    def name(self) -> str:
        parts = self.unique_id.split(".")[2:] or [self.unique_id]
        return parts[0] if self.kind == "test" else ".".join(parts)


@dataclass(repr=False)
class Result(Displayable):
    """The outcome of a dbt command."""

    _view = "dbt_result"

    command: str
    target: str
    success: bool = True
    seconds: float = 0.0
    nodes: list[NodeResult] = field(default_factory=list)
    output: list[str] = field(default_factory=list)  # what dbt printed: `ls` lines, `print()`
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # failures that belong to no node
    notes: list[str | Displayable] = field(default_factory=list)  # displayed last

    def get_exit_code(self) -> ExitCode:
        return ExitCode.from_outcome(self.success)

    def add_error(self, message: str) -> None:
        self.success = False
        self.errors.append(message)

    def mark_undone(self, unique_ids: Iterable[str]) -> None:
        """These nodes were built, and then restored with the rest of their stream."""
        undone = set(unique_ids)
        self.nodes = [
            replace(node, status=UNDONE)
            if node.unique_id in undone and node.status == "success"
            else node
            for node in self.nodes
        ]

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        columns = ["unique_id", "status", "seconds", "message"]
        rows = [[getattr(node, column) for column in columns] for node in self.nodes]
        return pd.DataFrame(rows, columns=columns)

    @property
    def headline(self) -> str:
        counts = Counter(node.status for node in self.reported_nodes)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        outcome = summary or ("done" if self.success else "failed")
        where = f" on {self.target}" if self.target else ""
        return f"dbt {self.command}{where}: {outcome} in {self.seconds:.2f} s"

    def describe_failure(self) -> str:
        failed = [node for node in self.nodes if node.failed]
        reasons = [f"{node.kind} {node.name}: {node.message}" for node in failed[:5]]
        if len(failed) > 5:
            reasons.append(f"... and {len(failed) - 5} more.")
        lines = [self.headline, *reasons, *self.errors] if failed else self.errors
        return "\n".join(lines) or self.headline

    @property
    def reported_nodes(self) -> list[NodeResult]:
        """The nodes, without the hooks that succeeded."""
        return [n for n in self.nodes if (n.kind, n.status) != ("operation", "success")]


@dataclass(frozen=True)
class Plan:
    """A command whose nodes are selected, before it has changed anything."""

    command: str  # for `retry`, the command that is retried
    nodes: list[Node]
    full_refresh: bool
    empty: bool
    sample: bool
    result: Result  # filled in by the time that the guard exits
    defer: bool = False
    favor_state: bool = False


class Transaction(Protocol):
    def prepare_statement(self, sql: str) -> None: ...

    def commit(self) -> None: ...


# Entered around each node, on its thread. The node is committed only if it succeeds.
NodeGuard = Callable[[Node], AbstractContextManager[Transaction | None]]
# Entered around the work. It may refuse by raising, hold locks, and add to `plan.result`.
Guard = Callable[["Project", Plan], AbstractContextManager[NodeGuard | None]]
