"""The curated notebooks, run as a reader would."""

import re
from copy import deepcopy

import nbformat
import pytest

from tests.notebooks import NOTEBOOKS, execute, fresh_clone, is_plain
from tests.support import Kernel, prod_environment

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def solved(cells):
    """The notebook after a reader has pasted in its folded solution."""
    cells = deepcopy(cells)
    for cell in cells:
        if "exercise" in cell.metadata.get("tags", ()):
            exercise = cell
        if solution := re.search(r"Solution</summary>\s*```\n(.*)\n```", cell.source, re.S):
            exercise.source = solution[1]
        cell.id += "-again"
    return cells


def own_files(home):
    generated = {".workbench", ".scratch", "target", "logs", "__pycache__"}
    files = [p for p in home.rglob("*") if p.is_file() and not generated & set(p.parts)]
    return {path: path.read_bytes() for path in files}


@each_notebook
@pytest.mark.embedded("the notebooks open the embedded target by name")
def test_run_all_twice_with_a_wrong_then_a_right_answer(path, tmp_path, trading):
    cells = nbformat.read(path, 4).cells
    databases = trading.warehouse.fetch_rows("show databases")
    with fresh_clone(tmp_path) as directory:
        profile = tmp_path / "dbt/profiles.yml"
        profile.write_text(profile.read_text().replace("target: embedded", "target: prod"))
        before = own_files(tmp_path)
        ran = execute([*cells, *solved(cells)], directory, prod_environment(trading.project.root))
        assert own_files(tmp_path) == before
    assert trading.warehouse.fetch_rows("show databases") == databases

    outputs = [output for cell in ran for output in cell.get("outputs", ())]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    if path != NOTEBOOKS[0]:
        assert not (tmp_path / "dbt/.workbench").exists()
        wrong, right = (c.outputs[0].data["text/markdown"] for c in ran if "grade(" in c.source)
        assert wrong.startswith("**Not yet.** ")
        assert right.startswith("**Right.**")


@each_notebook
def test_it_is_committed_small_with_plain_outputs(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert path.stat().st_size < 300_000
    assert all(cell.execution_count for cell in code)
    assert all(is_plain(output) for cell in code for output in cell.outputs)
    for link in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text()):
        assert path.with_name(link).exists()


@pytest.mark.embedded("the notebooks open the embedded target by name")
def test_a_first_model_can_be_kept(tmp_path):
    (path,) = [path for path in NOTEBOOKS if "first_model" in path.name]
    cells = solved(nbformat.read(path, 4).cells)
    (keep,) = [cell for cell in cells if cell.source.startswith("# tutorial.keep")]
    keep.source = keep.source.removeprefix("# ") + "\n%dbt open ../dbt\n%dbt build"
    with fresh_clone(tmp_path) as directory:
        execute(cells, directory)
    kept = sorted(file.name for file in tmp_path.glob("dbt/models/marts/trading/buy_pressure.*"))
    assert kept == ["buy_pressure.sql", "buy_pressure.yml"]


@pytest.mark.embedded("the notebooks open the embedded target by name")
def test_starting_over_ends_what_still_writes_to_the_scratch_project(tmp_path):
    start = 'tutorial.scratch("again")\n%dbt open .scratch/again --target embedded'
    with fresh_clone(tmp_path) as directory, Kernel(directory) as kernel:
        kernel.run(f"%load_ext workbench\nimport time, tutorial\n{start}")
        kernel.run("%dbt run -s +vwap_5_minute")
        kernel.run("feed = %dbt feed simulate --rate 500")
        kernel.run("panel = %dbt watch vwap_5_minute --every 1s")
        kernel.run("%dbt compile -s vwap_5_minute")
        kernel.run('tutorial.scratch("again")\ntime.sleep(1.5)')
        assert kernel.run("feed.running, panel.running") == "(False, False)"
        project = directory / ".scratch/again/dbt"
        assert not [name for name in (".workbench", "target") if (project / name).exists()]
