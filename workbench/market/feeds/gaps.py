"""Which trades a live feed has not seen. Coinbase numbers each product's trades without gaps."""

import time
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from workbench.clickhouse.ledger import Ledger
from workbench.market.feeds.store import TradeStore
from workbench.sql.text import quote_value

_GRACE_SECONDS = 1  # a reordered trade arrives within this
_MAX_ATTEMPTS = 5
_ORIGINS = Ledger("feed_origins", "first_trade_id Int64")


@dataclass(frozen=True)
class Gap:
    first: int
    last: int
    attempts: int = 0
    due: float = field(default_factory=lambda: time.monotonic() + _GRACE_SECONDS)


class GapTracker:
    """One product's missing trade ids, below the highest that is known to exist."""

    def __init__(self, store: TradeStore, product: str, max_gap: timedelta) -> None:
        self._store, self._product = store, product
        self.open: list[Gap] = []  # in order
        self.highest = 0
        self._expired_count = 0  # missing trades that are too old to fetch
        # Where live trades begin. It is stored, so that older recordings never pass for a gap.
        condition = (
            f"source = {quote_value(store.relation.label)} and writer = {quote_value(product)}"
        )
        origins = _ORIGINS.read_rows(store.warehouse, "first_trade_id", condition)
        self.origin: int | None = None
        self.is_origin_saved = bool(origins) and self._resume_from(origins[0][0], max_gap)

    def _resume_from(self, origin: int, max_gap: timedelta) -> bool:
        """Resume after earlier feeds, reopening the gaps in their last `max_gap` of trades."""
        warehouse, product = self._store.warehouse, quote_value(self._product)
        live = f"from {self._store.relation} where product_id = {product} and trade_id >= {origin}"
        old = f"time < (select max(time) {live}) - {int(max_gap.total_seconds())}"
        before = max(warehouse.fetch_value(f"select max(trade_id) {live} and {old}"), origin - 1)
        ids = warehouse.fetch_arrow(f"select toInt64(trade_id) {live} and trade_id > {before}")
        if len(ids):  # or else the table was emptied, and we start afresh
            self.origin, self.highest = origin, before
            self.record_received(ids[0].to_numpy())
            stored_count = warehouse.fetch_value(f"select count() {live} and trade_id <= {before}")
            first_id = warehouse.fetch_value(
                f"select min(trade_id) {live}"
            )  # older ones may have a TTL
            self._expired_count = max(before - first_id + 1 - stored_count, 0)
        return bool(len(ids))

    def save_origin(self) -> None:
        row = {"source": self._store.relation.label, "writer": self._product}
        _ORIGINS.write_row(self._store.warehouse, row | {"first_trade_id": self.origin})
        self.is_origin_saved = True

    @property
    def missing_count(self) -> int:
        return self._expired_count + sum(gap.last - gap.first + 1 for gap in self.open)

    def record_existing(self, trade_id: int) -> None:
        """A trade with this id exists."""
        if self.origin is None:
            self.origin = trade_id
            self.highest = trade_id - 1
        if trade_id > self.highest:
            self.open.append(Gap(self.highest + 1, trade_id))
            self.highest = trade_id

    def record_received(self, trade_ids: np.ndarray) -> None:
        ids = np.unique(trade_ids)
        self.record_existing(int(ids[0]))
        self.record_existing(int(ids[-1]))
        self.open = [part for gap in self.open for part in _split_gap(gap, ids)]

    def mask_missing(self, trade_ids: np.ndarray) -> np.ndarray:
        edges = [edge for gap in self.open for edge in (gap.first, gap.last + 1)]
        return np.searchsorted(np.array(edges, np.int64), trade_ids, "right") % 2 == 1

    def find_due_gap(self) -> Gap | None:
        """The newest gap that is due for a request."""
        now = time.monotonic()
        ready = (gap for gap in self.open if gap.attempts < _MAX_ATTEMPTS and gap.due <= now)
        return max(ready, key=lambda gap: gap.last, default=None)

    def postpone_gap(self, requested: Gap, permanently: bool = False) -> None:
        """Retry the rest of a gap later: the history may lag behind the feed."""
        attempts = _MAX_ATTEMPTS if permanently else requested.attempts + 1
        self.open = [
            replace(gap, attempts=attempts, due=time.monotonic() + 2**requested.attempts)
            if requested.first <= gap.first <= requested.last
            else gap
            for gap in self.open
        ]


def _split_gap(gap: Gap, ids: np.ndarray) -> list[Gap]:
    inside = ids[np.searchsorted(ids, gap.first) : np.searchsorted(ids, gap.last, "right")]
    if not len(inside):
        return [gap]
    edges = np.concatenate([[gap.first - 1], inside, [gap.last + 1]])
    return [
        replace(gap, first=int(edges[at]) + 1, last=int(edges[at + 1]) - 1)
        for at in np.flatnonzero(np.diff(edges) > 1)
    ]
