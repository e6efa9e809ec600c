"""Keeps what use has left inside allowed files out of a package: outputs, and a typed password."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TYPED_PASSWORD = re.compile(r"^[^#\n]*\bpassword\s*:(?!.*env_var\()", re.MULTILINE)


class CleanTemplate(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        if TYPED_PASSWORD.search(Path(self.root, "dbt/profiles.yml").read_text("utf-8")):
            raise ValueError("dbt/profiles.yml holds a password. Read it with env_var() instead.")
        for name in self.config["notebooks"]:
            path, clean = f"notebooks/{name}.ipynb", Path(self.scratch.name, name)
            clean.write_text(without_outputs(Path(self.root, path).read_text("utf-8")))
            build_data["force_include"][str(clean)] = path

    def finalize(self, *_: Any) -> None:
        self.scratch.cleanup()


def without_outputs(text: str) -> str:
    notebook = json.loads(text)
    notebook["metadata"].pop("widgets", None)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return json.dumps(notebook, indent=1)
