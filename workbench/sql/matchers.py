"""Expands `*`, `table.*`, `COLUMNS()` and `untuple()`, with their EXCEPT, REPLACE and APPLY."""

import re
from typing import TYPE_CHECKING

from sqlglot import exp

from workbench.sql.bindings import Binding, Derived, Expression, Output
from workbench.sql.nodes import TRANSFORMERS, get_column_name, get_function_name
from workbench.sql.text import WILDCARD

if TYPE_CHECKING:
    from workbench.sql.resolver import Select


def expand_matcher(select: Select, node: exp.Expr) -> list[Output] | None:
    """The columns that `node` stands for, or None if it is an ordinary expression."""
    if isinstance(node, exp.Star):
        return select.expand_star()
    if isinstance(node, exp.Column):
        if not isinstance(node.this, exp.Star):
            return None
        return select.expand_star(node.table) or _expand_tuple(select, exp.column(node.table))
    if isinstance(node, exp.DPipe) and get_function_name(node.right) in TRANSFORMERS:
        columns = expand_matcher(select, node.left)
        return None if columns is None else _transform_columns(select, columns, node.right)
    table, call = (node.this.name, node.expression) if isinstance(node, exp.Dot) else ("", node)
    if (function := get_function_name(call)) == "untuple":
        return _expand_tuple(select, call.expressions[0])
    if function.upper() != "COLUMNS":
        return None
    if (pattern := call.expressions[0]).is_string:
        columns = select.expand_star(table)
        return [c for c in columns if c.name == WILDCARD or re.search(pattern.name, c.input_name)]
    return [Output(part.name, Expression(select, part), part.name) for part in call.expressions]


def _expand_tuple(select: Select, node: exp.Expr) -> list[Output]:
    reason = "the fields of a tuple are not known"
    return [Output(WILDCARD, Derived([Expression(select, node)], unknown_reason=reason), WILDCARD)]


def _transform_columns(select: Select, columns: list[Output], call: exp.Expr) -> list[Output]:
    transformer, first = get_function_name(call), call.expressions[0]
    if transformer == "EXCEPT" and first.is_string:
        return [c for c in columns if c.name == WILDCARD or not re.search(first.name, c.input_name)]
    if transformer == "EXCEPT":
        dropped = {part.name for part in call.expressions}
        return [column for column in columns if column.input_name not in dropped]
    if transformer == "REPLACE":
        new: dict[str, Binding] = {p.alias: Expression(select, p) for p in call.expressions}
        kept = [c._replace(binding=new.pop(c.input_name, c.binding)) for c in columns]
        return kept + [Output(name, binding, name) for name, binding in new.items()]
    function = [Expression(select, first)] if isinstance(first, exp.Lambda) else []
    return [
        Output(name, Derived([column.binding, *function], name), column.input_name)
        for column in columns
        for name in [_name_applied_column(first, column.name)]
    ]


def _name_applied_column(function: exp.Expr, column: str) -> str:
    if column == WILDCARD:
        return WILDCARD
    if isinstance(function, exp.Lambda):
        return get_column_name(function.this, {function.expressions[0].name: column})
    return f"{get_column_name(function)}({column})"
