"""The verbs that only a notebook has."""

import shlex
import sys
from dataclasses import replace
from typing import Any

import click

from workbench import notebook
from workbench.api import Workbench
from workbench.commands.invocation import floats_option, pass_workbench
from workbench.commands.market import trades_option, tz_option
from workbench.dbt_runtime import Project
from workbench.errors import WorkbenchError
from workbench.notebook.magics import MagicInvocation


@click.command()
@click.argument("path", required=False)
@click.pass_obj
def open_project(invocation: MagicInvocation, path: str | None) -> object:
    """Choose the project, and the --target, --vars, --defer and --state of later cells."""
    magics, options = invocation.magics, invocation.options
    project = Project(replace(options, project_dir=path or options.project_dir))
    # Rerunning the cell keeps dbt warm. The assignment comes before `status`, so that after a
    # failure later cells do not fall back to the previous target.
    if not magics.opened or magics.opened.project.options != project.options:
        magics.opened = Workbench.from_project(project)
    return magics.opened.status()


@click.command()
@click.argument("name")
@click.pass_obj
@pass_workbench
def edit_file(wb: Workbench, invocation: MagicInvocation, name: str) -> None:
    """Bring a model's file into a cell. NAME.yml brings its YAML."""
    from workbench.authoring.saving import open_file

    path, text, base = open_file(wb.project, name)
    flags = invocation.options.to_flags().values()
    header = shlex.join(["%%dbt", "model", path, *flags, "--base", base])
    # Replacing this cell leaves no `%dbt edit` that would add a cell at every "Run All".
    code = invocation.kernel_request.get("content", {}).get("code", "")
    is_only_line = len(code.strip().splitlines()) == 1
    invocation.magics.shell.set_next_input(f"{header}\n{text.rstrip()}", replace=is_only_line)


@click.command()
@click.argument("name_or_path")
@click.option("--no-build", is_flag=True, help="Only save the file.")
@click.option("--base", help="The version of the file that this cell may replace.")
@click.pass_obj
@pass_workbench
def save_model(
    wb: Workbench, invocation: MagicInvocation, name_or_path: str, no_build: bool, base: str | None
) -> object:
    """Save the cell as a model, build it with its tests, and preview it."""
    from workbench.authoring.building import build_saved
    from workbench.authoring.saving import save_file

    cell_id = invocation.kernel_request.get("metadata", {}).get("cellId")
    saved = save_file(wb.project, name_or_path, invocation.cell, base, cell_id)
    if no_build:
        return saved
    if saved.outcome == "outdated":
        print(f"Using {saved.label} as it is on disk, not this cell.", file=sys.stderr)
    return build_saved(wb.project, saved, invocation.preview_rows, invocation.floats)


@click.command()
@click.argument("assignment", nargs=-1, metavar="[VARIABLE <<]")
@floats_option
@click.pass_obj
@pass_workbench
def run_query(
    wb: Workbench, invocation: MagicInvocation, assignment: tuple[str, ...], floats: bool
) -> object:
    """Run the cell's SQL, with Jinja, into a DataFrame."""
    if assignment and not (assignment[0].isidentifier() and assignment[1:] == ("<<",)):
        raise WorkbenchError(
            f"Cannot read {' '.join(assignment)!r}. The SQL starts on the next line, after "
            "`%%dbt`, `%%dbt df <<` to keep the result, or `%%dbt model NAME` to save a model."
        )
    frame = wb.sql(invocation.cell, invocation.namespace, floats)
    if assignment:
        invocation.namespace[assignment[0]] = frame
    return frame if len(frame.columns) and not assignment else None


@click.command()
@click.argument("product", default="")
@click.option("--every", default="auto", help="The length of a candle, such as 5m.")
@click.option("--last", default="all", help="How much to show, back from the newest trade.")
@click.option("--start", help="The first time to show, in place of --last.")
@click.option("--end", help="The first time to leave out.")
@click.option(
    "--anchor", type=click.Choice(notebook.ANCHORS), default="range", help="Where VWAP restarts."
)
@tz_option
@trades_option
@pass_workbench
def explore_prices(wb: Workbench, /, **options: Any) -> object:
    """Explore candles, VWAP with bands, and volume."""
    return notebook.explore(wb, **options)
