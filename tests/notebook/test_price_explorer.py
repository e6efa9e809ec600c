"""The price explorer, from Python and in real JupyterLab."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.notebook.pages import NotebookPage
from tests.support import TARGET, jupyterlab, wait_until
from workbench import WorkbenchError, market
from workbench.notebook import explore

CELLS = [
    "%load_ext workbench\nexplorer = %dbt explore SIM-BTC-USD\nexplorer",
    "print('rows', len(explorer.data), explorer.data.product_id[0])",
]


@pytest.fixture(scope="module")
def wb(trading):
    trading.dbt("run -s +vwap_5_minute")
    empty = explore(trading)
    assert empty.data.empty
    assert "No trades yet" in repr(empty)
    market.simulate(trading, 20_000, start="2025-01-06 12:00", span="24h", target=TARGET)
    return trading


def test_the_data_follows_the_controls(wb):
    explorer = explore(wb, "SIM-ETH-USD", "1h", anchor="day", tz="Asia/Tokyo")
    options = {"anchor": "day", "tz": "Asia/Tokyo", "bands": True, "fill": True}
    pd.testing.assert_frame_equal(explorer.data, market.vwap(wb, "SIM-ETH-USD", "1h", **options))
    explorer.between = ["2025-01-07 00:00", "2025-01-07 03:00"]
    assert list(explorer.data.window_start.dt.hour) == [0, 1, 2]
    explorer.every = "1s"
    assert len(explorer.data) == 500
    assert "only the last 500 windows" in repr(explorer)
    (whole,) = market.vwap(wb, "SIM-ETH-USD", "all", "2025-01-06 15:00", "2025-01-06 18:00").vwap
    explorer.anchor = "range"
    assert explorer.data.vwap.iloc[-1] == whole


@pytest.mark.parametrize(
    "options", [{"start": "2030-01-01"}, {"end": "2020-01-01"}, {"every": "1mo"}, {"last": "1s"}]
)
def test_a_range_with_one_window_or_no_trade_draws(wb, options):
    assert len(explore(wb, **options).data) in (1, 2)


def test_mistakes_are_raised(wb):
    with pytest.raises(WorkbenchError, match="Did you mean SIM-BTC-USD"):
        explore(wb, "SIM-BTC")
    with pytest.raises(WorkbenchError, match="not a length"):
        explore(wb).every = "often"


def test_in_jupyterlab(wb, browser, tmp_path):
    path = wb.project.root / "prices.ipynb"
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    chart, readout = page.locator(".wb-chart"), page.locator(".wb-readout")

    def shows(locator, text):
        expect(locator).to_contain_text(text, timeout=180_000)

    def newest_window():
        chart.dispatch_event("pointermove", {"clientX": 9999})
        return readout.text_content()

    with jupyterlab(wb.project.root, tmp_path) as url:
        address = url.split("?")[0]
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        notebook = NotebookPage(page, url, path, CELLS)
        notebook.run_all()
        shows(chart, "SIM-BTC-USD · 15m · UTC")
        expect(page.locator(".jp-RenderedSVG")).to_be_hidden()
        chart.hover()
        shows(readout, "VWAP")

        page.get_by_label("Product").select_option("SIM-ETH-USD")
        page.locator("select[name=anchor]").select_option("day")
        box = chart.bounding_box()
        page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 100)
        shows(chart, "SIM-ETH-USD")
        page.mouse.down()
        page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 100, steps=3)
        page.mouse.up()
        shows(chart, "SIM-ETH-USD · 5m")

        page.locator("select[name=every]").select_option("4h")
        page.locator("select[name=last]").select_option("all")
        shows(chart, "SIM-ETH-USD · 4h")
        wait_until(lambda: "2025-01-07 08:00" in newest_window(), 180)
        page.locator("select[name=last]").select_option("1d")
        feed = market.simulate(wb, rate=200, target=TARGET)
        try:
            seen = set()
            wait_until(lambda: seen.add(newest_window()) or len(seen) > 3, 180)
        finally:
            feed.stop()
        assert not newest_window().startswith("2025-01")
        shows(notebook.run_cell(1), "rows 7 SIM-ETH-USD")

        notebook.save()
        wait_until(lambda: "SIM-ETH-USD · 4h" in path.read_text())
        assert path.stat().st_size < 100_000
        notebook.reopen_without_kernel()
        expect(page.locator(".jp-RenderedSVG img")).to_be_visible(timeout=180_000)
        expect(page.get_by_text("model not found")).to_be_hidden()
    assert all(address in request or request.startswith("data:") for request in requests)
