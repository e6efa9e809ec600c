"""The verb help."""

import click

from workbench.commands import list_verbs, load_verb, run_verb
from workbench.commands.invocation import Interface, Invocation

_NOTEBOOK_HELP = """
dbt's own commands, with dbt's own flags:
  {}

%%dbt [df <<] [--floats]   Run the cell's SQL, with Jinja, into a DataFrame.
%%dbt model NAME           Save the cell as a model, build it and preview it.

--target and --vars work on every command. `%dbt help COMMAND` lists a command's flags."""


@click.command()
@click.argument("words", nargs=-1, metavar="[COMMAND]")
@click.pass_obj
def show_help(invocation: Invocation, words: tuple[str, ...]) -> object:
    """List the commands, or explain one."""
    names, is_terminal = (
        list_verbs(invocation.interface),
        invocation.interface is Interface.TERMINAL,
    )
    if words and (is_terminal or words[0] in names):
        return run_verb([*words, "--help"], invocation)
    print(f"Usage: {invocation.program} COMMAND [FLAGS]\n")
    for name in names:
        print(f"  {name:<10} {load_verb(name).get_short_help_str(80)}")
    if not is_terminal:
        from workbench.dbt_runtime.project import COMMANDS

        print(_NOTEBOOK_HELP.format(", ".join(sorted(c for c in COMMANDS if c[0] != "-"))))
    return None
