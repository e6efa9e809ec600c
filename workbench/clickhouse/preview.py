"""Fetch a relation's first rows."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from workbench.clickhouse.merging import build_merged_select
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import fetch_storage_table
from workbench.sql.text import Relation, unquote

if TYPE_CHECKING:
    import pandas as pd


def preview_relation(
    warehouse: Warehouse, relation: Relation, limit: int | None = 100, floats: bool = False
) -> pd.DataFrame:
    """The first merged rows, in the order of the sorting key: the order that costs no sort."""
    table = fetch_storage_table(warehouse, relation)
    sql = build_merged_select(table)
    names = {column.name for column in table.selected_columns}
    if order := list(takewhile(lambda key: unquote(key) in names, table.sorting_key)):
        sql += f" ORDER BY {', '.join(order)}"
    return warehouse.fetch_frame(sql, floats=floats, limit=limit)
