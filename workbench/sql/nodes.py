"""Reads the nodes of a tree that `parser` made. Does not import sqlglot's ClickHouse dialect."""

from collections.abc import Iterator

from sqlglot import exp

OPAQUE_MARKER = "\0"  # appended to a function's name, so that sqlglot does not rewrite the call
TRANSFORMERS = ("APPLY", "EXCEPT", "REPLACE")
_OPERATORS: dict[type, str] = {
    exp.Add: "plus",
    exp.Sub: "minus",
    exp.Mul: "multiply",
    exp.Div: "divide",
    exp.Mod: "modulo",
    exp.Neg: "negate",
    exp.EQ: "equals",
    exp.NEQ: "notEquals",
    exp.GT: "greater",
    exp.GTE: "greaterOrEquals",
    exp.LT: "less",
    exp.LTE: "lessOrEquals",
    exp.DPipe: "concat",
    exp.Bracket: "arrayElement",
    exp.If: "if",
}


def get_function_name(node: exp.Expr) -> str:
    is_call = isinstance(node, exp.Anonymous | exp.AnonymousAggFunc)
    return node.name.rstrip(OPAQUE_MARKER) if is_call else ""


def walk_without_subqueries(node: exp.Expr) -> Iterator[exp.Expr]:
    """`node` and its descendants. A subquery is yielded but not entered."""
    return node.walk(prune=lambda part: isinstance(part, exp.Query | exp.With))


def format_node(node: exp.Expr) -> str:
    return node.sql("clickhouse", comments=False, normalize_functions=False).replace(
        OPAQUE_MARKER, ""
    )


def get_column_name(node: exp.Expr, bound: dict[str, str] | None = None) -> str:
    """The name that ClickHouse gives an expression. `bound` renames a lambda's parameters."""
    node = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(node, exp.Column):
        return ".".join(part.name for part in node.parts)
    if isinstance(node, exp.Identifier):
        return (bound or {}).get(node.name, node.name)
    if isinstance(node, exp.Alias):
        return node.alias
    if function := get_function_name(node) or _OPERATORS.get(type(node)):
        parts = [part for part in node.iter_expressions() if not isinstance(part, exp.Star)]
        arguments = ", ".join(get_column_name(part, bound) for part in parts)
        return f"{function}({arguments})".replace(f", {OPAQUE_MARKER}, ", ")(")
    if isinstance(node, exp.Literal) and node.name == OPAQUE_MARKER:
        return OPAQUE_MARKER
    return format_node(node)


def is_descendant(node: exp.Expr | None, ancestor: exp.Expr) -> bool:
    while node is not None and node is not ancestor:
        node = node.parent
    return node is not None
