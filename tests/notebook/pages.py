"""A notebook that is open in real JupyterLab."""

import nbformat

_SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"
_PATIENCE = 180_000


class NotebookPage:
    """`url` is what `jupyterlab()` yields. Given `cells`, it writes the notebook first."""

    def __init__(self, page, url, path, cells=None):
        self.page, self.path = page, path
        if cells:
            notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
            nbformat.write(notebook, path)
        address, token = url.split("?")
        page.set_default_timeout(_PATIENCE)
        page.goto(f"{address}lab/workspaces/{path.stem}/tree/{path.name}?{token}")
        page.wait_for_function(f"{_SESSION}?.session?.kernel?.status === 'idle'")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([n, a]) => jupyterapp.commands.execute(n, a).then(() => 0)", [name, arguments]
        )

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run_cell(self, index):
        """Returns the locator of the cell's output."""
        self.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        self.command("notebook:run-cell")
        return self.page.locator(".jp-Cell").nth(index).locator(".jp-OutputArea-output")

    def save(self):
        self.command("docmanager:save")

    def reopen_without_kernel(self):
        self.page.evaluate(f"{_SESSION}.shutdown()")
        self.page.reload()
