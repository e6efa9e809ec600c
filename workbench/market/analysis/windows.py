"""Windows on a time zone's clock, numbered so that ClickHouse can group, fill and roll them.

A window begins whenever the local clock shows a multiple of its length, or jumps past one.
Between two UTC offset transitions that is plain arithmetic, so time is split into segments.
"""

from bisect import bisect_left, bisect_right
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from workbench.errors import WorkbenchError
from workbench.times import (
    MICROS_PER_SECOND,
    SECONDS_PER_DAY,
    find_transition,
    get_utc_offset,
    parse_duration,
    parse_months,
)

# Local seconds count from Monday 1 January of the year 1, so they are never negative.
_ORIGIN = (date(1970, 1, 1).toordinal() - 1) * SECONDS_PER_DAY


@dataclass(frozen=True)
class WindowLength:
    """Seconds on the local clock, or months. Windows shorter than a day restart at midnight."""

    seconds: int = 0
    months: int = 0

    @classmethod
    def parse(cls, value: str | timedelta, name: str) -> WindowLength:
        if months := parse_months(str(value)):
            return cls(months=months)
        with suppress(WorkbenchError):  # As text, so that a bare number is rejected.
            duration = parse_duration(value if isinstance(value, timedelta) else str(value), name)
            if duration and not duration.microseconds:
                return cls(int(duration.total_seconds()))
        raise WorkbenchError(
            f"{name}={value!r} is not a length like 15s, 5m, 4h, 1d, 1w or 1mo, under 68 years."
        )

    @property
    def max_seconds(self) -> int:
        """In seconds, with every month taken as a long one."""
        return self.seconds + self.months * 31 * SECONDS_PER_DAY

    @property
    def per_day(self) -> int:
        """How many windows a day holds, or 0 for a day and longer."""
        return -(-SECONDS_PER_DAY // self.seconds) if 0 < self.seconds < SECONDS_PER_DAY else 0

    def get_number(self, local: int) -> int:
        if self.months:
            day = date.fromordinal(local // SECONDS_PER_DAY + 1)
            return (day.year * 12 + day.month - 1) // self.months
        if self.per_day:
            return local // SECONDS_PER_DAY * self.per_day + local % SECONDS_PER_DAY // self.seconds
        return local // self.seconds

    def build_number_sql(self, local: str) -> str:
        if self.months:
            time = f"toDateTime64({local} - {_ORIGIN}, 0, 'UTC')"
            return f"intDiv(toYear({time}) * 12 + toMonth({time}) - 1, {self.months})"
        if self.per_day and SECONDS_PER_DAY % self.seconds:
            of_day = f"intDiv(({local}) % {SECONDS_PER_DAY}, {self.seconds})"
            return f"intDiv({local}, {SECONDS_PER_DAY}) * {self.per_day} + {of_day}"
        return f"intDiv({local}, {self.seconds})"

    def build_start_sql(self, number: str) -> str:
        if self.months:
            month = f"({number}) * {self.months}"
            first = f"makeDate32(intDiv({month}, 12), {month} % 12 + 1, 1)"
            return f"toInt64(toInt32({first})) * {SECONDS_PER_DAY} + {_ORIGIN}"
        if self.per_day and SECONDS_PER_DAY % self.seconds:
            of_day = f"({number}) % {self.per_day} * {self.seconds}"
            return f"intDiv({number}, {self.per_day}) * {SECONDS_PER_DAY} + {of_day}"
        return f"({number}) * {self.seconds}"


class _Segment(NamedTuple):
    since: int  # seconds since 1970
    offset: int  # added to those, it gives local seconds
    shift: int  # added to the clock's window number, it keeps the numbers consecutive
    first: int  # the first window that begins in this segment


class Windows:
    """The windows of one length between two times, given in microseconds since 1970."""

    def __init__(
        self, length: WindowLength, tz: ZoneInfo, first: int, last: int, lead: int = 0
    ) -> None:
        self.length = length
        # A margin for the window that `first` is in, `lead` more, and trades that arrive meanwhile.
        margin = (1 + lead) * length.max_seconds + 2 * SECONDS_PER_DAY
        since, until = (
            first // MICROS_PER_SECOND - margin,
            last // MICROS_PER_SECOND + 2 * SECONDS_PER_DAY,
        )
        self._segments = [_Segment(since, _get_local_offset(tz, since), 0, 0)]
        for change in _list_transitions(tz, since, until) if tz.utcoffset(None) is None else ():
            self._segments.append(self._make_segment(change, _get_local_offset(tz, change)))

    def _make_segment(self, change: int, offset: int) -> _Segment:
        old, length = self._segments[-1], self.length
        before, after = (
            length.get_number(change - 1 + old.offset),
            length.get_number(change + offset),
        )
        shift = 0  # days and longer go by the calendar alone
        if length.per_day:
            begins = after > before or (change + offset) % SECONDS_PER_DAY % length.seconds == 0
            shift = old.shift + before + begins - after
        return _Segment(change, offset, shift, before + old.shift + 1)

    @property
    def is_minute_aligned(self) -> bool:
        first, *others = self._segments
        edges = (self.length.seconds, first.offset, *(n for s in others for n in s[:2]))
        return all(edge % 60 == 0 for edge in edges)

    def get_number(self, time: int) -> int:
        second = time // MICROS_PER_SECOND
        segment = self._segments[bisect_right(self._segments, second, key=lambda s: s.since) - 1]
        return self.length.get_number(second + segment.offset) + segment.shift

    def find_start(self, number: int, before: int) -> int:
        """When a window begins, given a time that is not earlier."""
        seconds = range(self._segments[0].since, before // MICROS_PER_SECOND + 1)
        return (
            seconds[
                bisect_left(seconds, number, key=lambda s: self.get_number(s * MICROS_PER_SECOND))
            ]
            * MICROS_PER_SECOND
        )

    def build_number_sql(self, second: str) -> str:
        local = f"{second} + {self._build_lookup('offset', 'since', second)}"
        shift = self._build_lookup("shift", "since", second)
        return f"{self.length.build_number_sql(local)} + {shift}"

    def build_start_sql(self, number: str) -> str:
        shift, offset, since = (
            self._build_lookup(field, "first", number) for field in ("shift", "offset", "since")
        )
        start = f"{self.length.build_start_sql(f'{number} - {shift}')} - {offset}"
        return f"greatest({start}, {since})" if len(self._segments) > 1 else start

    def _build_lookup(self, field: str, key: str, value: str) -> str:
        """A field of the last segment whose `key` is at most `value`."""
        fields = {getattr(segment, key): getattr(segment, field) for segment in self._segments}
        if len(fields) == 1:
            return str(fields.popitem()[1])
        keys, values = (f"{list(side)}::Array(Int64)" for side in (fields, fields.values()))
        return f"transform(roundDown({value}, {keys}), {keys}, {values}, toInt64(0))"


def _get_local_offset(tz: ZoneInfo, second: int) -> int:
    return get_utc_offset(tz, second) + _ORIGIN


def _list_transitions(tz: ZoneInfo, since: int, until: int) -> list[int]:
    days = range(since, until, SECONDS_PER_DAY)
    return [
        find_transition(tz, day)
        for day in days
        if _get_local_offset(tz, day) != _get_local_offset(tz, day + SECONDS_PER_DAY)
    ]
