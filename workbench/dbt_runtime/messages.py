"""Turns dbt's and ClickHouse's errors into a file, a line and one sentence."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from typing import Any

from dbt.exceptions import TargetNotFoundError
from dbt_common.events.event_manager_client import get_event_manager
from dbt_common.exceptions import DbtBaseException, env_secrets, scrub_secrets

from workbench.clickhouse.errors import extract_error_message
from workbench.errors import WorkbenchError, make_not_found_error

_HEADING = re.compile(r"^\s*\w+ Error(?: in \w+ \S+ \((?P<path>[^\n]*)\))?[ ]*\n")
_TRAIL = re.compile(r"^\s*(?:compiled code at|> (?:in|called by)(?: macro \S+ \((.*)\))?).*", re.M)
_JINJA_LINE = re.compile(r"^\s*line (\d+)$|Syntax error near line (\d+)", re.M)
_SQL_EXCERPT = re.compile(r"\(line \d+, col \d+\): (.+)")
_QUOTED = re.compile(r"""[`'"]([^`'"\n]+)[`'"]|FUNCTION (\w+)|(?:[Ff]unction|table) ([\w.]+)""")
# A YAML error quotes the lines around it, and in a profile those may hold the password.
_YAML_EXCERPT = re.compile(r"^\s*(?:\d+\s*\|.*|Raw Error:[\s\S]*)\n?", re.M)
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space."),
    **dict.fromkeys(
        (errno.EACCES, errno.EROFS),
        "Allow access, or point DBT_TARGET_PATH and DBT_LOG_PATH at a writable folder.",
    ),
}


def format_error(message: str, root: Path, path: str | None = None) -> str:
    """`path:line: sentence`, as far as the message tells."""
    text = scrub_secrets(message, env_secrets()).removeprefix("Exception on worker thread. ")
    while heading := _HEADING.match(text):
        path, text = heading["path"] or path, text[heading.end() :]
    if "profiles.yml" in text or "Profile" in text or "profile" in text:
        text = _YAML_EXCERPT.sub("", text)
    # Of the macros that it passed through, only the user's own are worth naming.
    text = _TRAIL.sub(lambda step: step[0] if step[1] and (root / step[1]).exists() else "", text)
    line = _find_line_number(text, root / path) if path else None
    if re.search(r"DB::Exception|[Cc]ode:? \d+", text):
        text = extract_error_message(text)
    text = "\n".join(part.strip() for part in text.strip().splitlines() if part.strip())
    if not path or path.startswith("from remote"):
        return text
    return f"{path}:{line}: {text}" if line else f"{path}: {text}"


def _find_line_number(text: str, file: Path) -> int | None:
    """dbt counts from the first non-blank line, and ClickHouse in SQL that dbt has wrapped."""
    try:
        source = file.read_text(encoding="utf-8")
    except OSError, ValueError:
        return None
    if numbered := _JINJA_LINE.search(text):
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        return int(numbered[1] or numbered[2]) + blank_lines
    code = re.sub(r"--[^\n]*", lambda comment: " " * len(comment[0]), source)
    for clue in _list_quoted_fragments(text):
        words = r"\s+".join(map(re.escape, clue.split()))
        if words and (found := re.search(rf"(?<!\w){words}(?!\w)", code)):
            return code.count("\n", 0, found.start()) + 1
    return None


def _list_quoted_fragments(text: str) -> Iterator[str]:
    """Pieces of the user's code that the error quotes, most telling first."""
    if excerpt := _SQL_EXCERPT.search(text):
        words = excerpt[1].split()
        yield from (" ".join(words[:count]) for count in range(min(len(words), 8), 0, -1))
    for match in _QUOTED.finditer(text):
        yield (clue := match[match.lastindex or 0])
        if not clue.startswith(("model.", "test.")):
            yield clue.rpartition(".")[2]


@contextmanager
def translate_errors(root: Path, manifest: Any = None) -> Iterator[None]:
    """Raise dbt's errors as ours."""
    try:
        yield
    except TargetNotFoundError as error:
        kind = "model" if error.target_kind == "node" else error.target_kind
        missing = make_not_found_error(kind, error.target_name, list_known_names(manifest, root))
        reason = f"'{error.target_name}' is disabled." if error.disabled else str(missing)
        path = re.search(r"\((.*)\) depends on", error.msg)
        raise WorkbenchError(format_error(reason, root, path and path[1])) from None
    except OSError as error:
        remedy = _REMEDIES.get(error.errno, "")
        raise WorkbenchError(
            f"{error.filename or root}: {error.strerror or error}. {remedy}".strip()
        ) from None
    except (DbtBaseException, UnicodeError) as error:
        message = "\n".join([str(error), *getattr(get_event_manager(), "validation_errors", ())])
        raise WorkbenchError(format_error(message, root, _find_file_being_parsed(error))) from None


@contextmanager
def translate_artifact_errors(path: Path) -> Iterator[None]:
    """dbt has a message only for a file that is not JSON, and trusts the shape of the rest."""
    try:
        yield
    except (DbtBaseException, ValueError, TypeError, LookupError, AttributeError) as error:
        reason = str(error).strip().rpartition("\n")[2].strip()[:300]
        raise WorkbenchError(f"Cannot read what dbt saved in {path}: {reason}") from None


def _find_file_being_parsed(error: BaseException) -> str | None:
    """Some of dbt's parse errors do not say."""
    blocks: Iterator[Any] = (
        frame.f_locals.get("block") for frame, _ in walk_tb(error.__traceback__)
    )
    return next((block.path.original_file_path for block in blocks if hasattr(block, "path")), None)


def list_known_names(manifest: Any, root: Path) -> list[str]:
    if manifest is None:  # The first parse is the one that failed.
        return [path.stem for path in root.glob("*/**/*.sql") if "target" not in path.parts]
    return [*manifest.ref_lookup.storage, *manifest.source_lookup.storage]
