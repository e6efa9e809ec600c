import os
import threading

import nbformat
from playwright.sync_api import expect

from tests.streaming.models import STANDARD
from tests.support import TARGET, jupyterlab

CELLS = ["%load_ext workbench", "%dbt watch --every 500ms", "%dbt run -s totals"]


def test_the_panel_is_live_and_the_notebook_stays_usable(shop, browser, tmp_path):
    shop.create_sales()
    shop.write(
        STANDARD
        | {"tests/once.sql": "select id from {{ ref('stg') }} group by id having count() > 1"}
    )
    shop.wb.dbt("run")
    shop.sell(30)
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, shop.root / "watch.ipynb")

    with jupyterlab(shop.root, tmp_path) as address:
        page = browser.new_page(viewport={"width": 1300, "height": 950})
        page.set_default_timeout(wait := 180_000)
        page.goto(address.replace("?", "lab/tree/watch.ipynb?"))
        page.get_by_text("| Idle").wait_for()
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        panel = page.locator(".workbench-watch")
        expect(panel).to_contain_text("4 pass", timeout=wait)
        page.get_by_text(f"dbt run on {TARGET}: 1 success").wait_for()

        shop.sql("insert into stg select * from stg where id = 7")
        expect(panel).to_contain_text("2 fail", timeout=wait)
        expect(panel).to_contain_text("doubled")
        if path := os.environ.get("WORKBENCH_SCREENSHOT"):
            page.screenshot(path=path)
        page.get_by_role("button", name="Stop", exact=True).click()
        page.get_by_text("Stopped watching").wait_for()


def test_a_watch_stopped_in_its_first_round_no_longer_reads_checking(shop, monkeypatch):
    from workbench.monitoring.watch import Watch
    from workbench.notebook import watch_panel

    shop.create_sales()
    shop.write(STANDARD)
    shown, go_on = [], threading.Event()
    monkeypatch.setattr(Watch, "_run_round", lambda _: go_on.wait())
    monkeypatch.setattr(watch_panel, "display", lambda *_, **__: None)
    box = watch_panel.ipywidgets.VBox
    monkeypatch.setattr(
        watch_panel.ipywidgets, "VBox", lambda rows: shown.extend(rows) or box(rows)
    )
    watch = shop.wb.watch()
    watch_panel.display_panel(watch)
    assert shown[1].value == "Checking…"
    watch.stop(wait=False)
    go_on.set()
    watch.stop()
    assert "stopped before its first round" in shown[1].value
