"""Writing trades to the raw table, each one once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.cluster import select_from_all_replicas
from workbench.clickhouse.connection import READ_ONLY_MESSAGE
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, quote_value
from workbench.streaming.lock import write_lock

if TYPE_CHECKING:
    from workbench.api import Workbench

BATCH_ROWS = 200_000
_SOURCE = "coinbase.coinbase_ticker"
_MAX_RANGE_SPLITS = 64
_RANGES_PER_QUERY = 500


@dataclass(repr=False)
class Counts(Displayable):
    """Message counts. `skipped` ones were not trades, or were broken."""

    _view = "feeds"

    target: str
    loaded: int = 0
    duplicates: int = 0
    skipped: int = 0
    note: str = ""


def is_denied(error: WorkbenchError) -> bool:
    """Whether the user lacks a grant, so that trying again cannot help."""
    return isinstance(error, QueryError) and error.is_denied


def find_raw_table(wb: Workbench) -> Relation:
    with wb.project.pin_snapshot():  # whose own errors have nothing to do with the source
        try:
            node = wb.project.find_node(_SOURCE)
        except WorkbenchError as error:
            raise WorkbenchError(
                f"Trades go to the source {_SOURCE}, as laid out by `workbench init`. {error}"
            ) from None
    return node.relation


class TradeStore:
    """Once made, it needs only the warehouse: never dbt, which a rebuild may be holding."""

    def __init__(self, wb: Workbench) -> None:
        self.warehouse: Warehouse = wb.warehouse
        self.root = wb.project.root
        self.relation = find_raw_table(wb)
        self.counts = Counts(wb.project.target.name)
        self._unconfirmed = 0
        if self.warehouse.read_only:
            raise WorkbenchError(READ_ONLY_MESSAGE)
        if not self.warehouse.fetch_value(f"exists table {self.relation}"):
            wb.dbt("run-operation create_coinbase_ticker --no-write-json")

    def write_trades(self, trades: pa.Table) -> None:
        """Store those that are new. After a failure, it is safe to call again with the same."""
        if not len(trades):
            return
        distinct = _deduplicate_trades(trades)
        with write_lock(self.warehouse, self.relation) as lock:
            new_trades = self._drop_stored(distinct)
            # What a failed attempt sent is stored by now, and counts as loaded, not duplicate.
            self._unconfirmed = max(self._unconfirmed, len(new_trades))
            if len(new_trades):
                lock.insert(new_trades)
        self.counts.loaded += self._unconfirmed
        self.counts.duplicates += len(trades) - self._unconfirmed
        self._unconfirmed = 0

    def _drop_stored(self, trades: pa.Table) -> pa.Table:
        ranges = _build_id_filters(trades)
        columns = "toString(product_id) as product, toInt64(trade_id) as id"
        for start in range(0, len(ranges), _RANGES_PER_QUERY):
            where = " or ".join(ranges[start : start + _RANGES_PER_QUERY])
            query = select_from_all_replicas(self.warehouse, self.relation, columns, where)
            stored = self.warehouse.fetch_arrow(query)
            if len(stored):
                stored = stored.cast(pa.schema({"product": pa.string(), "id": pa.int64()}))
                trades = trades.join(
                    stored, ["product_id", "trade_id"], ["product", "id"], join_type="left anti"
                )
        return trades


def _deduplicate_trades(trades: pa.Table) -> pa.Table:
    """Sorted, with one row for each trade. A ticker wins over a match, as it has the quotes."""
    keys = trades.select(["product_id", "trade_id"])
    keys = keys.append_column("bare", trades["best_bid"].is_null())
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    is_first = np.append(True, _compute_id_steps(keys.take(order)) != 0)
    return trades.take(order[is_first])


def _compute_id_steps(trades: pa.Table) -> np.ndarray:
    """How far each sorted row's id is from the one before: -1 where the product changes."""
    products = trades["product_id"]
    same_product = pc.equal(products[1:], products[:-1]).to_numpy()
    return np.where(same_product, np.diff(trades["trade_id"].to_numpy()), -1)


def _build_id_filters(trades: pa.Table) -> list[str]:
    """Conditions that cover sorted trades, and leave out the widest id gaps."""
    steps = _compute_id_steps(trades)
    wide = np.flatnonzero(steps > 1000)
    widest = wide[np.argsort(steps[wide])[-_MAX_RANGE_SPLITS:]]
    ends = np.union1d(np.flatnonzero(steps < 0), widest).tolist()
    products, ids = trades["product_id"], trades["trade_id"]
    return [
        f"(product_id = {quote_value(products[first].as_py())} "
        f"and trade_id between {ids[first].as_py()} and {ids[last].as_py()})"
        for first, last in zip([0, *(end + 1 for end in ends)], [*ends, len(ids) - 1], strict=True)
    ]
