import gzip
import http.client
import io
import json
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError, StreamFailureError
from clickhouse_connect.driver.external import ExternalData

from tests.embedded.clients import (
    create_client,
    error_code,
    make_auth_headers,
    post_request,
    run_sql,
    send_request,
)
from tests.support import wait_until
from workbench import embedded

ENDLESS = "select sum(cityHash64(number)) as endless from system.numbers where not sleep(0.01)"


@pytest.fixture
def table(shared_project):
    run_sql(
        shared_project, "create or replace table t (n Int64, s String default 'none') order by n"
    )
    return "t"


def count_endless_queries(shared_project):
    return int(
        run_sql(
            shared_project,
            "select count() from system.processes where query like '%as end' || 'less%'",
        )
    )


def encode_rows(rows, kind):
    sink = io.BytesIO()
    if kind == "Parquet":
        pyarrow.parquet.write_table(rows, sink)
    else:
        with (pa.ipc.new_file if kind == "Arrow" else pa.ipc.new_stream)(sink, rows.schema) as out:
            out.write(rows)
    return sink.getvalue()


@pytest.mark.parametrize("compress", [False, "lz4", "zstd", "gzip"])
def test_native_round_trip(shared_project, compress):
    client = create_client(shared_project, compress=compress)
    client.command(
        "create or replace table kinds (n Int64, d Decimal(38, 8), at DateTime64(6, 'UTC'), "
        "tags Array(LowCardinality(String)), note Nullable(String)) order by n"
    )
    at = datetime(2024, 1, 2, 3, 4, 5, 6, UTC)
    rows = [(n, Decimal(n) / 10**8, at, ["é", "'"], None) for n in range(40_000)]
    assert client.insert("kinds", rows).written_rows == len(rows)
    result = client.query("select * from kinds order by n", tz_mode="aware")
    assert result.result_rows == rows
    assert result.summary["read_rows"] == str(len(rows))


@pytest.mark.parametrize("kind", ["Arrow", "ArrowStream", "Parquet"])
@pytest.mark.parametrize("count", [0, 3, 200_000])
def test_columnar_round_trip(shared_project, table, kind, count):
    rows = pa.table({"n": pa.array(range(count), pa.int64())})
    run_sql(shared_project, f"insert into t (n) format {kind}\n".encode() + encode_rows(rows, kind))
    data = pa.BufferReader(
        post_request(shared_project, f"select n from t order by n format {kind}").data
    )
    read = {"Arrow": pa.ipc.open_file, "ArrowStream": pa.ipc.open_stream}.get(kind)
    back = read(data).read_all() if read else pyarrow.parquet.read_table(data)
    assert back["n"].equals(rows["n"])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("insert into t format CSV\n1,a\n2,b;c\n", "1\ta\n2\tb;c"),
        ('INSERT INTO t FORMAT JSONEachRow {"n": 1}\n\n{"n": 2}', "1\tnone\n2\tnone"),
        ("/* format TSV */ insert into t (n) settings max_threads = 1 format CSV\r\n1", "1\tnone"),
        ("insert into t values (1, ';'), (1 + 1, 'format CSV');", "1\t;\n2\tformat CSV"),
        ("insert into t select 1, 'select' format Native", "1\tselect"),
        ("insert into t (n) select x * 2 from input('x Int8') format CSV\n4", "8\tnone"),
        ("insert into t (n) with 3 as x select * from values('a Int8', 3)", "3\tnone"),
        ("insert into {table:Identifier} (n) format CSV\n5", "5\tnone"),
    ],
)
def test_ways_to_insert(shared_project, table, sql, expected):
    run_sql(shared_project, sql, param_table="t")
    assert run_sql(shared_project, "select * from t order by n") == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 1; -- done", "1"),
        ("select ';', $$;'$$ -- format JSON", ";\t;\\'"),
        ("select 1 as format order by format desc", "1"),
        ("(select 1) union all (select 1) format CSV settings max_threads = 1", "1\n1"),
        ("select 1 as n group by n with totals", "1\n\n1"),
        ("exists database system", "1"),
    ],
)
def test_ways_to_ask(shared_project, sql, expected):
    assert run_sql(shared_project, sql) == expected


def test_a_result_of_many_blocks_is_one_document(shared_project):
    result = json.loads(
        run_sql(shared_project, "select number from numbers(150000) format JSONCompact")
    )
    assert result["rows"] == len(result["data"]) == 150_000


def test_parameters_and_external_data(shared_project):
    client = create_client(shared_project)
    text, many = "a'\\\n\t`{x:Int8}", list(range(9_000))  # so many that they go as a form
    sql = "select {text:String}, length({many:Array(Int32)})"
    assert client.query(sql, {"text": text, "many": many}).result_rows == [(text, len(many))]
    data = ExternalData(file_name="e.csv", data=b"1\n2\n", fmt="CSV", structure="n Int8")
    for _ in range(2):
        assert client.query("select sum(n) from e", external_data=data).result_rows == [(3,)]


@pytest.mark.parametrize(
    ("sql", "status", "code"),
    [
        ("select * from missing", 404, 60),
        ("selct 1", 400, 62),
        ("select (", 400, 62),
        ("", 400, 62),
        ("select 1; select 2", 400, 62),
        ("insert into t values (1, 'a'); insert into t values (2, 'b')", 400, 62),
        ("select 1 format Nonsense", 404, 73),
        ("select toInt8(unhex('ff'))", 400, 6),
    ],
)
def test_errors_are_clickhouses_own(shared_project, table, sql, status, code):
    response = post_request(shared_project, sql)
    assert response.status == status
    assert response.getheader("X-ClickHouse-Exception-Code") == str(code)
    assert response.data.startswith(b"Code: %d." % code)
    assert b"/dev/fd" not in response.data


def test_an_error_in_mid_result_is_an_error(shared_project):
    sql = "select number, throwIf(number = 900000, 'halfway') from numbers(1000000)"
    with pytest.raises(http.client.IncompleteRead):
        post_request(shared_project, sql)
    client = create_client(shared_project)
    with (
        pytest.raises(StreamFailureError, match="halfway"),
        client.query_column_block_stream(sql) as blocks,
    ):
        list(blocks)
    assert error_code(shared_project, sql, wait_end_of_query=1) == 395


@pytest.mark.parametrize("rows", ["values (0, 'tea')", "format CSV\n0,tea"])
def test_an_insert_that_a_view_or_constraint_refuses_is_an_error(shared_project, rows):
    for sql in (
        "create or replace table strict (n Int8, s String, constraint c check n > 0) order by n",
        "create table if not exists fed (n Int8, s String) order by n",
        "create materialized view if not exists v order by n as select toInt8(s) as n from fed",
    ):
        run_sql(shared_project, sql)
    assert error_code(shared_project, f"insert into strict {rows}") == 469
    assert error_code(shared_project, f"insert into fed {rows}") == 6


def test_an_upload_that_breaks_off_loads_nothing(shared_project, table):
    rows = b"1\n" * 2_000_000
    headers = {"Content-Length": str(len(rows) + 1)}
    send_request(
        shared_project, rows, headers=headers, query="insert into t (n) format CSV", session_id="u"
    ).close()
    cut = gzip.compress(rows)[:-20]
    packed = {"Content-Encoding": "gzip"}
    assert (
        error_code(shared_project, cut, headers=packed, query="insert into t (n) format CSV") == 271
    )
    assert run_sql(shared_project, "select count() from t", session_id="u") == "0"


def test_a_statement_past_the_limit_is_refused(shared_project):
    assert b"64 MiB" in post_request(shared_project, b"select 1" + b" " * (65 << 20)).data


def test_a_requests_settings_do_not_outlast_it(shared_project):
    sql = "select getSetting('max_block_size'), getSetting('log_comment'), currentDatabase()"
    plain = run_sql(shared_project, sql)
    for session in ({}, {"session_id": "leak"}):
        options = {"max_block_size": 7, "query_id": "it's", "database": "system"}
        assert run_sql(shared_project, sql, **options, **session) == "7\tit\\'s\tsystem"
        assert run_sql(shared_project, sql, **session) == plain
        assert (
            error_code(shared_project, sql, max_block_size=7, no_such_setting=1, **session) == 115
        )
        assert error_code(shared_project, sql, max_query_size=3, **session) == 62
        assert error_code(shared_project, "create database nope", readonly=1, **session) == 164
        assert run_sql(shared_project, sql, **session) == plain
    run_sql(shared_project, "set max_block_size = 9")
    run_sql(shared_project, "use system")
    assert run_sql(shared_project, sql) == plain


def test_a_session_keeps_its_own_state(shared_project):
    sql = "select getSetting('max_block_size'), currentDatabase()"
    for statement in (
        "set max_block_size = 9",
        "use system",
        "create temporary table mine (n Int8)",
    ):
        run_sql(shared_project, statement, session_id="own", max_threads=1)
    assert run_sql(shared_project, sql, session_id="own", max_block_size=7) == "7\tsystem"
    assert run_sql(shared_project, sql, session_id="own", readonly=1) == "9\tsystem"
    assert run_sql(shared_project, sql, session_id="own") == "9\tsystem"
    assert run_sql(shared_project, "select count() from mine", session_id="own") == "0"
    assert error_code(shared_project, "select count() from mine", session_id="other") == 60
    expiring = {"session_id": "own", "session_check": 1, "session_timeout": 0}
    wait_until(lambda: post_request(shared_project, "select 1", **expiring).status == 404)


def test_a_session_can_make_itself_read_only(shared_project):
    run_sql(shared_project, "set readonly = 1", session_id="careful")
    assert run_sql(shared_project, "select 1", session_id="careful", query_id="first") == "1"
    assert (
        error_code(shared_project, "create database nope", session_id="careful", query_id="next")
        == 164
    )


def test_get_only_reads(shared_project):
    assert run_sql(shared_project, None, method="GET", query="select 1") == "1"
    assert error_code(shared_project, None, method="GET", query="create database nope") == 164


def test_clients_at_once_get_their_own_answers(shared_project):
    def own_setting(n):
        return int(run_sql(shared_project, "select getSetting('max_block_size')", max_block_size=n))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(own_setting, range(1, 200))) == list(range(1, 200))


def test_a_read_is_cancelled_by_its_id_or_when_its_client_goes(shared_project):
    connection = send_request(shared_project, ENDLESS, query_id="slow")
    wait_until(lambda: count_endless_queries(shared_project))
    run_sql(shared_project, "kill query where Settings['log_comment'] = 'slow'")
    assert connection.getresponse().getheader("X-ClickHouse-Exception-Code") == "394"
    for sql in (ENDLESS, "select number as endless from system.numbers"):
        connection = send_request(shared_project, sql, session_id="gone", log_comment="mine")
        wait_until(lambda: count_endless_queries(shared_project))
        connection.close()
        wait_until(lambda: not count_endless_queries(shared_project))
        assert run_sql(shared_project, "select 1", session_id="gone") == "1"


def test_the_query_log_is_on(shared_project):
    run_sql(shared_project, "select sum(number) from numbers(123)", query_id="logged")
    run_sql(shared_project, "system flush logs")
    found = "select read_rows from system.query_log where log_comment = 'logged'"
    assert run_sql(shared_project, f"{found} and query_kind = 'Select'") == "123"


def test_a_big_result_and_a_big_insert_pass_in_flat_memory(directory):
    run_sql(directory, "create table sink (number UInt64) engine Null")
    process = psutil.Process(embedded.get_status(directory).pid)
    response = send_request(
        directory, "select number from numbers(50e6) format Native"
    ).getresponse()
    before, sizes = process.memory_info().rss, []

    def relayed():
        while chunk := response.read(1 << 20):
            sizes.append(process.memory_info().rss)
            yield chunk

    summary = post_request(directory, relayed(), query="insert into sink format Native")
    assert json.loads(summary.getheader("X-ClickHouse-Summary"))["written_rows"] == "50000000"
    assert max(sizes) - before < 100e6  # 400 MB passed each way


def test_a_sort_that_is_larger_than_memory_spills_to_disk(directory):
    (extra := directory / ".workbench" / "engine.d").mkdir(parents=True)
    (extra / "small.xml").write_text(
        "<clickhouse><max_server_memory_usage>900000000</max_server_memory_usage>"
        "<memory_worker_use_cgroup>0</memory_worker_use_cgroup></clickhouse>"
    )
    gigabyte = "select cityHash64(number) as h, repeat(toString(number), 20) from numbers(7e6)"
    run_sql(directory, f"{gigabyte} order by 1, 2 format Null")
    assert run_sql(
        directory, "select value from system.events where event = 'ExternalSortWritePart'"
    )


def test_delete_with_a_subquery_works(shared_project):
    """It fails with UNKNOWN_DATABASE in chdb-core 26.12.0, and delete+insert models need it."""
    for sql in (
        "create database shop",
        "create table shop.old order by k as select number as k from numbers(5)",
        "create table shop.new order by k as select number as k from numbers(3)",
        "delete from shop.old where k in (select k from shop.new)",
    ):
        run_sql(shared_project, sql, allow_nondeterministic_mutations=1)
    assert run_sql(shared_project, "select groupArray(k) from shop.old") == "[3,4]"


def test_the_default_database_is_as_on_a_server(directory):
    run_sql(directory, "create table kept order by n as select 1 as n")
    embedded.stop_server(directory)
    assert (
        run_sql(directory, "select engine from system.databases where name = 'default'") == "Atomic"
    )
    assert run_sql(directory, "select n from kept") == "1"
    run_sql(directory, "drop database default")
    assert run_sql(directory, "select 2", session_id="new") == "2"


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Authorization": "Basic ZGVmYXVsdDo="}, 516),
        ({"Authorization": "é"}, 516),
        ({"Origin": "http://localhost:8888"}, 497),
        ({"Sec-Fetch-Site": "cross-site"}, 497),
        ({"Host": "rebound.example"}, 497),
    ],
)
def test_strangers_and_web_pages_are_refused(shared_project, headers, code):
    assert error_code(shared_project, "select 1", headers=headers) == code


def test_other_ways_to_give_the_password(shared_project):
    address = embedded.ensure_running(shared_project)
    for path, headers, status in (
        (f"&password={address.password}", {}, 200),
        ("", {"X-ClickHouse-Key": address.password}, 200),
        (f"&user=other&password={address.password}", {}, 403),
        ("", {}, 403),
    ):
        connection = http.client.HTTPConnection(address.host, address.port)
        connection.request("GET", f"/?query=select+1{path}", headers=headers)
        assert connection.getresponse().status == status
    with pytest.raises(DatabaseError, match="UNKNOWN_DATABASE"):
        create_client(shared_project, database="missing")


WORDS = [
    *("select", "insert into t", "format", "CSV", "Native", "Parquet", "values", "input", "from"),
    *("set", "use", "settings", "with", "1", "n", "(", ")", ",", ";", "'", "`", '"', "$$", "--"),
    *("/*", "*/", "#", "\n", "\0", "\\", "{a:Int8}", "é", "\udcff", "max_threads=1", "t"),
]
PARAMETERS = [
    *("database", "default_format", "session_id", "session_timeout", "session_check", "query"),
    *("query_id", "readonly", "param_a", "param_", "max_query_size", "session_timezone", "`", ""),
    *("wait_end_of_query", "limit", "dialect", "profile", "log_comment", "compress"),
]
HEADERS = [
    *(("Content-Encoding", name) for name in ("gzip", "lz4", "zstd", "br", "")),
    *(("Content-Type", f"multipart/form-data{rest}") for rest in ("", "; boundary=n")),
    ("X-ClickHouse-Format", "é"),
    ("X-ClickHouse-Database", "\xff"),
    ("Expect", "nothing"),
]


def test_fuzzed_requests_get_only_our_own_errors(directory):
    run_sql(directory, "create table t (n Int64) order by n")
    address, pid = embedded.ensure_running(directory), embedded.get_status(directory).pid
    dice = random.Random(8)

    def soup(most):
        text = " ".join(dice.choices(WORDS, k=dice.randint(0, most)))
        return text.encode(errors="surrogateescape")

    for _ in range(int(os.environ.get("WORKBENCH_FUZZ", 600))):
        body = dice.choice([b"", b"select ", b"insert into t ", b"select 1 "]) + soup(6)
        params = {name: soup(1) for name in dice.sample(PARAMETERS, dice.randint(0, 2))}
        headers = dict(dice.sample(HEADERS, dice.random() < 0.25))
        response = post_request(directory, body, headers=headers, **params)
        code = response.getheader("X-ClickHouse-Exception-Code")
        assert response.status == 200 or code, (body, params, headers, response.data)

    token = make_auth_headers(address)["Authorization"]
    whole = (
        f"POST /?password={address.password} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: {token}\r\nTransfer-Encoding: chunked\r\n\r\n8\r\nselect 1\r\n0\r\n\r\n"
    ).encode()
    for _ in range(300):
        at = dice.randrange(len(whole))
        with socket.create_connection((address.host, address.port)) as raw, suppress(OSError):
            raw.sendall(whole[:at] + dice.randbytes(dice.randint(0, 2)) + whole[at + 1 :])
            raw.shutdown(socket.SHUT_WR)
            raw.recv(100)

    assert run_sql(directory, "select 1") == "1"
    assert embedded.get_status(directory).pid == pid
    log = (directory / ".workbench" / "warehouse.log").read_text(errors="replace")
    assert "Traceback" not in log
    assert address.password not in log
    assert token.split()[1] not in log
