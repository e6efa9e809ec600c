import pytest

from tests.streaming.atomic.scenarios import FILES, reset_warehouse
from tests.support import opened, write_project


@pytest.fixture(scope="package")
def shared_workbench(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("atomic"), FILES)) as wb:
        yield wb


@pytest.fixture
def wb(shared_workbench):
    reset_warehouse(shared_workbench)
    return shared_workbench
