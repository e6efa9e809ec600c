"""Text, HTML and images for results. A view module registers its result types with these."""

from functools import singledispatch


@singledispatch
def render_text(result: object) -> str:
    raise NotImplementedError(f"No text renderer is registered for {type(result).__name__}.")


@singledispatch
def render_html(result: object) -> str | None:
    """Return None for a result that a notebook shows as text."""
    return None


@singledispatch
def print_result(result: object) -> None:
    """Write `result` as the command line's output."""
    print(result)
