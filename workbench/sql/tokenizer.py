"""ClickHouse's lexical rules, as a sqlglot tokenizer. `lexer` imports this module on first use."""

import re
from typing import ClassVar

from sqlglot import Dialect, Tokenizer, TokenType

_DIALECT = Dialect()
_DIALECT.IDENTIFIERS_CAN_START_WITH_DIGIT = True


class ClickHouseTokenizer(Tokenizer):
    """Has no keywords, unlike the dialect's, which returns all after RENAME as one string."""

    KEYWORDS: ClassVar[dict[str, TokenType]] = {}
    COMMENTS: ClassVar[list[str | tuple[str, str]]] = ["--", "//", "#", ("/*", "*/")]
    COMMENTS_TERMINATE_AT_NEWLINE_ONLY = True
    IDENTIFIERS: ClassVar[list[str | tuple[str, str]]] = ['"', "`"]
    IDENTIFIER_ESCAPES: ClassVar[list[str]] = ["\\"]
    STRING_ESCAPES: ClassVar[list[str]] = ["'", "\\"]
    STRING_ESCAPES_ALLOWED_IN_RAW_STRINGS = False
    HEREDOC_STRINGS: ClassVar[list[str | tuple[str, str]]] = ["$"]
    HEREDOC_TAG_PATTERN = re.compile(r"\w*")
    SINGLE_TOKENS = Tokenizer.SINGLE_TOKENS | {"$": TokenType.HEREDOC_STRING}
    VAR_SINGLE_TOKENS: ClassVar[set[str]] = {"$"}

    def __init__(self) -> None:
        super().__init__(_DIALECT)
