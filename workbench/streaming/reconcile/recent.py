"""Limiting a check to recent rows, so that its cost does not grow with history."""

import re
from datetime import datetime, timedelta

from workbench.clickhouse import Warehouse
from workbench.clickhouse.relations import Table
from workbench.sql.text import quote_name
from workbench.times import Duration, parse_duration

_TIME_TYPE = re.compile(r"((Nullable|LowCardinality)\()*Date")


def compute_cutoff(warehouse: Warehouse, recent: Duration | None) -> datetime | None:
    """Rounded down to the hour, or from a day up to the day, so that it splits no time bucket."""
    if recent is None:
        return None
    length = parse_duration(recent, "--recent")
    rounding = "toStartOfDay" if length >= timedelta(days=1) else "toStartOfHour"
    start = f"toDateTime(greatest(toInt64(now()) - {length.total_seconds():.0f}, 86400))"
    return warehouse.fetch_value(f"SELECT {rounding}({start})")


def build_recent_filter(table: Table, start: datetime, event_time: str | None = None) -> str | None:
    """The condition for a table's rows from `start` on, if it has a column that tells."""
    times = [column.name for column in table.columns if _TIME_TYPE.match(column.type)]
    keys = re.findall(r"\w+", " ".join([*table.sorting_key, table.partition_key]))
    # Outside the key of a merging table, a time would cut one key's rows in two.
    others = [] if table.merges_rows or len(times) > 1 else times
    preferred = [event_time] if event_time in keys or not table.merges_rows else []
    name = next((name for name in [*preferred, *keys, *others] if name in times), None)
    return name and f"{quote_name(name)} >= toDateTime({start.timestamp():.0f})"
