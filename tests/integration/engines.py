"""An older ClickHouse engine behind a minimal HTTP interface on loopback."""

import os
import pickle
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.clickhouse.proxy import Handler, proxy
from tests.support import REPO
from workbench.embedded.errors import RequestError
from workbench.embedded.statement import parse_statement
from workbench.sql.text import quote_value


class Engine:
    """Runs one request at a time, because 24.8 has one session for the whole process."""

    def __init__(self, process, data_directory):
        self._process, self._rows_path = process, data_directory / "rows"
        self._lock, self._changed_settings = threading.Lock(), set()
        self._formats = set(self._query("select lower(name) from system.formats").decode().split())
        self._settings = set(self._query("select name from system.settings").decode().split())

    def run_request(self, fields, body):
        text = (fields["query"].encode() + b"\n" if "query" in fields else b"") + body
        statement = parse_statement(text, self._formats)
        settings = {
            name: quote_value(value)
            for name, value in fields.items()
            if name in self._settings or name.startswith("param_")
        }
        with self._lock:
            changes = dict.fromkeys(self._changed_settings, "DEFAULT") | settings
            if changes:
                self._query("set " + ", ".join(f"{k} = {v}" for k, v in changes.items()))
            self._changed_settings = settings.keys() & self._settings
            if statement.data_offset is None:
                return self._query(statement.text, statement.format or "TabSeparated")
            self._rows_path.write_bytes(statement.text[statement.data_offset :])
            if b" input(" in (insert := statement.text[: statement.format_offset]):
                # These engines read input() from stdin only.
                source = f" file('{self._rows_path}', '{statement.format}', "
                return self._query(insert.replace(b" input(", source.encode()))
            return self._query(statement.redirect_input(str(self._rows_path)))

    def _query(self, sql, output_format="TabSeparated"):
        pickle.dump((sql, output_format), self._process.stdin)
        self._process.stdin.flush()
        if isinstance(response := pickle.load(self._process.stdout), str):
            raise RequestError(response)
        return response


class _EngineHandler(Handler):
    def forward(self, path, body):
        try:
            fields = dict(parse_qsl(urlsplit(path).query))
            return (
                200,
                {"X-ClickHouse-Timezone": "UTC"},
                self.server.engine.run_request(fields, body),
            )
        except RequestError as error:
            return error.status, {"X-ClickHouse-Exception-Code": str(error.code)}, error.body


@contextmanager
def serve_engine(version, data_directory):
    """Yield a dbt output for the engine that `make test-integration` installed as `version`."""
    with subprocess.Popen(
        [REPO / ".engines" / version / "bin/python", Path(__file__).with_name("engine_worker.py")],
        cwd=data_directory,
        env=os.environ | {"TZ": "UTC"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            with proxy({"host": "127.0.0.1", "password": ""}) as server:
                server.RequestHandlerClass = _EngineHandler
                server.engine = Engine(process, data_directory)
                yield server.profile
        finally:
            process.kill()
