"""Any table of trades, in the shape of the staging model."""

from typing import TYPE_CHECKING

from workbench.clickhouse.relations import fetch_merged_select
from workbench.clickhouse.type_names import Type
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation

if TYPE_CHECKING:
    from workbench.api import Workbench

_REQUIRED_COLUMNS = ("product_id", "trade_time", "price", "size")


def build_trades_subquery(wb: Workbench, name: str) -> tuple[str, bool]:
    """A subquery for a model, source or DATABASE.TABLE, and whether its trades are numbered."""
    query = f"(\n{_resolve_query(wb, name)}\n)"
    types = {column: Type.parse(kind).name for column, kind in wb.warehouse.describe_query(query)}
    if missing_names := [column for column in _REQUIRED_COLUMNS if column not in types]:
        raise WorkbenchError(
            f"{name} has no {', '.join(missing_names)}. Rename its columns in a model: "
            f"it has {', '.join(types)}."
        )
    if not types["trade_time"].startswith("Date"):
        raise WorkbenchError(
            f"trade_time in {name} is a {types['trade_time']}. Make it a DateTime in a model, "
            "with fromUnixTimestamp64Micro or parseDateTime64BestEffort."
        )
    has_ids = types.get("trade_id", "").startswith(("Int", "UInt"))
    # A product is converted only if it must be, so that the table's index can find it.
    product = "t.product_id" if types["product_id"] == "String" else "toString(t.product_id)"
    subquery = f"""(
        select
            {product} as product_id,
            assumeNotNull(toDateTime64(t.trade_time, 6, 'UTC')) as trade_time,
            {_cast_to_decimal("t.price", types["price"])} as price,
            {_cast_to_decimal("t.size", types["size"])} as size,
            toInt64({"t.trade_id" if has_ids else "0"}) as trade_id
        from {query} as t
        where {" and ".join(f"t.{column} is not null" for column in _REQUIRED_COLUMNS)}
    )"""
    return subquery, has_ids


def _resolve_query(wb: Workbench, name: str) -> str:
    try:
        node = wb.project.find_node(name)
    except WorkbenchError:
        if "." not in name:
            raise
        return fetch_merged_select(wb.warehouse, Relation.parse(name))
    if node.is_ephemeral:
        return wb.project.compile_node(node)
    try:
        return fetch_merged_select(wb.warehouse, wb.project.resolve_relation(node))
    except WorkbenchError as error:
        raise wb.project.locate_error(error, node) from None


def _cast_to_decimal(column: str, kind: str) -> str:
    # Straight from a float, 0.29 would become 0.28999999.
    value = f"toString({column})" if kind.startswith("Float") else column
    return f"assumeNotNull(toDecimal256({value}, 18))"
