"""Import the modules that use dbt from here, so that `patches` is the first to import dbt."""

from workbench.dbt_runtime.patches import cli

# isort: split
from workbench.dbt_runtime import commands, compiling, messages, retrying, stock
from workbench.dbt_runtime.session import Session

__all__ = ["Session", "cli", "commands", "compiling", "messages", "retrying", "stock"]
