"""Brings a column's two versions to one type, so that equal values compare as equal."""

import re
from dataclasses import dataclass

from workbench.clickhouse.type_names import Type
from workbench.sql.text import quote_name

_NUMBER = re.compile(r"U?Int\d+|B?Float\d+|Decimal")
_UNGROUPABLE = re.compile(r"\b(JSON|Dynamic|Variant|Nothing)\b")


@dataclass(frozen=True)
class Pair:
    name: str
    before: str  # SQL on each side
    after: str
    measure: str | None  # "float", "decimal" or "integer", if a change has a size


def align_columns(before: dict[str, str], after: dict[str, str]) -> list[Pair]:
    """The columns that both sides have, in the new order."""
    return [
        _align_column(name, before[name], kind) for name, kind in after.items() if name in before
    ]


def _align_column(name: str, *texts: str) -> Pair:
    kinds = [Type.parse(text) for text in texts]
    numbers = all(_NUMBER.fullmatch(kind.name) for kind in kinds)
    names = " ".join(kind.name for kind in kinds)
    measure = None
    if numbers:
        measure = "float" if "Float" in names else "decimal" if "Decimal" in names else "integer"
    if measure == "float":
        templates = [_as_float(kind) for kind in kinds]
    else:
        templates = [_build_common_cast(kinds, texts, measure)] * 2
    before, after = (template.format(quote_name(name)) for template in templates)
    return Pair(name, before, after, measure)


def _as_float(kind: Type) -> str:
    # By way of text a decimal becomes the nearest float. All NaNs are one, and so are 0 and -0.
    value = "toFloat64(toString({0}))" if kind.name == "Decimal" else "toFloat64({0})"
    return f"if(isNaN({value}), nan, {value} + 0)"


def _build_common_cast(kinds: list[Type], texts: tuple[str, ...], measure: str | None) -> str:
    if kinds[0] == kinds[1] and not _UNGROUPABLE.search(texts[0]):
        return "mapSort({0})" if kinds[0].name == "Map" else "{0}"
    if measure == "integer":
        return "toInt256({0})" if re.search("128|256", "".join(texts)) else "toInt128({0})"
    if measure == "decimal":
        scale = max(int(kind.arguments[1]) for kind in kinds if kind.name == "Decimal")
        return f"toDecimal256({{0}}, {scale})"
    if all(kind.name.startswith("Date") for kind in kinds):
        digits = max(int(kind.arguments[0]) if kind.name == "DateTime64" else 0 for kind in kinds)
        return f"toDateTime64({{0}}, {digits}, 'UTC')"
    return "toString({0})"
