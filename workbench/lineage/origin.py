"""Where a column comes from, and the columns of a table or query."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.sql.text import WILDCARD

ColumnRef = tuple[str, str]  # (unique_id, column)
UNUSED = "is named, then dropped"  # removing such a column breaks the SQL, changing it does not


@dataclass(frozen=True)
class Origin:
    # Each parent column that the value is computed from, with the `expression AS name` steps.
    direct: Mapping[ColumnRef, tuple[str, ...]] = field(default_factory=dict)
    # Each parent column that only selects or orders rows, with how: "filters", "joins", ...
    indirect: Mapping[ColumnRef, str] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()  # why the above may be incomplete
    unchanged: bool = False  # a parent column, passed through and at most renamed
    parts: Mapping[str, Origin] = field(default_factory=dict)  # of a tuple that this SQL builds

    def format_steps(self, parent: ColumnRef | None = None) -> str:
        """The steps from one parent column, or from all."""
        if parent:
            return ", ".join(self.direct[parent]) or parent[1]
        return ", ".join(_deduplicate_steps(sum(self.direct.values(), ())))

    def add_step(self, step: str) -> Origin:
        direct = {ref: (*steps, step) for ref, steps in self.direct.items()}
        return Origin(direct, self.indirect, self.unknown, self.unchanged, self.parts)

    def as_indirect(self, role: str) -> Origin:
        """The same parents, when the value does nothing but filter, join, group or sort."""
        return Origin({}, {**self.indirect, **dict.fromkeys(self.direct, role)}, self.unknown)


def _deduplicate_steps(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Keep the last occurrence of each, so that a step follows those that it depends on."""
    return tuple(dict.fromkeys(texts[::-1]))[::-1]


def copy_column(ref: ColumnRef) -> Origin:
    return Origin({ref: ()}, unchanged=True)


def make_unknown_origin(reason: str) -> Origin:
    return Origin(unknown=(reason,))


def combine_origins(origins: Iterable[Origin]) -> Origin:
    """A value computed from several."""
    direct: dict[ColumnRef, tuple[str, ...]] = {}
    indirect: dict[ColumnRef, str] = {}
    reasons: tuple[str, ...] = ()
    for origin in origins:
        for ref, steps in origin.direct.items():
            direct[ref] = _deduplicate_steps(direct[ref] + steps) if ref in direct else steps
        indirect = {**origin.indirect, **indirect} if origin.indirect else indirect
        reasons += origin.unknown
    return Origin(direct, indirect, _deduplicate_steps(reasons))


def union_origins(origins: Iterable[Origin]) -> Origin:
    """A value that is one of several, as in a union."""
    origins = list(origins)
    return replace(combine_origins(origins), unchanged=all(origin.unchanged for origin in origins))


@dataclass(frozen=True)
class TableTrace:
    """A table or a query. A final WILDCARD column is unknown if no others are listed."""

    columns: list[tuple[str, Origin]]
    row_origin: Origin = field(default_factory=Origin)  # what decides which rows there are
    hidden: Mapping[str, Origin] = field(default_factory=dict)  # columns that `*` leaves out
    trigger_ids: tuple[str, ...] = ()  # the tables whose inserts would trigger it as a view

    @classmethod
    def make_unresolved(cls, reason: str) -> TableTrace:
        return cls([(WILDCARD, make_unknown_origin(reason))], make_unknown_origin(reason))

    @cached_property
    def by_name(self) -> dict[str, Origin]:
        return dict([*self.columns, *self.hidden.items()])

    def find_unlisted(self, name: str) -> Origin | None:
        """A column that WILDCARD may stand for. Naming it shows that it exists."""
        if (wildcard := self.by_name.get(WILDCARD)) is None:
            return None
        if wildcard.unchanged and len(wildcard.direct) == 1:
            return copy_column((next(iter(wildcard.direct))[0], name))
        return Origin(unknown=wildcard.unknown or (f"{name} may come from several tables",))

    def get_origin(self, name: str) -> Origin:
        origin = self.by_name.get(name) or self.find_unlisted(name)
        return origin or make_unknown_origin(f"it has no column {name}")

    def as_input(self, key: str) -> TableTrace:
        """These columns as the next model sees them."""
        columns = [
            (name, replace(copy_column((key, name)), unknown=origin.unknown))
            if name == WILDCARD
            else (name, copy_column((key, name)))
            for name, origin in self.columns
        ]
        return TableTrace(
            columns, Origin(), {name: copy_column((key, name)) for name in self.hidden}, (key,)
        )
