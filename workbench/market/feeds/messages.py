"""From Coinbase's messages to rows of the raw table, many at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from workbench.errors import WorkbenchError
from workbench.ingest.json_reader import decode_json, read_typed_lines
from workbench.market.feeds.fields import COUNT, DECIMAL, PRODUCT, SIDE, TIME

_QUOTES = ("best_bid", "best_bid_size", "best_ask", "best_ask_size")
_DAILY = ("open_24h", "high_24h", "low_24h", "volume_24h", "volume_30d")
REQUIRED = {
    "product_id": PRODUCT,
    "trade_id": COUNT,
    "time": TIME,
    "price": DECIMAL,
    "last_size": DECIMAL,
    "side": SIDE,
}
_COLUMNS = REQUIRED | {"sequence": COUNT} | dict.fromkeys(_QUOTES + _DAILY, DECIMAL)
TRADES = pa.schema({name: kind.type for name, kind in _COLUMNS.items()})
FIELDS = ("type", "size", *_COLUMNS)

_MATCH_TYPES = pa.array(["match", "last_match"])
_WIRE_SCHEMA = pa.schema(
    {name: COUNT.type if _COLUMNS.get(name) is COUNT else pa.string() for name in FIELDS}
)
# The minute layer sums price² × size with 22 digits before the point.
_MAX_SQUARE = 1e20


@dataclass
class ParsedMessages:
    trades: pa.Table
    skipped: int  # valid messages that are not trades
    problems: dict[int, str]  # what is wrong with each of the others, by position


def parse_lines(lines: Sequence[str], side: str | None = "maker") -> ParsedMessages:
    """One JSON message in each of `lines`. Positions are their indexes."""
    table = read_typed_lines(lines, _WIRE_SCHEMA)
    if table is not None and not (parsed := parse_table(table, side)).problems:
        return parsed
    messages = ((index, decode_json(line)) for index, line in enumerate(lines) if line.strip())
    return parse_objects(messages, side)


def parse_objects(
    messages: Iterable[tuple[int, Any]], side: str | None = "maker"
) -> ParsedMessages:
    """Decoded messages with their positions. An exception stands for one that did not decode."""
    indexes, rows, problems = [], [], {}
    for index, message in messages:
        if isinstance(message, dict):
            indexes.append(index)
            rows.append({name.strip().lower(): value for name, value in message.items()})
        else:
            problems[index] = str(message) if isinstance(message, Exception) else "not a message"
    columns = {
        name: pa.array([_encode_field(row.get(name)) for row in rows], "string") for name in FIELDS
    }
    parsed = parse_table(pa.table(columns), side)
    parsed.problems = problems | {indexes[row]: text for row, text in parsed.problems.items()}
    return parsed


def parse_table(messages: pa.Table, side: str | None = "maker") -> ParsedMessages:
    """A table with a column of text for each of FIELDS. Positions are its rows.

    `side` says whose side a message with `size` and no `type` gives. None refuses one.
    """
    texts = {name: messages[name].combine_chunks() for name in FIELDS}
    is_ticker, is_match, is_garbled = _classify_messages(texts)
    texts["last_size"] = pc.if_else(is_match, texts["size"], texts["last_size"])
    is_untyped_match = pc.and_(is_match, texts["type"].is_null())
    if side is None and pc.any(is_untyped_match).as_py():
        raise WorkbenchError(
            "The recording has `size` and no `type`, so `side` may be the maker's or the taker's. "
            "Pass --side maker, as for Coinbase's matches and REST trades, or --side taker, as "
            "for the aggressor's side. Nothing was loaded."
        )
    gives_maker = pc.and_not(is_match, is_untyped_match) if side == "taker" else is_match
    is_relevant = pc.or_(is_ticker, is_match)
    indexes = pc.indices_nonzero(is_relevant)

    values = {}
    errors: dict[int, str] = {}
    for name, kind in _COLUMNS.items():
        values[name], found = kind.convert_texts(texts[name].filter(is_relevant))
        errors |= {row: f"{name} {text}" for row, text in found.items()}
    is_match = is_match.filter(is_relevant)
    # A match gives the maker's side, and a ticker the taker's.
    opposite = pc.if_else(pc.equal(values["side"], "buy"), "sell", "buy")
    values["side"] = pc.if_else(gives_maker.filter(is_relevant), opposite, values["side"])

    is_trade = _is_trade(values, is_match)
    for text, is_invalid in _find_invalid_values(values).items():
        errors = dict.fromkeys(_list_true_indexes(pc.and_(is_trade, is_invalid)), text) | errors
    is_valid = pc.invert(pc.is_in(pa.arange(0, len(indexes)), pa.array(list(errors), "int64")))
    trades = pa.table(values, schema=TRADES).filter(pc.and_(is_trade, is_valid))
    problems = {indexes[row].as_py(): text for row, text in errors.items()}
    problems |= dict.fromkeys(_list_true_indexes(is_garbled), "no type such as ticker or match")
    return ParsedMessages(trades, len(messages) - len(trades) - len(problems), problems)


def _classify_messages(texts: dict[str, pa.Array]) -> tuple[pa.Array, pa.Array, pa.Array]:
    """Which are tickers, matches, or garbled. Without a type, the name of the size decides."""
    given = pc.ascii_lower(pc.ascii_trim_whitespace(texts["type"]))
    sized = (texts["last_size"].is_valid(), texts["size"].is_valid())
    kind = pc.coalesce(given, pc.case_when(pc.make_struct(*sized), "ticker", "match"))
    garbled = pc.invert(pc.match_substring_regex(kind, r"^[\w -]+$")).fill_null(True)
    return pc.equal(kind, "ticker").fill_null(False), pc.is_in(kind, _MATCH_TYPES), garbled


def _is_trade(values: dict[str, pa.Array], is_match: pa.Array) -> pa.Array:
    """In the feed's early years, the first ticker gave a price and no trade."""
    has_size = pc.not_equal(values["last_size"], pa.scalar(0, DECIMAL.type))
    return pc.coalesce(has_size, is_match)


def _find_invalid_values(values: dict[str, pa.Array]) -> dict[str, pa.Array]:
    price, size = values["price"].cast("float64"), values["last_size"].cast("float64")
    square = reduce(pc.multiply, (price, price, size))
    return {f"no {name}": values[name].is_null() for name in REQUIRED} | {
        "trade_id is negative": pc.less(values["trade_id"], 0),
        "sequence is negative": pc.less(values["sequence"], 0),
        "price is zero": pc.equal(price, 0),
        f"price² × size is over {_MAX_SQUARE:g}": pc.greater(square, _MAX_SQUARE),
    }


def _list_true_indexes(mask: pa.Array) -> list[int]:
    return pc.indices_nonzero(mask).to_pylist()


def _encode_field(value: Any) -> bytes | None:
    if value is None or value == "":
        return None
    text = value if isinstance(value, str) else type(value).__name__
    return text.encode(errors="replace")  # JSON can spell half of a surrogate pair
