"""The verbs load and sample."""

from typing import Any

import click

from workbench.api import Workbench
from workbench.commands.invocation import get_invocation, omit_unset, pass_selector, pass_workbench
from workbench.sql.text import split_arguments


@click.command()
@click.argument("source", metavar="FILE_OR_VARIABLE")
@click.option("--into", required=True, metavar="DB.TABLE", help="The table to write.")
@click.option("--mode", type=click.Choice(["create", "append", "replace"]), default="create")
@click.option("--columns", help='Names, or names and types: "id, price: Decimal(18, 2)".')
@click.option("--separator", help="The character between fields; `tab` for a tab.")
@click.option("--header", type=click.IntRange(0), help="The header's line; 0 for none.")
@click.option("--footer", type=click.IntRange(0), help="How many last rows to leave out.")
@click.option("--keep-totals", is_flag=True, help="Load rows that look like totals as data.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--dates", type=click.Choice(["dmy", "mdy"]), help="How to read 01/02/2024.")
@click.option("--encoding", help="The file's encoding, if not UTF-8.")
@click.option("--sheet", help="The sheet of a workbook that has several.")
@pass_workbench
def load_table(
    wb: Workbench, /, source: str, into: str, mode: str, columns: str | None, **options: Any
) -> object:
    """Load a CSV, JSON, Parquet, Feather or .xlsx file, or a DataFrame, into a table."""
    if options["separator"] in ("tab", "\\t"):
        options["separator"] = "\t"
    variable = get_invocation().namespace.get(source, source)
    return wb.load(variable, into, _parse_columns(columns), mode, **omit_unset(options))


@click.command()
@click.option("--from", "from_target", required=True, metavar="TARGET", help="Where to read.")
@click.option("--limit", type=click.IntRange(0), default=100_000, help="Most rows of each table.")
@pass_selector
@pass_workbench
def sample_sources(wb: Workbench, select: str | None, from_target: str, limit: int) -> object:
    """Copy sources, with their newest rows, from a server into the embedded warehouse."""
    return wb.sample(select, from_target, limit)


def _parse_columns(text: str | None) -> object:
    """A notebook variable that holds them, or `name` and `name: Type` between commas."""
    if text is None:
        return None
    if isinstance(variable := get_invocation().namespace.get(text), list | dict):
        return variable
    parts = (part.partition(":") for part in split_arguments(text))
    return {name.strip(): kind.strip() for name, _, kind in parts}
