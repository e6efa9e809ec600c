import pytest

from workbench import embedded


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("warehouse")
    yield directory
    embedded.stop_server(directory)


@pytest.fixture
def directory(tmp_path):
    """A project of the test's own."""
    (tmp_path / "project").mkdir()
    yield tmp_path / "project"
    embedded.stop_server(tmp_path / "project")
