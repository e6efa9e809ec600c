"""`diff`'s result."""

from dataclasses import dataclass
from decimal import Decimal

import pandas as pd

from workbench.clickhouse.decimal_math import PlainDecimal
from workbench.diff.changes import Counts
from workbench.displayable import Displayable

_HEADINGS = ["column", "change", "changed_rows", "total_change", "largest_change"]


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Displayable, Counts):
    _view = "diff"

    title: str
    key: tuple[str, ...]
    key_origin: str
    columns: pd.DataFrame  # one row for each column that was added, removed or changed
    examples: pd.DataFrame
    remarks: tuple[str, ...]

    @property
    def same(self) -> bool:
        return not (self.added or self.removed or self.changed) and self.columns.empty


def list_column_changes(
    before: dict[str, str], after: dict[str, str], counts: Counts
) -> pd.DataFrame:
    rows: list[list[object]] = []
    for name in after | before:
        old, new, moved = before.get(name), after.get(name), counts.movements.get(name)
        if old == new and not moved:
            continue
        if old and new:
            change = "values" if old == new else f"{old} → {new}"
        else:
            change = f"added, {new}" if new else f"removed, {old}"
        sizes = [moved.rows, moved.total, moved.largest] if moved else [None] * 3
        rows.append(
            [name, change, *(PlainDecimal(n) if isinstance(n, Decimal) else n for n in sizes)]
        )
    return pd.DataFrame(rows, columns=_HEADINGS, dtype=object)
