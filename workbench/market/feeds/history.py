"""Past trades, from Coinbase's REST interface."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import pyarrow.compute as pc
import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt
from yarl import URL

from workbench.clickhouse.connection import is_loopback
from workbench.errors import WorkbenchError
from workbench.ingest.json_reader import DECODER
from workbench.market.feeds.fields import parse_product_ids
from workbench.market.feeds.messages import ParsedMessages, parse_objects
from workbench.market.feeds.store import Counts, TradeStore
from workbench.progress import report_progress
from workbench.times import Time, from_micros, parse_duration, parse_micros

if TYPE_CHECKING:
    from workbench.api import Workbench

REST_URL = "https://api.exchange.coinbase.com"
_PAGE_SIZE = 1000
_SECONDS_BETWEEN_REQUESTS = 0.125  # Coinbase allows ten a second
_MAX_ATTEMPTS = 6


class _UnavailableError(WorkbenchError):
    """A transient failure."""


def parse_url(text: str, schemes: tuple[str, str]) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in schemes and url.host:
            return url
    raise WorkbenchError(f"The URL must start with {' or '.join(f'{s}://' for s in schemes)}.")


def uses_proxy(url: URL) -> bool:
    return not is_loopback(url.host or "")


def compute_backoff(failures: int) -> float:
    """Seconds to wait, with jitter so that feeds do not all reconnect at once."""
    return min(0.25 * 2 ** min(failures, 8), 30) * random.uniform(0.7, 1)


class HistoryClient(requests.Session):
    def __init__(self, url: URL) -> None:
        super().__init__()
        self.trust_env, self._url = uses_proxy(url), url
        self._next_request, self._failures = 0.0, 0

    @property
    def delay_seconds(self) -> float:
        """Seconds to wait before asking for a page."""
        return max(self._next_request - time.monotonic(), 0)

    def fetch_page(self, product: str, below: int | None = None) -> ParsedMessages:
        """A product's newest trades, or the newest with ids below `below`."""
        self._delay_next_request(_SECONDS_BETWEEN_REQUESTS)
        try:
            page = self._request_page(product, below)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            self._delay_next_request(compute_backoff(self._failures))
            self._failures += 1
            response = getattr(error, "response", None)
            reason = type(error).__name__ if response is None else f"HTTP {response.status_code}"
            raise _UnavailableError(
                f"Cannot fetch {product} trades from {self._url.host} ({reason}). "
                "What was fetched is stored, and trying again is safe."
            ) from None
        self._failures = 0
        return page

    def fetch_pages(self, product: str, since: datetime) -> Iterator[ParsedMessages]:
        """From the newest page to the one that reaches before `since`."""
        below = None
        while True:
            yield (page := self._fetch_page_with_retry(product, below))
            lowest = pc.min(page.trades["trade_id"]).as_py() or 0
            if lowest <= 1 or pc.min(page.trades["time"]).as_py() < since:
                return
            if below is not None and lowest >= below:
                raise WorkbenchError(f"{self._url.host} repeats a page of {product} trades.")
            below = lowest

    @retry(
        retry=retry_if_exception_type(_UnavailableError),
        stop=stop_after_attempt(_MAX_ATTEMPTS),
        reraise=True,
    )
    def _fetch_page_with_retry(self, product: str, below: int | None) -> ParsedMessages:
        time.sleep(self.delay_seconds)  # the rate limit, backoff and Retry-After
        return self.fetch_page(product, below)

    def _request_page(self, product: str, below: int | None) -> ParsedMessages:
        url = self._url / "products" / product / "trades"
        response = self.get(str(url), params={"limit": _PAGE_SIZE, "after": below}, timeout=10)
        if response.status_code == 404:
            raise WorkbenchError(f"{url.host} has no product {product}.")
        if (seconds := response.headers.get("Retry-After", "")).isdecimal():
            self._delay_next_request(min(int(seconds), 60))
        response.raise_for_status()
        match = {"type": "match", "product_id": product}  # `side` is the maker's here too
        trades = DECODER.decode(response.content.decode())
        return parse_objects(enumerate(trade | match for trade in trades))

    def _delay_next_request(self, seconds: float) -> None:
        self._next_request = max(self._next_request, time.monotonic() + seconds)


def backfill(
    wb: Workbench, products: str | Sequence[str], since: Time, url: str = REST_URL
) -> Counts:
    """Fetch and store every trade since a time, or since so long ago: `"2h"`."""
    names, address = parse_product_ids(products), parse_url(url, ("http", "https"))
    try:
        start = datetime.now(UTC) - parse_duration(str(since), "since")
    except WorkbenchError, OverflowError:
        start = from_micros(parse_micros(since, "since"))
    store = TradeStore(wb)
    with HistoryClient(address) as history:
        for product in names:
            for page in history.fetch_pages(product, start):
                store.write_trades(page.trades.filter(pc.field("time") >= start))
                store.counts.skipped += page.skipped + len(page.problems)
                report_progress(f"Fetching {product}, back to {pc.min(page.trades['time'])}")
    return store.counts
