"""Magics, completion and widgets."""

from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError
from workbench.notebook.scratch import close_project, copy_model, create_scratch_project

if TYPE_CHECKING:
    from workbench.api import Workbench
    from workbench.notebook.price_explorer import PriceExplorer

__all__ = ["close_project", "copy_model", "create_scratch_project", "current", "explore"]

ANCHORS = ("range", "day", "window")  # where the price explorer's VWAP may restart


def explore(wb: Workbench, *args: Any, **options: Any) -> PriceExplorer:
    """The price explorer widget."""
    from workbench.notebook.price_explorer import PriceExplorer

    return PriceExplorer(wb, *args, **options)


def current() -> Workbench:
    """The Workbench that `%dbt` uses, to pass to Python calls."""
    from IPython import get_ipython

    from workbench.dbt_runtime import Options

    shell = get_ipython()
    magics = shell and shell.magics_manager.registry.get("Workbench")
    if not magics:
        raise WorkbenchError("Run `%load_ext workbench` first, or make a `Workbench()`.")
    return magics.open_workbench(Options())
