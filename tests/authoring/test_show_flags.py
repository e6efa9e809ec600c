import pytest

from workbench import WorkbenchError
from workbench.commands import Interface, Invocation, run_verb

MODEL = """
    with step as (select {{ 2 if flags.FULL_REFRESH else 1 }} as inner_value)
    select inner_value * 10 as outer_value from step
"""


def test_cte_is_shown_under_dbt_flags(make_project):
    wb = make_project({"models/a.sql": MODEL, "models/b.sql": "select * from {{ ref('a') }}"})

    def show(line):
        invocation = Invocation(Interface.LINE_MAGIC, wb.with_options)
        return run_verb(["show", *line.split()], invocation).to_dict("list")

    assert show("a --cte step --full-refresh") == {"inner_value": [2]}
    assert show("-s a --threads 1 --cte step --output json") == {"inner_value": [1]}
    assert show("-s path:models/a.sql --cte step --quiet") == {"inner_value": [1]}
    with pytest.raises(WorkbenchError, match="Name one model, not 2"):
        show("a b --cte step --full-refresh")
