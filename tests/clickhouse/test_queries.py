import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support import db, wait_until
from workbench import embedded
from workbench.clickhouse import QueryError, Warehouse, queries
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation

ENDLESS = "select sum(sipHash64(number)) as endless from system.numbers"
RUNNING = "select count() from system.processes where query like '%as end' || 'less%'"


def test_importing_it_loads_no_dataframe_library():
    code = "import sys; from workbench.clickhouse import Warehouse, preview; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pyarrow"} & set(loaded)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("String", "100% 'a'\n\\", "100% 'a'\n\\"),
        ("Array(Int64)", np.arange(2), [0, 1]),
        ("Array(String)", pd.Series(["a", "b"]), ["a", "b"]),
        ("Array(String)", pd.Series(["a", "a"]).unique(), ["a"]),
        ("Array(UInt8)", {7}, [7]),
        ("Array(UInt32)", range(50_000, 52_000), list(range(50_000, 52_000))),
        ("Map(String, UInt8)", {"a": 1}, {"a": 1}),
        ("Array(Map(String, Array(String)))", [{"'": np.array(["a"])}], [{"'": ["a"]}]),
        ("JSON", {"a": 1}, {"a": 1}),
        ("Date", pd.Timestamp("2024-01-02"), date(2024, 1, 2)),
        ("Array(Date32)", np.array(["1924-01-02"], "datetime64[ns]"), [date(1924, 1, 2)]),
        ("Nullable(UInt8)", None, None),
        ("Nullable(UInt8)", pd.NA, None),
        ("Decimal(38, 12)", Decimal("2E-7"), Decimal("2E-7")),
        (
            "DateTime64(6)",
            pd.Timestamp("2024-01-01 09:00:00.5", tz="Asia/Tokyo"),
            datetime(2024, 1, 1, 0, 0, 0, 500000, UTC),
        ),
    ],
)
def test_parameters_are_bound_on_the_server(warehouse, kind, value, expected):
    assert warehouse.fetch_value(f"select {{x:{kind}}}", {"x": value}) == expected


@pytest.mark.parametrize("session_zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("kind", ["DateTime", "DateTime('America/New_York')", "DateTime64(9)"])
def test_a_zoned_time_binds_as_its_instant_in_the_hour_that_repeats(warehouse, kind, session_zone):
    times = pd.date_range("2024-11-03 05:30:00.000000001", periods=2, freq="h", tz="UTC")
    expected = (times if "64" in kind else times.floor("s")).asi8.tolist()
    in_nanoseconds = "arrayMap(t -> toUnixTimestamp64Nano(toDateTime64(t, 9)), {})".format
    for sql in (
        in_nanoseconds(f"{{both:Array({kind})}}"),
        in_nanoseconds(f"[{{a:{kind}}}, {{b:{kind}}}]"),
    ):
        values = {"both": times, "a": times[0], "b": times[1]}
        assert (
            warehouse.fetch_value(f"select {sql}", values, {"session_timezone": session_zone})
            == expected
        )


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("UInt8", 300),
        ("Int32", 3_000_000_000),
        ("INT", "3000000000"),
        ("Nullable(UInt64)", 2**64),
        ("Array(Int8)", np.array([1, 128])),
        ("Array(Int8)", "[1, 128]"),
        ("Map(String, Tuple(a Int8, b String))", {"k": (200, "x")}),
        ("Date", date(1960, 1, 1)),
        ("Date", "2024-02-31"),
        ("Date32", "1800-01-01"),
        ("DateTime", pd.Timestamp("1970-01-01 08:00", tz="Asia/Tokyo")),
        ("DateTime", 2**32),
        ("Decimal(9, 2)", 1.239),
        ("Decimal64(2)", Decimal("1E-3")),
        ("Float32", 1e300),
        ("String", None),
    ],
)
def test_a_value_that_its_type_would_change_is_refused(warehouse, kind, value):
    with pytest.raises(WorkbenchError, match=re.escape(f"Cannot bind {{x:{kind}}}")):
        warehouse.fetch_frame(f"select {{x:{kind}}}", {"x": value})


def test_a_parameter_with_two_types_is_bound_to_each(warehouse):
    for sql in ("select {x:UInt8}, {x:Int64}", "select {x:Int64}, {x:UInt8}"):
        assert warehouse.fetch_rows(sql, {"x": 255}) == [(255, 255)]
        with pytest.raises(WorkbenchError, match="300 is outside 0 to 255"):
            warehouse.fetch_rows(sql, {"x": 300})
    midnight = pd.Timestamp("2024-01-02", tz="Asia/Tokyo")
    sql = "select {t:Date}, toUInt32({t:DateTime}), '{t:UInt8}'"
    assert warehouse.fetch_rows(sql, {"t": midnight}) == [
        (date(2024, 1, 2), midnight.timestamp(), "{t:UInt8}")
    ]


@pytest.mark.parametrize("columns", ["d", "d, d"])
def test_a_query_can_set_the_session_time_zone(warehouse, columns):
    frame = warehouse.fetch_frame(
        f"with toStartOfDay(toDateTime(1704067200)) as d select {columns} "
        "settings session_timezone = 'Asia/Tokyo'"
    )
    assert frame.iloc[0, 0].isoformat() == "2024-01-01T00:00:00+09:00"


def test_the_omitted_totals_row_is_noted(warehouse):
    sql = "select number % 2 as k, count() from numbers(5) group by k"
    assert "WITH TOTALS row is not included" in repr(warehouse.fetch_frame(f"{sql} with totals"))
    assert "TOTALS" not in repr(warehouse.fetch_frame(f"{sql} -- with totals"))


def test_a_query_may_be_longer_than_the_default_max_query_size(warehouse):
    members = ", ".join(map(str, range(100_000, 140_000)))
    sql = f"select count() as n from numbers(100007) where number in ({members})"
    assert warehouse.fetch_frame(sql).n[0] == warehouse.fetch_value(sql) == 7
    with pytest.raises(WorkbenchError, match="the limit is 64 MiB"):
        warehouse.fetch_frame(sql + " " * (64 << 20))


def test_a_percent_sign_is_not_a_placeholder(warehouse):
    assert warehouse.fetch_frame("select '%s' as x", {"unused": 1}).x[0] == "%s"


@pytest.mark.parametrize("is_near", [True, False])  # a distant server gets the rows compressed
def test_arrow_is_inserted_by_column_name(warehouse, monkeypatch, is_near):
    monkeypatch.setattr(queries, "is_loopback", lambda _: is_near)
    relation = Relation(db("default"), f"odd `name` {is_near}")
    warehouse.run_command(
        f"create table {relation} (a UInt8 default 7, `b c` String) engine Memory"
    )
    warehouse.insert_arrow(relation, pa.table({"b c": ["x"]}))
    assert warehouse.fetch_rows(f"select * from {relation}") == [(7, "x")]


@pytest.mark.parametrize(
    "sql", ["set max_threads = 1", "USE system", "create temporary table t (a Int8)"]
)
def test_a_statement_that_would_be_forgotten_is_refused(warehouse, sql):
    with pytest.raises(WorkbenchError, match=r"client\(\)"):
        warehouse.fetch_frame(sql)


def test_bare_names_mean_the_profiles_schema_whenever_it_exists(profile):
    schema = db("comes_and_goes")
    warehouse = Warehouse(lambda: profile() | {"schema": schema})
    assert warehouse.fetch_value("select currentDatabase()") == db("default")
    warehouse.run_command(f"create database {schema}")
    assert warehouse.fetch_value("select currentDatabase()") == schema
    warehouse.run_command(f"drop database {schema}")
    Warehouse(profile).fetch_value("select 1")  # so that the server looks the database up again
    assert warehouse.fetch_value("select 1") == 1


def test_threads_share_it(warehouse):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: warehouse.fetch_frame(f"select {n} as n").n[0], range(64))
    assert list(answers) == list(range(64))


def test_a_read_only_target_refuses_every_way_of_writing(warehouse, profile):
    warehouse.run_command("create table guarded (n UInt8) engine MergeTree order by n")
    guarded = Warehouse(lambda: profile() | {"custom_settings": {"readonly": 0}}, read_only=True)
    for write in (
        lambda: guarded.fetch_frame("insert into guarded values (1)"),
        lambda: guarded.run_command("drop table guarded"),
        lambda: guarded.run_command("drop table guarded", settings={"readonly": 0}),
        lambda: guarded.insert_arrow(Relation(db("default"), "guarded"), pa.table({"n": [1]})),
        lambda: guarded.create_client().command("drop table guarded"),
        lambda: guarded.create_client().insert("guarded", [[1]]),
    ):
        with pytest.raises(QueryError, match="read-only until you name it with --target"):
            write()
    assert guarded.fetch_value("select count() from guarded settings max_threads = 1") == 0


@pytest.mark.parametrize(
    ("method", "sql"),
    [
        ("fetch_frame", ENDLESS),
        ("fetch_rows", ENDLESS),
        ("run_command", f"insert into function null('n UInt64') {ENDLESS}"),
    ],
)
def test_an_interrupt_stops_the_query_on_the_server(warehouse, method, sql):
    def interrupt():
        wait_until(lambda: warehouse.fetch_value(RUNNING))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        getattr(warehouse, method)(sql)
    wait_until(lambda: not warehouse.fetch_value(RUNNING))


def test_cancelling_a_query_that_has_ended_is_no_error(warehouse):
    assert warehouse.cancel_queries(["long gone"]) is None


@pytest.mark.embedded("kills the warehouse")
def test_the_next_query_works_after_the_warehouse_is_killed(tmp_path):
    warehouse = Warehouse(lambda: asdict(embedded.ensure_running(tmp_path)))
    try:
        warehouse.run_command("create table kept engine MergeTree order by n as select 7 as n")
        os.kill(embedded.get_status(tmp_path).pid, signal.SIGKILL)
        assert warehouse.fetch_frame("select n from kept").n[0] == 7
    finally:
        embedded.stop_server(tmp_path)
