"""Whether a layer agrees with its source, told apart from rows that are still in flight."""

import time
from dataclasses import dataclass, field

from workbench.diff.buckets import BucketComparison, DifferenceCounts
from workbench.streaming.streams import Streams, get_write_fingerprint, list_running_inserts

_UNPAUSED_PASSES = 3
_MAX_PASSES = 40
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Verdict:
    comparison: BucketComparison
    buckets: set[int] = field(default_factory=set)  # where the sides differ for certain
    counts: DifferenceCounts = field(default_factory=DifferenceCounts)
    unsettled: bool = False  # some keys never agreed, and never held still

    @property
    def ok(self) -> bool | None:
        return False if self.buckets else None if self.unsettled else True


def is_equal_unpaused(streams: Streams, comparison: BucketComparison) -> bool:
    """Whether the sides can be seen to agree with no writer paused."""
    roots = streams.find_roots([comparison.sides.table.relation])
    suspects = None
    for _ in range(_UNPAUSED_PASSES):
        before = get_write_fingerprint(streams.warehouse, roots)
        suspects = comparison.find_unequal_buckets(suspects)
        if not suspects or get_write_fingerprint(streams.warehouse, roots) == before:
            break
    return not suspects


def compare_until_stable(streams: Streams, comparison: BucketComparison) -> Verdict:
    """Compare until each difference has gone or held still. The caller pauses our own writers.

    Another program's insert reaches the source and the target at different moments, so a
    difference counts only if nothing was written meanwhile, or if the next pass finds the same.
    """
    warehouse = streams.warehouse
    roots = streams.find_roots([comparison.sides.table.relation])
    before = get_write_fingerprint(warehouse, roots)
    suspects = comparison.find_unequal_buckets()
    certain = (
        set(suspects) if suspects and get_write_fingerprint(warehouse, roots) == before else set()
    )
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for _ in range(_MAX_PASSES):
        if certain >= suspects.keys() or not _wait_for_inserts(streams, comparison, deadline):
            break
        earlier, suspects = suspects, comparison.find_unequal_buckets(suspects.keys())
        certain = {bucket for bucket, gap in suspects.items() if earlier[bucket] == gap}
    tally = comparison.count_differences(certain) if certain else DifferenceCounts()
    return Verdict(comparison, certain if tally.rows else set(), tally, certain < suspects.keys())


def _wait_for_inserts(streams: Streams, comparison: BucketComparison, deadline: float) -> bool:
    """Wait for the inserts that are running now, though not for those that start later."""
    roots = streams.find_roots([comparison.sides.table.relation])
    running = list_running_inserts(streams.warehouse, roots)
    while running and time.monotonic() < deadline:
        time.sleep(0.02)
        running &= list_running_inserts(streams.warehouse, roots)
    return not running and time.monotonic() < deadline
