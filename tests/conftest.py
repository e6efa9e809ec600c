import os
import shutil
import signal
from contextlib import ExitStack

import pytest

from tests.server.plugin import OnServer
from tests.support import SERVER, copy_directory, empty_warehouse, opened, write_project
from workbench.clickhouse import Warehouse

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["DO_NOT_TRACK"] = "1"
for name in list(os.environ):
    if name.startswith(("DBT_", "CLICKHOUSE_", "WORKBENCH_TEST_", "WORKBENCH_DATABASE")):
        del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--server", action="store_true", help="use the server in WORKBENCH_TEST_*")


def pytest_configure(config):
    config.addinivalue_line("markers", "embedded(reason): is left out with --server")
    if config.option.server:
        if not SERVER or config.getoption("numprocesses", None):
            raise pytest.UsageError("Give --server on the command line, and without -n.")
        config.pluginmanager.register(OnServer(SERVER))


@pytest.fixture(scope="session")
def profile(tmp_path_factory):
    """A function that gives the dbt output for a warehouse that tests share."""
    with empty_warehouse(tmp_path_factory.mktemp("warehouse")) as output:
        yield output


@pytest.fixture(scope="session")
def warehouse(profile):
    return Warehouse(profile)


@pytest.fixture
def make_project(tmp_path_factory):
    """make_project({path: text}) gives a Workbench on a new project and warehouse."""
    with ExitStack() as stack:

        def make(files, **options):
            root = write_project(tmp_path_factory.mktemp("project"), files)
            return stack.enter_context(opened(root, **options))

        yield make


@pytest.fixture(scope="module")
def trading(tmp_path_factory):
    """A Workbench on a copy of `dbt/`, with nothing built."""
    with opened(copy_directory("dbt", tmp_path_factory.mktemp("trading"))) as wb:
        yield wb


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()
