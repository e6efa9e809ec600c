import pytest

from tests.market.exchange import Exchange
from tests.market.layers import empty
from tests.support import copy_directory, opened
from workbench import market


@pytest.fixture(scope="session")
def built_pipeline(tmp_path_factory):
    with opened(copy_directory("dbt", tmp_path_factory.mktemp("pipeline"))) as wb:
        wb.dbt("run -s +vwap_5_minute")
        yield wb


@pytest.fixture
def pipeline(built_pipeline):
    """The trading models, built and with no trades."""
    yield empty(built_pipeline)
    market.stop(built_pipeline)


@pytest.fixture
def exchange():
    with Exchange(["BTC-USD", "ETH-USD"]) as stand_in:
        yield stand_in
