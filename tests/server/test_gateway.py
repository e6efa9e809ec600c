"""`pytest --server` leaves alone what the server holds. An embedded warehouse plays the server."""

import os
import subprocess
import sys

import pytest

from tests.clickhouse.proxy import issue_certificates, proxy
from tests.server.gateway import PREFIX, Server, gateway, replaced
from tests.support import REPO, stand_in, write_files
from workbench.clickhouse import QueryError, Warehouse

OWN = f"{PREFIX}raw"
TRESPASSES = [
    "drop database raw",
    "DROP /* why not */ DATABASE IF EXISTS `raw` SYNC",
    "create database if not exists other",
    f"rename database {OWN} to other",
    "truncate all tables from raw",
    "use raw",
    "show tables from raw",
    "select dictGet('raw.rates', 'rate', 1)",
    "select * from raw.sales",
    "select * from absent.sales",
    'select * from system.one, "raw" . sales',
    "select 1 where 1 in raw.sales",
    "select * from merge('raw', '.*')",
    "insert into raw.sales values (2)",
    "insert into function remote('127.0.0.1', 'raw.sales') values (2)",
    "truncate raw.sales",
    "delete from raw.sales where 1",
    "delete from system.query_log where 1",
    "alter table default.sales delete where 1",
    "drop table if exists t, raw.sales",
    "drop table system.query_log",
    "exchange tables t and raw.sales",
    "create materialized view v to raw.sales as select n from t",
    "create table d (n UInt8) engine Distributed(main, raw, sales)",
    "create table b (n UInt8) engine Buffer('raw', sales, 1, 1, 1, 1, 1, 1, 1)",
    "drop table t parallel with drop database raw",
    "drop database {name:Identifier}",
    "system stop merges",
    "system stop merges on cluster main",
    "system stop merges raw.sales",
    "kill query where 1",
    "kill query where query_id in ('a') or 1",
    "create function twice as n -> 2 * n",
    "grant all on *.* to someone",
]


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    """They name a server with someone's data, which must be there at the end."""
    with stand_in(tmp_path_factory.mktemp("stand_in")) as named:
        run = Server(named).run
        run("create database raw")
        for table in ("raw.sales", "default.sales"):
            run(f"create table {table} engine MergeTree order by n as select 1 as n")
        databases = run("show databases")
        yield named
        assert run("show databases") == databases
        assert run("select n from raw.sales union all select n from sales") == ["1", "1"]


@pytest.fixture(scope="module")
def server(variables):
    return Server(variables)


@pytest.fixture(scope="module")
def guarded(server):
    with gateway(server) as output:
        warehouse = Warehouse(output.copy)
        warehouse.run_command("create table t engine Memory as select dummy as n from system.one")
        yield warehouse


@pytest.mark.parametrize("sql", TRESPASSES)
def test_a_statement_that_reaches_outside_is_not_sent(server, guarded, sql):
    sent = server.requests
    with pytest.raises(QueryError, match="Not sent to the server"):
        guarded.run_command(sql, {"name": "raw"} if "{name" in sql else None)
    assert server.requests == sent


def test_a_request_cannot_choose_another_database_or_hide_its_statement(server, guarded):
    client = guarded.create_client()
    with pytest.raises(Exception, match="UNKNOWN_TABLE"):
        client.command("drop table sales", use_database=False)
    sent = server.requests
    with pytest.raises(Exception, match="compressed"):
        client.raw_insert("t", insert_block=b"", compression="lz4")
    client.form_encode_query_params = True
    with pytest.raises(Exception, match="names the database 'raw'"):
        client.query("select * from raw.sales")
    client.database = "raw"
    with pytest.raises(Exception, match="names the database 'raw'"):
        client.command("drop table sales")
    assert server.requests == sent


def test_projects_use_the_same_names_without_meeting_and_leave_nothing(server):
    before = server.databases()
    with pytest.raises(ZeroDivisionError), gateway(server) as first, gateway(server) as second:
        for n, output in enumerate((first, second)):
            warehouse = Warehouse(output.copy)
            warehouse.run_command(f"create database {OWN}")
            warehouse.run_command(f"create view {OWN}.v as select {n}, 'from raw.sales'")
            assert warehouse.fetch_rows(f"select *, currentDatabase() from {OWN}.v") == [
                (n, "from raw.sales", f"{PREFIX}default")
            ]
        assert len(server.databases()) == len(before) + 4
        raise ZeroDivisionError
    assert server.databases() == before


def test_the_server_is_reached_over_tls_by_default(variables, tmp_path, monkeypatch):
    upstream = {name.lower(): variables[f"WORKBENCH_TEST_{name}"] for name in ("HOST", "PORT")}
    with proxy(upstream, certificates=issue_certificates(tmp_path)) as front:
        named = variables | {"WORKBENCH_TEST_PORT": front.server_port, "WORKBENCH_TEST_SECURE": ""}
        with pytest.raises(ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
            Server(named).databases()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with gateway(Server(named)) as output:
            assert Warehouse(output.copy).fetch_value("select 7") == 7


def test_a_cluster_is_in_the_profile_and_in_each_create_and_drop(variables, monkeypatch):
    """The stand-in is no cluster, so the clause is noted and taken out."""
    server, sent = Server(variables | {"WORKBENCH_TEST_CLUSTER": "main"}), []
    run, clause = server.run, "on cluster `main`"
    monkeypatch.setattr(server, "run", lambda sql: sent.append(sql) or run(sql.replace(clause, "")))
    with gateway(server) as output:
        assert output["cluster"] == "main"
    assert [sql.split()[0] for sql in sent if clause in sql] == ["create", "drop"]


@pytest.mark.parametrize("size", [1, 5, 24, 100])
def test_a_prefix_is_found_across_chunks(size):
    prefix = b"workbench_test_0123abcd_"
    text = b"w" + prefix * 2 + b"raw work"
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    assert b"".join(replaced(chunks, prefix)) == f"w{PREFIX}{PREFIX}raw work".encode()


CARELESS = """
    import subprocess
    import pytest
    from tests.support import empty_warehouse
    from workbench.clickhouse import Warehouse

    def test_drops_raw(tmp_path):
        with empty_warehouse(tmp_path) as output, pytest.raises(Exception):
            Warehouse(output).run_command("drop database raw")

    def test_shows_its_environment():
        assert not subprocess.check_output("env").decode()

    @pytest.mark.embedded("needs all of it")
    def test_marked():
        pass
"""


@pytest.mark.parametrize(
    ("flags", "outcome"),
    [(["--server"], "2 failed, 1 skipped"), ([], "1 failed, 2 passed")],
    ids=["with the flag", "without"],
)
def test_a_careless_run_harms_nothing_and_shows_no_password(variables, tmp_path, flags, outcome):
    write_files(tmp_path, {"test_careless.py": CARELESS})
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-vv", "-l", *flags],
        cwd=tmp_path,
        env=os.environ
        | variables
        | {"PYTHONPATH": str(REPO), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert outcome in done.stdout
    assert ("Not sent to the server" in done.stdout) == bool(flags)
    assert variables["WORKBENCH_TEST_PASSWORD"] not in done.stdout + done.stderr
