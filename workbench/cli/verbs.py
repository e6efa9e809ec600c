"""The verbs that only the command line has, besides `init`."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workbench.commands.invocation import pass_workbench

if TYPE_CHECKING:
    from workbench.api import Workbench


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("words", nargs=-1)
def start_jupyterlab(words: tuple[str, ...]) -> None:
    """Open JupyterLab on the first notebook. Flags go to JupyterLab."""
    notebooks = sorted(Path("notebooks").glob("*.ipynb"))
    url_flags = [f"--LabApp.default_url=/lab/tree/{path.as_posix()}" for path in notebooks[:1]]
    # So that `!dbt` and terminals find this environment's commands without activating it.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *url_flags, *words])


@click.command()
@pass_workbench
def export_environment(wb: Workbench) -> str:
    """Start the embedded warehouse and print the exports that stock dbt needs."""
    from urllib.request import getproxies

    from workbench import embedded

    address = embedded.ensure_running(wb.project.root)
    exports = {
        "WORKBENCH_PORT": address.port,
        "DBT_ENV_SECRET_WORKBENCH_PASSWORD": address.password,
    }
    proxies = getproxies()
    if "http" in proxies:  # Stock dbt would send the password through the proxy.
        exports["no_proxy"] = ",".join(filter(None, [proxies.get("no"), address.host]))
    return "\n".join(f"export {name}={shlex.quote(str(value))}" for name, value in exports.items())


@click.command()
@pass_workbench
def stop_warehouse(wb: Workbench) -> str:
    """Stop the embedded warehouse. Its data stays."""
    from workbench import embedded

    return "Stopped." if embedded.stop_server(wb.project.root) else "It was not running."
