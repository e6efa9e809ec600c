import pytest

from tests.support import run_command
from workbench import WorkbenchError


def test_preview_says_what_is_not_built_and_show_changes_nothing(make_project):
    wb = make_project({"models/one.sql": "select 1 as x"})
    with pytest.raises(WorkbenchError, match=r"one is not built yet.*`build -s \+one`"):
        wb.preview("one")
    wb.dbt("run")
    drop = "drop table {{ ref('one') }}"
    refused = run_command("workbench", "show", "--inline", drop, cwd=wb.project.root)
    assert "only reads" in refused.stderr
    assert wb.preview("one").x.tolist() == [1]
