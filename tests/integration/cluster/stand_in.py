"""A stand-in for a cluster of two shards behind a load balancer.

chDB creates Replicated tables in ZooKeeper, but leaves them read-only for want of an interserver
port, and has no worker for ON CLUSTER. So each DDL statement goes to two real nodes, which judge
engines and Keeper paths, and to a third engine, which keeps the rows in plain twins of the tables.
Replication is simulated at its slowest: a write is on one node only until SYSTEM SYNC REPLICA.
"""

import re
import threading
import uuid
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from tests.clickhouse.proxy import Handler, proxy
from workbench.clickhouse import QueryError
from workbench.clickhouse.relations import fetch_downstream_views
from workbench.sql.text import Relation, quote_value

_NAME = r"[`\"]?(\w+)[`\"]?\.[`\"]?(\w+)[`\"]?"
_ON_CLUSTER = re.compile(r"\bon cluster [`\"']?team[`\"']?", re.I)
_REPLICATED = re.compile(r"Replicated(\w*MergeTree)(\(\s*'[^']*',\s*'[^']*',?)?")
_STAYS_ON_ITS_NODE = re.compile(
    r"__dbt_exchange_test|^create temporary|^drop \w+ if exists `?\w+`?$"
)
_TABLES = """
    create view stand_in.tables as select * replace ({}) from system.tables as own
    where database not in ('system', 'stand_in', 'information_schema', 'INFORMATION_SCHEMA')
"""
_CATALOG = """
    select database, name, toString(uuid), engine, engine_full || as_select from system.tables
    where database not in ('system', 'information_schema', 'INFORMATION_SCHEMA')
"""
_TOLD = ("engine", "engine_full", "create_table_query")
_HOSTS = b"one\t9000\t0\t\t1\t0\ntwo\t9000\t0\t\t0\t0\n"


class Cluster:
    def __init__(self, nodes, rows):
        self.nodes, self.rows = nodes, rows
        self.faults = []  # what would have gone wrong on a real cluster
        self.elsewhere = ""  # the name of a table that the node asked does not hold
        self._replicated, self._views, self._ids = {}, {}, {}
        self._unsynced = defaultdict(set)  # by a table's UUID, who has written to it
        self._lock = threading.RLock()
        told = (
            f"ifNull(joinGetOrNull('stand_in.told', '{c}', uuid), own.{c}) as {c}" for c in _TOLD
        )
        rows.run_command("create database stand_in")
        rows.run_command(
            f"create table stand_in.told (uuid UUID, {' String, '.join(_TOLD)} String) "
            "engine Join(any, left, uuid) settings join_any_take_last_row = 1"
        )
        rows.run_command(_TABLES.format(", ".join(told)))

    def replicate(self):
        """Let time pass, so that every replica catches up."""
        self._unsynced.clear()

    def answer(self, sql, client, send):
        """Run one statement. `send` takes the SQL for the engine that has the rows."""
        words = " ".join(re.sub(r"/\*.*?\*/|--[^\n]*", " ", sql, flags=re.S).split()).lower()
        everywhere = bool(_ON_CLUSTER.search(words))
        named = [Relation(*parts) for parts in re.findall(_NAME, words)]
        if words.startswith("system sync replica"):
            if named[0] not in self._replicated:
                raise QueryError(f"Table {named[0].label} is not replicated", 36, "BAD_ARGUMENTS")
            if everywhere:
                self._unsynced.pop(self._ids[named[0]], None)
            return 200, {}, _HOSTS if everywhere else b""
        sql = _ON_CLUSTER.sub("", re.sub(r"(?i)\bon\s+cluster\s+", "on cluster ", sql))
        if re.match(r"create|drop|rename|exchange|alter.* modify (setting|query|comment)", words):
            if everywhere:
                return self._on_every_node(sql, words, named)
            if not _STAYS_ON_ITS_NODE.search(words):
                self._refuse(f"DDL without ON CLUSTER: {words}")
        elif (
            " attach partition " in words
            and everywhere
            and "{shard}'," not in self._replicated[named[0]]
        ):
            self._refuse(f"Each shard would attach these rows to the same table: {words}")
        else:
            self._check_reads(words, client)
        writes = re.match(r"insert|alter|delete|truncate", words) and named
        if writes:
            self._note_write(named[0], client, words)
        return send(self._as_the_nodes_tell(sql))

    def _on_every_node(self, sql, words, named):
        if re.match(r"create table.* engine\W+\w*mergetree", words) and "= replicated" not in words:
            self._refuse(f"Each node would have other rows: {words}")
        if " modify setting " in words and named[0] in self._replicated:  # read-only on the nodes
            self.rows.run_command(re.sub(r"\breplicated_deduplication_window\b", r"non_\g<0>", sql))
            return 200, {}, _HOSTS
        # A server gives a table the same UUID on every node.
        head = rf"(?i)\bcreate\s+table\s+(if\s+not\s+exists\s+)?{_NAME}"
        sql = re.sub(head, rf"\g<0> uuid '{uuid.uuid4()}'", sql, count=1)
        with self._lock:
            for node in self.nodes:
                node.run_command(sql)
            self.rows.run_command(_REPLICATED.sub(lambda m: m[1] + ("(" if m[2] else ""), sql))
            self._read_catalog()
            if named and named[0] in self._replicated and words.startswith("create"):
                self._copy_definition(named[0])
        return 200, {}, _HOSTS

    def _read_catalog(self):
        found = self.nodes[0].fetch_rows(_CATALOG)
        self._ids = {Relation(*row[:2]): row[2] for row in found}
        self._views = {Relation(*row[:2]): row[4].lower() for row in found if row[3] == "View"}
        self._replicated = {Relation(*row[:2]): row[4] for row in found if "Replicated" in row[3]}

    def _copy_definition(self, table):
        """The twin is described as the Replicated table, and deduplicates as that would."""
        ours = f"database = '{table.database}' and name = '{table.name}'"
        [row] = self.nodes[0].fetch_rows(
            f"select toString(uuid), {', '.join(_TOLD)} from system.tables where {ours}"
        )
        self.rows.run_command(
            f"insert into stand_in.told select {', '.join(map(quote_value, row))}"
        )
        window = re.search(r"\breplicated_deduplication_window = '?(\d+)", row[2])
        setting = f"non_replicated_deduplication_window = {window[1] if window else 1000}"
        self.rows.run_command(f"alter table {table} modify setting {setting}")

    def _as_the_nodes_tell(self, sql):
        if self.elsewhere:
            hidden = f"(select * from system.tables where name != '{self.elsewhere}')"
            sql = re.sub(r"(?i)(?<=from )system\.tables", hidden, sql)
        return sql.replace("system.tables", "stand_in.tables")

    def _note_write(self, table, client, words):
        with self._lock:
            fired = fetch_downstream_views(self.rows, table) if words.startswith("insert") else []
            for written in [table, *(view.target for view in fired)]:
                if written in self._replicated:
                    self._unsynced[self._ids[written]].add(client)

    def _check_reads(self, words, client):
        """Only a session is sure to reach the node that it wrote to."""
        if re.match(r"desc|explain", words):
            return
        code = re.sub(r"'(?:[^'\\]|\\.)*'", "", words)
        for parts in re.findall(rf"(?<!delete )\b(?:from|join) {_NAME}", code):
            table = Relation(*parts)
            self._check_reads(self._views.get(table, ""), client)
            if self._unsynced.get(self._ids.get(table), set()) - ({client} - {"balanced"}):
                self.faults.append(f"May miss rows of {table.label}: {words[:300]}")

    def _refuse(self, fault):
        self.faults.append(fault)
        raise QueryError(fault, 392, "QUERY_IS_PROHIBITED")


class _Balancer(Handler):
    def forward(self, path, body):
        fields = dict(parse_qsl(urlsplit(path).query))
        client = "dbt" if "session_id" in fields else "balanced"
        pass_on = super().forward
        head, mark, rows = body.partition(b"FORMAT ArrowStream\n")

        def send(sql):
            return pass_on(path, body if "query" in fields else sql.encode() + mark + rows)

        try:
            return self.server.cluster.answer(fields.get("query") or head.decode(), client, send)
        except QueryError as error:
            text = f"Code: {error.code}. DB::Exception: {error} ({error.name})\n"
            return 500, {"X-ClickHouse-Exception-Code": str(error.code)}, text.encode()


@contextmanager
def serving(nodes, rows):
    cluster = Cluster(nodes, rows)
    with proxy(rows.profile()) as server:
        server.RequestHandlerClass, server.cluster = _Balancer, cluster
        cluster.profile = server.profile | {"cluster": "team"}
        yield cluster
