"""The click group that parses `%dbt`, `%%dbt` and the `workbench` command.

A verb is a click command that parses its flags, calls one method and returns the value. To add
one, write it in a module of this package and list it in `VERBS`.
"""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import NamedTuple

import click

from workbench.commands.invocation import Interface, Invocation
from workbench.errors import WorkbenchError, make_not_found_error


class Verb(NamedTuple):
    path: str  # MODULE:COMMAND under `workbench`, imported on first use
    interfaces: Interface = Interface.TERMINAL | Interface.LINE_MAGIC
    uses_project: bool = True  # if not, it takes no --target or --vars and starts no daemon


VERBS = {
    "init": Verb("cli.scaffold:init_project", Interface.TERMINAL, uses_project=False),
    "lab": Verb("cli.verbs:start_jupyterlab", Interface.TERMINAL, uses_project=False),
    "dbt": Verb("commands.project:run_dbt", Interface.TERMINAL),
    "env": Verb("cli.verbs:export_environment", Interface.TERMINAL),
    "stop": Verb("cli.verbs:stop_warehouse", Interface.TERMINAL),
    "open": Verb("notebook.verbs:open_project", Interface.LINE_MAGIC),
    "edit": Verb("notebook.verbs:edit_file", Interface.LINE_MAGIC),
    "explore": Verb("notebook.verbs:explore_prices", Interface.LINE_MAGIC),
    "model": Verb("notebook.verbs:save_model", Interface.CELL_MAGIC),
    "query": Verb("notebook.verbs:run_query", Interface.CELL_MAGIC),
    "status": Verb("commands.project:show_status"),
    "compile": Verb("commands.project:compile_model"),
    "preview": Verb("commands.project:preview_table"),
    "show": Verb("commands.project:show_rows"),
    "load": Verb("commands.ingest:load_table"),
    "sample": Verb("commands.ingest:sample_sources"),
    "lineage": Verb("commands.lineage:draw_lineage"),
    "impact": Verb("commands.lineage:list_impact"),
    "find": Verb("commands.lineage:search_catalog"),
    "describe": Verb("commands.lineage:describe_node"),
    "timings": Verb("commands.project:show_timings"),
    "document": Verb("commands.project:document_node"),
    "failures": Verb("commands.quality:fetch_failures"),
    "diff": Verb("commands.quality:diff_model"),
    "check": Verb("commands.quality:check_models"),
    "reconcile": Verb("commands.quality:reconcile_models"),
    "watch": Verb("commands.quality:start_watch"),
    "feed": Verb("commands.market:feed_group"),
    "vwap": Verb("commands.market:compute_vwap"),
    "help": Verb("commands.help:show_help"),
}


def list_verbs(interface: Interface) -> list[str]:
    return [name for name, verb in VERBS.items() if interface in verb.interfaces]


def load_verb(name: str) -> click.Command:
    return resolve_name(f"workbench.{VERBS[name].path}")


def uses_project(words: Sequence[str]) -> bool:
    return not words or words[0] not in VERBS or VERBS[words[0]].uses_project


class _VerbGroup(click.Group):
    """Takes `--target` and the other shared flags from anywhere on the line, then picks a verb."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_cell = ctx.obj.interface is Interface.CELL_MAGIC
        if is_cell or uses_project(args):
            from workbench.dbt_runtime.options import Options

            ctx.obj.options, args = Options.extract_from(args)
        if is_cell and (args[:1] != ["model"] or "<<" in args):
            args = ["query", *args]
        return super().parse_args(ctx, args or ["help"])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str, click.Command, list[str]]:
        name, known = args[0], list_verbs(ctx.obj.interface)
        if name in known:
            return name, load_verb(name), args[1:]
        from workbench.dbt_runtime.project import COMMANDS

        if ctx.obj.interface is Interface.LINE_MAGIC:
            if name in COMMANDS or name.startswith("-"):
                return "dbt", load_verb("dbt"), args
            known += COMMANDS
        elif name in COMMANDS:
            raise WorkbenchError(f"That is one of dbt's commands: run `workbench dbt {name}`.")
        raise make_not_found_error("command", name, known)


_GROUP = _VerbGroup(add_help_option=False, context_settings={"ignore_unknown_options": True})


def run_verb(words: Sequence[str], invocation: Invocation) -> object:
    """Parse a command line, run its verb and return the verb's value."""
    try:
        with _GROUP.make_context(invocation.program, list(words), obj=invocation) as context:
            return _GROUP.invoke(context)
    except click.exceptions.Exit:  # --help has been printed
        return None
    except click.NoSuchOption as error:
        params = error.ctx.command.params if error.ctx else []
        flags = [flag for param in params for flag in param.opts]
        raise make_not_found_error("flag", error.option_name, flags) from None
    except click.UsageError as error:
        usage = error.ctx.get_usage() if error.ctx else ""
        raise WorkbenchError(f"{error.format_message()}\n{usage}".strip()) from None
    except click.ClickException as error:
        raise WorkbenchError(error.format_message()) from None
