"""What a verb gets from its caller, and the decorators that pass it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import click

if TYPE_CHECKING:
    from workbench.api import Workbench
    from workbench.dbt_runtime import Options

SELECTOR = "[SELECTOR]"


class Interface(Flag):
    TERMINAL = auto()
    LINE_MAGIC = auto()
    CELL_MAGIC = auto()


@dataclass
class Invocation:
    """One command line's context. The defaults are the terminal's."""

    interface: Interface
    open_workbench: Callable[[Options], Workbench]
    namespace: dict[str, Any] = field(default_factory=dict)  # the notebook's variables
    preview_rows: int = 100
    floats: bool = False
    options: Options = field(init=False)  # --target, --vars and so on, once the line is parsed

    @property
    def program(self) -> str:
        return "workbench" if self.interface is Interface.TERMINAL else "%dbt"


def get_invocation() -> Invocation:
    return click.get_current_context().obj


def pass_workbench[**P, R](verb: Callable[Concatenate[Workbench, P], R]) -> Callable[P, R]:
    """Open the project with the line's `--target` and `--vars`, and pass it as first argument."""

    @wraps(verb)
    def call_verb(*args: P.args, **flags: P.kwargs) -> R:
        invocation = get_invocation()
        return verb(invocation.open_workbench(invocation.options), *args, **flags)

    return call_verb


def pass_selector[R](verb: Callable[..., R]) -> Callable[..., R]:
    """Pass `select`: the SELECTOR arguments and dbt's `-s` joined, or None."""

    @click.argument("words", nargs=-1, metavar=SELECTOR)
    @click.option("--select", "-s", multiple=True, help="The same as SELECTOR.")
    @wraps(verb)
    def call_verb(words: Sequence[str], select: Sequence[str], **flags: object) -> R:
        return verb(select=" ".join([*select, *words]) or None, **flags)

    return call_verb


floats_option = click.option(
    "--floats",
    is_flag=True,
    callback=lambda context, _, value: value or context.obj.floats,
    help="Give decimals as floats.",
)


def omit_unset(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the flags that are None, so that the called method's defaults apply."""
    return {name: value for name, value in flags.items() if value is not None}
