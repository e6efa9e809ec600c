"""The HTTP client, DataFrames, table introspection and cluster DDL."""

from typing import TYPE_CHECKING, Any

from workbench.clickhouse.errors import QueryError

if TYPE_CHECKING:
    from workbench.clickhouse.queries import Warehouse

__all__ = ["QueryError", "Warehouse"]


def __getattr__(name: str) -> Any:
    # Lazy, so that importing a submodule does not import the driver.
    if name != "Warehouse":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from workbench.clickhouse.queries import Warehouse

    return Warehouse
