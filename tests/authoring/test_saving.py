import re

import pytest

from tests.support import Kernel
from workbench import WorkbenchError
from workbench.authoring import saving

FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nmodel-paths: [models, more]\n",
    "models/marts/kept.sql": "select 1 as n\n",
    "models/marts/unbuilt.sql": "select 1 as n\n",
    "models/marts/schema.yml": """
        models:
          - name: checked
            columns: [{name: n, data_tests: [unique]}]
          - name: kept
    """,
    "more/other.sql": "select 2 as n\n",
    "seeds/codes.csv": "a\n1\n",
    "macros/m.sql": "{% macro m() %}1{% endmacro %}",
}


@pytest.fixture
def model(wb, request):
    """A new model's file, as if it came from git."""
    path = wb.project.root / "models" / f"{request.node.name}.sql"
    path.write_text("select 0\n")
    return path


def restart():
    saving._last_writers.clear()


def test_a_new_model_is_saved_built_tested_and_previewed(wb):
    assert wb.save_model("marts/checked", "select 7 as n").n.tolist() == [7]
    assert (wb.project.root / "models/marts/checked.sql").read_text() == "select 7 as n\n"
    with pytest.raises(WorkbenchError, match=r"(?s)Saved models/marts/checked.*unique_checked_n"):
        wb.save_model("checked", "select 7 as n from numbers(2)")


def test_saving_yaml_is_told_as_news_and_not_as_a_caution(wb):
    wb.save_model("described", "select 1 as n")
    entry = "models: [{name: described, columns: [{name: n, data_tests: [unique]}]}]"
    result = wb.save_model("described.yml", entry)
    assert (result.output, result.notes) == (["Created models/described.yml."], [])
    assert [node.status for node in result.nodes] == ["pass"]


def test_a_damaged_line_in_the_record_of_saves_stops_no_save(wb):
    wb.save_model("undamaged", "select 1", build=False)
    with (wb.project.root / ".workbench/saves.tsv").open("ab") as record:
        record.write(b"\xff\xfe\x00\n")
    assert wb.save_model("undamaged", "select 2", build=False).outcome == "saved"


def test_a_model_named_like_a_folder_is_built_alone(wb):
    wb.save_model("marts", "select 1 as n")
    assert [node.name for node in wb.project.last_run.nodes] == ["marts"]


def test_an_ephemeral_model_is_shown(wb):
    sql = "{{ config(materialized='ephemeral') }} select 3 as n"
    assert wb.save_model("inlined", sql).n.tolist() == [3]


def test_a_save_that_breaks_parsing_can_be_mended_by_the_next(wb):
    with pytest.raises(WorkbenchError, match=r"(?s)Created.*Did you mean kept"):
        wb.save_model("mended", "select * from {{ ref('kep') }}")
    assert "kep" in saving.open_file(wb.project, "mended")[1]
    with pytest.raises(WorkbenchError, match=r"Not built yet: unbuilt.*-s \+mended"):
        wb.save_model("mended", "select * from {{ ref('unbuilt') }}")
    assert wb.save_model("mended", "select 4 as n").n.tolist() == [4]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../outside", "outside the project's model directories"),
        ("models/../macros/m.sql", "outside"),
        ("macros/new.sql", "outside"),
        ("models/../dbt_project.yml", "outside"),
        ("models/link/new", "outside"),
        ("models/other.sql", "already in more/other.sql"),
        ("codes", "a seed"),
        ("my model", "letters, digits"),
        ("", "neither"),
        ("kept", "exists already"),
    ],
)
def test_what_must_not_be_written_is_refused(wb, name, message):
    root = wb.project.root
    if not (root / "models/link").exists():
        (root / "elsewhere").mkdir()
        (root / "models/link").symlink_to(root / "elsewhere")
    before = {path: path.read_bytes() for path in root.glob("[me]*/**/*.sql")}
    with pytest.raises(WorkbenchError, match=message):
        wb.save_model(name, "select 9", build=False)
    assert {path: path.read_bytes() for path in root.glob("[me]*/**/*.sql")} == before


def test_a_cell_can_be_edited_again_and_again_across_restarts(wb, model):
    base = saving.open_file(wb.project, model.stem)[2]
    for n in (1, 2, 3):
        wb.save_model(model.stem, f"select {n}", build=False, base=base)
        assert model.read_text() == f"select {n}\n"
        restart()


def test_a_change_on_disk_is_overwritten_only_on_purpose_and_once(wb, model):
    base = saving.open_file(wb.project, model.stem)[2]
    model.write_text("select 'theirs'")
    with pytest.raises(WorkbenchError, match="changed on disk") as refusal:
        wb.save_model(model.stem, "select 1", build=False, base=base)
    assert model.read_text() == "select 'theirs'"
    base = re.search(r"--base ([\w-]+)", str(refusal.value))[1]
    wb.save_model(model.stem, "select 1", build=False, base=base)
    assert model.read_text() == "select 1\n"
    model.write_text("select 'theirs again'")
    with pytest.raises(WorkbenchError, match="is newer"):
        wb.save_model(model.stem, "select 1", build=False, base=base)
    assert model.read_text() == "select 'theirs again'"


def test_undo_saves_but_an_old_copy_of_the_cell_does_not(wb, model):
    base = saving.open_file(wb.project, model.stem)[2]
    for n in (1, 2, 1):
        assert saving.save_file(wb.project, model.stem, f"select {n}", base).outcome == "saved"
    restart()
    for n in (0, 2):
        assert saving.save_file(wb.project, model.stem, f"select {n}", base).outcome == "outdated"
    assert model.read_text() == "select 1\n"


@pytest.mark.parametrize("cells", [("a", "b"), (None, None)])
def test_running_typed_cells_from_the_top_keeps_the_last(wb, cells):
    name = f"typed_{cells[0]}"

    def run_all():
        return [
            saving.save_file(wb.project, name, f"select {n}", cell=cell).outcome
            for n, cell in enumerate(cells)
        ]

    assert run_all() == ["created", "saved"]
    assert run_all() == ["outdated", "unchanged"]
    restart()
    assert run_all() == ["outdated", "unchanged"]


def test_in_a_fresh_clone_a_matching_cell_does_not_let_an_older_one_in(wb, model):
    assert saving.save_file(wb.project, model.stem, "select 0", cell="new").outcome == "unchanged"
    with pytest.raises(WorkbenchError, match="exists already"):
        saving.save_file(wb.project, model.stem, "select -1", cell="old")
    assert saving.save_file(wb.project, model.stem, "select 1", cell="new").outcome == "saved"


def test_a_typed_cell_of_another_notebook_does_not_replace_this_ones(wb):
    saving.save_file(wb.project, "contested", "select 5", cell="ours")
    restart()
    with pytest.raises(WorkbenchError, match="exists already"):
        saving.save_file(wb.project, "contested", "select 1", cell="theirs")
    assert saving.save_file(wb.project, "contested", "select 6", cell="ours").outcome == "saved"


def test_a_deleted_model_is_not_brought_back(wb, model):
    base = saving.open_file(wb.project, model.stem)[2]
    model.unlink()
    with pytest.raises(WorkbenchError, match="moved or deleted"):
        wb.save_model(model.stem, "select 1", base=base)
    assert not model.exists()

    wb.save_model(model.stem, "select 2", build=False)
    model.unlink()
    with pytest.raises(WorkbenchError, match="moved or deleted") as refusal:
        wb.save_model(model.stem, "select 2")
    base = re.search(r"--base ([\w-]+)", str(refusal.value))[1]
    wb.save_model(model.stem, "select 2", build=False, base=base)
    assert model.read_text() == "select 2\n"


def test_line_endings_and_permissions_are_kept(wb, model):
    model.write_bytes("select 'é'\r\n, 0\r\n".encode())
    model.chmod(0o640)
    _, text, base = saving.open_file(wb.project, model.stem)
    wb.save_model(model.stem, text.replace("0", "1"), build=False, base=base)
    assert model.read_bytes() == "select 'é'\r\n, 1\r\n".encode()
    assert model.stat().st_mode & 0o777 == 0o640


def test_the_loop_in_a_kernel(wb):
    path = wb.project.root / "models/marts/kept.sql"

    def edit(code):
        reply = kernel.client.execute_interactive(code, timeout=300)
        return reply["content"]["payload"][0]

    with Kernel(wb.project.root) as kernel:
        kernel.run("%load_ext workbench")
        assert not edit("x = 1\n%dbt edit kept")["replace"]
        offered = edit("%dbt edit kept")
        assert offered["replace"]
        header, sql = offered["text"].split("\n")
        assert sql == "select 1 as n"
        assert "4242" in kernel.run(f"{header}\nselect 4242 as n")
        assert path.read_text() == "select 4242 as n\n"

        path.write_text("select 5353 as n")
        shown = kernel.run(f"{header}\nselect 4242 as n")
        assert "Not saved" in shown
        assert "5353" in shown
        (error,) = kernel.outputs(f"{header}\nselect 6464 as n")
        assert "changed on disk" in error["evalue"]
        assert path.read_text() == "select 5353 as n"

        yaml = edit("%dbt edit kept.yml")["text"].replace("- name: checked", "- name: absent")
        assert "1 pass" in kernel.run(yaml + "\n    columns: [{name: n, data_tests: [not_null]}]")
