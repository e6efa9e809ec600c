"""The explorer in real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.lineage import shop
from tests.notebook.pages import NotebookPage
from tests.support import jupyterlab, opened, wait_until, write_files, write_project

expect.set_options(timeout=90_000)
WIDE = {
    f"models/f{n % 3}/wide_{n}.sql": f"select * from {{{{ ref('wide_{n - 1}') }}}}"
    if n % 3
    else "select 1 as one"
    for n in range(12)
}


class Notebook(NotebookPage):
    """Three cells: set-up, the explorer, and one that prints the selection."""

    def __init__(self, page, url, path, setup="", selector="+odd +by_region"):
        cells = [
            f"%load_ext workbench\n{setup}\ngraph = %dbt lineage {selector}",
            "graph",
            "print('selected', graph.selection)",
        ]
        super().__init__(page, url, path, cells)
        self.run_all()
        expect(page.locator(".wb-canvas svg")).to_be_visible()

    def node(self, text):
        return self.page.locator(".wb-canvas .node", has=self.page.get_by_text(text, exact=True))

    def lit(self):
        nodes = self.page.locator(".wb-canvas .node:not(.wb-dim)").all()
        return {node.locator("text").first.text_content() for node in nodes}

    def search(self, text):
        self.page.get_by_label("Search", exact=True).fill(text)
        self.page.keyboard.press("Enter")

    def selection(self):
        return self.run_cell(2)


@pytest.fixture(scope="module")
def open_notebook(tmp_path_factory, browser):
    root = write_project(tmp_path_factory.mktemp("shop"), shop.FILES)
    with opened(root) as wb, jupyterlab(root, tmp_path_factory.mktemp("jupyter")) as url:
        shop.build_shop(wb)
        write_files(root, WIDE)

        def open_notebook(name, **options):
            page = browser.new_page(viewport={"width": 1500, "height": 1000})
            return Notebook(page, url, root / f"{name}.ipynb", **options)

        yield open_notebook


@pytest.fixture(scope="module")
def shared(open_notebook):
    return open_notebook("shared")


@pytest.fixture
def notebook(shared):
    shared.page.get_by_role("button", name="Start over").click()
    expect(shared.page.locator(".wb-busy")).to_have_count(0)
    return shared


def test_a_click_lights_the_relatives_and_describes_the_model(notebook):
    notebook.node("revenue").click()
    panel = notebook.page.locator(".wb-panel")
    for text in ("Paid orders, in dollars.", "Float64", "no_refunds", "cents / 100"):
        expect(panel).to_contain_text(text)
    expect(panel.locator(".wb-rows tbody tr")).to_have_count(3)
    assert notebook.lit() == {"raw.orders", "stg_orders", "revenue", "odd"}
    expect(notebook.selection()).to_contain_text("selected model.shop.revenue")
    expect(notebook.page.locator(".jp-RenderedSVG")).to_be_hidden()


def test_the_relatives_are_drawn_alone_on_a_canvas_that_fits_them(notebook):
    canvas = notebook.page.locator(".wb-canvas")
    before = canvas.bounding_box()["height"]
    notebook.node("revenue").click()
    notebook.page.get_by_role("button", name="Only these").click()
    expect(canvas.locator(".node")).to_have_count(4)
    expect(notebook.page.locator(".wb-panel code")).to_have_text("<pennies>")
    assert canvas.bounding_box()["height"] < before
    assert notebook.lit() == {"raw.orders", "stg_orders", "revenue", "odd"}


def test_the_map_appears_once_zoomed_in_and_moves_the_view(notebook):
    small_map = notebook.page.locator(".wb-map")
    expect(small_map).to_be_hidden()
    notebook.page.get_by_title("Zoom in").click(click_count=3)
    small_map.locator("rect").first.click(force=True)
    canvas = notebook.page.locator(".wb-canvas")
    outer, inner = canvas.bounding_box(), canvas.locator(".node").first.bounding_box()
    centres = [box["x"] + box["width"] / 2 for box in (outer, inner)]
    assert centres[0] == pytest.approx(centres[1], abs=30)


def test_search_forgives_a_typo_and_a_column_is_traced(notebook):
    notebook.search("reveneu")
    notebook.page.locator(".wb-columns").get_by_role("button", name="revenue").click()
    expect(notebook.node("amount * 100 as cents")).to_be_visible()
    assert notebook.lit() == {"amount", "cents", "revenue", shop.ODD_COLUMN}
    expect(notebook.selection()).to_contain_text("('model.shop.revenue', 'revenue')")


def test_markup_in_descriptions_and_names_stays_text(notebook):
    page = notebook.page
    notebook.node("odd").click()
    expect(page.locator(".wb-panel p")).to_have_text(shop.HOSTILE)
    page.locator(".wb-columns").get_by_role("button", name=shop.ODD_COLUMN).click()
    expect(notebook.node(shop.ODD_COLUMN)).to_be_visible()
    expect(page.locator(".wb-explorer :is(img, b)")).to_have_count(0)
    assert page.evaluate("window.hacked") is None


def test_panning_and_zooming(notebook):
    node, mouse = notebook.node("totals"), notebook.page.mouse
    node.hover()
    before = node.bounding_box()
    mouse.down()
    mouse.move(before["x"] + before["width"] / 2 + 80, before["y"] + before["height"] / 2, steps=4)
    mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] + 80, abs=2)
    notebook.page.get_by_title("Zoom in").click()
    assert node.bounding_box()["width"] == pytest.approx(before["width"] * 1.4, rel=0.02)


def test_folders_unfold_and_a_reopened_notebook_shows_the_picture(open_notebook):
    setup = "import workbench.lineage.folding as folding; folding.MAX_NODES = 10"
    notebook = open_notebook("folded", setup=setup, selector="wide_*")
    page = notebook.page
    expect(page.locator(".wb-caption")).to_have_text("12 of 12 nodes are folded by folder.")
    notebook.node("models/f1/").click()
    expect(notebook.node("wide_4")).to_be_visible()
    notebook.search("wide_5")
    expect(page.locator(".wb-caption")).to_have_text("4 of 12 nodes are folded by folder.")
    assert notebook.lit() == {"models/f0/", "wide_4", "wide_5"}

    notebook.save()
    wait_until(lambda: "image/svg+xml" in notebook.path.read_text())
    assert notebook.path.stat().st_size < 20_000
    notebook.reopen_without_kernel()
    expect(page.get_by_text("model not found")).to_be_attached()
    expect(page.get_by_text("model not found")).to_be_hidden()
    expect(page.locator(".jp-RenderedSVG img")).to_be_visible()
