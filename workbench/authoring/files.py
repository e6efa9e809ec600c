"""Finding, reading and writing the files in a project's model directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workbench.atomic_write import write_atomically
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.files import list_source_files, strip_jinja_suffix
from workbench.dbt_runtime.node import Node
from workbench.errors import WorkbenchError

YAML_SUFFIXES = (".yml", ".yaml")


def resolve_path(project: Project, name_or_path: str) -> Path:
    """The file that a name or path stands for, which need not exist yet."""
    directories = project.config.model_directories
    given = Path(name_or_path)
    if not given.name or "\0" in name_or_path:
        raise WorkbenchError(f"{name_or_path!r} is neither a model's name nor a path.")
    if strip_jinja_suffix(given).suffix not in (".sql", *YAML_SUFFIXES):
        given = given.with_name(f"{given.name}.sql")
    candidates = (
        Path(file) for file in list_source_files(map(str, directories)) if given.name in file
    )
    same_name_files = [
        file for file in candidates if given.name in (file.name, strip_jinja_suffix(file).name)
    ]
    if "/" in name_or_path or os.sep in name_or_path:
        path = _resolve_relative_path(project, directories, given)
    elif len(same_name_files) > 1:
        paths = " or ".join(sorted(format_path(project, path) for path in same_name_files))
        raise WorkbenchError(f"{name_or_path} may mean {paths}. Give the path.")
    else:
        path = (
            same_name_files[0]
            if same_name_files
            else _find_node_file(project, given) or directories[0] / given
        )
    if not same_name_files and given.suffix in YAML_SUFFIXES and (project.root / given).is_file():
        path = project.root / given  # dbt_project.yml, say
    if not any(path.resolve().is_relative_to(directory.resolve()) for directory in directories):
        allowed = ", ".join(f"{format_path(project, directory)}/" for directory in directories)
        raise WorkbenchError(
            f"{name_or_path} is outside the project's model directories: {allowed}"
        )
    if not os.path.exists(path):  # noqa: PTH110 - never raises
        _validate_new_path(project, path, same_name_files)
    return path


def _resolve_relative_path(project: Project, directories: list[Path], given: Path) -> Path:
    """A path starts at the project, or at a model directory if its own first directory is there."""
    start = next(
        (directory for directory in directories if (directory / given.parts[0]).is_dir()),
        project.root,
    )
    is_from_root = any(
        (project.root / given).is_relative_to(directory) for directory in directories
    )
    return Path(os.path.normpath((project.root if is_from_root else start) / given))


def _find_node(project: Project, name: str) -> Node | None:
    try:
        return project.find_node(name)
    except WorkbenchError:  # It is new, or the project does not parse and this save may fix it.
        return None


def _find_node_file(project: Project, given: Path) -> Path | None:
    """For a model whose file has another name: a version, or YAML that several models share."""
    node = _find_node(project, given.stem)
    if node is None:
        return None
    require_root_package(project, node)
    if given.suffix in YAML_SUFFIXES:
        return find_yaml_file(project, node)
    if node.resource_type != "model":
        raise WorkbenchError(f"{node.name} is the name of a {node.resource_type}, not of a model.")
    return project.root / node.original_file_path


def _validate_new_path(project: Project, path: Path, same_name_files: list[Path]) -> None:
    path = strip_jinja_suffix(path)
    if not path.stem.isidentifier():
        raise WorkbenchError(
            f"{path.stem!r} cannot name a new file. Use letters, digits and underscores."
        )
    if path.suffix == ".sql" and (existing := same_name_files or _find_node_file(project, path)):
        other = format_path(project, existing[0] if isinstance(existing, list) else existing)
        raise WorkbenchError(f"A model named {path.stem} is already in {other}.")


def require_root_package(project: Project, node: Node) -> None:
    if node.package_name != project.config.name:
        raise WorkbenchError(
            f"{node.name} belongs to the package {node.package_name}, not to this project."
        )


def find_yaml_file(project: Project, node: Node) -> Path:
    """The file that describes a node, or else the one where its neighbours would have it."""
    if node.yaml_path:
        return project.root / node.yaml_path
    own = strip_jinja_suffix(project.root / node.original_file_path)
    shared = {
        path
        for other in project.load_graph().list_nodes(node.resource_type)
        if other.yaml_path
        and other.package_name == node.package_name
        and (path := find_yaml_file(project, other)).parent == own.parent
        and path.stem != other.name
    }
    return shared.pop() if len(shared) == 1 else own.with_suffix(".yml")


def format_path(project: Project, path: Path) -> str:
    return Path(os.path.relpath(path, project.root)).as_posix()


@contextmanager
def wrap_file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise WorkbenchError(f"Cannot use {path}: {getattr(error, 'strerror', error)}.") from None


def read_text(path: Path) -> str | None:
    with wrap_file_errors(path):
        return path.read_text(encoding="utf-8-sig") if path.exists() else None


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, keeping its line endings and permissions."""
    with wrap_file_errors(path):
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        old = b""
        if path.exists():
            with path.open("r+b") as file:  # A file that is read-only stays as it is.
                old = file.read()
        write_atomically(path, text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode())
