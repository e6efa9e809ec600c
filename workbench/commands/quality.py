"""The verbs failures, check, diff, reconcile and watch."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from workbench.api import Workbench
from workbench.commands.invocation import (
    Interface,
    floats_option,
    get_invocation,
    pass_selector,
    pass_workbench,
)

if TYPE_CHECKING:
    from workbench.monitoring.watch import Watch

_recent_option = click.option("--recent", metavar="TIME", help="Only rows this new, such as 2h.")


@click.command()
@click.argument("test", required=False)
@click.option("--limit", type=click.IntRange(min=1), help="Most rows to fetch for each test.")
@floats_option
@pass_workbench
def fetch_failures(wb: Workbench, test: str | None, limit: int | None, floats: bool) -> object:
    """Fetch the rows that fail a test, a model's tests, or the tests that last failed."""
    return wb.failures(test, limit, floats)


@click.command()
@pass_selector
@pass_workbench
def check_models(wb: Workbench, select: str | None) -> object:
    """Find mistakes that would silently give wrong numbers, and broken conventions."""
    return wb.check(select)


@click.command()
@click.argument("name")
@click.option("--where", help="A SQL condition that picks the rows to compare, on both sides.")
@click.option("--against", metavar="DB.TABLE", help="Compare with this table, not the model's own.")
@click.option("--key", metavar="A,B", help="The columns to match rows by.")
@pass_workbench
def diff_model(wb: Workbench, /, **flags: Any) -> object:
    """Show what the SQL on disk would change in a model's table, altering nothing."""
    return wb.diff(**flags)


@click.command()
@click.option("--repair", is_flag=True, help="Recompute what differs.")
@click.option("--force", is_flag=True, help="Repair even where that drops history.")
@_recent_option
@pass_selector
@pass_workbench
def reconcile_models(wb: Workbench, /, **flags: Any) -> object:
    """Compare each materialized view's table with its query over its source."""
    return wb.reconcile(**flags)


@click.command()
@click.option("--every", default="30s", show_default=True, metavar="TIME", help="Between rounds.")
@click.option("--once", is_flag=True, help="Run one round, and fail if a check does.")
@_recent_option
@pass_selector
@pass_workbench
def start_watch(wb: Workbench, /, **flags: Any) -> object:
    """Run data tests, source freshness and reconcile on an interval."""
    from workbench.monitoring.watch import Watch

    result = wb.watch(**flags)
    if isinstance(result, Watch) and get_invocation().interface is Interface.TERMINAL:
        result.listeners.append(print_changes := partial(_print_changes, {}))
        print_changes(result)
    return result


def _print_changes(states: dict[str, str], watch: Watch) -> None:
    """A terminal has no panel, so print a line for each check whose state is not in `states`."""
    for result in watch.latest.results if watch.latest else ():
        if states.get(result.check.id) != result.outcome.state:
            states[result.check.id] = result.outcome.state
            click.echo(result)
