"""A project's `.env` file. dbt reads `os.environ`, so its values are there during a dbt call."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_PROFILES_DIR_VARIABLES = ("DBT_PROFILES_DIR", "DBT_ENGINE_PROFILES_DIR")
_overlay: dict[str, str] = {}  # the variables that a call in progress has added to os.environ


def get_process_environment() -> dict[str, str]:
    """`os.environ` without any project's `.env` values."""
    environment = os.environ.copy()
    for name, value in list(_overlay.items()):
        if environment.get(name) == value:
            del environment[name]
    return environment


def list_dotenv_paths(root: Path) -> list[Path]:
    """Where dbt, started in `root`, looks for the file, nearest first."""
    return [directory / ".env" for directory in (root, *root.parents)]


def read_dotenv(root: Path) -> dict[str, str]:
    """The variables that the nearest `.env` adds. As in dbt, the process environment wins."""
    path = next(filter(os.path.isfile, list_dotenv_paths(root)), None)
    if path is None:
        return {}
    from dotenv.main import DotEnv, _load_dotenv_disabled

    if _load_dotenv_disabled():
        return {}
    with overlay_environment({}):
        parsed = DotEnv(path, encoding="utf-8-sig", override=False).dict().items()
        values = {k: v for k, v in parsed if v is not None and k not in os.environ}
    # The kernel's working directory is seldom the one that a relative path was written for.
    return values | {k: str(root / values[k]) for k in _PROFILES_DIR_VARIABLES if values.get(k)}


@contextmanager
def overlay_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Add `values` to `os.environ`, in place of an outer call's. The caller holds dbt's lock."""
    outer = dict(_overlay)
    _replace_overlay(values)
    try:
        yield
    finally:
        _replace_overlay(outer)


def _replace_overlay(values: Mapping[str, str]) -> None:
    for name, value in _overlay.items():
        if os.environ.get(name) == value:
            del os.environ[name]
    _overlay.clear()
    _overlay.update({name: value for name, value in values.items() if name not in os.environ})
    os.environ.update(_overlay)
