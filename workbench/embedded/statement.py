"""Finds where a request's statement ends, and where its FORMAT clause and its rows start."""

import re
from collections.abc import Container
from dataclasses import dataclass
from itertools import chain, pairwise

from workbench.embedded.errors import RequestError
from workbench.sql.lexer import END, iterate_tokens
from workbench.sql.text import mask_sql

_FIRST_WORD = re.compile(r"\s*(\w+)\s", re.ASCII)
_FINAL_FORMAT = re.compile(r"\n *(?P<clause>FORMAT) (?P<name>\w+)\Z")  # as clients append it
_DELIMITER = re.compile(r"[();]|format(?<![\w$]format)\s+(?=(?P<name>\w+))", re.IGNORECASE)
_BEFORE_NAME = (".", "into", "table", "function")
_BEFORE_ROWS = re.compile(r"[ \t]*\r?\n?")
_TAIL_SIZE = 100


@dataclass(frozen=True)
class Statement:
    text: bytes
    verb: str  # the first word, in lower case
    format: str | None = None
    format_offset: int | None = None  # where the FORMAT clause starts
    target_end: int | None = None  # where an INSERT has named its table and columns
    data_offset: int | None = None  # where an INSERT's rows start

    def redirect_output(self, path: str) -> bytes:
        """The same query with its result sent to a file."""
        offset = len(self.text) if self.format_offset is None else self.format_offset
        return b"%b\nINTO OUTFILE '%b' APPEND %b" % (
            self.text[:offset],
            path.encode(),
            self.text[offset:],
        )

    def redirect_input(self, path: str) -> bytes:
        """The same INSERT with its rows taken from a file."""
        target, rest = self.text[: self.target_end], self.text[self.target_end : self.format_offset]
        return b"%b FROM INFILE '%b' %bFORMAT %b" % (
            *(target, path.encode(), rest),
            str(self.format).encode(),
        )


def parse_statement(text: bytes, formats: Container[str]) -> Statement:
    """Read one statement. `formats` holds the engine's format names in lower case."""
    sql = text.decode("latin-1")  # offsets are then in bytes, and rows need not be UTF-8
    first_word = _FIRST_WORD.match(sql)
    verb = first_word[1].lower() if first_word else next(iterate_tokens(sql), END).keyword
    if verb == "insert" and (insert := _parse_insert(text, sql, formats)):
        return insert
    if ";" not in sql:  # most requests need no scan
        final = _FINAL_FORMAT.search(sql, max(len(sql) - _TAIL_SIZE, 0))
        if final and final["name"].lower() in formats:
            return Statement(text, verb, final["name"], final.start("clause"))
        if b"format" not in text.lower():
            return Statement(text, verb)
    code, depth = mask_sql(sql), 0
    name, format_offset = None, None
    for match in _DELIMITER.finditer(code):
        depth += (match[0] == "(") - (match[0] == ")")
        if match[0] == ";":
            if code[match.end() :].replace(";", "").strip():
                raise RequestError(
                    "Syntax error (Multi-statements are not allowed).", "SYNTAX_ERROR"
                )
            return Statement(text[: match.start()], verb, name, format_offset)
        if not depth and (match["name"] or "").lower() in formats:
            name, format_offset = match["name"], match.start()
    return Statement(text, verb, name, format_offset)


def _parse_insert(text: bytes, sql: str, formats: Container[str]) -> Statement | None:
    """An INSERT with inline rows, which are not tokenized. VALUES are SQL, and stay in the text."""
    has_select, reads_input, target_end = False, False, None
    previous, depth = END, 0
    for token, following in pairwise(chain(iterate_tokens(sql), [END])):
        depth += token.depth_change
        keyword = "" if previous.keyword in _BEFORE_NAME else token.keyword
        previous = token
        reads_input |= keyword == "input" and following.keyword == "("
        if depth:
            continue
        if keyword == "format" and following.keyword in formats:
            if following.keyword == "values" and ";" not in sql:
                return Statement(text, "insert", following.text, token.start)
            gap = _BEFORE_ROWS.match(sql, following.end)
            if not gap or following.keyword == "values" or (has_select and not reads_input):
                return None
            start = token.start
            return Statement(text, "insert", following.text, start, target_end or start, gap.end())
        if keyword == "values" and not has_select:
            return None if ";" in sql else Statement(text, "insert")
        if keyword in (";", "infile") or (keyword == "select" and b"input" not in text.lower()):
            return None
        if keyword in ("select", "with", "settings"):
            has_select |= keyword != "settings"
            target_end = target_end or token.start
    return None
