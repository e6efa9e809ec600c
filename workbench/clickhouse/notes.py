"""A line of text under a DataFrame, such as what was left out of it."""

import pandas as pd

from workbench.displayable import Displayable, ExitCode


class NotedFrame(Displayable, pd.DataFrame):
    """A DataFrame that displays notes. A frame derived from it is a plain DataFrame."""

    _view = "frames"
    _notes: tuple[str, ...] = ()

    def get_exit_code(self) -> ExitCode:
        success, conclusive = (self.attrs.get(key, True) for key in ("success", "conclusive"))
        return ExitCode.from_outcome(success, conclusive)


def add_notes(frame: pd.DataFrame, *notes: str) -> pd.DataFrame:
    """The same data, shown with these notes under any that it had."""
    result = NotedFrame(frame)
    result.attrs = frame.attrs
    result._notes = (*get_notes(frame), *notes)
    return result


def get_notes(frame: pd.DataFrame) -> tuple[str, ...]:
    return frame._notes if isinstance(frame, NotedFrame) else ()
