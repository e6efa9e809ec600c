import re
from types import SimpleNamespace

import pytest

from tests.support import run_command
from workbench import Workbench, WorkbenchError
from workbench.authoring.timings import Step, find_critical_path
from workbench.dbt_runtime import NodeResult

TABLE = "{{ config(materialized='table') }}"
FILES = {
    "models/big.sql": f"{TABLE} select number as n from numbers(123456)",
    "models/evens.sql": f"{TABLE} select n from {{{{ ref('big') }}}} where n % 2 = 0",
}


@pytest.fixture(scope="module")
def timings(wb):
    with pytest.raises(WorkbenchError, match="nothing to time"):
        wb.timings()
    wb.dbt("run")
    wb.dbt("run")  # The first run's queries must not be counted.
    return wb.timings()


def test_each_model_has_what_clickhouse_recorded(timings):
    frame = timings.to_frame().set_index("unique_id").sort_index()
    assert timings.critical_path == ["model.shop.big", "model.shop.evens"]
    assert frame.written_rows.tolist() == [123456, 61728]
    assert frame.read_rows.between(123456, 2 * 123456 - 1).all()
    assert (frame.read_bytes >= 8 * 123456).all()
    assert (frame.peak_memory > 0).all()


def test_another_process_finds_the_same(wb, timings):
    assert Workbench(wb.project.root).timings().to_frame().written_rows.sum() == 123456 + 61728
    shown = run_command("workbench", "timings", cwd=wb.project.root).stdout
    assert re.search(r"evens +#+ .* 61,728", shown)
    assert "big → evens" in shown


def test_the_timeline_draws_a_child_after_its_parent(timings, browser):
    page = browser.new_page()
    page.set_content(timings._repr_html_())
    big, evens = (bar.bounding_box() for bar in page.locator("td div div").all())
    assert min(big["width"], big["height"], evens["width"]) > 0
    assert big["x"] + big["width"] <= evens["x"] + 2


@pytest.mark.parametrize(
    ("spans", "path"),
    [
        ({"model.a": (0, 1), "model.lone": (0, 3), "model.c": (3, 4)}, ["model.lone"]),
        ({"model.a": (0, 2), "model.lone": (0, 3), "model.c": (2, 4)}, ["model.a", "model.c"]),
        (
            {"model.a": (0, 1), "test.a": (1, 3), "unit_test.c": (3, 4), "model.c": (4, 5)},
            ["model.a", "test.a", "unit_test.c", "model.c"],
        ),
        ({"unit_test.c": (0, 1), "model.c": (1, 2)}, ["unit_test.c", "model.c"]),
    ],
)
def test_the_critical_path_follows_what_had_to_wait(spans, path):
    parents = {
        "model.ephemeral": ["model.a"],
        "model.c": ["model.ephemeral"],
        "test.a": ["model.a"],
        "unit_test.c": ["model.c"],
    }
    nodes = {key: SimpleNamespace(parent_ids=above) for key, above in parents.items()}
    steps = [Step(NodeResult(key, "success"), *span) for key, span in spans.items()]
    assert find_critical_path(nodes, steps) == path
