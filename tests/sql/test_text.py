from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.clickhouse.errors import QueryError, extract_error_message
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, find_parameter_names, quote_name, quote_value

SPECIAL_TEXT = st.text("a .'\"`\\\n{}:%;-$é", min_size=1, max_size=10)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(SPECIAL_TEXT, SPECIAL_TEXT)
def test_names_and_text_stay_what_they_are(warehouse, name, text):
    sql = f"select {quote_value(text)} as {quote_name('x' + name)}, {{p:String}} as p"
    frame = warehouse.fetch_frame(sql, {"p": text}, limit=1)
    assert frame.to_dict("records") == [{"x" + name: text, "p": text}]
    assert Relation.parse(str(Relation(name, text))) == Relation(name, text)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, -(2**63), 0.1, float("inf"), Decimal("2E-7"), date(1950, 1, 2)),
        *([1, None], (1, "a"), datetime(2024, 1, 2, 3, 4, 5, 6, ZoneInfo("Asia/Tokyo"))),
        datetime(2024, 1, 2, tzinfo=UTC),
    ],
)
def test_a_literal_is_its_value(warehouse, value):
    assert warehouse.fetch_value(f"select {quote_value(value)}") == value


@pytest.mark.parametrize("text", ["trades", "a.b.c", "a.", "a b.c", ""])
def test_a_table_needs_a_database_and_a_name(text):
    with pytest.raises(WorkbenchError, match=r"DATABASE\.TABLE"):
        Relation.parse(text)


def test_parameters_are_found_only_in_code():
    sql = "select {a:UInt8}, {b: Array(String)}, '{c:String}', {'k': 1} -- {d:Date}\n/* {e:Date} */"
    assert find_parameter_names(sql) == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Received ClickHouse exception, code: 60, server response: Code: 60. DB::Exception: "
            "Table a.b does not exist. (UNKNOWN_TABLE) (version 25.8.1.1 (official build)) "
            "(for url https://host:8443)",
            "Table a.b does not exist.",
        ),
        (
            "Code: 47. DB::Exception: Unknown expression identifier `nme` in scope SELECT nme "
            "FROM t. Maybe you meant: ['name']. (UNKNOWN_IDENTIFIER)",
            "Unknown expression identifier `nme`. Maybe you meant: ['name'].",
        ),
        (
            "Code: 60.\nDB::Exception: Received from shard:9000. DB::Exception: No table. "
            "Stack trace:\n\n0. DB::Exception::Exception(int) @ 0x0c",
            "No table.",
        ),
        ("Not from ClickHouse", "Not from ClickHouse"),
    ],
)
def test_an_error_is_cut_down_to_its_sentence(text, expected):
    assert extract_error_message(text) == expected


@pytest.mark.parametrize("method", ["fetch_frame", "fetch_rows", "run_command", "fetch_arrow"])
def test_a_failure_carries_its_code_and_name(warehouse, method):
    with pytest.raises(QueryError) as caught:
        getattr(warehouse, method)("select nme from system.one")
    assert str(caught.value) == "Unknown expression identifier `nme`."
    assert (caught.value.code, caught.value.name) == (47, "UNKNOWN_IDENTIFIER")


def test_a_syntax_error_points_into_the_users_own_text(warehouse):
    with pytest.raises(QueryError, match=r"line 2, col 6") as caught:
        warehouse.fetch_frame("select 1\nfrom )", limit=5)
    assert not any(word in str(caught.value) for word in ("LIMIT", "Arrow", "formatQuery"))
