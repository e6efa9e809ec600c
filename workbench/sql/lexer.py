"""Splits SQL into tokens.

Text is tokenized one window at a time, so reading the head of a large statement is cheap and memory
is bounded. sqlglot is slow to import, and is imported on first use.
"""

from collections.abc import Iterator
from typing import NamedTuple

_WINDOW_SIZE = 256
_MAX_WINDOW_SIZE = 8192  # exceeded only to fit one long token or comment
_EDGE_SIZE = 64  # a token this near the end of a window may be incomplete
_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}


class Token(NamedTuple):
    keyword: str  # `text` in lower case; empty for a string or a quoted name
    text: str  # as written
    start: int
    end: int

    @property
    def is_string(self) -> bool:
        return not self.keyword and self.text.startswith(("'", "$"))

    @property
    def is_name(self) -> bool:
        """Whether it is a word or a quoted name."""
        return self.text[:1].isalnum() or self.text.startswith(("_", '"', "`"))

    @property
    def depth_change(self) -> int:
        return _BRACKETS.get(self.keyword, 0)


END = Token("", "", 0, 0)  # pads a list of tokens


def iterate_tokens(sql: str) -> Iterator[Token]:
    """The tokens of `sql`. An unterminated quote or comment is one token, up to the end."""
    position, size = 0, _WINDOW_SIZE
    while position < len(sql):
        tokens, position = tokenize_window(sql, position, size)
        yield from tokens
        size = min(size * 2, _MAX_WINDOW_SIZE)


def tokenize_window(sql: str, start: int, size: int = _WINDOW_SIZE) -> tuple[list[Token], int]:
    """The complete tokens in about `size` characters from `start`, and the offset to resume at."""
    from sqlglot import TokenError

    from workbench.sql.tokenizer import ClickHouseTokenizer

    tokenizer = ClickHouseTokenizer()
    while True:
        # ClickHouse skips a byte-order mark as whitespace.
        window, is_terminated = sql[start : start + size].replace("\ufeff", " "), True
        try:
            tokenizer.tokenize(window)
        except TokenError:
            is_terminated = False
        is_last = start + size >= len(sql)
        found = [token for token in tokenizer.tokens if is_last or token.end < size - _EDGE_SIZE]
        if found or is_last:
            break
        size *= 4
    tokens = []
    for token in found:
        first, end = start + token.start, start + token.end + 1
        text = sql[first:end]
        is_quoted = text[-1] in "'\"`" or (text[0] == text[-1] == "$" and len(text) > 3)
        tokens.append(Token("" if is_quoted else text.lower(), text, first, end))
    end = tokens[-1].end if tokens else start
    if is_last and not is_terminated:
        rest = sql[end:].lstrip()
        tokens.append(Token("", rest, len(sql) - len(rest), len(sql)))
    return tokens, len(sql) if is_last else end
