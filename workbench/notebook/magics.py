"""`%dbt` and `%%dbt`: parse the line, call one method, return the value."""

import ast
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand
from IPython.display import display
from traitlets import Bool, Int

from workbench.commands import run_verb
from workbench.commands.invocation import Interface, Invocation
from workbench.errors import Interrupted, WorkbenchError
from workbench.notebook.completion import register_completer

if TYPE_CHECKING:
    from workbench import api
    from workbench.dbt_runtime import Options

# Results that a kernel displays as a widget: the class, and the function that displays it.
_WIDGETS = {
    "workbench.lineage.picture.Lineage": "workbench.notebook.lineage_explorer:display_explorer",
    "workbench.monitoring.watch.Watch": "workbench.notebook.watch_panel:display_panel",
}
_LINE_MAGIC_CALL = "get_ipython().run_line_magic('dbt',"
_MAGICS = "get_ipython().magics_manager.registry['Workbench']"


@dataclass(kw_only=True)
class MagicInvocation(Invocation):
    magics: Workbench
    cell: str

    @property
    def kernel_request(self) -> dict[str, Any]:
        """The message that asked the kernel to run this cell. Empty in terminal IPython."""
        return getattr(self.magics.shell, "parent_header", {})


@magics_class
class Workbench(Magics):
    """Named so that settings read `%config Workbench.preview_rows = 20`."""

    preview_rows = Int(100, help="Rows that preview and show fetch.").tag(config=True)
    floats = Bool(False, help="Give decimals as floats.").tag(config=True)

    # Quoted, because traitlets evaluates a class's annotations.
    opened: "api.Workbench | None" = None  # noqa: UP037
    shell: InteractiveShell

    @no_var_expand
    @line_cell_magic
    def dbt(self, line: str, cell: str | None = None) -> object:
        """Run dbt and workbench commands. `%dbt help` lists them."""
        from workbench.dbt_runtime.options import split_words
        from workbench.notebook.progress_bar import show_progress_bar

        invocation = MagicInvocation(
            Interface.LINE_MAGIC if cell is None else Interface.CELL_MAGIC,
            self.open_workbench,
            self.shell.user_ns,
            self.preview_rows,
            self.floats,
            magics=self,
            cell=cell or "",
        )
        words = split_words(line if cell is None else line.replace("<<", " << "))
        try:
            with show_progress_bar():
                return run_verb(words, invocation)
        except WorkbenchError as error:
            if error.result is not None and error.result.nodes:
                display(error.result)
            raise
        except Interrupted as interrupt:
            display(interrupt.result)
            raise WorkbenchError(str(interrupt), result=interrupt.result) from None
        except KeyboardInterrupt:
            raise WorkbenchError("Interrupted.") from None

    def display_value(self, value: object) -> None:
        if value is not None:
            display(value)

    def open_workbench(self, options: Options) -> api.Workbench:
        from workbench import api

        if self.opened is None:
            wb = api.Workbench(options.project_dir)
            if options.project_dir:
                return wb.with_options(options)
            self.opened = wb
            if not options.target:  # The first output names the target.
                print(f"Project {wb.project.root.name}, target {wb.project.target.name}")
        return self.opened.with_options(options)


class _DisplayEachResult(ast.NodeTransformer):
    """Displays the value of every `%dbt` line. IPython displays only a cell's last value."""

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        for line in cell.body[:-1]:
            if isinstance(line, ast.Expr) and ast.unparse(line).startswith(_LINE_MAGIC_CALL):
                function = ast.parse(f"{_MAGICS}.display_value", mode="eval").body
                line.value = ast.copy_location(ast.Call(function, [line.value]), line)
        return cell


def _display_widget(function_path: str, value: object) -> None:
    resolve_name(function_path)(value)


def register_magics(shell: Any) -> None:
    if "Workbench" in shell.magics_manager.registry:  # %reload_ext
        return
    magics = Workbench(shell)
    shell.register_magics(magics)
    register_completer(shell, lambda: magics.opened.project if magics.opened else None)
    shell.ast_transformers.append(_DisplayEachResult())
    if hasattr(shell, "kernel"):
        formatter = shell.display_formatter.ipython_display_formatter
        for class_name, function_path in _WIDGETS.items():
            formatter.for_type(class_name, partial(_display_widget, function_path))
