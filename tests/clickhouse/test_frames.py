import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support import wait_until
from workbench.clickhouse import QueryError, Warehouse, frames, memory_limit
from workbench.clickhouse.notes import add_notes, get_notes
from workbench.errors import WorkbenchError
from workbench.sql.text import quote_value

TOKYO = ZoneInfo("Asia/Tokyo")
LABELS = ["a, b", "it's = 1", "é"]


def integers(bits):
    half = 2 ** (bits - 1)
    return {
        f"Int{bits}": st.integers(-half, half - 1) | st.sampled_from([-half, half - 1]),
        f"UInt{bits}": st.integers(0, 2 * half - 1) | st.just(2 * half - 1),
    }


def decimals(precision, scale):
    whole = st.integers(1 - 10**precision, 10**precision - 1) | st.just(10**precision - 1)
    return {f"Decimal({precision}, {scale})": whole.map(lambda n: Decimal(f"{n}e-{scale}"))}


def timestamps(unit, low, high, zone=UTC):
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    ticks = st.integers(low * per_second, high * per_second)
    return ticks.map(lambda n: pd.Timestamp(n, unit=unit, tz=zone))


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
SCALARS = {
    **{
        name: values
        for bits in (8, 16, 32, 64, 128, 256)
        for name, values in integers(bits).items()
    },
    **decimals(9, 2),
    **decimals(18, 18),
    **decimals(38, 12),
    **decimals(76, 18),
    "Float32": st.integers(-(2**20), 2**20).map(lambda n: n / 64),
    "Float64": st.floats(allow_nan=False, allow_subnormal=False),
    "Bool": st.booleans(),
    "String": TEXT,
    "FixedString(4)": st.text("abc", max_size=4),
    "Date": st.dates(date(1970, 1, 1), date(2149, 6, 6)),
    "Date32": st.dates(date(1900, 1, 1), date(2299, 12, 31)),
    "DateTime": timestamps("s", 0, 2**32 - 1),
    "DateTime('Asia/Tokyo')": timestamps("s", 0, 2**32 - 1, TOKYO),
    "DateTime64(3)": timestamps("ms", 10**6, 9 * 10**9),
    "DateTime64(6, 'Europe/London')": timestamps("us", 10**6, 4 * 10**9, ZoneInfo("Europe/London")),
    "DateTime64(9, 'Asia/Tokyo')": timestamps("ns", 10**6, 9 * 10**9, TOKYO),
    "UUID": st.uuids(),
    "IPv4": st.ip_addresses(v=4),
    "IPv6": st.ip_addresses(v=6),
    "Enum8('a, b' = -3, 'it\\'s = 1' = 0, 'é' = 100)": st.sampled_from(LABELS),
    "Enum16('a, b' = -300, 'it\\'s = 1' = 7, 'é' = 30000)": st.sampled_from(LABELS),
}
DOCUMENTS = st.dictionaries(
    st.sampled_from("abc"),
    st.integers(0, 2**64 - 1)
    | st.text("xyz", max_size=3)
    | st.fixed_dictionaries({"n": st.booleans()}),
)


def nest_in_containers(name, values):
    """A type alone, and inside each kind of container."""
    maybe = st.none() | values
    return {
        name: values,
        f"Nullable({name})": maybe,
        f"Array(Array(Nullable({name})))": st.lists(st.lists(maybe, max_size=2), max_size=2),
        f"Map(String, {name})": st.dictionaries(TEXT, values, max_size=2),
        f"Tuple({name}, UInt8)": st.tuples(values, st.just(1)),
        f"Tuple(`a b` {name}, c UInt8)": st.fixed_dictionaries({"a b": values, "c": st.just(1)}),
    }


def to_json_value(value, kind):
    """A value in JSON, spelled so that ClickHouse reads it exactly."""
    if isinstance(value, dict):
        return {key: to_json_value(item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, kind) for item in value]
    if isinstance(value, pd.Timestamp):
        return value.tz_convert("UTC").isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value) if isinstance(value, date | UUID | IPv4Address | IPv6Address) else value


def to_comparable(value):
    """Equal only for the same value of the same kind, in the same zone."""
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(to_comparable, value))
    if pd.isna(value):
        return None
    if isinstance(value, date):
        moment = pd.Timestamp(value)
        return moment.isoformat(), str(moment.tz)
    kind = Decimal if isinstance(value, Decimal) else type(value)
    return kind, value


def round_trip(warehouse, types, rows):
    structure = ", ".join(f"c{n} {kind}" for n, kind in enumerate(types))
    lines = "\n".join(
        json.dumps(list(map(to_json_value, row, types, strict=True)), ensure_ascii=False)
        for row in rows
    )
    return warehouse.fetch_frame(
        f"select * from format(JSONCompactEachRow, {quote_value(structure)}, {quote_value(lines)})",
        settings={"precise_float_parsing": 1, "allow_suspicious_low_cardinality_types": 1},
    )


CASES = {name: nest_in_containers(name, values) for name, values in SCALARS.items()} | {
    "LowCardinality": {
        "LowCardinality(String)": TEXT,
        "LowCardinality(Nullable(String))": st.none() | TEXT,
        "LowCardinality(DateTime('Asia/Tokyo'))": SCALARS["DateTime('Asia/Tokyo')"],
        "Map(LowCardinality(String), Array(UUID))": st.dictionaries(TEXT, st.lists(st.uuids())),
    },
    "JSON": {"JSON": DOCUMENTS, "Array(JSON)": st.lists(DOCUMENTS, max_size=2)},
}


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=6, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
@given(data=st.data())
def test_random_values_come_back_as_they_went_in(warehouse, case, data):
    types = CASES[case]
    rows = data.draw(st.lists(st.tuples(*types.values()), min_size=4, max_size=8))
    frame = round_trip(warehouse, types, rows)
    for position, kind in enumerate(types):
        expected = [to_comparable(row[position]) for row in rows]
        assert list(map(to_comparable, frame.iloc[:, position].tolist())) == expected, kind


def test_an_empty_result_keeps_its_columns_and_types(warehouse):
    types = [kind for name in SCALARS for kind in (name, f"Nullable({name})", f"Array({name})")]
    types += ["Time", "Time64(9)"]
    columns = ", ".join(
        f"defaultValueOfTypeName({quote_value(kind)}) c{n}" for n, kind in enumerate(types)
    )
    full, empty = (warehouse.fetch_frame(f"select {columns} from numbers({n})") for n in (1, 0))
    assert (len(full), len(empty)) == (1, 0)
    pd.testing.assert_series_equal(empty.dtypes, full.dtypes)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("unhex('ff00fe')", b"\xff\x00\xfe"),
        ("MD5('a')", bytes.fromhex("0cc175b9c0f1b6a831c399e269772661")),
        ("map(1, 'a', 1, 'b')", [(1, "a"), (1, "b")]),
        ("[(1, 2), (3, 4)]::Ring", [(1.0, 2.0), (3.0, 4.0)]),
        (
            "[(1, toIPv4('1.2.3.4'))]::Nested(a UInt8, b IPv4)",
            [{"a": 1, "b": IPv4Address("1.2.3.4")}],
        ),
        ("toDateTime(60)::Variant(DateTime, String)", datetime(1970, 1, 1, 0, 1, tzinfo=UTC)),
        ("[1, 2]::Array(UInt8)::Dynamic", [1, 2]),
        ("'-100:00:00.5'::Time64(3)", -timedelta(hours=100, seconds=0.5)),
        ("['01:00:00'::Time]", [timedelta(hours=1)]),
        ("unhex('ff')::Dynamic", b"\xff"),
        ("map('a', unhex('ff'), 'b', 'é')::JSON", {"a": b"\xff", "b": "é"}),
        ("1.5::BFloat16", 1.5),
        ("interval 2 second", timedelta(seconds=2)),
        ("tuple()", ()),
        ("[]", []),
        ("null", None),
        ("toDateTime(0, 'Fixed/UTC+05:30:00')", datetime(1970, 1, 1, tzinfo=UTC)),
        ("sumState(toDecimal64('0.1', 1))", Decimal("0.1")),
        ("maxState(toDateTime(60, 'Asia/Tokyo'))", datetime(1970, 1, 1, 9, 1, tzinfo=TOKYO)),
        ("maxSimpleState(toIPv4('1.2.3.4'))", IPv4Address("1.2.3.4")),
    ],
)
def test_rarer_types(warehouse, expression, expected):
    assert warehouse.fetch_frame(f"select {expression} as x").x[0] == expected


def test_a_result_of_many_blocks_keeps_its_order(warehouse):
    frame = warehouse.fetch_frame(
        "select number n, if(n = 25, null, n) late_null, toDecimal64(n, 2) d, toString(n) s, [n] a "
        "from numbers(40) settings max_block_size = 10, max_threads = 1",
        limit=35,
    )
    expected = [(n, pd.NA if n == 25 else n, n, str(n), [n]) for n in range(35)]
    assert list(frame.itertuples(index=False, name=None)) == expected


def test_a_large_sorted_result_keeps_its_order(warehouse):
    sql = "select number n from numbers_mt(500000) order by -n settings max_threads = 8"
    assert np.array_equal(warehouse.fetch_frame(sql).n, np.arange(500000)[::-1])


@pytest.mark.parametrize(("rows", "limit"), [(2, None), (10**12, 2)])
def test_two_columns_of_one_name_keep_their_own_values(warehouse, rows, limit):
    frame = warehouse.fetch_frame(
        f"select number + 5 as number, * from numbers({rows})", limit=limit
    )
    assert frame.to_numpy().tolist() == [[5, 0], [6, 1]]


def test_types_come_with_the_rows_in_one_request(warehouse, monkeypatch):
    warehouse.fetch_value("select 1")
    requests, run = [], warehouse._send_request
    monkeypatch.setattr(
        warehouse, "_send_request", lambda *call: requests.append(call) or run(*call)
    )
    for label in "ab":
        frame = warehouse.fetch_frame(
            f"select 1::Enum('{label}' = 1) e, now() t, [generateUUIDv4()] u"
        )
        assert (frame.e[0], type(frame.t[0]), type(frame.u[0][0])) == (label, pd.Timestamp, UUID)
    assert len(requests) == 2


def test_null_and_nan_stay_apart(warehouse):
    column = warehouse.fetch_frame("select arrayJoin([null, nan, 1]) as x").x
    assert column[0] is pd.NA
    assert np.isnan(column[1])


def test_a_bare_datetime_is_in_the_sessions_zone(profile):
    tokyo = Warehouse(lambda: profile() | {"custom_settings": {"session_timezone": "Asia/Tokyo"}})
    assert str(tokyo.fetch_frame("select toDateTime(0) as t").t[0]) == "1970-01-01 09:00:00+09:00"


def test_a_server_whose_arrow_has_no_uuid_or_json_still_gives_them(warehouse, monkeypatch):
    arrow = frames.FrameReader._fetch_arrow

    def older(reader, sql):
        table = arrow(reader, sql)
        if "extension" in str(table.schema):
            raise QueryError("The type is not supported for conversion.", 50, "UNKNOWN_TYPE")
        return table

    monkeypatch.setattr(frames.FrameReader, "_fetch_arrow", older)
    key = UUID(int=2**100 + 7)
    frame = warehouse.fetch_frame(f"""select toUUID('{key}') u, [u] us, '{{"a":1}}'::JSON j""")
    assert frame.iloc[0].tolist() == [key, [key], {"a": 1}]


def test_a_frame_can_be_changed_and_may_repeat_a_name(warehouse):
    frame = warehouse.fetch_frame(
        "select number n, n, now() t, toNullable(n) m, today() d from numbers(2)"
    )
    frame.iloc[0] = frame.iloc[1]
    assert list(frame.columns) == ["n", "n", "t", "m", "d"]
    assert frame.m.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("sql", "expected", "cut"),
    [
        ("select number from numbers(9) order by number desc", [8, 7, 6], True),
        ("select number from numbers(9) limit 2", [0, 1], False),
        ("select number from numbers(9) limit 3", [0, 1, 2], False),
        ("select number from numbers(9) limit 5 offset 2", [2, 3, 4], True),
        ("select number from system.numbers settings max_threads = 1", [0, 1, 2], True),
        ("select 1 from numbers(2) union all select 1 from numbers(2)", [1, 1, 1], True),
        (
            "select getSetting('max_threads') union all select 77 settings max_threads = 77",
            [77, 77],
            False,
        ),
        ("select 1 settings max_threads = 1 union all select 1", [1, 1], False),
        ("/* a */ with 1 as n select n -- limit 0", [1], False),
        ("select ';' ; -- done\n;", [";"], False),
        ("select 1 format CSV settings max_threads = 1", [1], False),
        ("select 1 as format", [1], False),
        ("select format from (select 1 as format)", [1], False),
        ("select 1 as format order by format desc", [1], False),
        ("describe (select 1 a, 2 b, 3 c, 4 d)", ["a", "b", "c"], True),
    ],
)
def test_a_limit_works_on_any_query_and_says_when_it_cut(warehouse, sql, expected, cut):
    frame = warehouse.fetch_frame(sql, limit=3)
    assert frame.iloc[:, 0].tolist() == expected
    assert ("Cut at 3 rows" in repr(frame)) == ("Cut at 3 rows" in frame._repr_html_()) == cut


def test_a_query_that_would_write_a_file_is_refused(warehouse, tmp_path):
    with pytest.raises(WorkbenchError, match="to_csv"):
        warehouse.fetch_frame(f"select 1 into outfile '{tmp_path}/rows.csv'")


@pytest.mark.parametrize("limit", [-1, "3", 2.5])
def test_a_limit_that_is_no_number_of_rows_is_refused(warehouse, limit):
    with pytest.raises(WorkbenchError, match="zero or more"):
        warehouse.fetch_frame("select 1", limit=limit)


def test_a_time_that_pandas_cannot_hold_is_named(warehouse):
    far = "select toDateTime64('2299-12-31', 7, 'UTC') as valid_to"
    with pytest.raises(WorkbenchError, match="valid_to has a time after 2262"):
        warehouse.fetch_frame(far)
    with pytest.raises(WorkbenchError, match="overflow"):
        warehouse.fetch_frame(f"{far}, toDecimal32(99999, 4) * (number + 99999) from numbers(1)")


def test_notes_add_up_stay_text_and_do_not_follow_what_is_computed():
    frame = add_notes(add_notes(pd.DataFrame({"a": [1]}), "<b>one</b>"), "two")
    assert repr(frame).endswith("\n<b>one</b>\ntwo")
    assert "&lt;b&gt;one" in frame._repr_html_()
    assert get_notes(frame.head()) == ()


def test_a_statement_without_a_result_gives_an_empty_frame(warehouse):
    assert warehouse.fetch_frame("create table frames_made (n UInt8) engine Memory").shape == (0, 0)
    assert warehouse.fetch_frame("insert into frames_made values (1);").shape == (0, 0)
    assert warehouse.fetch_frame("with 2 as n insert into frames_made select n").shape == (0, 0)
    assert warehouse.fetch_value("select sum(n) from frames_made") == 3


@pytest.mark.parametrize("column", ["number", "[number]", "generateUUIDv4()"])
def test_a_billion_rows_are_refused_and_the_query_is_stopped(warehouse, monkeypatch, column):
    monkeypatch.setattr(memory_limit, "measure_memory_budget", lambda: 40 << 20)
    with pytest.raises(QueryError, match="too large for memory"):
        warehouse.fetch_frame(f"select {column} from numbers(1000000000)")
    running = "select count() from system.processes where query like '%numbers(1' || '000000000)%'"
    wait_until(lambda: warehouse.fetch_value(running) == 0)


@pytest.fixture(scope="module")
def billion(warehouse):
    """Its rows are real to the server, and take no disk."""
    warehouse.run_command("create table billion as numbers(1000000000)")


@pytest.mark.parametrize(
    "sql",
    [
        "select number from billion",
        "select toUInt8(number) from billion",
        "select number, repeat('x', 200) || toString(number) from billion limit 5000000",
        "select number from system.numbers where number % 2 -- billion",
        "select * from numbers(100000) a, numbers(10000) b -- billion",
        "select number from billion order by sipHash64(number)",
    ],
)
def test_what_cannot_fit_is_refused_before_it_fills_memory(warehouse, billion, monkeypatch, sql):
    monkeypatch.setattr(memory_limit, "measure_memory_budget", lambda: 500 << 20)
    monkeypatch.setattr(memory_limit, "UNCOUNTED_BYTES", 4 << 20)
    monkeypatch.setattr(memory_limit, "SORT_SECONDS", 0.1)
    monkeypatch.setattr(memory_limit, "COUNT_TIMEOUT_SECONDS", 60)
    with pytest.raises(QueryError, match=r"too large for memory: its [\d,]+ rows"):
        warehouse.fetch_frame(sql)
    running = "select count() from system.processes where query like '%bill' || 'ion%'"
    wait_until(
        lambda: not warehouse.fetch_value(f"{running} and current_database = currentDatabase()")
    )


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select number from billion limit 2000000", 2_000_000),
        ("select number from numbers(100000000) where intDiv(number, 2000000) = 0", 2_000_000),
        ("select repeat('x', 10000 * (number < 2000)) from numbers(2000000)", 2_000_000),
        ("select sum(number) from billion order by 1", 1),
    ],
)
def test_a_result_that_only_starts_like_a_huge_one_comes_whole(
    warehouse, billion, monkeypatch, sql, rows
):
    monkeypatch.setattr(memory_limit, "measure_memory_budget", lambda: 60 << 20)
    monkeypatch.setattr(memory_limit, "UNCOUNTED_BYTES", 1 << 20)
    monkeypatch.setattr(memory_limit, "SORT_SECONDS", 0)
    assert len(warehouse.fetch_frame(sql)) == rows


def test_values_that_swell_as_objects_are_refused_too(warehouse, monkeypatch):
    monkeypatch.setattr(memory_limit, "measure_memory_budget", lambda: 40 << 20)
    with pytest.raises(QueryError, match="too large for memory"):
        warehouse.fetch_frame("select toIPv4(toUInt32(number)) from numbers(1000000)")


def test_an_error_after_many_rows_is_an_error_and_not_a_short_result(warehouse):
    with pytest.raises(QueryError, match=r"^late\.$"):
        warehouse.fetch_frame(
            "select number, throwIf(number = 900000, 'late') from numbers(1000000)"
        )
