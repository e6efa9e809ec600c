"""Parse Arrow columns of text as dates or timestamps. Any invalid value raises ValueError."""

from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r" ?(?P<half>[AaPp][Mm])? ?(?:UTC|Z|(?P<zone>[-+]\d\d(?::?\d\d)?))?)?"
)
_ZONED = r":.*(?:Z|UTC|[-+])"
DATE_RANGE = date(1900, 1, 1), date(2299, 12, 31)  # beyond it, ClickHouse clamps silently


def parse_year_first(text: pa.Array) -> pa.Array:
    """2024-01-31 or 2024/01/31"""
    with suppress(ValueError):
        return _parse_iso(text)
    return _parse_with_pattern(text, r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)")


def parse_day_first(text: pa.Array) -> pa.Array:
    """31/01/2024, 31.01.2024 or 31 Jan 2024"""
    month = r"(?P<month>\d\d?|[A-Za-z]{3,9})"
    return _parse_with_pattern(text, rf"(?P<day>\d\d?)[-/. ]{month}[-/. ](?P<year>\d{{4}})")


def parse_month_first(text: pa.Array) -> pa.Array:
    """1/31/2024 or Jan 31, 2024. Nobody writes this order with points."""
    month = r"(?P<month>\d\d?|[A-Za-z]{3,9})"
    return _parse_with_pattern(text, rf"{month}[-/ ](?P<day>\d\d?)(?:[-/]|,? )(?P<year>\d{{4}})")


def localize_naive_times(text: pa.Array, times: pa.Array, zone: str) -> pa.Array:
    """Beside times that name a zone, those that name none were read as UTC. Put them in `zone`."""
    wall_clock = times.cast(pa.timestamp(times.type.unit))
    local = pc.if_else(pc.match_substring_regex(text, _ZONED), None, wall_clock)
    return pc.coalesce(pc.assume_timezone(local, zone).cast(times.type), times)


def check_dates(values: pa.Array, limits: tuple[date, date] = DATE_RANGE) -> pa.Array:
    ends = pa.array(pc.min_max(values).values(), values.type).cast(pa.date32(), safe=False)
    days = ends.cast(pa.int32()).drop_null().to_pylist()
    first, last = ((limit - date(1970, 1, 1)).days for limit in limits)
    if not all(first <= day <= last for day in days):
        raise ValueError("a date is out of range")
    return values


def _parse_iso(text: pa.Array) -> pa.Array:
    if (pc.max(pc.binary_length(text)).as_py() or 0) <= 10:
        return check_dates(text.cast(pa.date32()))
    for arrow_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(ValueError):
            text[:16].cast(arrow_type)  # Arrow is slow to fail, so let it fail on a few
            return check_dates(text.cast(arrow_type))
    raise ValueError("not ISO 8601")


def _parse_with_pattern(text: pa.Array, day_pattern: str) -> pa.Array:
    """Dates, or times if any value has one. A time has a zone only if some value names one."""
    found = pc.extract_regex(text, f"^{day_pattern}{_TIME}$")
    if found.null_count > text.null_count:
        raise ValueError("a value does not match the pattern")
    part = {field.name: pc.struct_field(found, field.name) for field in found.type}
    days = _concat_strings(
        part["year"], "-", _pad_digits(_parse_month(part["month"])), "-", _pad_digits(part["day"])
    )
    if not pc.any(pc.not_equal(part["hour"], "")).as_py():
        return check_dates(days.cast(pa.date32()))
    unit, digit_count = (
        ("ns", 9) if pc.max(pc.binary_length(part["part"])).as_py() > 6 else ("us", 6)
    )
    clock = _concat_strings(
        _parse_hour(part), ":", _pad_digits(part["minute"]), ":", _pad_digits(part["second"])
    )
    stamps = _concat_strings(days, "T", clock, ".", pc.ascii_rpad(part["part"], digit_count, "0"))
    if not pc.any(pc.match_substring_regex(text, _ZONED)).as_py():
        return check_dates(stamps.cast(pa.timestamp(unit)))
    zones = pc.if_else(pc.equal(part["zone"], ""), "Z", part["zone"])
    return check_dates(_concat_strings(stamps, zones).cast(pa.timestamp(unit, "UTC")))


def _parse_month(text: pa.Array) -> pa.Array:
    names = pa.array([*_MONTHS, *(name[:3] for name in _MONTHS)])
    numbers = pa.array([str(number) for number in range(1, 13)] * 2)
    return pc.coalesce(numbers.take(pc.index_in(pc.ascii_lower(text), names)), text)


def _parse_hour(part: dict[str, pa.Array]) -> pa.Array:
    hour, half = _pad_digits(part["hour"]).cast(pa.int16()), pc.ascii_lower(part["half"])
    hour_mod_12 = pc.if_else(pc.equal(hour, 12), 0, hour)
    in_day = pc.add(hour_mod_12, pc.if_else(pc.equal(half, "pm"), 12, 0))
    return _pad_digits(pc.if_else(pc.equal(half, ""), hour, in_day).cast(pa.string()))


def _pad_digits(text: pa.Array) -> pa.Array:
    return pc.ascii_lpad(text, 2, "0")


def _concat_strings(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, "")


DATE_PARSERS = (parse_year_first, parse_day_first, parse_month_first)
