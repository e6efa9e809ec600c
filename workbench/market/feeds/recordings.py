"""Replaying a recording of the feed."""

import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from workbench.errors import WorkbenchError, make_not_found_error
from workbench.ingest.files import UTF8, TruncatedFileError, open_file
from workbench.ingest.json_reader import read_array_values, read_line_blocks
from workbench.ingest.sources import FeatherSource, ParquetSource
from workbench.market.feeds.messages import TRADES, ParsedMessages, parse_lines, parse_objects
from workbench.market.feeds.store import BATCH_ROWS, Counts, TradeStore
from workbench.market.feeds.tabular_recordings import read_columnar, read_csv
from workbench.progress import report_progress

if TYPE_CHECKING:
    from workbench.api import Workbench

_MESSAGES_PER_BATCH = 20_000
_JSON_LINE = re.compile(r"^\s*\{|\A\Z", re.MULTILINE)


class Recording:
    """A file's trades, a part at a time. `skipped` and `broken` count the other messages."""

    def __init__(
        self,
        path: str | Path,
        skip_bad: bool = False,
        side: str | None = None,
        encoding: str = UTF8,
        sheet: str | None = None,
    ) -> None:
        if side not in (None, "maker", "taker"):
            raise make_not_found_error("side", str(side), ("maker", "taker"))
        # Each field that is stored is validated, so an undecodable byte matters only in those.
        self._file = open_file(path, encoding, errors="replace", sheet=sheet)
        self._skip_bad, self._side = skip_bad, side
        self.skipped = self.invalid_count = 0
        self.first_problem = ""

    def __iter__(self) -> Iterator[pa.Table]:
        name, trade_count = self._file.name, 0
        try:
            unit, parts = self._open_reader()
            for part in parts:
                if part.problems:
                    position, text = min(part.problems.items())
                    self._record_problem(f"{unit} {position} of {name}: {text}", len(part.problems))
                self.skipped += part.skipped
                trade_count += len(part.trades)
                report_progress(f"Reading {name}: {trade_count:,} trades")
                yield part.trades
        except TruncatedFileError as error:
            self._record_problem(str(error), 1)

    def _open_reader(self) -> tuple[str, Iterator[ParsedMessages]]:
        """What a position counts, and the parts."""
        match self._file.detect_format():
            case "parquet":
                return "Row", read_columnar(ParquetSource(self._file.path), self._side)
            case "feather":
                return "Row", read_columnar(FeatherSource(self._file.path), self._side)
            case "json_array":
                return "Message", self._read_array()
            # A recording of JSON lines may start in the middle of a message.
            case "csv" if not _JSON_LINE.search(self._file.read_head()):
                return "Line", read_csv(self._file, self._side)
        return "Line", self._read_lines()

    def _read_lines(self) -> Iterator[ParsedMessages]:
        for first_line, lines in read_line_blocks(self._file):
            parsed = parse_lines(lines, self._side)
            parsed.problems = {first_line + index: text for index, text in parsed.problems.items()}
            yield parsed

    def _read_array(self) -> Iterator[ParsedMessages]:
        messages = (item[:2] for item in read_array_values(self._file))
        while True:
            batch: list[tuple[int, Any]] = []
            try:
                batch.extend(islice(messages, _MESSAGES_PER_BATCH))
            except TruncatedFileError:
                yield parse_objects(batch, self._side)
                raise
            if not batch:
                return
            yield parse_objects(batch, self._side)

    def _record_problem(self, problem: str, count: int) -> None:
        if not self._skip_bad:
            raise WorkbenchError(f"{problem}. Nothing was loaded. --skip-bad loads the rest.")
        self.first_problem = self.first_problem or problem
        self.invalid_count += count


def replay(
    wb: Workbench,
    path: str | Path,
    skip_bad: bool = False,
    *,
    side: str | None = None,
    encoding: str = UTF8,
    sheet: str | None = None,
) -> Counts:
    """Store the trades in a recording of `ticker` and `match` messages, each one once.

    `side` is `maker` or `taker`: whose side a message with `size` and no `type` gives.
    """
    recording = Recording(path, skip_bad, side, encoding, sheet)
    store = TradeStore(wb)
    for batch in _spool_trades(recording):
        store.write_trades(batch)
    store.counts.skipped = recording.skipped + recording.invalid_count
    if recording.invalid_count:
        store.counts.note = f"Broken: {recording.invalid_count:,}. {recording.first_problem}."
    return store.counts


def _spool_trades(recording: Recording) -> Iterator[pa.Table]:
    """Spool to disk, so that nothing is stored before the whole file has been validated."""
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    try:
        with tempfile.TemporaryFile() as spool:
            total = 0
            with pa.ipc.new_stream(spool, TRADES, options=options) as writer:
                for trades in recording:
                    writer.write_table(trades)
                    total += len(trades)
            spool.seek(0)
            parts, done = [], 0
            for part in pa.ipc.open_stream(spool):
                parts.append(part)
                done += len(part)
                if sum(map(len, parts)) >= BATCH_ROWS or done == total:
                    report_progress("Storing trades", done, total)
                    yield pa.Table.from_batches(parts)
                    parts = []
    except OSError as error:
        raise WorkbenchError(
            f"Cannot keep the trades in {tempfile.gettempdir()} while they are checked: {error}. "
            "Nothing was loaded. Set TMPDIR to a directory with free space."
        ) from None
