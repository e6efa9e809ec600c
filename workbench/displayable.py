"""The one protocol of results: how they display, and which exit code they give."""

from abc import ABC, abstractmethod
from enum import IntEnum
from importlib import import_module
from types import ModuleType
from typing import ClassVar


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    INCONCLUSIVE = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141

    @classmethod
    def from_outcome(cls, success: bool, conclusive: bool = True) -> ExitCode:
        return (cls.SUCCESS if conclusive else cls.INCONCLUSIVE) if success else cls.FAILURE


class Displayable:
    """Base class of results. A dataclass must pass `repr=False` to inherit `__repr__`.

    `_view` names the module of `workbench.render` that registers the subclass's renderers. That
    package is above the features, so it is imported by name, on first display.
    """

    _view: ClassVar[str]

    def get_exit_code(self) -> ExitCode:
        # Not a property: on a DataFrame, it would hide a column named `exit_code`.
        return ExitCode.SUCCESS

    def _import_view(self) -> ModuleType:
        return import_module(f"workbench.render.{self._view}")

    def _import_renderers(self) -> ModuleType:
        self._import_view()
        return import_module("workbench.render")

    def __repr__(self) -> str:
        return self._import_renderers().render_text(self)

    def _repr_html_(self) -> str | None:
        return self._import_renderers().render_html(self)

    def print_to_terminal(self) -> None:
        self._import_renderers().print_result(self)


class BackgroundJob(Displayable, ABC):
    """A result that is still running. The command line waits for it, and stops it on Ctrl-C."""

    @abstractmethod
    def wait(self) -> object: ...

    @abstractmethod
    def stop(self) -> object: ...


class Sql(Displayable, str):
    """SQL text that displays with syntax highlighting."""

    _view = "sql"
