"""The reader alone, with no warehouse."""

import csv
import gzip
import io
import json
import os
import random
from decimal import Decimal

import pandas as pd
import pytest

from tests.market.exchange import make_match, ticker
from tests.market.layers import trades_of
from workbench import WorkbenchError
from workbench.ingest import json_reader
from workbench.market.feeds.recordings import Recording

TICKERS = [
    ticker("BTC-USD", 900_701_309, "2025-11-13T07:20:11.615272Z", "103472.28", "0.00068754"),
    ticker("SHIB-USD", 5, "2025-11-14T19:00:00.000000Z", "0.00000001", "1234567890.29", "sell"),
    ticker("BTC-USD", 900_701_310, "2025-11-14T19:00:01.500000Z", "0.29", "3"),
]


def as_lines(messages=TICKERS):
    return "".join(json.dumps(message) + "\n" for message in messages)


def as_csv(messages=TICKERS, separator=",", change=lambda cell: cell):
    text = io.StringIO()
    names = list(dict.fromkeys(name for message in messages for name in message))
    rows = [[change(str(message.get(name, ""))) for name in names] for message in messages]
    csv.writer(text, delimiter=separator).writerows([names, *rows])
    return text.getvalue()


def map_tickers(**changes):
    return [
        message | {name: change(message[name]) for name, change in changes.items()}
        for message in TICKERS
    ]


def read_recording(directory, content, name="recording", skip_bad=False, **options):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    recording = Recording(path, skip_bad, **options)
    columns = ["product_id", "trade_id", "time", "price", "last_size", "side"]
    rows = [row for part in recording for row in part.select(columns).to_pylist()]
    return sorted(tuple(row.values()) for row in rows), recording


SPELLINGS = {
    "lines": as_lines(),
    "windows": "\ufeff" + as_lines().replace("\n", "\r\n\r\n"),
    "CR line ends": as_lines().replace("\n", "\r"),
    "csv with CR line ends": as_csv().replace("\r\n", "\r"),
    "matches": as_lines(map(make_match, TICKERS)),
    "array": json.dumps(TICKERS),
    "indented array": json.dumps(TICKERS, indent=2),
    "indented objects": "\n".join(json.dumps(message, indent=2) for message in TICKERS),
    "bare numbers": as_lines().replace('"0.29"', "0.29").replace('"0.00000001"', "1e-08"),
    "quoted ids": as_lines(map_tickers(trade_id=str)),
    "grouped ids": as_lines(map_tickers(trade_id="{:,}".format)),
    "padded zeros": as_lines(map_tickers(price=lambda price: price + "0" * 30)),
    "letter case": as_lines(map_tickers(product_id=str.lower, side=str.upper, type=str.upper)),
    "nanoseconds": as_lines(map_tickers(time=lambda time: time.replace("Z", "000+00:00"))),
    "epoch": as_lines().replace('"2025-11-13T07:20:11.615272Z"', "1763018411615272"),
    "other zone": as_lines().replace("07:20:11.615272Z", "12:50:11.615272+05:30"),
    "csv": as_csv(),
    "csv of both channels": as_csv([*TICKERS[:1], *map(make_match, TICKERS[1:])]),
    "csv with no type": as_csv().replace("type,", "").replace("ticker,", ""),
    "csv with a title": "Trades, November\n\n" + as_csv().upper() + "\n,,,\n",
    "two csv files joined": as_csv(TICKERS[:1]) + as_csv(TICKERS[1:]),
    "decimal commas": as_csv(TICKERS, ";", lambda c: c if ":" in c else c.replace(".", ",")),
    "day first": as_csv(map_tickers(time=lambda time: f"{time[8:10]}/11/2025 {time[11:-1]}")),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("packed", [False, True])
def test_every_spelling_gives_the_same_trades(tmp_path, spelling, packed):
    content = SPELLINGS[spelling].encode()
    arguments = (gzip.compress(content), "recording.gz") if packed else (content,)
    assert read_recording(tmp_path, *arguments)[0] == trades_of(TICKERS)


@pytest.mark.parametrize("write", [as_csv, lambda rows: json.dumps(rows, ensure_ascii=False)])
def test_text_in_other_encodings(tmp_path, write):
    text = write([message | {"note": "Börse €"} for message in TICKERS])
    assert read_recording(tmp_path, text.encode("cp1252"))[0] == trades_of(TICKERS)
    assert read_recording(tmp_path, text.encode("utf-16"), encoding="utf-16")[0] == trades_of(
        TICKERS
    )


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
@pytest.mark.parametrize("number", [str, float, Decimal])
def test_columnar_files(tmp_path, method, number):
    frame = pd.DataFrame(map_tickers(price=number, last_size=number, time=pd.Timestamp))
    getattr(frame, method)(content := io.BytesIO())
    assert read_recording(tmp_path, content.getvalue())[0] == trades_of(TICKERS)
    getattr(frame.assign(side=["buy", "long", "buy"]), method)(content := io.BytesIO())
    with pytest.raises(WorkbenchError, match="Row 2 of recording: side 'long'"):
        read_recording(tmp_path, content.getvalue())


@pytest.mark.parametrize("write", [as_csv, as_lines])
@pytest.mark.parametrize(("side", "convert"), [("taker", dict), ("maker", make_match)])
def test_a_size_with_no_type_needs_to_be_told_whose_side_it_is(tmp_path, write, side, convert):
    messages = [{k: v for k, v in convert(m).items() if k != "type"} for m in TICKERS]
    content = write(messages).replace("last_size", "size")
    with pytest.raises(WorkbenchError, match=r"--side maker.*--side taker"):
        read_recording(tmp_path, content, skip_bad=True)
    assert read_recording(tmp_path, content, side=side)[0] == trades_of(TICKERS)


def test_a_sheet_of_a_workbook(tmp_path):
    with pd.ExcelWriter(content := io.BytesIO(), engine="openpyxl") as writer:
        for name, messages in (("first", TICKERS[:1]), ("all", TICKERS)):
            pd.DataFrame(messages).to_excel(writer, sheet_name=name, index=False)
    assert read_recording(tmp_path, content.getvalue(), sheet="all")[0] == trades_of(TICKERS)


def test_messages_that_are_not_trades_are_skipped(tmp_path):
    others = [
        {"type": "subscriptions", "channels": [{"name": "ticker"}]},
        {"type": "ticker", "sequence": 1, "product_id": "BTC-USD", "price": "4388.01000000"},
        {"type": "received", "product_id": "BTC-USD", "size": "1", "price": "2", "side": "buy"},
        {"type": "something new", "price": {"nested": []}},
    ]
    trades, recording = read_recording(tmp_path, as_lines(others + TICKERS))
    assert (trades, recording.skipped) == (trades_of(TICKERS), 4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"price": "abc"}, "price 'abc' is not a number"),
        ({"price": "NaN"}, "price 'NaN'"),
        ({"price": "-1"}, "price '-1'"),
        ({"price": "0"}, "price is zero"),
        ({"price": None}, "no price"),
        ({"price": "1e30"}, "outside"),
        ({"price": "340282366920938463463.374607431768211457"}, "outside"),
        ({"price": "1000000000000"}, "price² × size"),
        ({"last_size": "1.0000000000000000001"}, "more than 18 decimals"),
        ({"trade_id": -1}, "trade_id '-1'"),
        ({"trade_id": "9.00701E+08"}, "trade_id '9.00701E"),
        ({"time": "2025-13-01T00:00:00Z"}, "is not a time"),
        ({"time": "1970-01-01T00:00:00Z"}, "outside the years"),
        ({"type": "ticker."}, "no type"),
        ({"trade_id": "82.000"}, "trade_id '82.000'"),
        ({"side": "long"}, "not buy or sell"),
        ({"product_id": "x'); drop table t"}, "not a product"),
        ({"type": None, "last_size": None}, "no type"),
    ],
)
def test_a_wrong_value_is_named_with_its_line(tmp_path, change, cause):
    content = as_lines([TICKERS[0], TICKERS[1] | change, TICKERS[2]])
    with pytest.raises(WorkbenchError, match=f"Line 2 of recording: .*{cause}"):
        read_recording(tmp_path, content)
    trades, recording = read_recording(tmp_path, content, skip_bad=True)
    assert (trades, recording.invalid_count, recording.skipped) == (trades_of(TICKERS[::2]), 1, 0)


@pytest.mark.parametrize(
    ("content", "message", "kept"),
    [
        (as_lines()[:-9], "Line 3 .* not whole JSON", 2),
        ("cut off}\n" + as_lines(), "Line 1 .* not whole JSON", 3),
        (as_lines() + "null\n", "Line 4 .* not a message", 3),
        (as_lines() + '{"a":' + "[" * 100_000, "Line 4 .*nested too deeply", 3),
        (json.dumps(TICKERS)[:-9], "Message 3 .* not whole JSON", 2),
        (json.dumps(TICKERS)[:-1], "Message 4 .* ends before the array", 3),
        (json.dumps(TICKERS).replace('"SHIB-USD"', "?"), "Message 2 ", 2),
        (as_csv().replace("\n", "\n,,,$" + "," * 13 + "\n", 1), "Line 2 .* no type", 3),
        (as_csv()[:-30], "Line 4 .* fields where the header has 17", 2),
        (as_csv(map_tickers(time=lambda _: "01/02/2025 10:00")), "Line 2 .* one meaning", 0),
        (gzip.compress(as_lines().encode())[:-6], "cut off", 3),
    ],
    ids=range(11),
)
def test_damage_is_named_and_can_be_skipped(tmp_path, content, message, kept):
    with pytest.raises(WorkbenchError, match=message):
        read_recording(tmp_path, content)
    assert len(read_recording(tmp_path, content, skip_bad=True)[0]) == kept


def test_a_100_megabyte_line(tmp_path):
    content = as_lines(TICKERS[:1]) + '{"a":"' + "x" * 100_000_000 + '"}\n' + as_lines(TICKERS[1:])
    with pytest.raises(WorkbenchError, match=r"Line 2 .* longer than 16 MiB"):
        read_recording(tmp_path, content)
    assert read_recording(tmp_path, content, skip_bad=True)[0] == trades_of(TICKERS)
    (tmp_path / "recording").unlink()


@pytest.mark.parametrize("spelling", ["lines", "windows", "array", "indented array"])
def test_block_edges_fall_anywhere(tmp_path, monkeypatch, spelling):
    monkeypatch.setattr(json_reader, "MAX_LINE", 700)
    for size in (20, 97, 256, 411):
        monkeypatch.setattr(json_reader, "BLOCK_LENGTH", size)
        assert read_recording(tmp_path, SPELLINGS[spelling])[0] == trades_of(TICKERS)


def test_files_that_are_not_recordings(tmp_path):
    with pytest.raises(WorkbenchError, match="header that names product_id"):
        read_recording(tmp_path, "symbol,id,price\nBTCUSDT,1,2\n")
    for path, message in ((tmp_path, "Cannot read"), (tmp_path / "absent", "No file named")):
        with pytest.raises(WorkbenchError, match=message):
            list(Recording(path))


def test_fuzzing_raises_only_our_own_errors(tmp_path):
    chance = random.Random(0)
    pieces = [b"", b"\n", b'"', b",", b"{", b"[", b"]", b"\xff", b"\0", b"e999", b"-", b"9" * 50]
    pieces += [b"null", b"\\ud800", b"\r", b";", b".", b" ", "٣".encode(), b"/", b"_"]
    originals = [text.encode() for text in SPELLINGS.values()]
    for _ in range(int(os.environ.get("WORKBENCH_FUZZ_ROUNDS", 400))):
        content = bytearray(chance.choice(originals))
        if packed := chance.random() < 0.1:
            content = bytearray(gzip.compress(content, mtime=0))
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(content) + 1)
            content[at : at + chance.choice([0, 0, 1, 5, 300])] = chance.choice(pieces)
        try:
            trades, _ = read_recording(
                tmp_path, bytes(content), "f.gz" if packed else "f", chance.random() < 0.7
            )
        except WorkbenchError:
            continue
        assert all(None not in trade and min(trade[3:5]) > Decimal(0) for trade in trades)
