"""`workbench lab`, then Run All, in a real browser."""

import os

import pytest
from playwright.sync_api import expect

from tests.notebooks import fresh_clone
from tests.support import jupyterlab

pytestmark = pytest.mark.embedded("the tour opens that target")

PATIENCE = 240_000


def test_the_tour_opens_and_runs(browser, tmp_path):
    with fresh_clone(tmp_path / "clone"), jupyterlab(tmp_path / "clone", tmp_path / "home") as url:
        page = browser.new_page(viewport={"width": 1200, "height": 3400})
        page.set_default_timeout(PATIENCE)
        elsewhere = []
        page.on(
            "request",
            lambda r: (
                r.url.startswith(("http://127.0.0.1", "data:", "blob:")) or elsewhere.append(r.url)
            ),
        )
        page.goto(url)
        page.get_by_role("heading", name="What did a bitcoin really cost").wait_for()
        page.get_by_text("| Idle").wait_for()
        page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator('.lm-Menu-item[data-command="runmenu:run-all"]').click(timeout=30_000)

        outputs = page.locator(".jp-OutputArea")
        expect(outputs.get_by_text("differing_rows")).to_be_visible(timeout=PATIENCE)
        expect(outputs.get_by_text("dbt build on embedded")).to_be_visible()
        expect(outputs.get_by_role("columnheader", name="vwap", exact=True)).to_be_visible()
        expect(outputs.locator(".jp-RenderedImage img")).to_be_visible()
        expect(
            outputs.locator(".wb-drawn").get_by_text("int_trades_per_minute").last
        ).to_be_visible(timeout=PATIENCE)
        expect(page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
        assert not elsewhere
        page.screenshot(path=os.environ.get("TOUR_SCREENSHOT", tmp_path / "tour.png"))
