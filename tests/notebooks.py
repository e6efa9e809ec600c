"""Runs notebooks. `python -m tests.notebooks [NUMBER ...]` renews the committed outputs."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.support import REPO, copy_directory
from workbench import embedded

NOTEBOOKS = sorted(REPO.glob("notebooks/*.ipynb"))


@contextmanager
def fresh_clone(home):
    """`dbt/` and `notebooks/` as a newcomer has them. Yields the notebooks' folder."""
    copy_directory("dbt", home)
    try:
        yield copy_directory("notebooks", home)
    finally:
        for data in list(home.glob("**/.workbench")):
            embedded.stop_server(data.parent)


def execute(cells, directory, env=None):
    """Run All, in a real kernel."""
    notebook = nbformat.v4.new_notebook(cells=cells)
    client = NotebookClient(notebook, timeout=300, startup_timeout=180, record_timing=False)
    client.store_widget_state = False
    return client.execute(cwd=str(directory), env=os.environ | (env or {})).cells


def is_plain(output):
    """False for a widget, its stand-in, and a progress bar that has been cleared."""
    data = output.get("data")
    if data is None:
        return True
    is_widget = any("widget" in kind for kind in data) or "wb-stand-in" in data.get("text/html", "")
    return any(data.values()) and not is_widget


def renew(path):
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as home, fresh_clone(Path(home)) as directory:
        notebook.cells = execute(notebook.cells, directory)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if is_plain(output)]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in NOTEBOOKS:
        if not sys.argv[1:] or path.name[:2] in sys.argv[1:]:
            renew(path)
