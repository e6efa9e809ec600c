"""The way to a named server: a proxy on loopback for each project, which alone has the password.

Tests call their databases `PREFIX + name`, often in constants. Each gateway exchanges that prefix
for a random one of the same length, so that projects do not meet and binary formats stay whole.
"""

import email
import re
import secrets
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import urllib3

from tests.server.guard import objection
from workbench.sql.text import quote_name, quote_value

PREFIX = "workbench_test_xxxxxxxx_"
_NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "content-length", "transfer-encoding"),
    *("authorization", "accept-encoding", "x-clickhouse-database"),
}


class Server:
    """The server that WORKBENCH_TEST_* variables name, and what tests have asked of it."""

    def __init__(self, environment):
        def setting(name, default=""):
            return environment.get(f"WORKBENCH_TEST_{name}") or default

        if not setting("HOST"):
            raise SystemExit("Set WORKBENCH_TEST_HOST: see docs/testing.md.")
        secure = setting("SECURE").lower() not in ("false", "0", "no")
        pool = urllib3.HTTPSConnectionPool if secure else urllib3.HTTPConnectionPool
        port = int(setting("PORT", 8443 if secure else 8123))
        timeout = urllib3.Timeout(connect=10, read=600)
        self.pool = pool(setting("HOST"), port, timeout, maxsize=32, retries=False)
        self.cluster = setting("CLUSTER")
        self._login = _basic(setting("USER", "default"), setting("PASSWORD"))
        self.requests, self.refused = 0, []

    def send(self, query, headers, body):
        """A failure is raised afresh, since pytest prints the arguments in a traceback."""
        try:
            return self.pool.urlopen(
                "POST", f"/?{query}", body, headers | self._login, preload_content=False
            )
        except urllib3.exceptions.HTTPError as error:
            failure = f"Cannot reach {self.pool.host}:{self.pool.port}: {error}"
        raise ConnectionError(failure)

    def run(self, sql):
        response = self.send("default_format=TSVRaw&wait_end_of_query=1", {}, sql.encode())
        text = response.read().decode()
        if response.status != 200:
            raise ConnectionError(f"The server refused `{sql}`: {text}")
        return text.splitlines()

    def databases(self):
        return self.run("show databases")


@contextmanager
def gateway(server):
    """Yields a dbt output for databases that are dropped afterwards."""
    prefix = f"workbench_test_{secrets.token_hex(4)}_"
    everywhere = f"on cluster {quote_name(server.cluster)}" if server.cluster else ""
    output = {
        "type": "clickhouse",
        "driver": "http",
        "host": "127.0.0.1",
        "user": "default",
        "password": secrets.token_hex(16),
        "schema": f"{PREFIX}default",
        "workbench_database": f"{PREFIX}workbench",
        "threads": 4,
        "use_lw_deletes": True,
    } | ({"cluster": server.cluster} if server.cluster else {})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.upstream, proxy.prefix, proxy.databases = server, prefix, server.databases()
        proxy.login = _basic(output["user"], output["password"])
        proxy.handle_error = lambda *_: None  # either side may hang up, and the client sees it
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            server.run(f"create database {prefix}default {everywhere}")
            yield output | {"port": proxy.server_port}
        finally:
            proxy.login = None  # also for the connections that are still open
            proxy.shutdown()
            _clear(server, prefix, everywhere)


def _clear(server, prefix, everywhere):
    with suppress(ConnectionError):  # newer servers call it an error when nothing is running
        server.run(f"kill query where startsWith(current_database, {quote_value(prefix)}) sync")
    for name in server.databases():
        if name.startswith(prefix):
            server.run(
                f"drop database if exists {quote_name(name)} {everywhere} sync "
                "settings check_table_dependencies = 0"
            )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        proxy, upstream = self.server, self.server.upstream
        body = self.read_body().replace(PREFIX.encode(), proxy.prefix.encode())
        if {"Authorization": self.headers["Authorization"]} != proxy.login:
            return self.refuse(516, "Authentication failed. (AUTHENTICATION_FAILED)")
        query = urlsplit(self.path).query.replace(PREFIX, proxy.prefix)
        fields = dict(parse_qsl(query))
        if "database" not in fields:  # else a bare table name would mean the user's own database
            query += f"&database={proxy.prefix}default"
        if reason := self.objection(fields, body):
            upstream.refused.append(reason)
            return self.refuse(497, f"{reason} (ACCESS_DENIED)")
        upstream.requests += 1
        return self.relay(upstream.send(query, _passed_on(self.headers), body))

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def objection(self, fields, body):
        prefix = self.server.prefix
        if self.headers["Content-Encoding"] or "decompress" in fields:
            return "Not sent to the server: the guard cannot read a compressed request."
        if self.headers.get_content_type() == "multipart/form-data":
            fields, body = fields | _form(self.headers["Content-Type"], body), b""
        sql = re.sub(
            r"\{\s*(\w+)\s*:\s*Identifier\s*\}",
            lambda match: quote_name(fields.get(f"param_{match[1]}", "")),
            f"{fields.get('query', '')}\n{body.decode(errors='replace')}",
        )
        for statement in (f"use {quote_name(fields.get('database', prefix))}", sql):
            if reason := objection(statement, prefix, self.server.databases):
                return f"Not sent to the server, as {reason}: {statement.strip()[:300]!r}"
        return None

    def refuse(self, code, message):
        body = f"Code: {code}. DB::Exception: {message}".encode()
        self.send_response_only(403)
        self.send_header("X-ClickHouse-Exception-Code", code)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def relay(self, response):
        try:
            self.send_response_only(response.status)
            for name, value in _passed_on(response.headers).items():
                self.send_header(name, value)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in replaced(response.stream(1 << 20), self.server.prefix.encode()):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        finally:
            response.close()


def replaced(chunks, prefix):
    """The chunks with PREFIX for `prefix`, even where it lies across two. None is empty."""
    held = b""
    for chunk in chunks:
        data = (held + chunk).replace(prefix, PREFIX.encode())
        begun = next((n for n in range(len(prefix), 0, -1) if data.endswith(prefix[:n])), 0)
        data, held = data[: len(data) - begun], data[len(data) - begun :]
        if data:
            yield data
    if held:
        yield held


def _form(content_type, body):
    parts = email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
    return {
        part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True).decode()
        for part in parts.get_payload()
        if not part.get_filename()
    }


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _NOT_PASSED_ON}


def _basic(user, password):
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}
