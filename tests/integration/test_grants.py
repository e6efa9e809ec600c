"""Verbs as a read-only user, and with each documented privilege denied in turn.

chDB has no users, so a proxy denies the statements that need the privilege, as a server would.
"""

import re
from dataclasses import asdict
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.clickhouse.proxy import Handler, proxy
from tests.integration.projects import TRADES, corrupt_trades, feed_trades, open_trading_project
from workbench import WorkbenchError, embedded, market
from workbench.clickhouse import Warehouse
from workbench.clickhouse.grants import expand_grants

NAME = r"(?: if (?:not )?exists)? DATABASE\b"
STATEMENTS = {
    "SELECT": r"\bfrom SCOPE",
    "INSERT": r"\binsert into SCOPE",
    "ALTER": r"\balter table SCOPE",
    "CREATE DATABASE": rf"\bcreate database{NAME}",
    "CREATE TABLE": rf"\bcreate (?:or replace )?table{NAME}",
    "CREATE VIEW": rf"\bcreate (?:or replace |materialized )?view{NAME}",
    "CREATE DICTIONARY": rf"\bcreate (?:or replace )?dictionary{NAME}",
    "CREATE TEMPORARY TABLE": r"\bcreate temporary table|\binput\(",
    "DROP TABLE": rf"\bdrop table{NAME}",
    "DROP VIEW": rf"\bdrop view{NAME}",
    "DROP DICTIONARY": rf"\bdrop dictionary{NAME}",
    "TRUNCATE": rf"\btruncate table{NAME}",
    "SYSTEM MERGES": r"\bsystem (?:stop|start) merges SCOPE",
    "SYSTEM VIEWS": r"\bsystem \w+ view SCOPE",
}
GRANTS = [
    (privilege, scope)
    for privileges, scope in expand_grants("developer", ["staging"], "workbench")
    for privilege in privileges.split(", ")
]
MODEL = "stg_coinbase__trades"
READING_VERBS = {
    "status": lambda wb: wb.status(),
    "preview": lambda wb: wb.preview(MODEL),
    "show": lambda wb: wb.show(MODEL),
    "describe": lambda wb: wb.describe(MODEL),
    "lineage": lambda wb: wb.lineage(),
    "impact": lambda wb: wb.impact(MODEL),
    "find": lambda wb: wb.find("price"),
    "check": lambda wb: wb.check(MODEL),
    "diff": lambda wb: wb.diff(MODEL),
    "reconcile": lambda wb: wb.reconcile(),
    "watch": lambda wb: wb.watch(MODEL, recent="2h", once=True),
    "vwap": lambda wb: market.vwap(wb, "SIM-BTC-USD"),
    "test": lambda wb: wb.dbt(f"test -s {MODEL} --exclude-resource-type unit_test"),
}
WRITING_VERBS = {
    "feed": lambda wb: feed_trades(wb, seed=1),
    "rebuild": lambda wb: wb.dbt(f"run -s {MODEL}+ --exclude vwap_daily --full-refresh"),
    "repair": lambda wb: wb.reconcile(repair=True),
}


class DenyingHandler(Handler):
    def forward(self, path, body):
        sql = dict(parse_qsl(urlsplit(path).query)).get("query") or body.decode(errors="replace")
        if self.server.denied:
            privilege, scope = self.server.denied
            pattern = STATEMENTS[privilege].replace("SCOPE", re.escape(scope.rstrip("*")))
            pattern = pattern.replace("DATABASE", re.escape(scope.partition(".")[0]))
            if re.search(pattern, " ".join(re.sub('[`"]', "", sql).split()), re.IGNORECASE):
                text = (
                    "Code: 497. DB::Exception: ann: Not enough privileges. To execute this query, "
                    f"it's necessary to have the grant {privilege} ON {scope}. (ACCESS_DENIED)"
                )
                return 403, {"X-ClickHouse-Exception-Code": "497"}, text.encode()
        return super().forward(path, body)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("server")
    try:
        output = asdict(embedded.ensure_running(root))
        with proxy(output) as server, pytest.MonkeyPatch.context() as monkeypatch:
            server.RequestHandlerClass, server.denied = DenyingHandler, None
            server.admin = Warehouse(lambda: output)
            server.wb = open_trading_project(server.profile, root, monkeypatch)
            server.wb.dbt("run -s +vwap_5_minute")
            feed_trades(server.wb, seed=1)
            yield server
    finally:
        embedded.stop_server(root)


@pytest.fixture
def read_only_wb(server, tmp_path, monkeypatch):
    with proxy(server.upstream, forced="&readonly=1") as read_only:
        yield open_trading_project(read_only.profile, tmp_path, monkeypatch)


def read_trades(server):
    return server.admin.fetch_rows(f"select * from {TRADES} order by all")


def test_a_read_only_user_can_read_and_cannot_write(server, read_only_wb):
    trades, errors = read_trades(server), {}
    verbs = READING_VERBS | WRITING_VERBS
    del verbs["test"]  # see the next test
    for name, verb in verbs.items():
        try:
            verb(read_only_wb)
        except WorkbenchError as error:
            errors[name] = str(error)
    assert errors.keys() == WRITING_VERBS.keys(), errors
    assert all("readonly" in message for message in errors.values()), errors
    assert read_trades(server) == trades


def test_a_read_only_user_can_run_data_tests(read_only_wb):
    assert READING_VERBS["test"](read_only_wb).success


@pytest.mark.parametrize("grant", GRANTS, ids=" ON ".join)
def test_a_verb_succeeds_or_names_the_missing_grant_and_loses_no_row(server, grant):
    trades, statement = read_trades(server), f"GRANT {' ON '.join(grant)} TO ann"
    for name, verb in (READING_VERBS | WRITING_VERBS).items():
        if name == "repair":
            corrupt_trades(server.admin)
        server.denied = grant
        try:
            verb(server.wb)
        except WorkbenchError as error:
            assert statement in f"{error} {error.result}", name
        finally:
            server.denied = None
        if name == "feed":
            earlier_trades, trades = trades, read_trades(server)
            assert set(earlier_trades) <= set(trades)
        assert len(read_trades(server)) == len(trades), name
    server.wb.dbt("run -s +vwap_5_minute")
    assert server.wb.reconcile(repair=True).ok.all()
    # A batch that was denied after it was journaled is stored by the next writer.
    assert set(trades) <= set(repaired_trades := read_trades(server))
    assert len(set(repaired_trades)) == len(repaired_trades)


@pytest.mark.parametrize("grant", [("SELECT", "system.parts"), ("INSERT", "workbench.*")])
def test_a_rebuild_is_refused_without_a_grant_that_its_guard_needs(server, grant, monkeypatch):
    monkeypatch.setattr(server, "denied", grant)
    with pytest.raises(WorkbenchError, match=re.escape(f"GRANT {' ON '.join(grant)}")):
        WRITING_VERBS["rebuild"](server.wb)
