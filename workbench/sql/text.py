"""Quotes names and values for SQL, and splits SQL text without parsing it."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

from workbench.errors import WorkbenchError
from workbench.sql.lexer import iterate_tokens, tokenize_window

WILDCARD = "*"  # ends a list of columns that is incomplete, and stands for the others

_PLAIN_QUOTE = re.compile(r"""'[^'\\]*+'|`[^`\\]*+`|"[^"\\]*+\"""")
# Text with no comment, heredoc, escape sequence or byte-order delimiter.
_PLAIN_TEXT = re.compile(
    rf"""(?:[^-/'`"#$\ufeff]++|{_PLAIN_QUOTE.pattern}|-(?!-)|/(?![/*])|(?<=\w)\$++)*+"""
)
_ESCAPES = dict(zip("0abfnrtv", "\0\a\b\f\n\r\t\v", strict=True))
_PARAMETER = re.compile(r"\{\s*([A-Za-z_]\w*)\s*:\s*(?=[A-Za-z])")
_QUERY = re.compile(r"\s*(?:\(|(?:select|from|with(?!.*\binsert\s+into\b))\b)", re.I | re.DOTALL)
_REPORT = re.compile(r"\s*(?:show|desc|describe|explain|exists|check|kill)\b", re.I)
_FORMAT = re.compile(r"(?<![.,])\sformat\s+(?!as\b|desc\b|asc\b)\w+(?=\s*$|\s+settings\b)", re.I)
_SETTINGS = re.compile(r"\bsettings\s+\w+\s*=(?:(?!\bselect\b)[^()])*$", re.I)
_RELATION = re.compile(r"\s*(\?+|[^\s.?]+)\.(\?+|[^\s.?]+)\s*")


def quote_name(text: str) -> str:
    return _quote_text(text, "`")


def quote_value(value: object) -> str:
    """A Python value as a ClickHouse expression. A value of any other type becomes a string."""
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return str(value).lower()
        case float():
            return repr(float(value)) if not math.isnan(value) else "nan"
        case Decimal():
            digits = f"{value:f}"
            return f"toDecimal256('{digits}', {len(digits.partition('.')[2])})"
        case bytes():
            return f"unhex('{value.hex()}')"
        case datetime():
            instant = value.astimezone(UTC) if value.tzinfo else value
            return f"toDateTime64('{instant:%Y-%m-%d %H:%M:%S.%f}', 6, 'UTC')"
        case date():
            return f"toDate32('{value}')"
        case list() | set() | frozenset():
            return f"[{', '.join(map(quote_value, value))}]"
        case tuple():
            return f"tuple({', '.join(map(quote_value, value))})"
    return _quote_text(str(value), "'")


@dataclass(frozen=True, order=True)
class Relation:
    """A table or view. Its `str` is quoted for use in SQL."""

    database: str
    name: str

    def __str__(self) -> str:
        return f"{quote_name(self.database)}.{quote_name(self.name)}"

    @property
    def label(self) -> str:
        """The unquoted name, for messages."""
        return f"{self.database}.{self.name}"

    @classmethod
    def parse(cls, text: str) -> Relation:
        parts = _RELATION.fullmatch(mask_sql(text))
        if not parts:
            raise WorkbenchError(f"{text!r} does not name a table. Write it as DATABASE.TABLE.")
        return cls(*(unquote(text[slice(*parts.span(group))]) for group in (1, 2)))


def mask_sql(sql: str) -> str:
    """`sql` at the same length, with comments replaced by spaces and quoted text by `?`.

    Plain text skips the tokenizer, so that an ordinary ad-hoc query does not import sqlglot.
    """
    parts, position = [], 0
    while position < len(sql):
        plain = _PLAIN_TEXT.match(sql, position)
        assert plain  # the pattern also matches the empty string
        parts.append(_PLAIN_QUOTE.sub(lambda quote: "?" * len(quote[0]), plain[0]))
        if (position := plain.end()) < len(sql):
            tokens, end = tokenize_window(sql, position)
            for keyword, text, start, token_end in tokens:
                parts += _blank_comments(sql[position:start]), text if keyword else "?" * len(text)
                position = token_end
            parts.append(_blank_comments(sql[position:end]))
            position = end
    return "".join(parts)


def unquote(text: str) -> str:
    """The name or string that a quoted token denotes. An unquoted word is returned as it is."""
    if not text.startswith(("'", '"', "`")):
        return text
    return re.sub(
        rf"\\(.)|{text[0]}{{2}}",
        lambda escape: _ESCAPES.get(escape[1], escape[1]) if escape[1] else text[0],
        text[1:-1],
        flags=re.DOTALL,
    )


def _blank_comments(gap: str) -> str:
    return gap if gap.isspace() else " " * len(gap)


def extract_names(expression: str) -> list[str]:
    """The words and quoted names in `expression`, which include the columns that it reads."""
    return [unquote(token.text) for token in iterate_tokens(expression) if token.is_name]


def split_arguments(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    parts, depth, start = [], 0, 0
    for delimiter in re.finditer(r"[][(),]", mask_sql(text)):
        depth += (delimiter[0] in "([") - (delimiter[0] in ")]")
        if delimiter[0] == "," and not depth:
            parts.append(text[start : delimiter.start()].strip())
            start = delimiter.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def split_call(text: str) -> tuple[str, list[str]]:
    """The name and arguments of the type or engine that `text` starts with."""
    name = re.split(r"\W", text, maxsplit=1)[0]
    depth = 0
    if text[len(name) :].startswith("("):
        for delimiter in re.finditer(r"[()]", mask_sql(text)):
            depth += 1 if delimiter[0] == "(" else -1
            if not depth:
                return name, split_arguments(text[len(name) + 1 : delimiter.start()])
    return name, []


def select_from(query: str, columns: str = "*", tail: str = "") -> str:
    """Wrap `query` as a subquery, and move its closing SETTINGS to the outer query."""
    clause = _SETTINGS.search(mask_sql(query))
    end = clause.start() if clause else len(query)
    return f"SELECT {columns} FROM (\n{query[:end]}\n) {tail} {query[end:]}"


def find_parameter_names(sql: str) -> set[str]:
    """The names in the query's `{name:Type}` placeholders."""
    return set(_PARAMETER.findall(mask_sql(sql))) if "{" in sql else set()


@dataclass(frozen=True)
class Statement:
    text: str
    is_query: bool  # it can be used as a subquery
    has_result: bool

    @classmethod
    def parse(cls, sql: str) -> Statement:
        """Removes a FORMAT clause and a trailing semicolon, since the client appends its own."""
        code = mask_sql(sql).rstrip("; \t\r\n")
        is_query = bool(_QUERY.match(code))
        if not is_query and not _REPORT.match(code):
            return cls(sql, is_query=False, has_result=False)
        text = sql[: len(code)]
        if clause := _FORMAT.search(code):
            text = text[: clause.start() + 1] + text[clause.end() :]
        return cls(text, is_query, has_result=True)


def _quote_text(text: str, delimiter: str) -> str:
    return delimiter + text.replace("\\", "\\\\").replace(delimiter, "\\" + delimiter) + delimiter
