"""Calls of aggregate functions, and how their parts combine."""

import re
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from workbench.sql.nodes import format_node, get_function_name

_COMBINATORS = (
    "If|Array|Map|ForEach|Distinct|OrDefault|OrNull|Resample|ArgMin|ArgMax|SimpleState|State|Merge"
)
_FAMILIES = r"(?:median|quantile|stddev|covar|var(?:Pop|Samp))\w*?|groupArray\w+?|std|array_agg"
_ADDITIVE = ("sum", "count", "sumkahan", "sumwithoverflow", "summap")
_ARBITRARY = ("any", "anylast", "anyheavy", "first_value", "last_value")


class Aggregate(NamedTuple):
    call: exp.Expr
    base: str  # in lower case, without combinators
    combinators: str

    @property
    def is_state(self) -> bool:
        return "State" in self.combinators

    @property
    def is_additive(self) -> bool:
        """Whether its value over all rows is the sum of its values over their parts."""
        distinct = "Distinct" in self.combinators or self.call.find(exp.Distinct)
        return self.base in _ADDITIVE and not distinct

    @property
    def is_arbitrary(self) -> bool:
        return self.base in _ARBITRARY

    @property
    def is_duplicate_sensitive(self) -> bool:
        """Whether a duplicate row changes its value."""
        return self.is_additive or self.base.startswith(
            ("avg", "quantile", "median", "stddev", "var")
        )

    def __str__(self) -> str:
        return format_node(self.call)


def parse_aggregate(node: exp.Expr) -> Aggregate | None:
    """The aggregate that a node calls, unless it is a window function."""
    match = _compile_pattern().fullmatch(
        "any" if isinstance(node, exp.AnyValue) else get_function_name(node)
    )
    if not match or (isinstance(node.parent, exp.Window) and node.arg_key == "this"):
        return None
    return Aggregate(node, match[1].lower(), match[2])


@cache
def _compile_pattern() -> re.Pattern[str]:
    from sqlglot.parsers.clickhouse import ClickHouseParser  # slow to import

    known = "|".join(sorted(ClickHouseParser.AGG_FUNCTIONS, key=len, reverse=True))
    return re.compile(rf"((?i:{known})|{_FAMILIES})((?:{_COMBINATORS})*)")
