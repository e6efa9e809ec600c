"""A materialized view that joins a table whose rows may arrive later than its own."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.query import list_upstream
from workbench.lint.rule import UnprovenMessage, define_rule

_JOIN_OR_IN = re.compile(r"\bjoin\b|\bin\s*\(\s*(select|with)\b")
_LOOKUP_ENGINES = ("Dictionary", "Join", "Set", "EmbeddedRocksDB", "MySQL", "PostgreSQL")


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_streaming or not _JOIN_OR_IN.search(model.masked_sql):
        return
    joined = [source for select in model.block_selects for source in select.inputs[1:]]
    others = [select for source in joined for select in source.selects]
    others += [subquery for select in model.block_selects for subquery in select.subqueries]
    joined += [source for select in list_upstream(others) for source in select.inputs]
    for table in dict.fromkeys(source.model for source in joined if source.model):
        effect = (
            f"inserts into {table.name} do not fire the view, so a row that arrives before its "
            "match never gets it. Join on read, or in a refreshable view."
        )
        if table in model.triggers:
            yield (
                f"It reads {table.name} a second time, and sees only the inserted block there too. "
                "Join on read, or in a refreshable view."
            )
        elif table is not model.target and _is_streaming(table):
            yield f"It joins a second streaming table: {effect}"
        elif table.is_source and table.family not in _LOOKUP_ENGINES:
            yield UnprovenMessage(
                f"It joins a second source. If rows keep arriving there, {effect}"
            )


def _is_streaming(table: Model) -> bool:
    if table.materialization == "view":
        return any(map(_is_streaming, table.tables))
    readers = table.context.readers[table] if table.is_source else []
    is_written = any(view.is_streaming for view in table.target.writers)
    return is_written or any(table in view.triggers for view in readers)
