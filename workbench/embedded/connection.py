"""One connection to chDB, which serves one request at a time. All calls here block."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from tempfile import TemporaryFile
from typing import Any

from workbench.embedded.data_directory import DIRECTORY_NAME
from workbench.embedded.disk_space import WRITING_VERBS, check_disk_space
from workbench.embedded.errors import CODES, RequestError
from workbench.embedded.request import QueryRequest
from workbench.embedded.statement import Statement
from workbench.sql.text import quote_name, quote_value

# The binding itself: the wrapper above it imports pyarrow, and takes no bytes.
native = import_module("chdb._chdb")

CONFIG_FILE = "engine.xml"
# KILL QUERY can tell connections apart only by a setting. This one means nothing to chDB.
TAG_SETTING = "http_response_buffer_size"
_TEMPORARY_FILE_REFERENCE = re.compile(r": \(in file/uri /dev/fd/\d+\)")


class Connection:
    """It has its own settings, database and temporary tables.

    chDB has no settings for one query alone. So each request first undoes whatever the last one
    set and it does not: a client that repeats its settings pays for them once.
    """

    def __init__(self, settings: dict[str, str]) -> None:
        self.tag = settings[TAG_SETTING]
        self.settings, self.database = settings, "default"  # the session's, from SET and USE
        self._open_connection()

    def inherit_session(self, other: Connection) -> None:
        self.settings, self.database = other.settings | {TAG_SETTING: self.tag}, other.database

    def is_read(self, request: QueryRequest) -> bool:
        return self._classify_query(request) == native.query_class.READ_ONLY

    def leaves_state(self, request: QueryRequest) -> bool:
        return self._classify_query(request) not in (
            native.query_class.READ_ONLY,
            native.query_class.MUTATING,
        )

    def run_request(self, request: QueryRequest, output: str | None = None) -> Any:
        """Execute a request. With `output`, a query writes its result to that path."""
        statement = request.statement
        if statement.verb in ("set", "use"):
            return self._change_session(request)
        self._apply_settings(request.settings, request.options.get("database"))
        if request.rows is not None:
            return self._insert_rows(statement, request.rows, request.parameters)
        space_check = check_disk_space() if statement.verb in WRITING_VERBS else nullcontext()
        with self._create_external_tables(request), space_check:
            if output:
                try:
                    return self.run_query(
                        statement.redirect_output(output), request.format, request.parameters
                    )
                except RequestError as error:
                    # A syntax error must quote the user's text, so it comes from the run below.
                    if "INTO OUTFILE" not in str(error) or error.code != CODES["SYNTAX_ERROR"]:
                        raise
            return self.run_query(statement.text, request.format, request.parameters)

    def run_query(
        self, sql: str | bytes, fmt: str = "TSV", params: dict[str, str] | None = None
    ) -> Any:
        with _translate_engine_errors():
            return self._chdb.query(sql, fmt, params=params or {})

    def fetch_rows(self, sql: str) -> list[list[str]]:
        result = self.run_query(sql, "JSONCompactStringsEachRow").bytes()
        return [json.loads(line) for line in result.splitlines()]

    def close(self) -> None:
        self._chdb.close()

    def _classify_query(self, request: QueryRequest) -> Any:
        if request.statement.verb == "insert":
            return native.query_class.MUTATING
        with _translate_engine_errors():
            return self._chdb.classify_query(request.statement.text)["query_class"]

    def _open_connection(self) -> None:
        with _translate_engine_errors():
            self._chdb = native.connect(
                f"{DIRECTORY_NAME}/data?config-file={DIRECTORY_NAME}/{CONFIG_FILE}"
            )
        self._applied: dict[str, str] = {}
        self._current_database = "default"

    def _apply_settings(self, settings: dict[str, str], database: str | None) -> None:
        target_settings, database = self.settings | settings, database or self.database
        try:
            self._send_changes(target_settings, database)
        except RequestError:
            if self._can_undo():
                raise
            self.close()
            self._open_connection()
            self._send_changes(target_settings, database)

    def _can_undo(self) -> bool:
        """An earlier setting, such as readonly or a tiny max_query_size, may forbid all change."""
        try:
            self._send_changes(
                self.settings | {"log_comment": uuid.uuid4().hex}, self._current_database
            )
        except RequestError:
            return False
        return True

    def _send_changes(self, target_settings: dict[str, str], database: str) -> None:
        if database != self._current_database:
            self.run_query(f"USE {quote_name(database)}")
            self._current_database = database
        changes = dict.fromkeys(self._applied.keys() - target_settings.keys(), "DEFAULT")
        changes |= {
            name: quote_value(value)
            for name, value in target_settings.items() - self._applied.items()
        }
        if changes:
            pairs = (f"{quote_name(name)} = {value}" for name, value in changes.items())
            self.run_query(f"SET {', '.join(pairs)}")
            self._applied = target_settings

    def _change_session(self, request: QueryRequest) -> Any:
        self._apply_settings(
            {}, self._current_database if request.statement.verb == "use" else None
        )
        result = self.run_query(request.statement.text, params=request.parameters)
        changed = self.fetch_rows(
            "SELECT name, value FROM system.settings WHERE changed "
            "SETTINGS limit = 0, offset = 0, max_result_rows = 0"
        )
        self.settings = {row[0]: row[1] for row in changed}
        self.database = self._current_database = self.settings.pop("database")
        self._applied = self.settings
        return result

    def _insert_rows(
        self, statement: Statement, rows: Iterable[bytes], params: dict[str, str]
    ) -> Any:
        """Through a file, so that an interrupted upload loads nothing.

        chDB's own send_insert reports success when a view, a constraint or the disk fails.
        """
        with TemporaryFile(dir=DIRECTORY_NAME) as file:
            file.writelines(rows)
            file.seek(0)
            with check_disk_space():
                return self.run_query(
                    statement.redirect_input(f"/dev/fd/{file.fileno()}"), params=params
                )

    @contextmanager
    def _create_external_tables(self, request: QueryRequest) -> Iterator[None]:
        with ExitStack() as created:
            for table in request.tables:
                name = quote_name(table.name)
                self.run_query(f"CREATE TEMPORARY TABLE {name} ({table.structure})")
                created.callback(self.run_query, f"DROP TEMPORARY TABLE {name}")
                insert = Statement(f"INSERT INTO {name}".encode(), "insert", table.format, 0)
                self._insert_rows(insert, [table.data], {})
            yield


@contextmanager
def _translate_engine_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RequestError(_TEMPORARY_FILE_REFERENCE.sub("", str(error))) from None
    except UnicodeDecodeError as error:  # the engine's message quotes bytes that are not text
        raise RequestError(error.object.decode(errors="replace")) from None
