"""Builds the query for one CTE, by cutting and joining the user's text.

The text is not parsed, so a syntax error in a part that the CTE does not read is harmless.
"""

from workbench.dbt_runtime.node import EPHEMERAL_PREFIX
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.sql.outline import Outline, WithItem
from workbench.traversal import find_reachable


def build_cte_query(sql: str, cte: str) -> str:
    """A query for the rows of `cte`. One inside another may be named as `outer.inner`."""
    outline = Outline(sql)
    target = _find_cte(outline, cte)
    required = find_reachable(
        [target], lambda item: filter(None, map(outline.find_item, item.tokens))
    )
    query = f"SELECT {'* FROM ' * target.is_query}{target.name_token.text}"
    clauses = outline.list_enclosing_clauses(target.span.start)
    for clause in reversed(clauses):
        if clause is not clauses[-1]:
            query = f"SELECT * FROM (\n{query}\n)"
        # An item that encloses `target` has already been reduced to `query`.
        items = [i for i in clause.items if i is target or target.span.start not in i.span]
        if texts := [sql[item.span.start : item.span.stop] for item in items if item in required]:
            query = f"{clause.keyword} {'\n,'.join(texts)}\n{query}"
        query += f"\n{clause.settings}"
    if clauses[0].span.start > outline.tokens[0].start:
        query = f"SELECT * FROM (\n{query}\n)\n{outline.read_settings()}"
    return query.rstrip()


def _find_cte(outline: Outline, cte: str) -> WithItem:
    """The outermost item that `cte` names."""
    items = [item for clause in outline.clauses for item in clause.items]
    if not items:
        raise WorkbenchError(f"--cte is {cte!r}, but this SQL has no CTEs.")
    paths = {
        item: [o.name.removeprefix(EPHEMERAL_PREFIX) for o in items if item.span.start in o.span]
        for item in items
    }
    ranks = {
        item: (len(outline.list_enclosing_clauses(item.span.start)), item.name != cte)
        for item, path in paths.items()
        if cte in (item.name, path[-1], ".".join(path))
    }
    if not ranks:
        names = list(dict.fromkeys(map(".".join, paths.values())))
        error = make_not_found_error("CTE", cte, names)
        raise WorkbenchError(f"{error} It has {', '.join(names)}.")
    best = [item for item, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) > 1:
        names = list(dict.fromkeys(".".join(paths[item]) for item in best))
        remedy = f"Use {' or '.join(names)}." if len(names) > 1 else "Rename one of them."
        raise WorkbenchError(f"{len(best)} CTEs are named {cte!r}. {remedy}")
    return best[0]
