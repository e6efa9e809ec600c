"""Disposable projects for notebooks. Heavy imports are deferred, to keep `%load_ext` fast."""

import atexit
import filecmp
import shutil
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.errors import WorkbenchError
from workbench.scaffold import copy_template

if TYPE_CHECKING:
    from workbench.api import Workbench


def create_scratch_project(
    parent: str | Path, name: str, files: Mapping[str, str] | None = None
) -> Path:
    """Recreate `parent/.scratch/name/dbt` from the template, or from `files`, and return it."""
    if Path(name).name != name or name in ("", ".."):
        raise WorkbenchError(f"name must be one directory name, not {name!r}.")
    directory = Path(parent).resolve() / ".scratch" / name
    project_dir = directory / "dbt"
    if directory.exists():
        close_project(project_dir)
        shutil.rmtree(directory)
    atexit.register(close_project, project_dir)
    directory.mkdir(parents=True)
    (directory.parent / ".gitignore").write_text("*\n")
    if files is None:
        copy_template("dbt", directory)
    for path, text in (files or {}).items():
        (project_dir / path).parent.mkdir(parents=True, exist_ok=True)
        (project_dir / path).write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
    return project_dir


def close_project(project_dir: str | Path) -> None:
    """Stop this process's watches and feeds on a project, and its embedded warehouse."""
    from workbench import embedded
    from workbench.market.feeds.runner import list_running_feeds
    from workbench.monitoring.watch import list_running_watches

    root = Path(project_dir).resolve()
    for job in (*list_running_watches(root), *list_running_feeds(root)):
        with suppress(WorkbenchError):
            job.stop()
    embedded.stop_server(root)


def copy_model(wb: Workbench, name: str, project_dir: str | Path) -> list[str]:
    """Copy a model and its YAML into `project_dir`, and return their paths. Overwrites nothing."""
    node = wb.project.find_node(name)
    paths = list(filter(None, [node.original_file_path, node.yaml_path]))
    copies = {wb.project.root / path: Path(project_dir, path) for path in paths}
    for source, target in copies.items():
        if target.exists() and not filecmp.cmp(source, target, shallow=False):
            raise WorkbenchError(f"{target} exists and differs. Merge {source} into it by hand.")
    for source, target in copies.items():
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
    return paths
