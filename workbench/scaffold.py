"""The template of the dbt project and the notebooks."""

import shutil
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the two directories inside the package. In a checkout they are beside it.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
_IGNORED_NAMES = {".workbench", "target", "logs", ".user.yml", ".ipynb_checkpoints", "__pycache__"}


def copy_template(name: str, into: Path) -> Path:
    """A clean copy of the `dbt` or `notebooks` directory."""
    # Not copytree, whose copy of a package that is installed read-only would be read-only too.
    (into / name).mkdir(parents=True)
    for source in (TEMPLATE / name).iterdir():
        if source.name in _IGNORED_NAMES:
            continue
        if source.is_dir():
            copy_template(f"{name}/{source.name}", into)
        else:
            shutil.copyfile(source, into / name / source.name)
    return into / name
