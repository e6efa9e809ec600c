"""An incremental filter that skips late rows with the newest time already loaded."""

import re
from collections.abc import Iterator

from sqlglot import exp

from workbench.lint.model import Model
from workbench.lint.query import LintSelect
from workbench.lint.rule import define_rule
from workbench.sql.aggregates import parse_aggregate
from workbench.sql.nodes import format_node, get_function_name

# A counter has no ties, so `>` is right for it.
_COUNTER = re.compile(
    r"(^|_)(id|key|seq|sequence|offset|version|number|num|no|height|nonce|lsn|index)$|[a-z]I[dD]$"
)


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not _may_compare_with_maximum(model):
        return
    for select in model.selects:
        for test in (node for node in select.nodes if isinstance(node, exp.GT | exp.LT)):
            value, bound = test.left, test.right
            if isinstance(test, exp.LT):
                value, bound = bound, value
            name = _find_watermark_column(model, select, bound)
            if name and not (_COUNTER.search(name) or name == "ID" or _has_tie_break(test, bound)):
                yield (
                    f"The filter {format_node(value)} > max({name}) drops rows that arrive "
                    "later with the same time as the newest one loaded. Use >= with a "
                    "unique_key, so that rows read again replace themselves."
                )


def _may_compare_with_maximum(model: Model) -> bool:
    return bool(
        model.node.is_incremental
        and re.search(r"\bmax(ornull|if)?\s*\(", model.masked_sql)
        and re.search(r"(?<![-<])>(?!=)|<(?![=>])", model.masked_sql)
    )


def _find_watermark_column(model: Model, select: LintSelect, bound: exp.Expr) -> str:
    """The column, if a bound is the maximum in the model's own table, with no lookback."""
    for inner, node in select.walk_definition(bound):
        looks_back = re.match(
            r"(?i)subtract|minus|(date|timestamp)_?(sub|add)|add", get_function_name(node)
        )
        if looks_back or isinstance(node, exp.Sub | exp.DateSub | exp.DateAdd | exp.Tuple):
            return ""
        for query in inner.list_subquery_branches(node)[:1]:
            return _find_watermark_column(model, query, next(iter(query.outputs.values())))
        if (
            (found := parse_aggregate(node))
            and found.base == "max"
            and not node.find(exp.Tuple, exp.Sub)
        ):
            source, column = inner.find_leftmost_input(), node.find(exp.Column)
            return column.name if column and source and source.relation == model.relation else ""
    return ""


def _has_tie_break(test: exp.Expr, bound: exp.Expr) -> bool:
    """As in `time > newest OR (time = newest AND id > last_id)`."""
    either = test.find_ancestor(exp.Or)
    return bool(either and any(bound in (eq.left, eq.right) for eq in either.find_all(exp.EQ)))
