"""What ClickHouse recorded for the queries of a run's nodes."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.cluster import select_from_all_replicas
from workbench.dbt_runtime import NodeResult
from workbench.sql.text import Relation, quote_value

_CLOCK_SKEW = timedelta(minutes=10)
_LOG = Relation("system", "query_log")
_COLUMNS = """
    query_id, log_comment, extract(query, '"node_id": "([^"]+)"'),
    toUnixTimestamp64Micro(query_start_time_microseconds) / 1e6,
    query_duration_ms / 1000, read_rows, read_bytes, written_rows, memory_usage
"""
_FILTER = """
    type != 'QueryStart' AND is_initial_query AND user = currentUser()
    AND event_date >= toDate({since}) - 1 AND event_time BETWEEN {since} AND {until}
"""


class Usage(NamedTuple):
    query_seconds: float
    read_rows: int
    read_bytes: int
    written_rows: int
    peak_memory: int


def fetch_usage(warehouse: Warehouse, nodes: list[NodeResult]) -> dict[str, Usage]:
    """By query id. Another process's run has none, and is matched by dbt's comment and the time."""
    times = [time for node in nodes for time in (node.started_at, node.finished_at) if time]
    with suppress(QueryError):  # Without the privilege, the last few seconds may be missing.
        warehouse.run_command("SYSTEM FLUSH LOGS")
    since, until = quote_value(min(times) - _CLOCK_SKEW), quote_value(max(times) + _CLOCK_SKEW)
    sql = select_from_all_replicas(
        warehouse, _LOG, _COLUMNS, _FILTER.format(since=since, until=until)
    )
    if warehouse.fetch_value("SELECT value FROM system.settings WHERE name = 'cloud_mode'") == "1":
        # Each replica of ClickHouse Cloud keeps its own log, and the profile names no cluster.
        sql = sql.replace(f"from {_LOG}", f"from clusterAllReplicas('default', {_LOG})")
    owners = {query_id: node.unique_id for node in nodes for query_id in node.query_ids}
    spans = {
        node.unique_id: (node.started_at.timestamp(), node.finished_at.timestamp())
        for node in nodes
        if node.started_at and node.finished_at and not node.query_ids
    }
    queries = defaultdict(list)
    for query_id, comment, node_id, started, *metrics in warehouse.fetch_rows(sql):
        # The embedded warehouse cannot set a query's id, and keeps it in log_comment instead.
        if owner := owners.get(query_id) or owners.get(comment):
            queries[owner].append(metrics)
        elif node_id in spans and spans[node_id][0] <= started <= spans[node_id][1]:
            queries[node_id].append(metrics)
    return {key: _sum_usage(rows) for key, rows in queries.items()}


def _sum_usage(queries: list[list[int]]) -> Usage:
    seconds, rows, size, written, memory = zip(*queries, strict=True)
    return Usage(sum(seconds), sum(rows), sum(size), sum(written), max(memory))
