"""The verbs dbt, status, compile, preview, show, timings and document."""

from typing import Any

import click

from workbench.api import Workbench
from workbench.commands.invocation import floats_option, get_invocation, omit_unset, pass_workbench

_ACCEPT_DBT_FLAGS = {"ignore_unknown_options": True}
_limit_option = click.option("--limit", type=int, help="Most rows to fetch; -1 for all.")


def _resolve_limit(limit: int | None) -> int | None:
    limit = get_invocation().preview_rows if limit is None else limit
    return None if limit < 0 else limit


def _to_dbt_flags(words: tuple[str, ...]) -> list[str]:
    """dbt's own command takes a NAME only as a selector."""
    return ["--select", *words] if words and not words[0].startswith("-") else list(words)


@click.command(context_settings=_ACCEPT_DBT_FLAGS, add_help_option=False)
@click.argument("words", nargs=-1)
@pass_workbench
def run_dbt(wb: Workbench, words: tuple[str, ...]) -> object:
    """Run a dbt command, with dbt's own flags."""
    return wb.dbt(words or ["--help"])


@click.command()
@pass_workbench
def show_status(wb: Workbench) -> object:
    """Show the project, target, warehouse and feeds."""
    return wb.status()


@click.command(context_settings=_ACCEPT_DBT_FLAGS)
@click.argument("words", nargs=-1, metavar="NAME | DBT_FLAGS")
@pass_workbench
def compile_model(wb: Workbench, words: tuple[str, ...]) -> object:
    """Show a model's SQL. With dbt's flags, run `dbt compile`."""
    if len(words) == 1 and not words[0].startswith("-"):
        return wb.compile(words[0])
    return wb.dbt(["compile", *_to_dbt_flags(words)])


@click.command()
@click.argument("name")
@_limit_option
@floats_option
@pass_workbench
def preview_table(wb: Workbench, name: str, limit: int | None, floats: bool) -> object:
    """Fetch the rows stored for a model, source, seed or snapshot."""
    return wb.preview(name, _resolve_limit(limit), floats)


@click.command(context_settings=_ACCEPT_DBT_FLAGS)
@click.argument("words", nargs=-1, metavar="NAME")
@click.option("--select", "-s", help="A selector that matches one model.")
@click.option("--inline", help="SQL with Jinja, in place of a model.")
@click.option("--cte", help="One of the model's CTEs.")
@_limit_option
@floats_option
@pass_workbench
def show_rows(
    wb: Workbench, /, words: tuple[str, ...], cte: str | None, floats: bool, **flags: Any
) -> object:
    """Fetch the rows that a model's SQL yields now, building nothing."""
    from workbench.authoring import rows

    select, inline, limit = flags["select"], flags["inline"], _resolve_limit(flags["limit"])
    has_dbt_flags = any(word.startswith("-") for word in words)
    if inline and (cte or (not has_dbt_flags and (words or select))):
        raise click.UsageError("--inline takes the place of a model.")
    if has_dbt_flags and not cte:
        own_flags = [f"--{name}={value}" for name, value in omit_unset(flags).items()]
        return wb.dbt(["show", *_to_dbt_flags(words), *own_flags])
    if inline:
        return rows.show_query(wb.project, inline, limit, floats)
    if has_dbt_flags:
        result = wb.dbt(["compile", *_to_dbt_flags(words), *(["-s", select] if select else [])])
        names = [node.unique_id for node in result.nodes if node.kind not in ("test", "operation")]
    else:
        selected = sorted(wb.project.select_ids(select)) if select else []
        models = [key for key in selected if not key.startswith(("test.", "unit_test."))]
        names = [*words, *(models or selected)]
    if len(names) != 1:
        raise click.UsageError(f"Name one model, not {len(names)}.")
    return rows.show_node(wb.project, names[0], cte, limit, floats, is_compiled=has_dbt_flags)


@click.command()
@pass_workbench
def show_timings(wb: Workbench) -> object:
    """Show the last run's timeline, critical path and slowest models."""
    return wb.timings()


@click.command()
@click.argument("name")
@pass_workbench
def document_node(wb: Workbench, name: str) -> object:
    """Write a model's columns, types and inherited descriptions into its YAML."""
    return wb.document(name)
