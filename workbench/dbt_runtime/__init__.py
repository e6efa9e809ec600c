"""dbt, kept warm. Importing this package does not import dbt: `Project` does, on first use."""

from workbench.dbt_runtime.options import Options, find_project
from workbench.dbt_runtime.project import Project
from workbench.dbt_runtime.results import Guard, NodeGuard, NodeResult, Plan, Result

__all__ = [
    "Guard",
    "NodeGuard",
    "NodeResult",
    "Options",
    "Plan",
    "Project",
    "Result",
    "find_project",
]
