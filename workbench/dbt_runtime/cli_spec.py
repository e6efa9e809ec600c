"""dbt's own commands and flags, for completion."""

import click


def get_dbt_command(name: str) -> click.Command | None:
    from workbench.dbt_runtime.warm import cli

    return cli.commands.get(name)
