"""Which WITH item a name refers to. The resolver and the outline both look names up here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class WithScope[T]:
    """The items of one WITH clause by name, inside the clauses of the enclosing queries."""

    items: Mapping[str, T] = field(default_factory=dict)
    outer: WithScope[T] | None = None

    def find_item(self, name: str, is_being_defined: Callable[[T], bool]) -> T | None:
        """The innermost item called `name`, wherever it stands in its clause.

        An item is invisible in its own definition, where its name means an outer item or a table.
        """
        if name in self.items and not is_being_defined(self.items[name]):
            return self.items[name]
        return self.outer.find_item(name, is_being_defined) if self.outer else None
