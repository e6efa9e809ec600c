import pytest

from tests.support import opened, write_project


@pytest.fixture(scope="module")
def wb(request, tmp_path_factory):
    """A Workbench on the test module's FILES."""
    with opened(write_project(tmp_path_factory.mktemp("shop"), request.module.FILES)) as wb:
        yield wb
