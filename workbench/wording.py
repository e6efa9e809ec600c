"""Numbers and commands as a message says them."""

from contextvars import ContextVar

in_terminal = ContextVar("in_terminal", default=False)

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """A length of time, in the largest unit that it has two of."""
    unit, size = next((u for u in _UNITS if abs(seconds) >= 2 * u[1]), ("second", 1))
    return format_count(round(seconds / size), unit)


def format_verb(line: str) -> str:
    """One of the workbench's commands, as this user would type it."""
    return f"`{'workbench' if in_terminal.get() else '%dbt'} {line}`"


def format_dbt_command(line: str) -> str:
    return format_verb(f"dbt {line}" if in_terminal.get() else line)
