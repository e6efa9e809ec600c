"""The verbs lineage, impact, find and describe."""

import click

from workbench.api import Workbench
from workbench.commands.invocation import pass_selector, pass_workbench


@click.command()
@click.option("--selector", "selector_name", metavar="NAME", help="A selector from selectors.yml.")
@click.option("--exclude", help="A selector for what to leave out.")
@click.option("--column", metavar="NAME.COL", help="Trace one column back to the sources.")
@click.option("--indirect", is_flag=True, help="With --column: also what filters, joins or groups.")
@click.option("--save", metavar="FILE", help="Write .svg, .pdf, .png, .mmd or .graphml.")
@pass_selector
@pass_workbench
def draw_lineage(
    wb: Workbench,
    select: str | None,
    selector_name: str | None,
    exclude: str | None,
    column: str | None,
    indirect: bool,
    save: str | None,
) -> object:
    """Draw how data flows between models, or into one column."""
    if selector_name:
        select = f"{select or ''} selector:{selector_name}".strip()
    if column and (select or exclude):
        raise click.UsageError("Give either a selector or --column.")
    if column:
        key, name = wb.catalog.split_column_name(column)
        if not name:
            raise click.UsageError(f"Name a column too, as in --column {column}.COL.")
        result = wb.column_lineage(key, name, indirect)
    else:
        result = wb.lineage(select, exclude)
    if save:
        result.save(save)
    return result


@click.command()
@click.argument("name", metavar="NAME[.COL]")
@pass_workbench
def list_impact(wb: Workbench, name: str) -> object:
    """List what depends on a model or a column, and who owns it."""
    return wb.impact(name)


@click.command()
@click.argument("text", nargs=-1, required=True)
@pass_workbench
def search_catalog(wb: Workbench, text: tuple[str, ...]) -> object:
    """Search names, columns, descriptions, tags and owners."""
    return wb.find(" ".join(text))


@click.command()
@click.argument("name")
@pass_workbench
def describe_node(wb: Workbench, name: str) -> object:
    """Show a model's grain, owner, columns, tests, size and neighbours."""
    return wb.describe(name)
