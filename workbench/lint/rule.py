"""What a `check` rule is, and how one is run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.lint.model import Finding, Model

type CheckFunction = Callable[[Model], Iterator[str]]


class UnprovenMessage(str):
    """A message about a mistake that is likely but not certain. It is always a warning."""


@dataclass(frozen=True)
class Rule:
    name: str
    severity: str
    is_convention: bool  # a project can change its severity, or turn it off
    check: CheckFunction

    def run(self, model: Model) -> Iterator[Finding]:
        if model.waivers.get(self.name):
            return
        try:
            for message in self.check(model):
                severity = "warning" if isinstance(message, UnprovenMessage) else self.severity
                yield Finding(self.name, severity, model.name, str(message))
        except Exception as error:  # SQL that we misread must not hide other findings or fail a run
            if not model.waivers.get("not_checked"):
                cause = error if isinstance(error, WorkbenchError) else repr(error)
                message = f"Some rules were skipped: {cause}"
                yield Finding("not_checked", "warning", model.name, message)


def define_rule(
    severity: Literal["error", "warning"], *, is_convention: bool = False
) -> Callable[[CheckFunction], Rule]:
    """Turn a function that yields messages into a rule, named after the function's module."""
    return lambda check: Rule(check.__module__.rpartition(".")[2], severity, is_convention, check)
