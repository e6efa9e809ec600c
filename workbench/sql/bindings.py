"""What the resolver returns: a statement's queries, and what each column refers to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sqlglot import exp

from workbench.sql.text import WILDCARD

if TYPE_CHECKING:
    from workbench.sql.resolver import Select


class Query:
    """Anything that a FROM can read. The resolver's callers subclass it for their tables."""

    ctes: Sequence[Query] = ()  # those that its own WITH clause defines

    def list_columns(self) -> list[str]:
        """The columns that `*` expands to."""
        return [WILDCARD]

    def list_hidden_columns(self) -> Collection[str]:
        """MATERIALIZED and ALIAS columns, which `*` leaves out."""
        return ()

    def list_branches(self) -> list[Select]:
        """The SELECTs that a set operation combines, or the only one. Empty for a table."""
        return []

    def find_output(self, column: str) -> Binding | None:
        """What defines `column` in the first branch. None for a table."""
        return None

    @cached_property
    def column_names(self) -> frozenset[str]:
        return frozenset([*self.list_columns(), *self.list_hidden_columns()])


@dataclass(eq=False)
class UnresolvedQuery(Query):
    reason: str


@dataclass(eq=False)
class GeneratedTable(Query):
    """`numbers()` or the like."""

    column: str
    arguments: Expression | None = None

    def list_columns(self) -> list[str]:
        return [self.column]


@dataclass(eq=False)
class SetOperation(Query):
    node: exp.SetOperation
    left: Query
    right: Query

    def list_columns(self) -> list[str]:
        columns = self.left.list_columns()
        if columns[-1:] != [WILDCARD] or WILDCARD in self.right.column_names:
            return columns
        # Both sides have as many columns, which can show that the left one's list is complete.
        return columns[:-1] if len(columns) - 1 == len(self.right.list_columns()) else columns

    def list_branches(self) -> list[Select]:
        return self.left.list_branches() + self.right.list_branches()

    def find_output(self, column: str) -> Binding | None:
        return self.left.find_output(column)


@dataclass(eq=False)
class RenamedQuery(Query):
    """A CTE or subquery with a column list, as in `WITH c(x, y) AS (...)`."""

    query: Query
    names: list[str]

    def list_columns(self) -> list[str]:
        return self.names

    def list_branches(self) -> list[Select]:
        return self.query.list_branches()

    def find_output(self, column: str) -> Binding | None:
        original = dict(zip(self.names, self.query.list_columns(), strict=False)).get(column)
        return self.query.find_output(original) if original else None


@dataclass(eq=False)
class Input:
    """One item of a FROM clause."""

    alias: str
    query: Query
    is_final: bool = False
    join_side: str = ""  # LEFT, RIGHT, FULL or empty


@dataclass(slots=True, eq=False)
class Expression:
    """A node whose names are resolved in `select`. For a reference to an alias, its definition."""

    select: Select
    node: exp.Expr


@dataclass(slots=True, eq=False)
class InputColumn:
    input: Input
    name: str
    preceding: Sequence[Input] = ()  # these would take precedence if they had it, unlisted


@dataclass(slots=True, eq=False)
class JoinKey:
    """A column in USING."""

    sides: Sequence[Binding]  # those whose value it takes: both only in a FULL JOIN
    compared: Sequence[Binding]


@dataclass(slots=True, eq=False)
class TupleField:
    tuple: Binding
    name: str


@dataclass(slots=True, eq=False)
class Derived:
    """A value with no node of its own: an ARRAY JOIN element, or the result of APPLY."""

    operands: Sequence[Binding] = ()
    description: str = ""
    unknown_reason: str = ""  # why `operands` may be incomplete


type Binding = Expression | InputColumn | JoinKey | TupleField | Derived


class Output(NamedTuple):
    name: str
    binding: Binding
    input_name: str = ""  # of a column that `*` or COLUMNS() matched; EXCEPT and REPLACE use it
