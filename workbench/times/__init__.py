"""Parse durations, times and time zones. `times.columns` parses whole Arrow columns.

`name` is the parameter that an error message names.
"""

import re
from bisect import bisect_left
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from numbers import Number
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from workbench.errors import WorkbenchError, make_not_found_error

SECONDS_PER_DAY = 86_400
MICROS_PER_SECOND = 1_000_000
Time = str | date | datetime
Duration = str | float | timedelta  # a number is seconds

_UNIT_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_MAX_SECONDS = 2**31  # 68 years
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Year first, because 03/04/2025 is two different days.
_DATE_AND_TIME = re.compile(r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)([T ].*)?)?", re.IGNORECASE)
_SINGLE_DIGIT = re.compile(r"(?<![\d.,])\d(?!\d)")


def parse_duration(value: Duration, name: str) -> timedelta:
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    text = f"{amount:f}s" if isinstance(amount, int | float) else str(amount).strip().lower()
    if re.fullmatch(r"[\d. ]+M", str(amount).strip()):
        raise WorkbenchError(
            f"{name} {value!r} could mean months or minutes. Write days (30d) or minutes (1m)."
        )
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]+)", text)
    if (
        parts
        and parts[2] in _UNIT_SECONDS
        and (seconds := float(parts[1]) * _UNIT_SECONDS[parts[2]]) < _MAX_SECONDS
    ):
        return timedelta(seconds=seconds)
    raise WorkbenchError(
        f"{name} {value!r} is not a duration such as 30s, 5m, 2h or 7d, under 68 years."
    )


def parse_months(text: str) -> int | None:
    """The count in a calendar duration such as `3mo`. None for any other text."""
    match = re.fullmatch(r"([1-9]\d{0,2}) *(mo|months?)", text.strip(), re.IGNORECASE)
    return int(match[1]) if match and int(match[1]) < 68 * 12 else None


def to_micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def get_time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(str(name))
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise make_not_found_error("time zone", str(name), available_timezones()) from None


def parse_time(text: str) -> datetime:
    """Parse ISO 8601 or a Unix timestamp. Raises ValueError."""
    # Seconds, milliseconds, microseconds and nanoseconds differ in length in this century.
    if count := re.fullmatch(r"(\d{10}(?:\d{3}){0,3})(?:\.\d{1,9})?", text, re.ASCII):
        return from_micros(int(Decimal(text).scaleb(16 - len(count[1]))))
    in_utc = text.upper().endswith("UTC")
    time = datetime.fromisoformat(text.upper().removesuffix("UTC").rstrip())
    return time.replace(tzinfo=time.tzinfo or UTC) if in_utc else time


def parse_micros(value: Time, name: str, tz: tzinfo = UTC) -> int:
    """Return Unix microseconds. A naive `value` is a local time in `tz`."""
    try:
        time = None if isinstance(value, Number) else parse_time(_expand_to_iso(str(value).strip()))
    except ValueError:
        time = None
    if not (time and 1900 <= time.year < 2200):
        raise WorkbenchError(
            f"{name} {value!r} is not a time from 1900 to 2199, written like '2025-03-09 14:30'."
        )
    if time.tzinfo:
        return to_micros(time)
    first, second = (to_micros(time.replace(tzinfo=tz, fold=fold)) for fold in (0, 1))
    if second < first:  # a nonexistent local time
        return find_transition(tz, second // MICROS_PER_SECOND) * MICROS_PER_SECOND
    if first < second and time.time() != datetime.min.time():  # a day starts at its first midnight
        raise WorkbenchError(f"{name} {value!r} happened twice in {tz}. Add its UTC offset.")
    return first


def _expand_to_iso(text: str) -> str:
    """2025/3/9 9:30, or 2025-03, as ISO 8601."""
    if parts := _DATE_AND_TIME.fullmatch(text):
        year, month, day, clock = parts.groups("")
        return _SINGLE_DIGIT.sub(r"0\g<0>", f"{year}-{month}-{day or 1}{clock}")
    if re.match(r"\d{4}[-/]", text):  # Python would read the offset of 2025-03-09-05:00 as a time
        raise ValueError(text)
    return text


def get_utc_offset(tz: tzinfo, second: int) -> int:
    offset = datetime.fromtimestamp(second, tz).utcoffset() or timedelta()
    return int(offset.total_seconds())


def find_transition(tz: tzinfo, after: int) -> int:
    """The Unix second at which the UTC offset changes, at most a day later than `after`."""
    seconds, old = range(after, after + SECONDS_PER_DAY + 1), get_utc_offset(tz, after)
    return after + bisect_left(seconds, True, key=lambda second: get_utc_offset(tz, second) != old)
