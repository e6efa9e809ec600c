"""Parse columns of numbers, Booleans and text. `times.columns` parses dates.

A parser turns an array of text into typed values, exactly, or raises ValueError.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from workbench.sql.text import quote_value

Parser = Callable[[pa.Array], pa.Array]

MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N", "-")
_EXPONENT = r"(?:[eE][-+]?\d{1,3})"
_OCTET = r"(?:1?\d?\d|2[0-4]\d|25[0-5])"
_STRING = re.compile(r"""(['"])(?:(?!\1)[^\\]|\\.)*+\1""")


def parse_boolean(text: pa.Array) -> pa.Array:
    _require_match(text, "(?i)true|false")
    return text.cast(pa.bool_())


def parse_lenient_boolean(text: pa.Array) -> pa.Array:
    """Also 1 and 0, for a column that is known to be Boolean."""
    return text.cast(pa.bool_())


def parse_lenient_integer(text: pa.Array) -> pa.Array:
    """Also 007, for a column that is known to hold numbers."""
    _require_match(text, r"[-+]?\d{1,38}")
    return text.cast(pa.decimal128(38, 0))


def parse_lenient_float(text: pa.Array) -> pa.Array:
    return text.cast(pa.float64())


def parse_integer(text: pa.Array) -> pa.Array:
    """Digits alone. With a leading zero they are a code, and with a plus a telephone number."""
    values = text.cast(pa.int64())
    _require_match(text.filter(pc.less(text, "1")), r"0|-[1-9]\d*|\+[1-9]\d{0,5}")
    return values


def parse_decimal_point(text: pa.Array) -> pa.Array:
    """1234.5 or 1,234.5"""
    with suppress(ValueError):
        return _parse_plain_decimal(text)
    return _parse_plain_decimal(_expand_exponents(_normalize_number(text, ".", ",")))


def parse_decimal_comma(text: pa.Array) -> pa.Array:
    """1234,5 or 1.234,5"""
    if pc.all(pc.match_substring_regex(text, rf"^{_OCTET}(?:\.{_OCTET}){{3}}$")).as_py():
        raise ValueError("these are IP addresses")
    return _parse_plain_decimal(_expand_exponents(_normalize_number(text, ",", ".")))


def parse_float(text: pa.Array) -> pa.Array:
    """For what no decimal holds: infinity, or 1e-300. Not for digits that a float would lose."""
    number = rf"(?:(?:0|[1-9]\d{{0,14}})(?:\.\d+)?|\d(?:\.\d+)?{_EXPONENT})"
    _require_match(text, rf"(?i)-?{number}|[-+]?inf(?:inity)?")
    _require_match(text, r"(?i)[-+0.]*(?:\d\.?){0,17}0*(?:[ei].*)?")
    values = text.cast(pa.float64())
    _require_match(text.filter(pc.is_inf(values)), r"\D+")
    return values


def normalize_text(text: pa.Array) -> pa.Array:
    """Without the spaces around it, and in Unicode NFC."""
    text = pc.ascii_trim(text, " ")
    if pc.min(pc.binary_length(text)).as_py() == 0:
        text = pc.if_else(pc.equal(text, ""), None, text)
    return text if pc.all(pc.string_is_ascii(text)).as_py() else pc.utf8_normalize(text, "NFC")


def parse_collection(text: pa.Array) -> pa.Array:
    """An array or a map, with JSON's strings requoted for ClickHouse."""

    def normalize(token: re.Match[str]) -> str:
        return quote_value(json.loads(token[0])) if token[0].startswith('"') else token[0]

    return pa.array([v and _STRING.sub(normalize, v) for v in text.to_pylist()], pa.string())


def nullify_missing(text: pa.Array) -> pa.Array:
    """Trimmed, and null where a word stands for no value."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(["", *MISSING_MARKERS])), None, text)


def _require_match(text: pa.Array, pattern: str) -> None:
    if not pc.all(pc.match_substring_regex(text, f"^(?:{pattern})$"), min_count=0).as_py():
        raise ValueError("a value does not match the pattern")


def _parse_plain_decimal(text: pa.Array) -> pa.Array:
    """Plain digits with a point, at the least scale that holds them all."""
    characters = pa.concat_arrays([text]).buffers()[2] or b""
    if bytes(characters).translate(None, b"-.0123456789"):
        raise ValueError("not plain digits")  # Arrow would take an exponent, and may overflow
    length, point = pc.binary_length(text), pc.find_substring(text, ".")
    whole = pc.if_else(pc.less(point, 0), length, point)
    scale = max((pc.max(pc.subtract(length, whole)).as_py() or 0) - 1, 0)
    digits = (pc.max(whole).as_py() or 1) + scale
    odd_start = pc.and_(pc.less(text, "1"), pc.greater(whole, 1))
    _require_match(text.filter(odd_start), r"-(?:0|[1-9]\d*)(?:\.\d*)?")
    return text.cast(
        pa.decimal128(38, scale) if digits <= 38 else _get_wide_decimal_type(digits, scale)
    )


def _get_wide_decimal_type(digits: int, scale: int) -> pa.DataType:
    if digits > 76:
        raise ValueError("no decimal has that many digits")
    return pa.decimal256(76, scale)


def _normalize_number(text: pa.Array, mark: str, group: str) -> pa.Array:
    """Without thousands marks, and with a point and a leading minus."""
    groups = f"[{group} '’\xa0\u202f]"  # noqa: RUF001 (the Swiss thousands mark)
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:{groups}\d\d)*(?:{groups}\d{{3}})+)"
    fraction = rf"[{mark}]\d+{_EXPONENT}?"
    number = rf"(?:{whole}(?:{fraction})?|{fraction}|[1-9]{_EXPONENT})"
    _require_match(
        text, rf"[-−]?{number}|\({number}\)|{number}-|\+(?:{whole}{fraction}|[1-9]\d{{0,5}}|0)"
    )
    negative = pc.match_substring_regex(text, r"^[-−(]|-$")
    digits = pc.replace_substring_regex(text, rf"^[-−+(]|[-)]$|{groups}", "")
    sign = pc.if_else(negative, "-", "")
    plain = pc.binary_join_element_wise(sign, pc.replace_substring(digits, mark, "."), "")
    return pc.replace_substring(plain, "-.", "-0.")


def _expand_exponents(text: pa.Array) -> pa.Array:
    marked = pc.match_substring(text, "e", ignore_case=True).fill_null(False)
    expanded = [f"{Decimal(value):f}" for value in text.filter(marked).to_pylist()]
    return pc.replace_with_mask(text, marked, pa.array(expanded, pa.string()))
