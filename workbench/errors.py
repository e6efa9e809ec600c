"""The one exception that a user's mistake raises."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.dbt_runtime import Result


class WorkbenchError(Exception):
    """A failure whose message names the cause and the remedy.

    `result` holds the outcome of the dbt command that failed, if one ran.
    """

    def __init__(self, message: str, *, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result

    def _render_traceback_(self) -> list[str]:
        # IPython shows these lines in place of a traceback, and still stops "Run All".
        return [f"\x1b[31mWorkbenchError\x1b[0m: {self}"]


class Interrupted(KeyboardInterrupt):
    """An interrupt of a dbt command. `result` says what was built, cancelled and not started."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"Interrupted. {result.headline}. `retry` runs the rest.")
        self.result = result


def make_not_found_error(kind: str, name: str, known: Iterable[str]) -> WorkbenchError:
    """The error for a mistyped name, with the nearest real ones."""
    from rapidfuzz import fuzz, process

    nearest = process.extract(
        name, sorted(set(known)), scorer=fuzz.WRatio, processor=str.lower, limit=3, score_cutoff=60
    )
    hint = f" Did you mean {', '.join(match[0] for match in nearest)}?" if nearest else ""
    return WorkbenchError(f"No {kind} named {name!r}.{hint}")
