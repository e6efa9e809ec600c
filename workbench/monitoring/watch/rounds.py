"""What one round of checks found, and the warehouse table that keeps it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from workbench.clickhouse import Warehouse
from workbench.clickhouse.ddl import build_unsharded_engine, create_database, create_table
from workbench.clickhouse.ledger import SYNC_INSERT_SETTINGS, get_metadata_relation
from workbench.clickhouse.relations import fetch_tables
from workbench.displayable import Displayable, ExitCode
from workbench.monitoring.watch.checks import Check, Outcome
from workbench.sql.text import Relation, quote_value

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class CheckResult(Displayable):
    _view = "watch"

    check: Check
    outcome: Outcome
    since: datetime  # when the check came into this state
    seconds: float


@dataclass(repr=False)
class Round(Displayable):
    _view = "watch"

    checked_at: datetime
    results: list[CheckResult]
    notes: list[str] = field(default_factory=list)

    @property
    def success(self) -> bool:
        return all(r.outcome.state not in ("fail", "error") for r in self.results)

    @property
    def conclusive(self) -> bool:
        return all(result.outcome.state != "unknown" for result in self.results)

    def get_exit_code(self) -> ExitCode:
        return ExitCode.from_outcome(self.success, self.conclusive)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        rows = [
            (r.check.id, r.check.name, r.check.kind, *r.outcome[:3], r.since, r.seconds)
            for r in self.results
        ]
        names = ["check_id", "name", "kind", "state", "failures", "message", "since", "seconds"]
        return pd.DataFrame(rows, columns=names)


def get_results_table(warehouse: Warehouse) -> Relation:
    return get_metadata_relation(warehouse, "watch_results")


def fetch_last_states(warehouse: Warehouse, project: str) -> dict[str, tuple[str, datetime]]:
    """Each check's recorded state and its start, so that "since" outlasts a restart."""
    if not fetch_tables(warehouse, [results := get_results_table(warehouse)]):
        return {}
    rows = warehouse.fetch_rows(
        "SELECT check_id, argMax(state, checked_at), argMax(since, checked_at) "
        f"FROM {results} WHERE project = {quote_value(project)} GROUP BY check_id"
    )
    return {check: (state, since) for check, state, since in rows}


def record_round(warehouse: Warehouse, project: str, round_: Round) -> None:
    import pyarrow as pa

    if not fetch_tables(warehouse, [results := get_results_table(warehouse)]):
        _create_results_table(warehouse, results)
    frame = round_.to_frame().assign(project=project, checked_at=round_.checked_at)
    warehouse.insert_arrow(
        results, pa.Table.from_pandas(frame, preserve_index=False), SYNC_INSERT_SETTINGS
    )


def _create_results_table(warehouse: Warehouse, results: Relation) -> None:
    create_database(warehouse, results.database)
    definition = f"""(
            checked_at DateTime64(3, 'UTC'), project LowCardinality(String),
            check_id LowCardinality(String), name LowCardinality(String),
            kind LowCardinality(String), state LowCardinality(String),
            since DateTime64(3, 'UTC'), failures Int64, seconds Float64, message String
        )
        ENGINE = {build_unsharded_engine(warehouse)}
        ORDER BY (project, checked_at) TTL toDateTime(checked_at) + INTERVAL 30 DAY
    """
    create_table(warehouse, results, definition, exist_ok=True)
