"""A feed that runs in the background: one thread receives, one writes, and one reports."""

import asyncio
import atexit
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from tenacity import Retrying, retry_if_exception, wait_exponential

from workbench.clickhouse import Warehouse
from workbench.displayable import BackgroundJob, Displayable
from workbench.errors import WorkbenchError
from workbench.market.feeds.store import BATCH_ROWS, TradeStore, find_raw_table, is_denied
from workbench.progress import report_progress
from workbench.sql.text import Relation
from workbench.streaming import feed_status
from workbench.streaming.feed_status import FeedStatus

if TYPE_CHECKING:
    from workbench.api import Workbench

Producer = Callable[["Feed"], Coroutine[Any, Any, None]]
_WRITE_INTERVAL_SECONDS = 0.2
_MAX_BUFFERED_ROWS = 1_000_000
_MAX_ATTEMPTS_AFTER_STOP = 5
_running: dict[str, Feed] = {}


class Feed(BackgroundJob):
    """A running feed. `loaded`, `duplicates`, `skipped` and `missing` count as it goes."""

    _view = "feeds"

    def __init__(self, store: TradeStore, name: str, produce: Producer) -> None:
        self.store, self.name = store, name
        self.state = "running"
        self.missing = 0
        self.error: str | None = None
        self._id = uuid.uuid4().hex
        self._buffer: deque[pa.Table] = deque()
        self._received = 0
        self._write_error: str | None = None
        self._lag: float | None = None
        self._samples = deque([(time.monotonic(), 0)], maxlen=6)
        self._stopping, self._drained, self._written, self._ended = (
            threading.Event() for _ in range(4)
        )
        feed_status.is_stop_requested(store.warehouse, self._id)  # fails now without its grant
        for other in list(_running.values()):  # a cell that is run again replaces its feed
            if other.name == name and other.store.warehouse is store.warehouse:
                other._stop_quietly()
        self._publish_status(running=True)
        _running[self._id] = self
        for work in (lambda: self._run_producer(produce), self._run_writer, self._run_reporter):
            threading.Thread(target=work, name="workbench-feed", daemon=True).start()

    @property
    def loaded(self) -> int:
        return self.store.counts.loaded

    @property
    def duplicates(self) -> int:
        return self.store.counts.duplicates

    @property
    def skipped(self) -> int:
        return self.store.counts.skipped

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def stop(self) -> Feed:
        """Stop receiving, and return once all that was received is stored."""
        self._stopping.set()
        return self.wait()

    def wait(self) -> Feed:
        """Return when the feed has ended. Raises if it ended in failure."""
        while not self._ended.wait(0.2):
            report_progress(repr(self))
        if self.error:
            raise WorkbenchError(f"{self.name} failed after {self.loaded:,} trades: {self.error}")
        return self

    def status(self) -> FeedStatus:
        since, loaded = self._samples[0]
        rate = (self.loaded - loaded) / max(time.monotonic() - since, 1)
        state = self._write_error or self.state
        if self._written.is_set():
            state, rate = f"failed ({self.error})" if self.error else "stopped", 0
        counts = (self.loaded, self.duplicates, self.skipped)
        name = f"{self.name} into {self.store.counts.target}"
        return FeedStatus(self._id, name, state, *counts, rate, self._lag, self.missing)

    def enqueue_trades(self, trades: pa.Table) -> None:
        """For the producer, which should first await `wait_for_capacity`."""
        if len(trades):
            self._received += len(trades)
            self._buffer.append(trades)

    async def wait_for_capacity(self) -> None:
        while self._count_unwritten() > _MAX_BUFFERED_ROWS:
            await asyncio.sleep(0.1)

    def _count_unwritten(self) -> int:
        return self._received - self.loaded - self.duplicates

    def _stop_quietly(self) -> None:
        with suppress(WorkbenchError):
            self.stop()

    def _run_producer(self, produce: Producer) -> None:
        async def until_stopped() -> None:
            producing = asyncio.create_task(produce(self))
            while not (producing.done() or self._stopping.is_set()):
                await asyncio.sleep(0.05)
            producing.cancel()
            with suppress(asyncio.CancelledError):
                await producing

        try:
            asyncio.run(until_stopped())
        except Exception as error:  # a thread has no caller: `wait` and `stop` raise it
            self.error = str(error) or repr(error)
        finally:
            self._drained.set()

    def _run_writer(self) -> None:
        try:
            while not self._drained.is_set() or self._buffer:
                due = time.monotonic() + _WRITE_INTERVAL_SECONDS
                batch, rows = [], 0
                while self._buffer and rows < BATCH_ROWS:
                    batch.append(self._buffer.popleft())
                    rows += len(batch[-1])
                if batch:
                    self._write_with_retry(pa.concat_tables(batch))
                self._drained.wait(due - time.monotonic())
        except Exception as error:  # as above
            self.error = f"{self._count_unwritten():,} trades could not be stored. {error}"
            self._stopping.set()
        finally:
            self._written.set()

    def _write_with_retry(self, trades: pa.Table) -> None:
        """Try for as long as the feed runs, and a few more times once it has been stopped."""
        attempts_left = _MAX_ATTEMPTS_AFTER_STOP

        def should_retry(error: BaseException) -> bool:
            nonlocal attempts_left
            attempts_left -= self._drained.is_set()
            self._write_error = f"cannot write ({error})"
            return isinstance(error, WorkbenchError) and attempts_left > 0 and not is_denied(error)

        retrying = Retrying(retry=retry_if_exception(should_retry), wait=wait_exponential(0.2, 2))
        retrying(self.store.write_trades, trades)
        self._write_error = None
        self._lag = max(time.time() - pc.max(trades["time"]).value / 1e6, 0)

    def _run_reporter(self) -> None:
        try:
            while not self._written.wait(1):
                self._samples.append((time.monotonic(), self.loaded))
                with suppress(WorkbenchError):
                    self._publish_status(running=True)
                    if feed_status.is_stop_requested(self.store.warehouse, self._id):
                        self._stopping.set()
            with suppress(WorkbenchError):
                self._publish_status(running=False)
        finally:
            self._written.wait()
            del _running[self._id]
            self._ended.set()

    def _publish_status(self, running: bool) -> None:
        feed_status.publish_status(
            self.store.warehouse, self.store.relation, self.status(), running
        )


class Stopped(Displayable, list[FeedStatus]):
    _view = "feeds"


def list_running_feeds(root: Path) -> list[Feed]:
    """This process's feeds into a project."""
    return [feed for feed in list(_running.values()) if feed.store.root == root]


def stop(wb: Workbench, everywhere: bool = False) -> Stopped:
    """Stop the project's feeds. On a server, other processes' feeds stop only if `everywhere`."""
    feeds, errors = list_running_feeds(wb.project.root), []
    for feed in feeds:
        feed._stopping.set()
    for feed in feeds:
        try:
            feed.wait()
        except WorkbenchError as error:
            errors.append(str(error))
    stopped = Stopped(feed.status() for feed in feeds)
    if everywhere or wb.project.target.is_embedded:
        stopped += _stop_others(wb.warehouse, find_raw_table(wb))
    if errors:
        raise WorkbenchError("\n".join([*errors, repr(stopped)]))
    return stopped


def _stop_others(warehouse: Warehouse, table: Relation) -> list[FeedStatus]:
    others = {status.feed_id: status for status in feed_status.list_feed_statuses(warehouse, table)}
    for feed_id in others:
        feed_status.request_stop(warehouse, table, feed_id)
    while any(
        status.feed_id in others for status in feed_status.list_feed_statuses(warehouse, table)
    ):
        report_progress("Waiting for feeds to store what they hold")
        time.sleep(0.2)
    return feed_status.list_last_statuses(warehouse, others)


@atexit.register
def _flush_feeds() -> None:
    for feed in list(_running.values()):
        feed._stop_quietly()
