"""A plain column that merges will add up, or keep one part of, though neither is right for it."""

import re
from collections.abc import Iterator

from sqlglot import exp

from workbench.clickhouse.relations import parse_key_expressions
from workbench.lint.model import Model
from workbench.lint.query import LintSelect
from workbench.lint.rule import define_rule
from workbench.sql.nodes import format_node, get_function_name
from workbench.sql.text import extract_names, unquote


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_appending or model.family not in ("SummingMergeTree", "AggregatingMergeTree"):
        return
    keys = extract_names(", ".join(model.key_expressions))
    listed = [unquote(name) for name in parse_key_expressions(", ".join(model.engine[1]))]
    for select in model.output_selects:
        for name, value in select.outputs.items():
            is_summed = model.family == "SummingMergeTree" and name in (listed or [name])
            if name in keys or not (what := _describe_unsafe_value(select, value, is_summed)):
                continue
            if not _has_aggregate_type(model.target, name):
                effect = "adds up its values" if is_summed else "keeps one of its values"
                yield (
                    f"Column {name} holds {what}, and {model.family} {effect} when rows merge. "
                    "Store a state (maxSimpleState, avgState, uniqState) or a ratio's two sums, "
                    "and finish the calculation on read."
                )


def _describe_unsafe_value(select: LintSelect, value: exp.Expr, is_summed: bool) -> str:
    found = [a for a in select.find_aggregates(value) if not a.is_state and not a.is_arbitrary]
    if unsafe := [a for a in found if not (is_summed and a.is_additive)]:
        return str(unsafe[0])
    for inner, node in select.walk_definition(value) if found else ():
        operands = list(node.iter_expressions())
        name = get_function_name(node)
        divides = isinstance(node, exp.Div | exp.IntDiv) or name.startswith(("divide", "intDiv"))
        if divides and inner.find_aggregates(operands[1]):
            return "a ratio"
        if isinstance(node, exp.Mul) and all(map(inner.find_aggregates, operands)):
            return "a product of aggregates"
    return ""


def _has_aggregate_type(table: Model, column: str) -> bool:
    """Whether the column has an aggregate type, or may have: its definition is out of sight."""
    if table.node.get_config("contract").enforced:
        return "AggregateFunction" in table.get_declared_type(column)
    if any("AggregateFunction" in h and column in h for h in table.node.list_hooks("post_hook")):
        return True
    if not (select := table.defining_select) or column not in select.outputs:
        return True
    definition = select.follow_column(select.outputs[column])[-1][1]
    if definition.key == "column":
        return "AggregateFunction" in (table.get_stored_type(column) or "AggregateFunction")
    return bool(re.search(r"(?i:AggregateFunction)|State(If)?\b", format_node(definition)))
