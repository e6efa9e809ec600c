import json
import socket
import threading

import pyarrow as pa
import pytest

from tests.clickhouse.proxy import issue_certificates, proxy
from tests.support import wait_until
from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.connection import get_http_address
from workbench.clickhouse.preview import preview_relation
from workbench.sql.text import Relation
from workbench.streaming.feed_status import list_feed_statuses

pytestmark = pytest.mark.embedded("lets it play a server, behind a proxy")


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def trusted(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    return certificates


def fetch_seven(output, **changes):
    return Warehouse(lambda: output | changes).fetch_frame("select toUInt32(7) as n").n[0]


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_a_private_ca_must_be_trusted(profile, certificates, monkeypatch):
    with proxy(profile(), certificates=certificates) as server:
        with pytest.raises(QueryError, match=r"not trusted.*SSL_CERT_FILE"):
            fetch_seven(server.profile)
        assert server.seen == []
        assert fetch_seven(server.profile, verify=False) == 7
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
        assert fetch_seven(server.profile) == 7


def test_the_certificate_must_name_the_server(profile, trusted):
    with proxy(profile(), certificates=trusted) as server:
        assert fetch_seven(server.profile, server_host_name="warehouse.test") == 7
        with pytest.raises(QueryError, match="not trusted"):
            fetch_seven(server.profile, server_host_name="other.test")


def test_a_client_certificate_stands_for_the_password(profile, trusted):
    identity = {"client_cert": f"{trusted}/client.pem", "client_cert_key": f"{trusted}/client.key"}
    with proxy(profile(), certificates=trusted, mutual=True) as server:
        assert fetch_seven(server.profile, password="", **identity) == 7
        with pytest.raises(QueryError, match="client_cert"):
            fetch_seven(server.profile)
        with pytest.raises(QueryError, match=r"gone\.pem"):
            fetch_seven(server.profile, client_cert=f"{trusted}/gone.pem")


def test_secure_must_match_the_port(profile, trusted):
    with (
        proxy(profile(), certificates=trusted) as server,
        pytest.raises(QueryError, match="secure"),
    ):
        fetch_seven(server.profile, secure=False)
    with pytest.raises(QueryError, match="secure"):
        fetch_seven(profile(), secure=True)


def test_a_path_on_a_proxy(profile):
    with proxy(profile(), prefix="/data/clickhouse") as server:
        assert fetch_seven(server.profile, proxy_path="data/clickhouse") == 7
        with pytest.raises(QueryError, match="HTTP 404"):
            fetch_seven(server.profile)


def test_custom_settings_reach_every_query_and_client(profile):
    warehouse = Warehouse(lambda: profile() | {"custom_settings": {"join_use_nulls": True}})
    sql = "select toUInt8(getSetting('join_use_nulls')) as n"
    assert warehouse.fetch_frame(sql).n[0] == warehouse.create_client().command(sql) == 1


@pytest.mark.parametrize(
    ("output", "port"),
    [
        ({}, 8123),
        ({"secure": True}, 8443),
        ({"port": "8124"}, 8124),
        ({"port": 9000}, 8123),
        ({"port": 9440, "secure": True}, 8443),
        ({"port": 9000, "driver": "http"}, 9000),
        ({"port": 19000, "driver": "native", "http_port": 18123}, 18123),
    ],
)
def test_a_native_port_leads_to_the_http_one(output, port):
    assert get_http_address(output) == ("localhost", port)


def test_an_unusual_native_port_is_not_guessed_from():
    # Port 8123 of that host may well belong to another ClickHouse.
    with pytest.raises(QueryError, match="http_port"):
        get_http_address({"port": 19000, "driver": "native"})


@pytest.mark.parametrize("read_only", [False, True])
def test_a_user_who_may_not_write_or_change_settings_can_read(warehouse, profile, read_only):
    warehouse.run_command(
        "create or replace table viewed engine SummingMergeTree order by t as select now() t"
    )
    with proxy(profile(), forced="&readonly=1") as server:
        viewer = Warehouse(lambda: server.profile, read_only=read_only)
        assert len(preview_relation(viewer, Relation("default", "viewed"))) == 1
        assert list_feed_statuses(viewer) == []
        with pytest.raises(QueryError, match=r"readonly mode"):
            viewer.run_command("drop table viewed")
    sent = {name for _, fields, _ in server.seen for name in fields}
    assert sent <= {"query_id", "database", "wait_end_of_query", "client_protocol_version"}


@pytest.mark.parametrize("cloud", [0, 1])
def test_on_cloud_every_read_waits_for_the_latest_rows(profile, cloud):
    with proxy(profile(), forced=f"&cloud_mode={cloud}") as server:
        sql = "select toUInt8(getSetting('select_sequential_consistency'))"
        assert Warehouse(lambda: server.profile).fetch_value(sql) == cloud


def test_a_server_that_is_down(profile):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        with pytest.raises(QueryError, match=f"Cannot reach ClickHouse at 127.0.0.1:{port}"):
            fetch_seven(profile(), port=port)


def test_a_wrong_password_is_named_and_not_shown(profile):
    with pytest.raises(QueryError, match="refused the user name or password") as caught:
        fetch_seven(profile(), password="hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_slow_server_is_asked_once_and_told_to_stop(profile):
    done = threading.Event()
    with proxy(profile(), sabotage=lambda *_: done.wait()) as server:
        warehouse = Warehouse(lambda: server.profile | {"send_receive_timeout": 3})
        with pytest.raises(QueryError, match="did not answer in time"):
            warehouse.fetch_frame("select 'sabotage'")
        done.set()
        wait_until(lambda: any(b"KILL" in body for _, _, body in server.seen))
    assert sum(b"sabotage" in body for _, _, body in server.seen) == 1


def before_the_last_batch(stream):
    """A cut that leaves a well-formed, shorter Arrow stream."""
    return stream[: stream.rindex(b"\xff\xff\xff\xff", 0, -8)]


DEATHS = {
    "in a batch": lambda http, body: http.reply(200, {}, body[:-999], len(body)),
    "before any byte": lambda http, body: http.reply(200, {}, b"", len(body)),
    "hidden by a proxy": lambda http, body: http.reply(200, {}, before_the_last_batch(body)),
}


@pytest.mark.parametrize("death", DEATHS)
def test_a_server_that_dies_in_mid_result(profile, death):
    sql = "select number as sabotage from numbers(200000)"
    with proxy(profile(), sabotage=DEATHS[death]) as server:
        warehouse = Warehouse(lambda: server.profile)
        for read in (warehouse.fetch_frame, warehouse.fetch_rows)[: 1 if "proxy" in death else 2]:
            with pytest.raises(QueryError, match="broke before the answer was complete"):
                read(sql)
        assert warehouse.fetch_value("select 1") == 1


def test_a_write_that_got_no_answer_is_not_sent_again(warehouse, profile):
    warehouse.run_command("create table sabotage (n UInt8) engine Memory")
    with proxy(
        profile(), sabotage=lambda http, _: setattr(http, "close_connection", True)
    ) as server:
        flaky = Warehouse(lambda: server.profile)
        for write in (
            lambda: flaky.fetch_frame("with 1 as n insert into sabotage select n"),
            lambda: flaky.run_command("insert into sabotage values (1)"),
            lambda: flaky.insert_arrow(Relation("default", "sabotage"), pa.table({"n": [1]})),
        ):
            with pytest.raises(QueryError, match="may or may not have happened"):
                write()
    assert warehouse.fetch_value("select count() from sabotage") == 3


def test_a_project_builds_and_previews_through_tls_and_a_path(profile, trusted, make_project):
    with proxy(profile(), certificates=trusted, mutual=True, prefix="/ch") as server:
        output = server.profile | {
            "type": "clickhouse",
            "password": "",
            "schema": "behind_tls",
            "proxy_path": "/ch",
            "client_cert": f"{trusted}/client.pem",
            "client_cert_key": f"{trusted}/client.key",
        }
        profiles = json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})
        wb = make_project({"profiles.yml": profiles, "models/m.sql": "select 7 as n"})
        wb.dbt("run")
        assert wb.preview("m").n[0] == 7


def test_an_older_servers_error_at_the_end_of_a_result(profile):
    trailer = b"Code: 241. DB::Exception: Out of memory. (MEMORY_LIMIT_EXCEEDED) (version 24.3.1)\n"

    def fail(http, body):
        http.reply(200, {}, before_the_last_batch(body) + trailer)

    with (
        proxy(profile(), sabotage=fail) as server,
        pytest.raises(QueryError, match=r"^Out of memory\.$"),
    ):
        Warehouse(lambda: server.profile).fetch_frame(
            "select number as sabotage from numbers(200000)"
        )


def test_the_environments_proxy_serves_other_hosts_but_not_loopback(profile, monkeypatch):
    with proxy(profile()) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert fetch_seven(profile()) == Warehouse(profile).create_client().command("select 7") == 7
        assert server.seen == []
        assert fetch_seven(profile(), host="warehouse.test") == 7
        assert server.seen[0][0].startswith("http://warehouse.test:")


def test_a_small_query_is_one_round_trip(profile):
    with proxy(profile()) as server:
        warehouse = Warehouse(lambda: server.profile)
        warehouse.fetch_value("select 1")
        server.seen.clear()
        warehouse.fetch_frame(
            "select count(), 'a', now64(6), 1.5::Decimal(38, 12), today()", limit=10
        )
        assert len(server.seen) == 1
