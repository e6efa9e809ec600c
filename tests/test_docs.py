"""The manual's examples run, and it covers every verb."""

import re

import pytest
from nbformat.v4 import new_code_cell

from tests.notebooks import execute, fresh_clone
from tests.support import REPO
from workbench import Workbench, market
from workbench.commands import VERBS, Interface, list_verbs

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```ipython\n(.*?)\n```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
@pytest.mark.embedded("the manual's examples name their databases")
def test_examples_run(page, tmp_path):
    cells = [new_code_cell(source) for source in ["%load_ext workbench", *examples(page)]]
    with fresh_clone(tmp_path):
        ran = execute(cells, tmp_path)
    assert not [o.text for cell in ran for o in cell.outputs if o.get("name") == "stderr"]


def test_the_reference_names_every_magic_call_and_command():
    reference = (REPO / "docs/reference.md").read_text()
    internal = {"from_project", "with_options", "target_was_named", "catalog", "warehouse"}
    names = [
        *(f"%dbt {verb}" for verb in list_verbs(Interface.LINE_MAGIC)),
        *(f"workbench {verb}" for verb in VERBS if VERBS[verb].interfaces is Interface.TERMINAL),
        *(f"wb.{name}" for name in vars(Workbench).keys() - internal if name[0] != "_"),
        *(f"market.{name}" for name in market.__all__),
    ]
    assert [name for name in names if name not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
