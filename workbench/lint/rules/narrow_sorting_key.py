"""A sorting key that is coarser than the GROUP BY."""

import re
from collections.abc import Iterator

from sqlglot import exp

from workbench.lint.model import MERGING_ENGINES, Model
from workbench.lint.query import LintSelect, list_upstream
from workbench.lint.rule import define_rule
from workbench.sql.nodes import format_node

_COARSER = (
    r"toStartOf\w+|toDate|toYYYYMM\w*|toYear|toMonth|toMonday"
    "|intDiv|round|floor|lower|upper|substring|left"
)


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_query or model.family not in MERGING_ENGINES or "group" not in model.masked_sql:
        return
    for branch in model.output_selects:
        if lost := _list_lost_columns(model, branch):
            key = ", ".join(model.target.node.get_key_config("order_by")) or "none"
            yield (
                f"It groups by {', '.join(lost)}, which the sorting key of {model.target.name} "
                f"({key}) does not tell apart, so {model.family} folds different rows into one. "
                "Add that to order_by and run a full refresh."
            )


def _list_lost_columns(model: Model, branch: LintSelect) -> list[str]:
    select = next((select for select in branch.list_from_chain() if select.is_grouping), None)
    if not select or not select.clauses.get("group"):
        return []
    # Rows that differ only in a Replacing table's version are meant to merge.
    version = model.engine[1] if model.family == "ReplacingMergeTree" else []
    key = ", ".join([*model.key_expressions, *version])
    upstream = list_upstream([select])
    measures = {id(found.call) for found in select.aggregates}
    # Whatever a grouping SELECT yields without an aggregate, it groups by.
    grouped = {
        name: branch.follow_column(value)[-1]
        for name, value in branch.outputs.items()
        if name != "*"
        and any(inner in upstream for inner, _ in branch.walk_definition(value))
        and measures.isdisjoint(id(found.call) for found in branch.find_aggregates(value))
    }
    texts = {name: format_node(value) for name, (_, value) in grouped.items()}
    kept = {text for name, text in texts.items() if _is_in_key(name, text, key)}
    return [name for name in grouped if not _is_determined_by(kept, *grouped[name])]


def _is_in_key(name: str, definition: str, key: str) -> bool:
    column = rf"""[`"]?(?<!\w){re.escape(name)}(?![\w(])[`"]?"""
    for call in re.finditer(rf"(?:\b({_COARSER})\(\s*)?{column}", key):
        # A function that drops detail is harmless on a column that has none to drop.
        is_day = call[1] == "toDate" and re.search(r"(?i)day|date(?!time)", f"{name} {definition}")
        if not call[1] or definition.startswith(f"{call[1]}(") or is_day:
            return True
    return False


def _is_determined_by(kept: set[str], select: LintSelect, value: exp.Expr) -> bool:
    """Whether a value is a constant, or a function of the key's columns."""
    select, value = select.follow_column(value)[-1]
    if format_node(value) in kept or isinstance(value, exp.Query):
        return True
    results = (_is_determined_by(kept, select, operand) for operand in value.iter_expressions())
    return not isinstance(value, exp.Column) and all(results)
