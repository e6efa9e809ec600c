"""Imports dbt, and lists every attribute of dbt or its driver that the workbench replaces.

Each replacement lasts for one call, and fails if dbt no longer has the attribute. A speed patch
stays while it saves at least 5% of a wait: `make bench AREAS=patches` measures each.
"""

import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib import import_module
from multiprocessing import get_all_start_methods, get_context
from multiprocessing.pool import ThreadPool
from types import SimpleNamespace
from typing import Any
from unittest import mock

from workbench.clickhouse.connection import get_proxy
from workbench.dbt_runtime.files import JUPYTER_CHECKPOINTS
from workbench.gc_tuning import raise_gc_threshold

_URL_GRAMMAR = "rfc3987_syntax"
_MAX_CACHED_TEMPLATES = 20_000
_WRITE_SETTINGS = (
    *("alter_sync", "insert_distributed_sync", "lightweight_deletes_sync", "mutations_sync"),
    *("insert_quorum", "database_replicated_enforce_synchronous_settings", "readonly"),
    "ignore_on_cluster_for_replicated_udf_queries",
)


@contextmanager
def _suppress_import_side_effects() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(raise_gc_threshold())
        stack.enter_context(warnings.catch_warnings())  # dbt's dependencies add filters.
        # dbt would load the working directory's .env into this process, for every project.
        if "PYTHON_DOTENV_DISABLED" not in os.environ:
            os.environ["PYTHON_DOTENV_DISABLED"] = "1"
            stack.callback(os.environ.pop, "PYTHON_DOTENV_DISABLED")
        # dbt's usage tracker calls `basicConfig`, which would print every library's warnings.
        logging.root.addHandler(handler := logging.NullHandler())
        stack.callback(logging.root.removeHandler, handler)
        # Where JupyterLab is installed, jsonschema spends seconds on a grammar that dbt never uses.
        if _URL_GRAMMAR not in sys.modules:
            sys.modules[_URL_GRAMMAR] = SimpleNamespace(  # type: ignore[assignment]
                is_valid_syntax=lambda *args: import_module(_URL_GRAMMAR).is_valid_syntax(*args)
            )
            stack.callback(sys.modules.pop, _URL_GRAMMAR)
        # Manifest binds its lock type on import. See the patch "thread locks".
        stack.enter_context(mock.patch("dbt.mp_context._MP_CONTEXT", threading))
        yield


with _suppress_import_side_effects():
    from clickhouse_connect import get_client
    from clickhouse_connect.driver import httpclient as driver_client
    from dbt.adapters.clickhouse import dbclient
    from dbt.adapters.clickhouse import httpclient as adapter_client
    from dbt.cli.main import cli as cli
    from dbt.graph.thread_pool import DbtThreadPool
    from dbt.parser import read_files
    from dbt_common.clients import agate_helper
    from dbt_common.clients.jinja import (
        MacroFuzzEnvironment,
        MacroFuzzTemplate,
        NativeSandboxTemplate,
        get_environment,
    )
    from dbt_common.events.base_types import BaseEvent
    from metricflow_semantic_interfaces.validations import semantic_manifest_validator

    from dbt import mp_context

_template_code: dict[tuple[type, str], Any] = {}
_stock_search = read_files.filesystem_search
_stock_compile = MacroFuzzEnvironment.compile
_stock_check_deletes = dbclient.ChClientWrapper._check_lightweight_deletes
_stock_parse = MacroFuzzEnvironment.parse
_build_type_tester = lru_cache(maxsize=256)(agate_helper.build_type_tester)
_stock_event_init = BaseEvent.__init__
_stock_event_getattr = BaseEvent.__getattr__


@dataclass(frozen=True)
class Patch:
    """`replacements` maps attribute names of `owner`, a class or a module, to their new values."""

    name: str
    owner: Any
    replacements: dict[str, Any]
    is_for_speed: bool = False


def _search_without_checkpoints(*args: Any) -> list[Any]:
    return [
        found for found in _stock_search(*args) if JUPYTER_CHECKPOINTS not in found.relative_path
    ]


def _set_up_unnamed_queues(pool: Any) -> None:
    if "fork" in get_all_start_methods():
        pool._ctx = get_context("fork")  # Nothing is forked. Only this context's locks are unnamed.
    ThreadPool._setup_queues(pool)  # type: ignore[attr-defined]


def _compile_with_cache(self: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not isinstance(source, str):
        return _stock_compile(self, source, *args, **kwargs)
    key = type(self), source
    if (code := _template_code.get(key)) is None:
        if len(_template_code) >= _MAX_CACHED_TEMPLATES:
            _template_code.clear()
        code = _template_code[key] = _stock_compile(self, source)
    return code


@lru_cache(maxsize=2000)
def _parse_template(source: str) -> Any:
    return _stock_parse(get_environment(), source)


def _parse_with_cache(self: Any, source: str, *args: Any) -> Any:
    return _stock_parse(self, source, *args) if args else _parse_template(source)


def _get_type_tester(text_columns: Any, string_null_values: Any = ("null", "")) -> Any:
    return _build_type_tester(frozenset(text_columns), tuple(string_null_values))


def _store_event_fields(self: Any, *args: Any, **kwargs: Any) -> None:
    vars(self)["_fields"] = args, kwargs


def _get_event_field(self: Any, name: str) -> Any:
    if fields := vars(self).pop("_fields", None):
        _stock_event_init(self, *fields[0], **fields[1])
    return _stock_event_getattr(self, name)


def _set_event_field(self: Any, name: str, value: Any) -> None:
    if name == "pb_msg":
        vars(self)[name] = value
    else:
        setattr(self.pb_msg, name, value)


PATCHES = [
    # JupyterLab copies each file that it opens, and dbt would parse the copy as a duplicate.
    Patch("skip checkpoints", read_files, {"filesystem_search": _search_without_checkpoints}),
    # A named semaphore starts a helper process, which keeps a kernel from exiting, and a
    # pipe from closing.
    Patch("thread locks", mp_context, {"_MP_CONTEXT": threading}),
    Patch("unnamed pool queues", DbtThreadPool, {"_setup_queues": _set_up_unnamed_queues}),
    Patch(
        "no process pool", semantic_manifest_validator, {"ProcessPoolExecutor": ThreadPoolExecutor}
    ),
    # dbt compiles a model's Jinja to parse it and again to run it, and each test's separately.
    Patch("template cache", MacroFuzzEnvironment, {"compile": _compile_with_cache}, True),
    # dbt parses each macro twice in a full parse, and never edits the tree.
    Patch("syntax tree cache", MacroFuzzEnvironment, {"parse": _parse_with_cache}, True),
    # Each statement's result would build agate's type testers, which load locale data.
    Patch(
        "shared type testers",
        agate_helper,
        {"build_type_tester": _get_type_tester, "empty_table": cache(agate_helper.empty_table)},
        True,
    ),
    # Jinja's own method copies the context, which binds every macro for each test argument.
    Patch(
        "uncopied test context",
        NativeSandboxTemplate,
        {"new_context": MacroFuzzTemplate.new_context},
        True,
    ),
    # Most events are never read, so their protobuf message is built on first access.
    Patch(
        "lazy events",
        BaseEvent,
        {
            "__init__": _store_event_fields,
            "__getattr__": _get_event_field,
            "__setattr__": _set_event_field,
        },
        True,
    ),
]


@contextmanager
def apply_patches() -> Iterator[None]:
    with ExitStack() as stack:
        for patch in PATCHES:
            stack.enter_context(mock.patch.multiple(patch.owner, **patch.replacements))
        yield


def _is_read_only(client: Any) -> bool:
    return client.server_settings["readonly"].value != "0"


def _check_lightweight_deletes(self: Any, requested: bool) -> tuple[bool, bool]:
    """With `use_lw_deletes`, the adapter would refuse to connect a user who only runs tests."""
    return (False, False) if _is_read_only(self._client) else _stock_check_deletes(self, requested)


def _create_client(settings: dict[str, Any], **options: Any) -> Any:
    client = get_client(**options)
    for name, value in settings.items():
        # The adapter sets these for every user, and a read-only one may not change them.
        if not (_is_read_only(client) and name in _WRITE_SETTINGS):
            client.set_client_setting(name, value)
    return client


@contextmanager
def patch_connect(
    proxy_path: str, server_facts: dict[str, Any], created_databases: set[str]
) -> Iterator[None]:
    """For opening one of the adapter's clients. Updates `server_facts` with what it probed."""
    # The adapter caches these for the whole process, whichever server they came from.
    caches: dict[str, Any] = {
        "_exchange_result": None,
        "_nd_mutation_probe": None,
        "_ensured_databases": created_databases,
    }
    # The adapter has no setting for a server under a path on a reverse proxy.
    driver = SimpleNamespace(get_client=partial(_create_client, proxy_path=proxy_path))
    with (
        mock.patch.multiple(dbclient, **caches | server_facts),
        mock.patch.multiple(
            dbclient.ChClientWrapper, _check_lightweight_deletes=_check_lightweight_deletes
        ),
        # An HTTP proxy cannot reach loopback, and must not be sent the password.
        mock.patch.multiple(driver_client, check_env_proxy=get_proxy),
        mock.patch.multiple(adapter_client, check_env_proxy=get_proxy, clickhouse_connect=driver),
    ):
        yield
        server_facts.update(
            _exchange_result=dbclient._exchange_result,
            _nd_mutation_probe=dbclient._nd_mutation_probe,
        )
