"""Which project, and the flags that decide how it is parsed and where it is built."""

import math
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import click
import yaml

from workbench.dbt_runtime.environment import get_process_environment
from workbench.errors import WorkbenchError

PROJECT_FILE = "dbt_project.yml"


def find_project(directory: str | Path | None) -> Path:
    """The given project, else the nearest one from the working directory upward."""
    require_working_directory()
    directory = directory or get_dbt_variable("PROJECT_DIR", get_process_environment())
    start = Path(directory or ".").expanduser().resolve()
    for parent in [start] if directory else [start, *start.parents]:
        for candidate in (parent, parent / "dbt"):
            if os.path.isfile(candidate / PROJECT_FILE):  # noqa: PTH113 - never raises
                return candidate
    where = f"in {start}" if directory else f"in {start} or above it"
    raise WorkbenchError(
        f"No {PROJECT_FILE} {where}. Name a dbt project's directory, or run `workbench init DIR`."
    )


def get_dbt_variable(name: str, environment: Mapping[str, str] = os.environ) -> str | None:
    return environment.get(f"DBT_ENGINE_{name}") or environment.get(f"DBT_{name}")


def require_working_directory() -> None:
    """dbt reads the working directory in every command, wherever the project is."""
    try:
        Path.cwd()
    except FileNotFoundError:
        raise WorkbenchError(
            "The working directory has been deleted. Change to one that exists, such as the "
            "project's, with `%cd` or `cd`."
        ) from None


def split_words(command: str | Sequence[str]) -> list[str]:
    """A command line's words, quoted as in a shell, with a trailing `# comment` dropped."""
    if not isinstance(command, str):
        return [str(word) for word in command]
    if "\0" in command:
        raise WorkbenchError("The command holds a NUL character.")
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = []
    try:
        # shlex's own comments also start inside a word, which a shell's do not.
        while not command[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
            if (word := lexer.get_token()) is None:
                break
            words.append(word)
    except ValueError as error:
        raise WorkbenchError(f"Cannot read the command {command!r}: {error}.") from None
    return words


@dataclass(frozen=True)
class Options:
    """Flags that hold for every verb. Each field is the dbt flag of the same name."""

    project_dir: str | None = None
    target: str | None = None
    vars: str | None = None
    profile: str | None = None
    profiles_dir: str | None = None
    target_path: str | None = None
    state: str | None = None
    defer: bool | None = None

    @classmethod
    def extract_from(cls, words: Sequence[str]) -> tuple[Options, list[str]]:
        """Split these flags from the other words of a command."""
        end = words.index("--") if "--" in words else len(words)
        # Declared as a short flag, -t would also match inside another flag's value, as in -sstg.
        args = [_expand_target_flag(word) for word in words[:end]]
        try:
            context = _SHARED_FLAGS.make_context(None, args)
        except click.UsageError as error:
            raise WorkbenchError(error.format_message()) from None
        return cls(**context.params), [*context.args, *words[end:]]

    def merge_with(self, other: Options) -> Options:
        changes = {name: value for name, value in vars(other).items() if value is not None}
        if other.vars is not None:
            changes["vars"] = _dump_vars(_parse_vars(self.vars) | _parse_vars(other.vars))
        if other.profiles_dir:
            changes["profiles_dir"] = str(Path(other.profiles_dir).expanduser().resolve())
        return replace(self, **changes)

    def to_flags(self) -> dict[str, str]:
        """Each flag that is set, as the word that dbt takes."""
        words = {
            name: f"--{name.replace('_', '-')}={value}"
            for name, value in vars(self).items()
            if isinstance(value, str)
        }
        if self.defer is not None:
            words["defer"] = "--defer" if self.defer else "--no-defer"
        return words


def serialize_vars(values: Mapping[str, Any]) -> str:
    """Python's values as the text of `--vars`. A date, a Decimal and the like become text."""
    return _dump_vars(_to_builtin(values))


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_builtin, value))
    kind = next((kind for kind in (bool, int, float) if isinstance(value, kind)), str)
    return None if value is None else kind(value)


def _dump_vars(values: Mapping[str, Any]) -> str:
    # Not JSON: dbt reads YAML, in which JSON's 1e-05 is text.
    return yaml.safe_dump(values, default_flow_style=True, sort_keys=False, width=math.inf).strip()


def _parse_vars(text: str | None) -> dict[str, Any]:
    try:
        value = yaml.safe_load(text or "{}")
    except yaml.YAMLError:
        value = None
    if not isinstance(value, Mapping):
        raise WorkbenchError("--vars takes a YAML mapping in quotes: --vars '{market: BTC-USD}'")
    return dict(value)


def _expand_target_flag(word: str) -> str:
    if match := re.fullmatch(r"-t=?(\S+)", word):
        return f"--target={match[1]}"
    return "--target" if word == "-t" else word


SHARED_FLAG_NAMES = [f"--{field.name.replace('_', '-')}" for field in fields(Options)]
_SHARED_FLAGS = click.Command(
    None,
    {"ignore_unknown_options": True, "allow_extra_args": True},
    params=[
        click.Option(["--defer/--no-defer" if flag == "--defer" else flag], default=None)
        for flag in SHARED_FLAG_NAMES
    ],
    add_help_option=False,
)
