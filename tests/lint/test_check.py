"""Conventions, waivers, selection, the command, and what `run` shows."""

import socket
import subprocess
import sys

import pytest

from tests.lint.shop import (
    REFUNDS,
    SALES,
    SUMMING,
    VERSIONS,
    create_sources,
    make_files,
    make_model,
    make_stream,
    make_table,
    ref,
)
from tests.support import opened, run_command, write_project
from workbench import Workbench, WorkbenchError
from workbench.dbt_runtime import Options

MEAN = f"select shop, avg(amount) as mean from {SALES} group by shop"
LAYERED = make_files(
    {
        "staging/base_sales": f"select * from {SALES}",
        "staging/stg_sales_again": f"select shop, count() as n from {SALES} group by shop",
        "staging/stg_joined": f"select * from {ref('base_sales')} a, {ref('base_sales')} b",
        "staging/stg_lookup": f"select * from {VERSIONS} a final join {ref('stg_joined')} b on 1",
        "staging/raw/refunds": make_model(
            "incremental",
            f"select * from {REFUNDS} where at >= (select max(at) from {{{{ this }}}})",
        ),
        "intermediate/int_backward": f"select * from {ref('orders')}",
        "intermediate/int_long": "select 1\n" + "+ 1\n" * 100,
        "marts/orders": f"select * from {ref('stg_joined')}",
        "marts/stg_direct": f"select * from {SALES}",
    }
) | {
    "models/marts/orders.yml": """
        models:
          - name: orders
            description: One row for each order.
            config: {meta: {owner: Sales team}}
            columns: [{name: id, data_tests: [unique]}]
        """
}


def list_rule_model_pairs(frame):
    return sorted(zip(frame.rule, frame.model, strict=True))


@pytest.fixture(scope="module")
def layered(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("layered"), LAYERED)) as wb:
        yield wb


def test_the_trading_project_has_no_finding_before_or_after_a_build(trading):
    assert trading.check().empty
    assert "check:" not in repr(trading.dbt("build --exclude-resource-types test unit_test"))
    assert repr(trading.check()).endswith("models: no findings.")


def test_conventions_are_warnings(layered):
    found = layered.check()
    assert list_rule_model_pairs(found) == [
        ("backward_dependency", "int_backward"),
        ("layer_name", "refunds"),
        ("layer_name", "stg_direct"),
        ("long_model", "int_long"),
        *[("mart_basics", "stg_direct")] * 3,
        ("source_outside_staging", "stg_direct"),
        ("source_staged_twice", "base_sales"),
        ("source_staged_twice", "stg_sales_again"),
        ("staging_logic", "stg_lookup"),
        ("staging_logic", "stg_sales_again"),
    ]
    assert set(found.severity) == {"warning"}
    assert found.attrs["success"]


def test_a_project_chooses_its_conventions(layered):
    settings = """workbench_check: {
        layers: {staging: [], intermediate: [], marts: [fct_, dim_]},
        max_lines: 200,
        rules: {layer_name: error, backward_dependency: off}}"""
    found = layered.with_options(Options(vars=settings)).check(
        "orders int_long int_backward refunds"
    )
    assert found[["rule", "severity", "model"]].values.tolist() == [
        ["layer_name", "error", "orders"]
    ]
    assert not found.attrs["success"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("{max_line: 5}", "workbench_check.max_line is wrong"),
        ("{rules: {layer_names: off}}", "Did you mean layer_name"),
        ("{rules: {layer_name: loud}}", "use off, warning or error"),
    ],
)
def test_wrong_settings_are_named(layered, settings, complaint):
    with pytest.raises(WorkbenchError, match=complaint):
        layered.with_options(Options(vars=f"workbench_check: {settings}")).check()


def test_a_mistyped_selector_is_an_error_not_a_clean_result(layered):
    with pytest.raises(WorkbenchError, match="Did you mean orders"):
        layered.check("int_long order")


def test_waivers_need_a_reason_and_what_cannot_be_read_is_named(make_project):
    def waiving(waive):
        return make_stream(MEAN, SUMMING, "shop", meta={"waive": waive})

    models = {
        "waived": waiving({"unsummable_column": "Each shop is inserted once."}),
        "no_reason": waiving(["unsummable_column"]),
        "typo": waiving({"unsummable": "Each shop is inserted once."}),
        "unparsed": make_table("select 1 +* from"),
        "uncompiled": "{% if execute %} {{ run_query('select * from nowhere') }} {% endif %}",
        "markup": 'select * from "<b>".t',
    }
    found = make_project(make_files(models)).check()
    assert list_rule_model_pairs(found) == [
        ("hardcoded_table", "markup"),
        ("not_checked", "uncompiled"),
        ("not_checked", "unparsed"),
        ("unsummable_column", "no_reason"),
        ("unsummable_column", "typo"),
        ("waiver", "no_reason"),
        ("waiver", "typo"),
    ]
    assert "&lt;b&gt;.t" in found._repr_html_()


def test_run_shows_the_errors_of_what_it_built_and_the_command_fails_on_them(make_project):
    models = {
        "mean": make_stream(MEAN, SUMMING, "shop"),
        "fine": make_table(f"select * from {SALES}"),
    }
    wb = make_project(make_files(models))
    create_sources(wb.warehouse)
    assert "unsummable_column" not in repr(wb.dbt("run -s fine"))
    result = wb.dbt("build -s mean")
    assert result.success
    assert "Column mean holds avg(amount)" in repr(result)

    done = run_command("workbench", "check", cwd=wb.project.root)
    assert done.returncode == 1
    assert "Checked 2 models: 1 error." in done.stdout


def test_checking_an_ordinary_model_after_its_build_loads_no_parser(make_project):
    sql = (
        f"with a as (select *, extract(day from at) from {SALES}) select * from a join a b using id"
    )
    wb = make_project(make_files({"fine": make_table(sql)}))
    create_sources(wb.warehouse)
    script = (
        "import sys, workbench; workbench.Workbench().dbt('run'); "
        "assert 'workbench.lint' in sys.modules; "
        # dbt imports sqlglot's core itself.
        "assert 'sqlglot.dialects.clickhouse' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=wb.project.root, check=True)


def test_with_no_warehouse_the_project_alone_is_checked(tmp_path, unused_port):
    profile = f"""
        shop:
          target: dev
          outputs:
            dev: {{type: clickhouse, host: 127.0.0.1, port: {unused_port}, schema: shop}}
        """
    project = make_files({"mean": make_stream(MEAN, SUMMING, "shop")}) | {"profiles.yml": profile}
    found = Workbench(write_project(tmp_path, project)).check()
    assert list_rule_model_pairs(found) == [("not_checked", ""), ("unsummable_column", "mean")]


@pytest.fixture
def unused_port():
    with socket.socket() as held:  # bound, but not listening
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_each_version_of_a_model_has_its_own_findings(make_project):
    models = {f"mean_v{n}": make_stream(MEAN, SUMMING, "shop") for n in (1, 2)}
    versions = {"models/mean.yml": "models: [{name: mean, versions: [{v: 1}, {v: 2}]}]"}
    assert make_project(make_files(models) | versions).check().model.tolist() == [
        "mean.v1",
        "mean.v2",
    ]
