"""What running feeds say about themselves, for every process to see."""

import json
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from workbench.clickhouse.ledger import Ledger
from workbench.clickhouse.queries import Warehouse
from workbench.sql.text import Relation, quote_value

_STATUSES = Ledger("feeds", "running Bool, status String")
_STOP_REQUESTS = Ledger("feed_stop_requests", "stop Bool")
_ALIVE = "running and written_at > now64(3) - 15"


@dataclass(frozen=True)
class FeedStatus:
    feed_id: str
    name: str
    state: str
    loaded: int
    duplicates: int
    skipped: int
    rate: float  # trades a second
    lag: float | None  # seconds from the newest trade's own time until it was stored
    gaps: int  # trades that are known to be missing

    def __str__(self) -> str:
        lag = "no trade yet" if self.lag is None else f"lag {self.lag:.1f} s"
        return (
            f"{self.name}: {self.state}, {self.loaded:,} loaded, {self.rate:,.0f} trades/s, "
            f"{lag}, {self.gaps:,} missing"
        )


def publish_status(
    warehouse: Warehouse, source: Relation, status: FeedStatus, running: bool
) -> None:
    row = {"source": source.label, "writer": status.feed_id, "version": time.monotonic_ns()}
    _STATUSES.write_row(warehouse, row | {"running": running, "status": json.dumps(asdict(status))})


def list_feed_statuses(warehouse: Warehouse, source: Relation | None = None) -> list[FeedStatus]:
    """The feeds that are running now, on any machine. Writes nothing."""
    where = f"{_ALIVE} and source = {quote_value(source.label)}" if source else _ALIVE
    return _read_statuses(warehouse, where)


def list_last_statuses(warehouse: Warehouse, feed_ids: Iterable[str]) -> list[FeedStatus]:
    return _read_statuses(warehouse, f"has({quote_value(list(feed_ids))}, writer)")


def request_stop(warehouse: Warehouse, source: Relation, feed_id: str) -> None:
    _STOP_REQUESTS.write_row(warehouse, {"source": source.label, "writer": feed_id, "stop": True})


def is_stop_requested(warehouse: Warehouse, feed_id: str) -> bool:
    return bool(_STOP_REQUESTS.read_rows(warehouse, "stop", f"writer = {quote_value(feed_id)}"))


def _read_statuses(warehouse: Warehouse, where: str) -> list[FeedStatus]:
    return [
        FeedStatus(**json.loads(row[0])) for row in _STATUSES.read_rows(warehouse, "status", where)
    ]
