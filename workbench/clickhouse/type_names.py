"""Parse ClickHouse type names.

clickhouse-connect's parser is not used: it drops the escapes in a tuple element's name.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from workbench.sql.text import mask_sql, split_call, unquote

_WRAPPERS = ("Nullable", "LowCardinality", "SimpleAggregateFunction")
_NAMED = re.compile(r"(\?+|\w+)\s+(?=\w)")


@dataclass(frozen=True)
class Type:
    """A type without the wrappers that leave its values alone. With no name, it is unknown."""

    name: str = ""
    arguments: tuple[str, ...] = ()

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> Type:
        name, arguments = split_call(text)
        if name in _WRAPPERS:
            return cls.parse(arguments[-1])
        if name == "Nested":
            return cls("Array", (f"Tuple({', '.join(arguments)})",))
        return cls(name, tuple(arguments))

    def get_member_type(self, position: int) -> Type:
        """The type of an array's items, a map's keys or values, or a tuple's element."""
        return Type.parse(split_member(self.arguments[position])[1]) if self.arguments else Type()

    def get_member_names(self) -> list[str]:
        return [unquote(name) for name, _ in map(split_member, self.arguments) if name]

    def get_enum_labels(self) -> dict[int, str]:
        """An Enum's labels by number."""
        pairs = (argument.rpartition(" = ") for argument in self.arguments)
        return dict(sorted((int(number), unquote(label)) for label, _, number in pairs))

    def get_time_zone(self) -> str | None:
        """The time zone that a DateTime or a DateTime64 names."""
        return next((unquote(text) for text in self.arguments if text.startswith("'")), None)


def split_member(text: str) -> tuple[str, str]:
    """A tuple element's name, if it has one, and its type."""
    named = _NAMED.match(mask_sql(text))
    return (text[: named.end(1)], text[named.end() :]) if named else ("", text)


def substitute_types(text: str, replacements: dict[str, str]) -> str:
    """The type with some of the types in it, at any depth, replaced by others."""
    name, arguments = split_call(text)
    if name in replacements:
        return replacements[name]
    if name in ("LowCardinality", "SimpleAggregateFunction"):
        inner = substitute_types(arguments[-1], replacements)
        return text if inner == arguments[-1] else inner
    if name not in ("Nullable", "Array", "Map", "Tuple", "Nested"):
        return text
    members = [
        f"{member} {substitute_types(type_name, replacements)}".lstrip()
        for member, type_name in map(split_member, arguments)
    ]
    return text if members == arguments else f"{name}({', '.join(members)})"
