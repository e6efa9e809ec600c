import gc
import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from tests.support import TARGET, db, opened, run_command, wait_until, write_files, write_project
from workbench import Workbench, WorkbenchError
from workbench.dbt_runtime import parsing

FILES = {
    "models/orders.sql": "{{ config(materialized='table') }} select number as id from numbers(3)",
    "models/report.sql": "select count() as n from {{ ref('orders') }}",
    "models/fragile.sql": "select {{ env_var('BREAK', 'n') }} as x from {{ ref('report') }}",
    "models/schema.yml": """
        models:
          - name: orders
            columns:
              - name: id
                data_tests:
                  - unique
                  - accepted_values:
                      arguments: {values: "{{ var('ids', [0, 1, 2]) }}", quote: false}
        sources:
          - name: clock
            schema: system
            tables:
              - name: one
                config: {loaded_at_field: now(), freshness: {error_after: {count: 1, period: day}}}
    """,
    "models/.ipynb_checkpoints/schema-checkpoint.yml": "models: [{name: orders}]",
    "macros/greet.sql": "{% macro greet(who) %}{{ log('hello ' ~ who, info=true) }}{% endmacro %}",
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        wb.dbt("build")
        yield wb


@pytest.fixture
def scratch(wb):
    path = wb.project.root / "models/scratch.sql"
    yield path
    path.unlink(missing_ok=True)


def statuses(result):
    return {node.name: node.status for node in result.nodes}


def test_a_result_is_a_table(wb):
    frame = wb.dbt("run -s +report").to_frame()
    assert list(frame) == ["unique_id", "status", "seconds", "message"]
    assert frame.unique_id.tolist() == ["model.shop.orders", "model.shop.report"]


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("ls -s report+ --output name", "fragile\nreport"),
        ("ls -s path:models/report.sql  # a comment", "shop.report"),
        ("""run-operation greet --args='{who: "a #1 fan"}'""", "hello a #1 fan"),
        ("compile --inline \"select * from {{ ref('orders') }}\"", f"`{db('default')}`.`orders`"),
        ("show -s report --output json", '"n": 3'),
        ("source freshness", "1 pass"),
        ("--fail-fast test -s orders --threads 1", "2 pass"),
        ("debug", "All checks passed"),
    ],
)
def test_dbt_commands_and_flags_pass_through(wb, command, printed):
    assert printed in str(wb.dbt(command))


def test_a_failed_test_skips_what_is_downstream_and_retry_resumes(wb, monkeypatch):
    result = wb.dbt("build --vars '{ids: [0]}' --no-raise")
    assert not result.success
    assert (statuses(result)["report"], statuses(result)["fragile"]) == ("skipped", "skipped")

    write_files(wb.project.root, {"models/later.sql": "select * from {{ ref('fragile') }}"})
    monkeypatch.setenv("BREAK", "nope")
    with pytest.raises(WorkbenchError) as failure:
        wb.dbt("build -s +later")
    assert statuses(failure.value.result)["later"] == "skipped"
    monkeypatch.delenv("BREAK")
    assert statuses(wb.dbt("retry")) == {"fragile": "success", "later": "success"}
    (wb.project.root / "models/later.sql").unlink()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select\n  id,\n  nope\nfrom {{ ref('orders') }}", r"scratch.sql:3: Unknown .*nope"),
        ("\n\nselect 1,\n2 +* 3 as y", r"scratch.sql:4: Syntax error"),
        ("select 1,\nnofunc(2)", r"scratch.sql:2: .*nofunc"),
        ("\nselect\n{% if %}", r"scratch.sql:3: Expected an expression"),
        ("select\n{{ nomacro() }}", r"scratch.sql:2: 'nomacro' is undefined"),
        (
            "select *\nfrom {{ ref('ordrs') }}",
            r"scratch.sql:2: No \w+ named 'ordrs'. Did you mean orders",
        ),
        ("select\n{{ env_var('UNSET') }}", r"scratch.sql:2: Env var required"),
        ("{{ config(order_by=1, access=1) }} select 1", r"scratch.sql"),
        ("select * from {{ ref('scratch') }}", r"Found a cycle"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(wb, scratch, sql, expected):
    scratch.write_text(sql)
    for call in (lambda: wb.dbt("run -s scratch"), lambda: wb.show("scratch")):
        with pytest.raises(WorkbenchError, match=expected) as failure:
            call()
        assert "Traceback" not in str(failure.value)


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [("run -s +ordres", "orders"), ("rnu", "run"), ("run --ful-refresh", "--full-refresh")],
)
def test_a_mistyped_word_gets_the_nearest(wb, command, suggestion):
    with pytest.raises(WorkbenchError, match=f"Did you mean .*{suggestion}"):
        wb.dbt(command)


def test_a_warning_about_an_edited_model_is_not_lost(wb, scratch):
    scratch.write_text("""
        {{ config(materialized='incremental', incremental_strategy='microbatch', event_time='at',
            begin='2024-01-01', batch_size='year') }}
        select now() as at from {{ ref('orders') }}
    """)
    assert "duplicate records" in str(wb.dbt("ls -s scratch"))


def test_a_session_setting_does_not_outlive_its_command(wb, scratch):
    setting = "select getSetting('max_block_size') as size"
    scratch.write_text(
        "{{ config(materialized='table', pre_hook='set max_block_size = 7') }}" + setting
    )
    wb.dbt("run -s scratch")
    assert wb.preview("scratch")["size"].item() == 7
    scratch.write_text("{{ config(materialized='table') }}" + setting)
    wb.dbt("run -s scratch")
    assert wb.preview("scratch")["size"].item() != 7


def test_manifest_json_follows_an_edit_and_stock_dbt_can_compare_with_it(wb, scratch):
    scratch.write_text("select 41 + 1 as x")
    wb.dbt("run -s scratch")
    path = wb.project.root / "target/manifest.json"
    wait_until(lambda: "select 41 + 1" in path.read_text())
    assert json.loads(path.read_text())["child_map"]["model.shop.report"] == ["model.shop.fragile"]

    scratch.write_text("select 43 as x")
    assert wb.dbt("ls -s state:modified --state target").output == ["shop.scratch"]


def test_edits_to_models_and_their_yaml_never_reach_the_whole_project_parser(
    wb, scratch, monkeypatch
):
    wb.dbt("ls")
    monkeypatch.setattr(
        parsing, "_load_manifest", lambda *_: pytest.fail("parsed the whole project")
    )
    described = scratch.with_suffix(".yml")
    scratch.write_text("select * from {{ ref('orders') }}")
    assert len(wb.dbt("ls -s scratch").nodes) == 1
    described.write_text("models: [{name: scratch, columns: [{name: id, data_tests: [unique]}]}]")
    assert len(wb.dbt("ls -s scratch").nodes) == 2
    scratch.write_text("select * from {{ ref('report') }}")
    assert "model.shop.scratch" in wb.project.select_ids("report+")
    scratch.unlink(), described.unlink()
    assert "model.shop.scratch" not in wb.project.select_ids(None)


def test_two_projects_from_two_threads(wb, make_project):
    other = make_project({"models/orders.sql": "select number as id from numbers(7)"})

    def work(pair):
        project, expected = pair
        project.dbt("run -s orders")
        return project.sql("select count() as n from {{ ref('orders') }}").n.item() == expected

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [(wb, 3), (other, 7)] * 6))


def test_rounds_leave_memory_and_the_process_as_they_were(wb, scratch):
    def rounds(count):
        for number in range(count):
            scratch.write_text(f"select {number} as x")
            wb.dbt("run -s scratch")
        wb.dbt("parse")
        gc.collect()
        return len(gc.get_objects()), threading.active_count()

    def process():
        return Path.cwd(), dict(os.environ), logging.root.level, list(logging.root.handlers)

    before = process()
    objects, threads = rounds(10)
    later_objects, later_threads = rounds(count := int(os.environ.get("LOOP_ROUNDS", "100")))
    assert later_objects - objects < count * 3
    assert later_threads <= threads + 1
    assert process() == before


def test_the_command_line_reports_and_sets_its_exit_code(wb):
    passed = run_command("workbench", "dbt", "run", "-s", "orders", cwd=wb.project.root / "models")
    assert (passed.returncode, passed.stderr) == (0, "")
    assert f"dbt run on {TARGET}: 1 success" in passed.stdout

    failed = run_command("workbench", "dbt", "run", cwd=wb.project.root, env={"BREAK": "nope"})
    assert failed.returncode == 1
    assert "models/fragile.sql" in failed.stderr
    assert "Traceback" not in failed.stderr


def test_deps_installs_a_package_whose_edits_are_noticed_and_clean_spares_the_data(make_project):
    wb = make_project(
        {
            "dbt_project.yml": "{name: shop, profile: shop, clean-targets: [target]}",
            "packages.yml": "packages: [{local: helpers}]",
            "helpers/dbt_project.yml": "name: helpers",
            "helpers/macros/one.sql": "{% macro one() %}1{% endmacro %}",
            "models/a.sql": "{{ config(materialized='table') }} select {{ helpers.one() }} as x",
        }
    )
    with pytest.raises(WorkbenchError, match="dbt deps"):
        wb.dbt("run")
    wb.dbt("deps")
    wb.dbt("run")
    write_files(wb.project.root, {"helpers/macros/one.sql": "{% macro one() %}2{% endmacro %}"})
    wb.dbt("clean")
    assert not (wb.project.root / "target").exists()
    assert (wb.show("a").x.item(), wb.preview("a").x.item()) == (2, 1)


def test_docs_are_served_in_the_background_and_nothing_else_is(wb):
    site = wb.dbt("docs serve --port 0")
    try:
        assert "model.shop.orders" in requests.get(f"{site.url}catalog.json").json()["nodes"]
        assert "<html" in requests.get(site.url).text
        for path in ("run_results.json", "%2e%2e/dbt_project.yml", "../manifest.json"):
            assert requests.get(site.url + path).status_code == 404
    finally:
        site.stop()


def test_each_call_is_an_invocation_of_its_own(wb):
    query = "select '{{ invocation_id }}' as id, '{{ run_started_at }}' as at"
    first, second = wb.sql(query).iloc[0], wb.sql(query).iloc[0]
    assert first["id"] != second["id"]
    assert first["at"] < second["at"]


def test_a_hint_is_spelled_as_it_would_be_typed(make_project):
    wb = make_project({"models/a.sql": "select 1"})
    with pytest.raises(WorkbenchError, match="Try `%dbt build`"):
        wb.timings()
    assert (
        "Try `workbench dbt build`"
        in run_command("workbench", "timings", cwd=wb.project.root).stderr
    )


def test_a_deleted_working_directory_is_named(wb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    for call in (lambda: wb.dbt("ls"), wb.status, lambda: Workbench(wb.project.root)):
        with pytest.raises(WorkbenchError, match="working directory has been deleted"):
            call()


def test_a_negative_number_of_threads_is_refused(wb):
    with pytest.raises(WorkbenchError, match="--threads"):
        wb.dbt("run -s orders --threads -1")


def test_a_name_goes_with_dbt_s_own_flags(wb):
    ran = run_command("workbench", "compile", "report", "--full-refresh", cwd=wb.project.root)
    assert "select count() as n" in ran.stdout
