"""A table that is named in the SQL, where dbt cannot see it."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import UnprovenMessage, define_rule
from workbench.sql.outline import Outline
from workbench.sql.text import Relation

_SYSTEM_DATABASES = ("system", "information_schema")
_DICTIONARY_LOOKUP = re.compile(r"(?:dictGet|dictHas|joinGet)\w*\(\s*'(\w+)\.(\w+)'")


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_query:
        return
    relations = _list_dictionaries(model)
    if model.context.is_full_check or _may_read_undeclared_table(model):
        relations += model.input_relations
    for relation in relations:
        if _is_declared(model, relation):
            continue
        table = model.context.by_relation.get(relation)
        if table is None:
            yield UnprovenMessage(
                f"It names {relation.label} directly, so lineage and freshness miss it. Declare "
                "it as a source and read it with source()."
            )
        elif table.is_source:
            # A source() that only an incremental run reaches is not among dbt's dependencies.
            if re.search(rf"source\([^)]*\b{re.escape(table.node.name)}\b", model.node.raw_code):
                continue
            call = f"source({table.node.source_name!r}, {table.node.name!r})"
            yield UnprovenMessage(
                f"It names {relation.label} directly, so lineage misses it. Use {call}."
            )
        else:
            yield (
                f"It names {relation.label} directly, so dbt may build it before {table.name} and "
                f"read old rows. Write {{{{ ref({table.node.name!r}) }}}}."
            )


def _is_declared(model: Model, relation: Relation) -> bool:
    if relation.database.lower() in _SYSTEM_DATABASES:
        return True
    # `NAME_local` is the shard of a Distributed table.
    names = (table.relation.label for table in (model, *model.tables))
    return any(relation.label in (name, f"{name}_local") for name in names)


def _may_read_undeclared_table(model: Model) -> bool:
    """Lets the check after a build skip the parser for an ordinary model."""
    return not all(
        _is_declared(model, Relation(database or model.context.database, name))
        for database, name in Outline(model.sql).find_tables()
    )


def _list_dictionaries(model: Model) -> list[Relation]:
    """The dictionaries and Join tables that the SQL calls by name, outside comments."""
    calls = _DICTIONARY_LOOKUP.finditer(model.sql)
    return [Relation(*call.groups()) for call in calls if model.masked_sql[call.start()].isalpha()]
