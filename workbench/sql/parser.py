"""Parses a ClickHouse query into a sqlglot tree.

sqlglot is a transpiler: it rewrites the functions that it knows, and it reads only some forms of
`APPLY`, `EXCEPT` and parametric aggregates. Rewriting the tokens first fixes both. (Its compiled
parser cannot be subclassed.)
"""

from bisect import bisect_left
from functools import cache

from sqlglot import exp
from sqlglot.dialects.clickhouse import ClickHouse
from sqlglot.errors import SqlglotError
from sqlglot.parsers.clickhouse import ClickHouseParser
from sqlglot.tokenizer_core import Token
from sqlglot.tokenizer_core import TokenType as T

from workbench.errors import WorkbenchError
from workbench.sql.nodes import OPAQUE_MARKER, TRANSFORMERS
from workbench.sql.text import mask_sql

_OWN_SYNTAX = {"CAST", "EXTRACT", "IF", "OVERLAY", "POSITION", "SUBSTRING", "TRIM"} | {
    f"{kind}{gap}{step}"
    for kind in ("DATE", "TIMESTAMP")
    for gap in ("", "_")
    for step in ("ADD", "SUB", "DIFF")
}
_REWRITTEN = {*ClickHouseParser.FUNCTIONS, *ClickHouseParser.FUNCTION_PARSERS} - _OWN_SYNTAX
_OPEN, _CLOSE = (T.L_PAREN, T.L_BRACKET, T.L_BRACE), (T.R_PAREN, T.R_BRACKET, T.R_BRACE)
_BEFORE_ITEM = (T.COMMA, T.SELECT, T.DISTINCT, T.WITH, T.JOIN, T.WHERE, T.GROUP_BY, T.ORDER_BY)
_get_dialect = cache(ClickHouse)


class ParsedQuery:
    """One query. `* EXCEPT a APPLY f` appears in the tree as `* || EXCEPT(a) || APPLY(f)`,
    and `LIMIT n BY` as `DISTRIBUTE BY`.
    """

    def __init__(self, sql: str) -> None:
        if "//" in sql or "\ufeff" in sql:  # the dialect knows neither that comment nor a BOM
            sql = "".join(" " if m == " " else c for c, m in zip(sql, mask_sql(sql), strict=True))
        self._sql = sql
        try:
            self._tokens = _get_dialect().tokenize(sql)
            trees = _get_dialect().parser().parse(_rewrite_tokens(self._tokens), sql)
        except SqlglotError as error:
            raise WorkbenchError(f"cannot parse its SQL: {str(error).splitlines()[0]}") from None
        if not trees or not isinstance(trees[0], exp.Query):
            raise WorkbenchError("its SQL is not a SELECT.")
        self.tree = trees[0]

    def get_definition(self, alias: exp.Expr) -> str:
        """`expression AS name` as its author wrote it, on one line, given the name's node."""
        end = bisect_left(self._tokens, alias.meta.get("start", 0), key=lambda token: token.start)
        start, depth = end, 0
        while start > 0:
            kind = self._tokens[start - 1].token_type
            depth += (kind in _CLOSE) - (kind in _OPEN)
            if depth < 0 or (depth == 0 and kind in _BEFORE_ITEM):
                break
            start -= 1
        words, last = [], self._tokens[start].start
        for token in self._tokens[start : end + 1]:
            words += [" " * (token.start > last), self._sql[token.start : token.end + 1]]
            last = token.end + 1
        return "".join(words)


def _rewrite_tokens(original: list[Token]) -> list[Token]:
    tokens, index = list(original), 0
    while index < len(tokens) - 1:
        token = tokens[index]
        if token.token_type == T.STAR:
            if tokens[index - 1].token_type in (*_BEFORE_ITEM, T.DOT, T.L_PAREN):
                _chain_transformers(tokens, index + 1)
        elif token.token_type == T.VAR and tokens[index + 1].token_type == T.L_PAREN:
            _adjust_call(tokens, index)
        elif token.token_type == T.ARROW:
            index += _wrap_named_lambda(tokens, index)
        elif token.token_type == T.LIMIT or token.text.upper() == "TOP":
            _adjust_limit(tokens, index)
        elif token.text.upper() == "MOD" and tokens[index + 1].token_type == T.NUMBER:
            tokens[index] = Token(T.MOD, "%")
        index += 1
    return tokens


def _adjust_limit(tokens: list[Token], index: int) -> None:
    """sqlglot reads no `TOP n`, nor `LIMIT n BY` with a LIMIT after it. We need no counts."""
    end = index + 1
    while end < len(tokens) - 1 and tokens[end].token_type in (T.NUMBER, T.COMMA, T.OFFSET):
        end += 1
    if tokens[index].token_type == T.LIMIT and tokens[end].text.upper() == "BY":
        tokens[index : end + 1] = [Token(T.DISTRIBUTE_BY, "DISTRIBUTE BY")]
    elif tokens[index - 1].token_type == T.SELECT and tokens[index + 1].token_type == T.NUMBER:
        del tokens[index : index + 2]


def _adjust_call(tokens: list[Token], index: int) -> None:
    name, after = tokens[index].text, _find_item_end(tokens, index + 2, ()) + 1
    if name.upper() == "COLUMNS":
        _chain_transformers(tokens, after)
    elif after < len(tokens) and tokens[after].token_type == T.L_PAREN:
        comma = Token(T.COMMA, ",")
        parameters = [comma, Token(T.STRING, OPAQUE_MARKER), comma] if after > index + 3 else []
        tokens[after - 1 : after + 1] = parameters
    if name.upper() in _REWRITTEN:
        tokens[index] = Token(T.VAR, name + OPAQUE_MARKER)


def _wrap_named_lambda(tokens: list[Token], arrow: int) -> int:
    """sqlglot reads a lambda only as an argument, not in `WITH x -> x + 1 AS f`."""
    start, end = arrow - 1, _find_item_end(tokens, arrow, (T.ALIAS, T.COMMA))
    if tokens[start].token_type == T.R_PAREN:
        start = max(n for n in range(start) if tokens[n].token_type == T.L_PAREN)
    around = [token.token_type for token in (*tokens[start - 2 : start], tokens[end])]
    if around[-1] != T.ALIAS and around[:2] not in ([T.WITH, T.L_PAREN], [T.COMMA, T.L_PAREN]):
        return 0
    tokens[start:end] = [
        Token(T.VAR, f"lambda{OPAQUE_MARKER}"),
        *_wrap_in_parentheses(tokens[start:end]),
    ]
    return 2


def _wrap_in_parentheses(tokens: list[Token]) -> list[Token]:
    return [Token(T.L_PAREN, "("), *tokens, Token(T.R_PAREN, ")")]


def _chain_transformers(tokens: list[Token], index: int) -> None:
    while index + 1 < len(tokens) and (word := tokens[index].text.upper()) in TRANSFORMERS:
        tokens[index : index + 1] = [Token(T.DPIPE, "||"), Token(T.VAR, word + OPAQUE_MARKER)]
        start = index + 2
        if tokens[start].text.upper() == "STRICT":
            del tokens[start]
        if tokens[start].token_type != T.L_PAREN:
            end = _find_bare_argument_end(tokens, start, word)
            tokens[start:end] = _wrap_in_parentheses(tokens[start:end])
        index = _find_item_end(tokens, start + 1, ()) + 1


def _find_bare_argument_end(tokens: list[Token], start: int, transformer: str) -> int:
    if transformer == "REPLACE":
        return _find_item_end(tokens, start, (T.ALIAS,)) + 2
    if any(token.token_type in (T.ARROW, T.L_PAREN) for token in tokens[start + 1 : start + 2]):
        return _find_item_end(tokens, start, (T.COMMA, T.FROM, T.APPLY))
    return start + 1


def _find_item_end(tokens: list[Token], start: int, stops: tuple[T, ...]) -> int:
    """The first of `stops` outside brackets, or else the bracket that closes around `start`."""
    depth = 0
    for index in range(start, len(tokens)):
        kind = tokens[index].token_type
        depth += (kind in _OPEN) - (kind in _CLOSE)
        if depth < 0 or (depth == 0 and kind in stops):
            return index
    return len(tokens)
