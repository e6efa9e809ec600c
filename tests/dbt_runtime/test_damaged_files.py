import pytest

from workbench import WorkbenchError


def test_damaged_artifacts_are_named_where_they_are_needed_and_else_ignored(make_project):
    wb = make_project({"models/one.sql": "select 1 as x"})
    root = wb.project.root
    (root / "state").mkdir()
    (root / "target").mkdir(exist_ok=True)
    for text in ("", '{"metadata": {"dbt_sch', "{}", "[]"):
        (root / "target/run_results.json").write_text(text)
        (root / "state/manifest.json").write_text(text)
        assert "model.shop.one" in wb.lineage().graph
        with pytest.raises(WorkbenchError, match=r"Cannot read what dbt saved in .*run_results"):
            wb.dbt("retry")
        with pytest.raises(WorkbenchError, match=r"Cannot read what dbt saved in .*state"):
            wb.dbt("ls -s state:modified --state state")
