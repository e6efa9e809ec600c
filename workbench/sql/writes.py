"""The tables that a statement writes, read from its first tokens."""

from collections import deque
from dataclasses import dataclass
from itertools import islice

from workbench.sql.lexer import Token, iterate_tokens
from workbench.sql.text import unquote

_VERBS = (
    "insert into",
    "delete from",
    "update",
    "alter",
    "truncate",
    "drop",
    "rename",
    "exchange",
    "create",
)
_OBJECT_TYPES = ("table", "tables", "view", "materialized view", "dictionary")
_METADATA_CHANGES = ("modify comment", "comment column", "modify query", "modify refresh")
_HEAD_TOKEN_COUNT = 24


@dataclass(frozen=True)
class Write:
    verb: str  # one of `_VERBS`
    object_type: str  # one of `_OBJECT_TYPES`, or empty
    tables: list[tuple[str, str]]  # database, which may be empty, and name; two for EXCHANGE
    if_not_exists: bool = False
    is_metadata_only: bool = False  # it alters a comment, or a view's query or schedule


def parse_written_tables(sql: str) -> Write | None:
    """What `sql` writes, or None if it is not a write."""
    tokens = deque(islice(iterate_tokens(sql), _HEAD_TOKEN_COUNT))
    if not (verb := _pop_phrase(tokens, *_VERBS)):
        return None
    _pop_phrase(tokens, "or replace")
    object_type = _pop_phrase(tokens, *_OBJECT_TYPES)
    condition = _pop_phrase(tokens, "if exists", "if not exists")
    tables = _pop_table(tokens)
    if _pop_phrase(tokens, "on cluster"):
        for _ in range(min(len(tokens), 3 if tokens and tokens[0].keyword == "{" else 1)):
            tokens.popleft()
    if _pop_phrase(tokens, "and"):
        tables += _pop_table(tokens)
    is_metadata_only = bool(_pop_phrase(tokens, *_METADATA_CHANGES))
    return Write(verb, object_type, tables, condition == "if not exists", is_metadata_only)


def _pop_phrase(tokens: deque[Token], *phrases: str) -> str:
    """Remove and return the first of `phrases` that `tokens` starts with, or else return ""."""
    for phrase in phrases:
        words = phrase.split()
        if [token.keyword for token in islice(tokens, len(words))] == words:
            for _ in words:
                tokens.popleft()
            return phrase
    return ""


def _pop_table(tokens: deque[Token]) -> list[tuple[str, str]]:
    if not tokens:
        return []
    name = unquote(tokens.popleft().text)
    if _pop_phrase(tokens, ".") and tokens:
        return [(name, unquote(tokens.popleft().text))]
    return [("", name)]
