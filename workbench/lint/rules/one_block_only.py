"""SQL that needs all rows, in a materialized view, which sees one inserted block at a time."""

from collections.abc import Iterator

from sqlglot import exp

from workbench.lint.model import Model
from workbench.lint.query import LintSelect
from workbench.lint.rule import define_rule
from workbench.sql.nodes import walk_without_subqueries


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    for select in model.block_selects:
        for what in _find_whole_table_operations(select, model.family):
            yield (
                f"It uses {what}, but a materialized view sees one inserted block at a time, so "
                "the result depends on how rows were batched. Move that step to a model that "
                "reads this one, or make the view refreshable."
            )


def _find_whole_table_operations(select: LintSelect, family: str) -> Iterator[str]:
    clauses = select.clauses
    if any(isinstance(node, exp.Window) for node in select.nodes):
        yield "a window function"
    if select.is_deduplicating and family != "ReplacingMergeTree":  # which finishes that work
        yield "DISTINCT" if clauses.get("distinct") else "LIMIT BY"
    if clauses.get("limit"):
        yield "LIMIT"
    for clause in filter(None, map(clauses.get, ("having", "where"))):
        tested = [a for a in select.find_aggregates(clause.this) if _is_partial(select, a.call)]
        if tested:
            yield f"a filter on {tested[0]}"
    for outer in select.aggregates:
        arguments = [
            node for node in walk_without_subqueries(outer.call) if isinstance(node, exp.Column)
        ]
        for inner in (found for node in arguments for found in select.find_aggregates(node)):
            combines = (outer.base == "sum" and inner.is_additive) or inner.is_state
            repeats = outer.base == inner.base and outer.base in ("min", "max", "any", "anylast")
            if _is_partial(select, inner.call) and not combines and not repeats:
                yield f"{outer} over {inner}"
        below = [inner for inner in select.list_from_chain()[1:] if inner.is_grouping]
        if below and outer.base == "count" and outer.is_additive:
            yield "a count of groups"


def _is_partial(select: LintSelect, call: exp.Expr) -> bool:
    """Whether an aggregate is over the block, not over a joined table."""
    return any(
        found.call is call for inner in select.list_from_chain() for found in inner.aggregates
    )
