"""From a dbt-clickhouse profile to a clickhouse-connect client."""

import ipaddress
import logging
import re
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import clickhouse_connect
from clickhouse_connect.driver import Client, httputil
from clickhouse_connect.driver.exceptions import DatabaseError

from workbench.clickhouse.errors import QueryError
from workbench.sql.text import quote_name, quote_value, unquote

READ_ONLY_MESSAGE = "This target is read-only until you name it with --target."
_IGNORE_ON_CLUSTER = "ignore_on_cluster_for_replicated_database"
_QUOTED_NAME = r"`(?:[^`\\]|\\.)*`"
_TABLE_DDL = re.compile(
    rf"(?P<head>\s*(?!system)[a-z ]+(?P<database>{_QUOTED_NAME})\.{_QUOTED_NAME}"
    rf"(?: (?:and|to) {_QUOTED_NAME}\.{_QUOTED_NAME})?) ON CLUSTER {_QUOTED_NAME}",
    re.IGNORECASE,
)
_READONLY_CODE = 164
_UNKNOWN_DATABASE_CODE = 81
# These change no result, so they are omitted if the user may not change them.
_RESOURCE_SETTINGS = frozenset(
    {
        "aggregation_memory_efficient_merge_threads",
        "max_bytes_before_external_group_by",
        "max_bytes_before_external_sort",
        "max_query_size",
        "max_table_size_to_drop",
    }
)
T = TypeVar("T")
# A setting's value on the server, None if it has no such setting, and whether it is read-only.
SettingLookup = Callable[[str], tuple[str | None, int]]


@contextmanager
def silence_driver_log() -> Iterator[None]:
    """The driver logs each failure that it also raises. With no handler, Python would print it."""
    logger = logging.getLogger("clickhouse_connect")
    logger.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logger.removeHandler(handler)


class Connection:
    """The sockets to one server, and a client without a session that threads can share."""

    def __init__(self, profile: Mapping[str, Any], read_only: bool) -> None:
        self.profile = dict(profile)
        self._read_only = read_only
        self._pool = _create_pool(profile)
        try:
            self._shared = self.create_client(session=False)
            _refuse_read_only_settings(self._shared)
            if profile.get("cluster") and not self._shared.get_client_setting(_IGNORE_ON_CLUSTER):
                omit_on_cluster_for_replicated_databases(self._shared)
        except BaseException:
            self.close()
            raise

    def create_client(self, *, session: bool) -> Client:
        profile = self.profile
        host, port = get_http_address(profile)
        client = clickhouse_connect.get_client(
            interface="https" if profile.get("secure") else "http",
            host=host,
            port=port,
            proxy_path=profile.get("proxy_path") or "",
            username=profile.get("user") or "default",
            password=str(profile.get("password") or ""),
            client_cert=profile.get("client_cert"),
            server_host_name=profile.get("server_host_name"),
            connect_timeout=profile.get("connect_timeout", 10),
            send_receive_timeout=profile.get("send_receive_timeout", 300),
            compress=not is_loopback(host),
            settings=dict(profile.get("custom_settings") or {}),
            pool_mgr=self._pool,
            autogenerate_session_id=session,
            client_name="workbench",
            tz_mode="aware",
        )
        if self._read_only and client.server_settings["readonly"].value == "0":
            # Level 2 forbids writes but, unlike 1, lets a query carry a SETTINGS clause.
            client.set_client_setting("readonly", 2)
            client.http = _ReadOnlyPool(self._pool)  # type: ignore[attr-defined]
        get_setting, custom_settings = (
            partial(_get_server_setting, client),
            profile.get("custom_settings") or {},
        )
        preferred = _filter_changeable(self._get_preferred_settings(), get_setting, custom_settings)
        for name, value in (
            get_required_settings(get_setting, custom_settings) | preferred
        ).items():
            client.set_client_setting(name, value)
        self._select_schema(client)
        return client

    def run_in_schema(self, request: Callable[[Client], T]) -> T:
        """Make a request on the shared client, whose schema may have been created or dropped."""
        client = self._shared
        if client.database is None:
            self._select_schema(client)
        schema = client.database
        try:
            return request(client)
        except DatabaseError as error:
            if error.code != _UNKNOWN_DATABASE_CODE or schema is None:
                raise
            self._select_schema(client)
            if client.database:
                raise
        return request(client)

    def _select_schema(self, client: Client) -> None:
        """Make bare table names mean the profile's schema, as in dbt, if it exists by now."""
        schema = self.profile.get("schema") or "default"
        exists = client.command(f"EXISTS DATABASE {quote_name(schema)}", use_database=False)
        client.database = schema if exists else None

    def close(self) -> None:
        self._pool.clear()
        httputil.all_managers.pop(self._pool, None)

    def _get_preferred_settings(self) -> dict[str, Any]:
        local = is_loopback(get_http_address(self.profile)[0])
        preferred = {
            "output_format_arrow_compression_method": "none" if local else "lz4_frame",
            "output_format_arrow_string_as_string": 1,
            # Rows sent to a Distributed table are on their shards when the insert returns.
            "insert_distributed_sync": 1,
        }
        if self.profile.get("cluster"):
            # A Replicated database spreads DDL and chooses Keeper paths by itself.
            preferred[_IGNORE_ON_CLUSTER] = 1
            preferred["database_replicated_allow_replicated_engine_arguments"] = 2
        return preferred


def _refuse_read_only_settings(client: Client) -> None:
    """Raise for a query's setting that the user may not change. The driver may drop it silently."""
    validate = client._validate_setting

    def validate_strictly(key: str, value: Any, invalid_action: str) -> str | None:
        current, is_read_only = _get_server_setting(client, key)
        transport = client.valid_transport_settings | client.optional_transport_settings
        if not is_read_only or key in transport:
            return validate(key, value, invalid_action)
        if key in _RESOURCE_SETTINGS or current == str(
            int(value) if type(value) is bool else value
        ):
            return None
        if key == "async_insert" and _get_server_setting(client, "readonly")[0] != "0":
            return None  # The server refuses the insert itself.
        raise QueryError(
            f"This query needs the setting {key} = {value}, which the user may not change in "
            f"readonly mode. Give the user readonly = 2, or make {key} CHANGEABLE_IN_READONLY.",
            _READONLY_CODE,
            "READONLY",
        )

    client._validate_setting = validate_strictly  # type: ignore[method-assign]


def omit_on_cluster_for_replicated_databases(client: Client) -> None:
    """Do what _IGNORE_ON_CLUSTER does, for a server before 26.x, which refuses such DDL."""
    send = client.raw_query

    def send_without_on_cluster(query: str, *args: Any, **kwargs: Any) -> bytes:
        if ddl := _TABLE_DDL.match(query):
            name = quote_value(unquote(ddl["database"]))
            engine = send(f"SELECT engine FROM system.databases WHERE name = {name}")
            if engine.strip() == b"Replicated":
                query = ddl["head"] + query[ddl.end() :]
        return send(query, *args, **kwargs)

    client.raw_query = send_without_on_cluster  # type: ignore[method-assign]


def get_required_settings(
    get_setting: SettingLookup, custom_settings: Container[str]
) -> dict[str, Any]:
    """The settings that correct results need on this server, for dbt's clients as for ours."""
    # With this on, 26.11 sums a filter's expression along with a summing table's rows.
    required = {"optimize_move_to_prewhere_if_final": 0}
    if get_setting("cloud_mode")[0] == "1":
        # Each request may reach another replica, which must first learn of the latest rows.
        required["select_sequential_consistency"] = 1
    return _filter_changeable(required, get_setting, custom_settings)


def _filter_changeable(
    settings: dict[str, Any], get_setting: SettingLookup, custom_settings: Container[str]
) -> dict[str, Any]:
    """The `settings` that the server has, the user may change, and the profile does not set."""
    known = {name: get_setting(name) for name in settings if name not in custom_settings}
    return {
        name: settings[name]
        for name, (value, read_only) in known.items()
        if value is not None and not read_only
    }


def _get_server_setting(client: Client, name: str) -> tuple[str | None, int]:
    found = client.server_settings.get(name)
    return (found.value, found.readonly) if found else (None, 0)


def get_http_address(profile: Mapping[str, Any]) -> tuple[str, int]:
    """The HTTP interface's host and port, also where dbt itself uses the native protocol."""
    port = int(profile.get("port") or 0)
    driver = profile.get("driver") or ("native" if port in (9000, 9440) else "http")
    if driver == "native":
        if port not in (0, 9000, 9440) and not profile.get("http_port"):
            raise QueryError(
                f"The profile names only the native port {port}, and the workbench reads results "
                "over HTTP. Add that server's http_port to the profile."
            )
        port = int(profile.get("http_port") or 0)
    return profile.get("host") or "localhost", port or (8443 if profile.get("secure") else 8123)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def get_proxy(scheme: str, host: str, port: int) -> str | None:
    """The environment's proxy. It cannot reach our loopback, and must not see that password."""
    return None if is_loopback(host) else httputil.check_env_proxy(scheme, host, port)


def _create_pool(profile: Mapping[str, Any]) -> Any:
    host, port = get_http_address(profile)
    scheme = "https" if profile.get("secure") else "http"
    options: dict[str, Any] = {f"{scheme}_proxy": get_proxy(scheme, host, port), "maxsize": 16}
    if scheme == "https":
        options["verify"] = profile.get("verify", True)
        for key in ("client_cert", "client_cert_key"):
            options[key] = file = profile.get(key)
            if file and not Path(file).is_file():
                raise QueryError(f"The profile's {key} is {file}, and there is no such file.")
        options["server_hostname"] = profile.get("server_host_name")
    return httputil.get_pool_manager(**options)


class _ReadOnlyPool:
    """Replaces the server's READONLY error, for every method of the driver."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    def request(self, *args: Any, **kwargs: Any) -> Any:
        response = self._pool.request(*args, **kwargs)
        if response.headers.get("X-ClickHouse-Exception-Code") == str(_READONLY_CODE):
            response.close()
            raise QueryError(READ_ONLY_MESSAGE, _READONLY_CODE, "READONLY")
        return response
