"""What `load` returns."""

import json
import re
from typing import Self

from workbench.displayable import Displayable
from workbench.sql.text import Relation


class Loaded(Displayable, int):
    """The number of rows loaded. It shows the entry that declares the table as a dbt source."""

    _view = "loaded"

    relation: Relation
    types: dict[str, str]
    notes: list[str]

    @classmethod
    def create(cls, rows: int, relation: Relation, types: dict[str, str], notes: list[str]) -> Self:
        loaded = cls(rows)
        loaded.relation, loaded.types, loaded.notes = relation, types, notes
        return loaded

    @property
    def sources_entry(self) -> str:
        lines = [
            "sources:",
            f"  - name: {_quote_yaml(self.relation.database)}",
            "    tables:",
            f"      - name: {_quote_yaml(self.relation.name)}",
            "        columns:",
        ]
        for name, kind in self.types.items():
            lines += [
                f"          - name: {_quote_yaml(name)}",
                f"            data_type: {_quote_yaml(kind)}",
            ]
        return "\n".join(lines)


def _quote_yaml(text: str) -> str:
    """Quote `text` for dbt, which parses the file as YAML and then renders values as Jinja."""
    if re.search(r"\{[{%#]", text):
        text = f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}"
    plain = re.fullmatch(r"[A-Za-z_][\w(), ']*(?<! )", text)
    keyword = text.lower() in ("true", "false", "null", "yes", "no", "on", "off")
    return text if plain and not keyword else json.dumps(text, ensure_ascii=False)
