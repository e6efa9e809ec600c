"""The three kinds of check. dbt only compiles them, so a slow one blocks no cell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from workbench.clickhouse import Warehouse
from workbench.clickhouse.relations import fetch_tables
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import Freshness, Node
from workbench.errors import WorkbenchError
from workbench.monitoring.failures import build_failing_rows_sql
from workbench.sql.text import Relation, quote_value
from workbench.streaming.reconcile import Subject, list_subjects, reconcile_subject
from workbench.streaming.reconcile.recent import build_recent_filter
from workbench.streaming.streams import Streams, get_write_fingerprint, pause_writers
from workbench.wording import format_count, format_duration

if TYPE_CHECKING:
    import pandas as pd

_MAX_DISPLAYED_ROWS = 5
_MAX_RETRIES = 5  # while another program writes


class Outcome(NamedTuple):
    state: str  # pass, warn, fail, error or unknown
    failures: int = 0
    message: str = ""
    rows: pd.DataFrame | None = None


@dataclass(frozen=True)
class Check:
    id: str
    name: str
    kind: str
    run: Callable[[], Outcome]


def list_checks(project: Project, select: str | None, start: datetime | None) -> Iterator[Check]:
    selected, graph = project.select_ids(select), project.load_graph()
    streams = Streams(project.warehouse)
    for key in sorted(selected):
        if freshness := (source := graph[key]).freshness:
            run = partial(_check_freshness, project, source, freshness)
            yield Check(key, source.label, "freshness", run)
    for subject in list_subjects(project, streams, selected):
        run = partial(_check_reconciliation, streams, subject, start)
        yield Check(f"reconcile.{subject.name}", subject.name, "reconcile", run)
    for key in sorted(key for key in selected if key.startswith("test.")):
        test = graph[key]
        inputs = graph.find_stored_inputs(test)
        yield Check(
            key, test.name, "test", partial(_check_data_test, project, streams, test, inputs, start)
        )


def _check_reconciliation(streams: Streams, subject: Subject, start: datetime | None) -> Outcome:
    finding = reconcile_subject(streams, subject, start)
    state = {True: "pass", False: "fail", None: "unknown"}[finding.ok]
    count = finding.differing_rows or 0
    message = " ".join(
        [f"It differs in {format_count(count, 'row')}."] * bool(count) + finding.notes
    )
    rows = None if finding.keys is None else finding.keys.head(_MAX_DISPLAYED_ROWS)
    return Outcome(state, count, message, rows)


def _check_freshness(project: Project, source: Node, freshness: Freshness) -> Outcome:
    if freshness.query:
        this = f"{{% set this = source({source.source_name!r}, {source.name!r}) %}}"
        newest = project.compile_query(this + freshness.query)
    elif source.loaded_at_field:
        where = freshness.filter or 1
        newest = f"SELECT max({source.loaded_at_field}) FROM {source.relation} WHERE {where}\n"
    else:
        raise WorkbenchError("Freshness needs a loaded_at_field or a loaded_at_query.")
    age = project.warehouse.fetch_value(
        f"SELECT if(newest > 0, toInt64(now()) - newest, NULL) "
        f"FROM (SELECT toInt64(toDateTime(({newest}\n))) AS newest)"
    )
    thresholds = {"fail": freshness.error_after, "warn": freshness.warn_after}
    exceeded = (
        s for s, max_age in thresholds.items() if max_age and (age is None or age > max_age)
    )
    state = next(exceeded, "pass")
    message = "It has no rows." if age is None else f"Its newest row is {format_duration(age)} old."
    return Outcome(state, int(state != "pass"), message)


def _check_data_test(
    project: Project,
    streams: Streams,
    test: Node,
    inputs: dict[Relation, Node],
    start: datetime | None,
) -> Outcome:
    warehouse = streams.warehouse
    # Both need dbt's lock, which must not be asked for while the write lock is held.
    sql = project.compile_node(test)
    settings = _build_recent_settings(streams, inputs, start) if start else {}
    outcome = _run_test(warehouse, test, sql, settings)
    if outcome.state == "pass":
        return outcome
    rows_sql = build_failing_rows_sql(project, test)
    # An insert reaches one layer before the next, so layers are compared with feeds paused.
    roots = streams.find_shared_roots(inputs)
    with pause_writers(warehouse, roots):
        for _ in range(_MAX_RETRIES if roots else 0):
            before = get_write_fingerprint(warehouse, roots)
            outcome = _run_test(warehouse, test, sql, settings)
            if outcome.state == "pass":
                return outcome
            if get_write_fingerprint(warehouse, roots) == before:
                break
        return outcome._replace(
            rows=warehouse.fetch_frame(rows_sql, limit=_MAX_DISPLAYED_ROWS, settings=settings)
        )


def _run_test(warehouse: Warehouse, test: Node, sql: str, settings: dict[str, str]) -> Outcome:
    """By dbt's rules: `fail_calc`, `limit`, `warn_if`, `error_if` and `severity`."""
    keys = "fail_calc", "limit", "warn_if", "error_if", "severity"
    count, limit, warn_if, error_if, severity = map(test.get_config, keys)
    rows = f"SELECT * FROM ({sql}\n)" + ("" if limit is None else f" LIMIT {limit}")
    [(failures, warns, errs)] = warehouse.fetch_rows(
        f"SELECT {count}, {count} {warn_if}, {count} {error_if} FROM ({rows})",
        settings=settings,
    )
    state = "fail" if errs and severity.lower() == "error" else "warn" if warns else "pass"
    failures = int(failures or 0)
    return Outcome(
        state, failures, "" if state == "pass" else f"{format_count(failures, 'failing row')}."
    )


def _build_recent_settings(
    streams: Streams, inputs: dict[Relation, Node], start: datetime
) -> dict[str, str]:
    """A setting that hides older rows from a test, also where it reads them through a view."""
    nodes = {streams.get_storage(relation): node for relation, node in inputs.items()}
    # A lookup table stays whole, or recent rows would lose the older rows that they refer to.
    limited = nodes.keys() if len(nodes) == 1 else streams.filter_streaming(nodes)
    filters = {
        relation.label: build_recent_filter(table, start, nodes[relation].get_config("event_time"))
        for relation, table in fetch_tables(streams.warehouse, limited).items()
    }
    if not filters or not all(filters.values()):  # layers are cut alike, or not at all
        return {}
    # A readonly = 1 user cannot set the filter, and tests all rows.
    if streams.warehouse.fetch_value("SELECT getSetting('readonly') = 1"):
        return {}
    pairs = ", ".join(
        f"{quote_value(name)}: {quote_value(where)}" for name, where in filters.items()
    )
    return {"additional_table_filters": f"{{{pairs}}}"}
