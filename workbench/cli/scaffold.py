"""`workbench init`: lays out the dbt project and the notebooks."""

import shutil
from pathlib import Path

import click

from workbench.errors import WorkbenchError
from workbench.scaffold import copy_template


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
def init_project(directory: Path) -> str:
    """Lay out the dbt project and the notebooks in a directory. Overwrites nothing."""
    names = ("dbt", "notebooks")
    if existing := [str(directory / name) for name in names if (directory / name).exists()]:
        raise WorkbenchError(f"Already there: {', '.join(existing)}. Choose another directory.")
    try:
        for name in names:
            copy_template(name, directory)
    except OSError as error:
        for name in names:
            shutil.rmtree(directory / name, ignore_errors=True)
        raise WorkbenchError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from None
    return f"Created dbt/ and notebooks/ in {directory.resolve()}. Run `workbench lab` there."
