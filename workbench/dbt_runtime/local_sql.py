"""Rewrites SQL that was written for a server, so that the embedded warehouse can run it."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, repeat

from workbench.sql.lexer import END, Token, iterate_tokens
from workbench.sql.text import unquote

ALLOW_VAR = "workbench_allow_external_engines"

_EXTERNAL = (
    "Kafka|RabbitMQ|NATS|FileLog|S3Queue|AzureQueue|S3|COSN|OSS|GCS|HDFS|AzureBlobStorage|URL"
    r"|(?:Materialized)?(?:MySQL|PostgreSQL)|MongoDB|Redis|JDBC|ODBC|ExternalDistributed"
    r"|(?:Iceberg|DeltaLake|Hudi|Paimon)\w*|DataLakeCatalog|Hive|ArrowFlight|YTsaurus"
)
_EXTERNAL_ENGINE = re.compile(_EXTERNAL, re.I)
_EXTERNAL_FUNCTION = re.compile(rf"(?:{_EXTERNAL})(?:Cluster)?|remote(?:Secure)?", re.I)
_REPLICATED_ENGINE = re.compile(r"(?:Replicated|Shared)(\w*MergeTree)", re.I)
# These two let ordinary statements skip the tokenizer. They exempt only unambiguous text.
_QUERY_START = re.compile(r"\s*(?:/\*[^*]*(?<!/)\*/\s*)?(?:select|describe)\s", re.I)
_MAY_NEED_CHANGE = re.compile(
    r"\b(?:cluster\b|function\b|grant\b|revoke\b"
    r"|engine\b(?!\s*=?\s*(?:(?!Replicated|Shared)\w*MergeTree|Memory)\b)"
    rf"|(?:{_EXTERNAL_FUNCTION.pattern})\b[`\"]?\s*[(/#-])",
    re.I,
)
_LOCAL_FUNCTIONS = ("file", "null")
_LOOKAHEAD = 9  # tokens in the longest pattern


class ExternalSystemError(Exception):
    pass


def localize_sql(sql: str, allow_external: bool) -> str:
    """Skip grants and clusters, and turn Replicated engines into their plain kinds."""
    if (_QUERY_START.match(sql) and ";" not in sql) or not _MAY_NEED_CHANGE.search(sql):
        return sql
    if next(iterate_tokens(sql), END).keyword in ("grant", "revoke"):
        return "select 1"
    parts, position = [], 0
    for window in _iterate_windows(sql):
        if not allow_external and (system := _find_external_system(window)):
            raise ExternalSystemError(
                f"`{system}` consumes from or writes to another system, so the embedded target "
                f"refuses it. To allow it, set the var {ALLOW_VAR}: true."
            )
        if edit := _remove_cluster(window) or _remove_replication(window):
            start, end, replacement = edit
            parts += [sql[position:start], replacement]
            position = end
    return "".join(parts) + sql[position:]


def _iterate_windows(sql: str) -> Iterator[list[Token]]:
    """Each token outside parentheses, queries and inline data, with the tokens that follow it."""
    tokens = chain(iterate_tokens(sql), repeat(END))
    window = deque(islice(tokens, _LOOKAHEAD), maxlen=_LOOKAHEAD)
    is_insert = window[0].keyword == "insert"
    previous, depth, is_in_query = END, 0, False
    while (token := window[0]) is not END:
        depth += token.depth_change
        if not depth and previous.keyword not in ("into", "table", "exists", "."):  # not a name
            if is_insert and token.keyword in ("format", "values"):
                return
            is_in_query = token.keyword == "select" or (is_in_query and token.keyword != ";")
        if not depth and not is_in_query:
            yield list(window)
        previous = token
        window.append(next(tokens))


def _skip_to_engine(window: list[Token]) -> list[Token]:
    """The tokens from the engine's name on, if `window` starts an ENGINE clause."""
    if window[0].keyword != "engine":
        return [END]
    return window[2:] if window[1].keyword == "=" else window[1:]


def _find_external_system(window: list[Token]) -> str | None:
    keywords = [token.keyword for token in window]
    names = [unquote(token.text) for token in window[:3]]
    engine = _skip_to_engine(window)[0]
    if not engine.is_string and _EXTERNAL_ENGINE.fullmatch(unquote(engine.text)):
        return unquote(engine.text)
    if keywords[0] == "as" and keywords[2] == "(" and _EXTERNAL_FUNCTION.fullmatch(names[1]):
        return names[1]
    if keywords[0] in ("into", "table") and keywords[1] == "function" and keywords[3] == "(":
        return None if names[2].lower() in _LOCAL_FUNCTIONS else names[2]
    return None


def _remove_cluster(window: list[Token]) -> tuple[int, int, str] | None:
    if (window[0].keyword, window[1].keyword) != ("on", "cluster"):
        return None
    name = window[4 if window[2].keyword == "{" else 2]
    return None if name is END else (window[0].start, name.end, "")


def _remove_replication(window: list[Token]) -> tuple[int, int, str] | None:
    name, *rest = _skip_to_engine(window)
    if name.is_string or not (engine := _REPLICATED_ENGINE.fullmatch(unquote(name.text))):
        return None
    # The first two arguments, if they are strings, are Keeper's path and the replica's name.
    if rest[0].keyword == "(" and rest[1].is_string and rest[3].is_string:
        return name.start, rest[4 if rest[4].keyword == "," else 3].end, f"{engine[1]}("
    return name.start, name.end, engine[1]
