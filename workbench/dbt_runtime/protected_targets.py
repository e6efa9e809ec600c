"""Which targets are read-only until `--target` names them."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from workbench.errors import WorkbenchError

PROTECTED_VAR = "workbench_protected_targets"

_PRODUCTION_WORDS = {"prod", "production", "prd", "live"}
_NEGATIONS = {"non", "not", "pre"}


def is_protected_target(name: str, raw_project: Mapping[str, Any]) -> bool:
    """Whether a word of `name` means production, or the project's var lists a matching pattern."""
    variables = raw_project.get("vars") or {}
    scoped = variables.get(raw_project.get("name"))
    patterns = (variables | scoped if isinstance(scoped, dict) else variables).get(
        PROTECTED_VAR, []
    )
    if not isinstance(patterns, list) or any(not isinstance(p, str) or "{" in p for p in patterns):
        raise WorkbenchError(
            f"The var {PROTECTED_VAR} must be a list of target names without Jinja, "
            f"such as [main, 'eu_*'], not {patterns!r}."
        )
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return any(
        word in _PRODUCTION_WORDS and previous not in _NEGATIONS
        for previous, word in zip(["", *words], words, strict=False)
    ) or any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
