"""Tab completion for `%dbt` lines and `%%dbt` cells. It never waits for a parse or a query."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click
from IPython.core.completer import SimpleCompletion, context_matcher

from workbench.commands import list_verbs, load_verb
from workbench.commands.invocation import SELECTOR, Interface
from workbench.notebook.known_names import KnownNames

if TYPE_CHECKING:
    from workbench.dbt_runtime import Project

_MAGIC = re.compile(r"\s*(?:[\w., ]+=\s*)?%(%?)dbt\s+(.*)")
_REF = re.compile(r"""\bref\(\s*(?:['"]\w+['"]\s*,\s*)?['"](\w*)$""")
_SOURCE = re.compile(r"""\bsource\(\s*(?:['"](\w+)['"]\s*,\s*)?['"](\w*)$""")
_READ = re.compile(r"\b(ref|source)\(([^()]*)\)\s*\}\}(?=(?:\s+as)?(?:\s+(\w+))?)", re.I)
_SELECT = ("-s", "--select", "-m", "--models", "--exclude")

Choices = tuple[str, Iterable[str]]  # what is typed so far, and what could stand there


def register_completer(shell: Any, get_project: Callable[[], Project | None]) -> None:
    names = KnownNames(get_project)

    def match_completions(context: Any) -> dict[str, Any]:
        typed, choices = _complete_line(context.full_text, context.text_until_cursor, names)
        found = [
            SimpleCompletion(c, type="dbt") for c in sorted(set(choices)) if c.startswith(typed)
        ]
        return {"completions": found, "matched_fragment": typed, "suppress": True}

    shell.Completer.custom_matchers.append(context_matcher(priority=100)(match_completions))


def _complete_line(cell: str, line: str, names: KnownNames) -> Choices:
    magic = _MAGIC.fullmatch(line)
    is_sql = cell.lstrip().startswith("%%dbt")
    if not (magic or is_sql or "{{" in line):
        return "", ()
    if ref := _REF.search(line):
        return ref[1], names.list_refs()
    if source := _SOURCE.search(line):
        tables = [name.split(".", 1) for name in names.list_sources()]
        inside = [table for group, table in tables if group == source[1]]
        return source[2], inside if source[1] else [group for group, _ in tables]
    if magic:
        *words, typed = re.split(r"\s+", magic[2])
        if magic[1]:
            return typed, names.list_refs() if words == ["model"] else _list_cell_words(words)
        return _complete_line_magic(words, typed, names)
    return _complete_column(cell, line, names) if is_sql else ("", ())


def _list_cell_words(words: list[str]) -> list[str]:
    if words[:1] == ["model"]:
        return ["--no-build", *_list_shared_flags()]
    return ["--floats", *_list_shared_flags(), *([] if words else ["model"])]


def _complete_line_magic(words: list[str], typed: str, names: KnownNames) -> Choices:
    from workbench.dbt_runtime.cli_spec import get_dbt_command
    from workbench.dbt_runtime.project import COMMANDS

    verbs = list_verbs(Interface.LINE_MAGIC)
    if words in ([], ["help"]):
        return typed, [name for name in (*verbs, *COMMANDS) if not name.startswith("-")]
    command = load_verb(words[0]) if words[0] in verbs else get_dbt_command(words[0])
    if isinstance(command, click.Group):
        if len(words) == 1:
            return typed, command.commands
        command = command.commands.get(words[1])
    if command is None:
        return "", ()
    if typed.startswith("-") and "=" not in typed:
        extra = [] if words[0] in verbs else ["--no-raise", "--force"]
        return typed, [*_list_flags(command), *_list_shared_flags(), *extra]
    if typed.startswith("-"):
        flag, typed = typed.split("=", 1)
        words = [*words, flag]
    return _complete_value(command, words, typed, names)


def _list_flags(command: click.Command) -> list[str]:
    shown = (p for p in command.params if isinstance(p, click.Option) and not p.hidden)
    return [flag for option in shown for flag in (*option.opts, *option.secondary_opts)]


def _list_shared_flags() -> list[str]:
    from workbench.dbt_runtime.options import SHARED_FLAG_NAMES

    return SHARED_FLAG_NAMES


def _complete_value(
    command: click.Command, words: list[str], typed: str, names: KnownNames
) -> Choices:
    """A flag's value, or the verb's argument."""
    last_flag = next((word for word in reversed(words) if word.startswith("-")), "")
    option = next((p for p in command.params if words[-1] in p.opts and words[-1][0] == "-"), None)
    if option and isinstance(option.type, click.Choice):
        return typed, map(str, option.type.choices)
    takes_value = words[-1] in _list_shared_flags() or not getattr(option, "is_flag", True)
    # The usage line's name for the verb's argument says what to offer.
    arguments = (p.human_readable_name for p in command.params if isinstance(p, click.Argument))
    argument = next(arguments, "").split(" ")[0]
    if words[-1] == "--column" or (argument == "NAME[.COL]" and not takes_value):
        table = typed.rpartition(".")[0]
        return typed, [
            *names.list_tables(),
            *(f"{table}.{name}" for name in names.list_columns([table])),
        ]
    if last_flag in _SELECT or (argument == SELECTOR and not takes_value):
        return re.split(r"""\d*\+|[@,'"]""", typed)[-1], names.list_selectors()
    if takes_value:
        return "", ()
    if argument == "TEST":
        return typed, names.list_tests()
    return typed, names.list_tables() if argument == "NAME" else ()


def _complete_column(cell: str, line: str, names: KnownNames) -> Choices:
    """The columns of the tables that the cell reads, or of the one whose alias is typed."""
    qualifier, _, typed = re.split(r"[^\w.]", line)[-1].rpartition(".")
    tables = []
    for call, arguments, alias in _READ.findall(cell):
        words = re.findall(r"""['"](\w+)['"]""", arguments)
        tables.append((".".join(words if call == "source" else words[-1:]), alias))
    aliased = [table for table, alias in tables if qualifier and alias == qualifier]
    return typed, names.list_columns(aliased or [table for table, _ in tables])
