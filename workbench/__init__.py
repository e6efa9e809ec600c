"""A JupyterLab workbench for dbt and ClickHouse."""

from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.api import Workbench

__all__ = ["Workbench", "WorkbenchError", "load_ipython_extension"]


def __getattr__(name: str) -> Any:
    if name == "Workbench":
        from workbench.api import Workbench

        return Workbench
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    """Entry point of `%load_ext workbench`."""
    from workbench.notebook.magics import register_magics

    register_magics(shell)
