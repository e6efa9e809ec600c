"""A test for NULL on the side of an outer join that ClickHouse fills with zeros instead."""

import re
from collections.abc import Iterator

from sqlglot import exp

from workbench.lint.model import Model
from workbench.lint.query import LintSelect
from workbench.lint.rule import define_rule
from workbench.sql.aggregates import parse_aggregate
from workbench.sql.nodes import format_node, get_function_name

_OUTER_JOIN = re.compile(r"\b(left|right|full)\s+((outer|any|all|asof|anti)\s+)*join\b")
_NULL_TEST = re.compile(
    r"\bis\s+(not\s+)?null\b|\b(isnull|isnotnull|ifnull|coalesce|count)\s*\((?![*)])"
)
_SETTING_QUERY = "SELECT getSetting('join_use_nulls')"
_MAY_BE_NULL = re.compile(r"(?i)\bnull\b|nullable|nullif|ornull\b")


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_query or "join" not in model.sql.lower():
        return
    if not (_OUTER_JOIN.search(model.masked_sql) and _NULL_TEST.search(model.masked_sql)):
        return
    if model.is_setting_enabled("join_use_nulls"):
        return
    for select in model.selects:
        for column in filter(None, map(_find_null_tested_column, select.nodes)):
            if not _is_default_filled(select, column) or _may_be_null(select, column):
                continue
            if not model.context.try_fetch(lambda warehouse: warehouse.fetch_value(_SETTING_QUERY)):
                yield (
                    f"It expects {format_node(column)} to be NULL where an outer join finds no "
                    "match, but ClickHouse puts 0 or '' there. End the query with "
                    "SETTINGS join_use_nulls = 1."
                )


def _find_null_tested_column(node: exp.Expr) -> exp.Expr | None:
    name, operands = get_function_name(node).lower(), list(node.iter_expressions())
    if name in ("coalesce", "ifnull"):
        # With a fallback of zero or '', both behaviours give the same.
        fallback = [
            p for p in operands[-1].walk() if isinstance(p, exp.Literal | exp.Column | exp.Boolean)
        ]
        if len(operands) < 3 and all(str(p.this).strip("0.") in ("", "False") for p in fallback):
            return None
    elif name not in ("isnull", "isnotnull", "count") and not (
        isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)
    ):
        return None
    column = next(iter(operands), None)
    # A join's own condition sees rows before they are filled in.
    clause = node.find_ancestor(exp.Join, exp.Select)
    if not isinstance(column, exp.Column) or isinstance(clause, exp.Join):
        return None
    # As in `id IS NULL OR id = 0`, which allows for both.
    around = node.find_ancestor(exp.Connector, exp.Select)
    comparisons = around.find_all(exp.EQ, exp.NEQ) if isinstance(around, exp.Connector) else ()
    both = any(c.left == column and c.right.name in ("", "0") for c in comparisons)
    return None if both else column


def _is_default_filled(branch: LintSelect, value: exp.Expr) -> bool:
    for select, column in branch.follow_column(value):
        if not isinstance(column, exp.Column) or len(select.inputs) < 2:
            continue
        if source := select.find_input(column):
            later = {other.join_side for other in select.inputs[select.inputs.index(source) + 1 :]}
            if source.join_side in ("LEFT", "FULL") or later & {"RIGHT", "FULL"}:
                return True
    return False


def _may_be_null(branch: LintSelect, value: exp.Expr) -> bool:
    """A Nullable column is NULL without a match, whatever the setting."""
    for select, node in branch.walk_definition(value):
        if not isinstance(node, exp.Column):
            inside = node.expressions[:1] if parse_aggregate(node) else []
            if _MAY_BE_NULL.search(format_node(node)) or any(
                _may_be_null(select, p) for p in inside
            ):
                return True
        elif (source := select.find_input(node)) and (table := source.model):
            declared = (table.node.get_config("column_types") or {}).get(node.name, "")
            declared = declared or table.get_declared_type(node.name)
            if column_type := table.get_stored_type(node.name) or declared:
                if "Nullable" in column_type:
                    return True
            elif (definition := table.defining_select) and node.name in definition.outputs:
                return _may_be_null(definition, definition.outputs[node.name])
    return False
