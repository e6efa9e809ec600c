"""Coinbase's live feed: stays connected, and fills in what it misses."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import aiohttp
import pyarrow as pa
import pyarrow.compute as pc
from yarl import URL

from workbench.errors import WorkbenchError
from workbench.ingest.json_reader import DECODER
from workbench.market.feeds.fields import parse_product_ids
from workbench.market.feeds.gaps import Gap, GapTracker
from workbench.market.feeds.history import (
    REST_URL,
    HistoryClient,
    compute_backoff,
    parse_url,
    uses_proxy,
)
from workbench.market.feeds.messages import ParsedMessages, parse_lines
from workbench.market.feeds.runner import Feed
from workbench.market.feeds.store import TradeStore, is_denied
from workbench.times import parse_duration

if TYPE_CHECKING:
    from workbench.api import Workbench

FEED_URL = "wss://ws-feed.exchange.coinbase.com"
# Tickers carry quotes but may batch trades, matches may drop some, and heartbeats show which.
_CHANNELS = ["ticker", "matches", "heartbeat"]
_CONTROL_TYPES = ('"heartbeat"', '"subscriptions"', '"error"')
_PARSE_INTERVAL_SECONDS = 0.05
_SUBSCRIBE_TIMEOUT_SECONDS = 10


def live(
    wb: Workbench,
    products: str | Sequence[str],
    url: str = FEED_URL,
    *,
    rest_url: str | None = None,
    max_gap: str | timedelta = "1h",
    silence: str | timedelta = "10s",
) -> Feed:
    """Store Coinbase's trades as they happen, in the background.

    Missed trades up to `max_gap` old are fetched from `rest_url`, which is on the host of `url`
    unless that is Coinbase's own. After `silence` with no message, the feed reconnects.
    """
    names, address = parse_product_ids(products), parse_url(url, ("ws", "wss"))
    default_rest_url = (
        REST_URL if url == FEED_URL else str(address.origin()).replace("ws", "http", 1)
    )
    rest = parse_url(rest_url or default_rest_url, ("http", "https"))
    max_gap, silence_timeout = (
        parse_duration(max_gap, "max_gap"),
        parse_duration(silence, "silence"),
    )
    store = TradeStore(wb)
    gaps = {name: GapTracker(store, name, max_gap) for name in names}
    listener = _Listener(address, rest, gaps, max_gap, silence_timeout.total_seconds())
    feed = Feed(store, f"live {' '.join(names)}", listener.run_feed)
    try:
        listener.answered.wait(_SUBSCRIBE_TIMEOUT_SECONDS)
    except KeyboardInterrupt:
        feed.stop()
        raise
    return feed.wait() if listener.failed else feed


class _Listener:
    feed: Feed

    def __init__(
        self,
        url: URL,
        rest_url: URL,
        gaps: dict[str, GapTracker],
        max_gap: timedelta,
        silence: float,
    ) -> None:
        self.url, self.rest_url, self.gaps = url, rest_url, gaps
        self.max_gap, self.silence = max_gap, silence
        self.answered = threading.Event()
        self.failed = False
        self._subscribed = False
        self._failures = 0
        self._texts: list[str] = []
        self._newest: datetime | None = None  # the age of a gap goes by the exchange's clock

    async def run_feed(self, feed: Feed) -> None:
        self.feed, feed.state = feed, "connecting"
        self._count_missing()
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (self._reconnect_forever, self._parse_periodically, self._fill_gaps):
                    tasks.create_task(work())
        except* Exception as errors:
            self.failed = True
            raise errors.exceptions[0] from None
        finally:
            self._parse_pending()
            self.answered.set()

    async def _reconnect_forever(self) -> None:
        timeout = aiohttp.ClientTimeout(total=15)  # for the handshake
        async with aiohttp.ClientSession(
            trust_env=uses_proxy(self.url), timeout=timeout
        ) as session:
            while True:
                try:
                    reason = await self._receive_messages(session)
                except (aiohttp.ClientError, OSError) as error:
                    reason = getattr(error, "message", None) or str(error) or "it fell silent"
                self.feed.state = f"reconnecting ({reason})"
                self.answered.set()
                await asyncio.sleep(compute_backoff(self._failures))
                self._failures += 1

    async def _receive_messages(self, session: aiohttp.ClientSession) -> str:
        """Receive until the connection ends, and give the reason."""
        timeout = aiohttp.ClientWSTimeout(ws_close=1)
        async with session.ws_connect(self.url, timeout=timeout) as socket:
            subscription = {"product_ids": list(self.gaps), "channels": _CHANNELS}
            await socket.send_json({"type": "subscribe", **subscription})
            # Pings do not reset this timeout, as they would the socket's own.
            async with asyncio.timeout(self.silence) as silence:
                loop = asyncio.get_running_loop()
                async for message in socket:
                    if message.type is not aiohttp.WSMsgType.TEXT:
                        self.feed.store.counts.skipped += 1
                        continue
                    self._texts.append(message.data)
                    if len(self._texts) == 1:
                        silence.reschedule(loop.time() + self.silence + _PARSE_INTERVAL_SECONDS)
                    if any(kind in message.data for kind in _CONTROL_TYPES):
                        self._handle_control_message(message.data)
                    await self.feed.wait_for_capacity()
        return "the server closed the connection"

    def _handle_control_message(self, text: str) -> None:
        with suppress(ValueError, RecursionError):
            match DECODER.decode(text):
                case {"type": "subscriptions"}:
                    self._subscribed, self.feed.state = True, "running"
                    self.answered.set()
                case {"type": "heartbeat", "product_id": str(name), "last_trade_id": str(last)}:
                    self._failures = 0
                    if name in self.gaps and 0 < int(last) < 10**18:
                        self.gaps[name].record_existing(int(last))
                case {"type": "error", "message": "Failed to subscribe", **more}:
                    reason = more.get("reason", "no reason given")
                    if self._subscribed:
                        raise ConnectionError(reason)
                    raise WorkbenchError(f"{self.url.host} refused the subscription: {reason}")

    async def _parse_periodically(self) -> None:
        while True:
            await asyncio.sleep(_PARSE_INTERVAL_SECONDS)
            self._parse_pending()

    def _parse_pending(self) -> None:
        texts, self._texts = self._texts, []
        if texts:
            self._enqueue_parsed(parse_lines([text.replace("\n", " ") + "\n" for text in texts]))

    def _enqueue_parsed(self, parsed: ParsedMessages) -> None:
        trades = parsed.trades
        self.feed.store.counts.skipped += parsed.skipped + len(parsed.problems)
        if len(trades):
            self._failures = 0
            newest = pc.max(trades["time"]).as_py()
            self._newest = max(self._newest or newest, newest)
            by_product = trades.group_by("product_id").aggregate([("trade_id", "list")])
            for name, ids in zip(*by_product.columns, strict=True):
                if gaps := self.gaps.get(name.as_py()):
                    gaps.record_received(ids.values.to_numpy())
        self.feed.enqueue_trades(trades)
        self._count_missing()

    def _count_missing(self) -> None:
        self.feed.missing = sum(gaps.missing_count for gaps in self.gaps.values())

    async def _fill_gaps(self) -> None:
        with HistoryClient(self.rest_url) as history:
            while True:
                await asyncio.sleep(_PARSE_INTERVAL_SECONDS)
                for name, gaps in self.gaps.items():
                    # After a failure the gap stays open, counted as missing, and is tried again.
                    try:
                        if gaps.origin and not gaps.is_origin_saved:
                            await asyncio.to_thread(gaps.save_origin)
                        if gap := gaps.find_due_gap():
                            await self.feed.wait_for_capacity()
                            await asyncio.sleep(history.delay_seconds)
                            page = await asyncio.to_thread(history.fetch_page, name, gap.last + 1)
                            self._fill_gap(gaps, gap, page.trades)
                    except WorkbenchError as error:
                        if is_denied(error):
                            raise

    def _fill_gap(self, gaps: GapTracker, requested: Gap, page: pa.Table) -> None:
        """Take from a page all that is missing, which may close more than the gap asked for."""
        now = datetime.now(UTC)
        oldest = min(self._newest or now, now) - self.max_gap
        missing = page.filter(gaps.mask_missing(page["trade_id"].to_numpy()))
        self._enqueue_parsed(ParsedMessages(missing.filter(pc.field("time") >= oldest), 0, {}))
        in_gap = missing.filter(pc.field("trade_id") >= requested.first)
        if not len(in_gap):
            gaps.postpone_gap(requested)
        elif pc.min(in_gap["time"]).as_py() < oldest:
            gaps.postpone_gap(requested, permanently=True)
