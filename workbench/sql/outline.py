"""A query's WITH clauses and the tables that it names, read from its tokens.

Unlike a parse tree, an outline keeps offsets into the text, tolerates syntax errors, and does not
need sqlglot's ClickHouse dialect, which is slow to import.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.sql.lexer import END, Token, iterate_tokens
from workbench.sql.scope import WithScope
from workbench.sql.text import unquote

# WITH starts a query only after these. Elsewhere it is WITH FILL, WITH TOTALS or WITH TIES.
_BEFORE_QUERY = ("(", "union", "all", "distinct", "except", "intersect")
# After these a comma does not introduce a table.
_CLAUSES = ("with", "select", "where", "group", "order", "window", "limit", "settings")


@dataclass(frozen=True, eq=False)
class WithItem:
    """`name AS (query)`, or ClickHouse's `expression AS name`."""

    name_token: Token
    span: range  # offsets in the text
    tokens: list[Token]
    is_query: bool

    @property
    def name(self) -> str:
        return unquote(self.name_token.text)


@dataclass(frozen=True, eq=False)
class WithClause:
    keyword: str  # WITH or WITH RECURSIVE, as written
    items: list[WithItem]
    span: range  # offsets of the query that can see the items
    settings: str  # that query's SETTINGS clause, or empty
    scope: WithScope[WithItem]


class Outline:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.tokens = [*iterate_tokens(sql), END._replace(keyword=";", start=len(sql)), END, END]
        self._keywords = [token.keyword for token in self.tokens]
        self.clauses: list[WithClause] = []  # each after those that enclose it
        for index, token in enumerate(self.tokens):
            if token.keyword == "with" and (
                not index or self._keywords[index - 1] in _BEFORE_QUERY
            ):
                self.clauses.append(self._read_clause(index))

    def list_enclosing_clauses(self, offset: int) -> list[WithClause]:
        """Outermost first."""
        return [clause for clause in self.clauses if offset in clause.span]

    def find_item(self, name: Token) -> WithItem | None:
        """The WITH item that a token refers to."""
        if not name.is_name or not (clauses := self.list_enclosing_clauses(name.start)):
            return None
        return clauses[-1].scope.find_item(unquote(name.text), lambda item: name.start in item.span)

    def find_tables(self) -> Iterator[tuple[str, str]]:
        """The database, which may be empty, and the name of each table in a FROM or a JOIN."""
        keywords = self._keywords
        clauses = [""]  # the last clause keyword at each bracket depth
        for index, token in enumerate(self.tokens[:-3]):
            keyword, previous = token.keyword, keywords[index - 1]
            if token.depth_change:
                clauses = [*clauses, ""] if token.depth_change > 0 else clauses[:-1] or [""]
            elif previous == ".":
                continue
            elif keyword in _CLAUSES or (keyword, previous) == ("join", "array"):
                clauses[-1] = keyword
            elif (
                keyword == "join"
                or (keyword, clauses[-1]) == (",", "from")
                # Not the FROM of extract(), trim() or IS DISTINCT FROM.
                or (keyword == "from" and previous != "distinct" and self._is_query(index, clauses))
            ):
                clauses[-1] = "from"
                name = self.tokens[index + 1]
                if keywords[index + 2] == ".":
                    yield unquote(name.text), unquote(self.tokens[index + 3].text)
                elif name.is_name and keywords[index + 2] != "(" and not self._is_cte(name):
                    yield "", unquote(name.text)

    def _is_cte(self, name: Token) -> bool:
        item = self.find_item(name)
        return item is not None and item.is_query

    def _is_query(self, index: int, clauses: list[str]) -> bool:
        return len(clauses) == 1 or bool(clauses[-1]) or self._keywords[index - 1] == "("

    def read_settings(self, start_index: int = 0) -> str:
        """The closing SETTINGS clause of the query whose first token is at `start_index`."""
        *indices, end = self._list_top_level_indices(start_index)
        for index in reversed(indices):
            if self._keywords[index] == "settings" and self._keywords[index + 2] == "=":
                return self.sql[self.tokens[index].start : self.tokens[end].start]
            if self._keywords[index] in ("select", "from"):
                break
        return ""

    def _list_top_level_indices(self, start_index: int) -> list[int]:
        """The tokens of one query that are outside its brackets, then the token that ends it."""
        indices: list[int] = []
        depth = 0
        for index in range(start_index, len(self.tokens)):
            outer_depth, depth = depth, depth + self.tokens[index].depth_change
            if depth < 0 or self._keywords[index] == ";":
                return [*indices, index]
            if not outer_depth:
                indices.append(index)
        raise AssertionError("`tokens` ends with a semicolon")

    def _read_clause(self, with_index: int) -> WithClause:
        tokens, keywords = self.tokens, self._keywords
        start = with_index + 1 + (keywords[with_index + 1] == "recursive")
        keyword = self.sql[tokens[with_index].start : tokens[start - 1].end]
        indices, items = self._list_top_level_indices(start), []
        item_indices: list[int] = []
        for index in indices:
            is_last = index == indices[-1] or (
                keywords[index] in ("select", "from") and keywords[index - 1] != "."
            )
            if not is_last and keywords[index] != ",":
                item_indices.append(index)
                continue
            items += self._read_item(item_indices, index)
            item_indices = []
            if is_last:
                break
        span = range(tokens[with_index].start, tokens[indices[-1]].start)
        outer = self.list_enclosing_clauses(span.start)
        scope = WithScope({item.name: item for item in items}, outer[-1].scope if outer else None)
        return WithClause(keyword, items, span, self.read_settings(start), scope)

    def _read_item(self, indices: list[int], end: int) -> list[WithItem]:
        """The item whose tokens outside brackets are at `indices`, if it has a name."""
        keywords = [self._keywords[index] for index in indices]
        is_query = keywords[-2:] == ["as", "("] or keywords[-3:] == ["as", "materialized", "("]
        if not is_query and keywords[-2:-1] != ["as"]:
            return []
        span = range(self.tokens[indices[0] - 1].end, self.tokens[end].start)
        name = self.tokens[indices[0 if is_query else -1]]
        return [WithItem(name, span, self.tokens[indices[0] : end], is_query)]
