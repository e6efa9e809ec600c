"""The magics, in real kernels."""

import os
import signal
import sys
import time

import pytest

from tests.support import TARGET, Kernel, opened, run_command, wait_until, write_project
from workbench import embedded

ENDLESS = "select count() as n from system.numbers where not ignore('endless')"
FILES = {
    "models/orders.sql": """
        {{ config(materialized='table') }}
        select number as id, toDecimal64(number, 2) / 4 as price from numbers(30)
    """,
    "models/endless.sql": "{{ config(materialized='table') }}" + ENDLESS,
    "models/broken.sql": "select\n  nope\nfrom {{ ref('orders') }}",
    "models/labelled.sql": 'select \'{{ var("label", "none") }}\' as label',
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        yield wb


@pytest.fixture(scope="module")
def kernel(wb):
    with Kernel(wb.project.root / "models") as kernel:
        assert kernel.outputs("%load_ext workbench") == []
        kernel.run("import sys; loaded = set(sys.modules)")
        assert f"target {TARGET}" in kernel.run("%dbt run -s orders")
        yield kernel


def failure(kernel, code):
    (error,) = [output for output in kernel.outputs(code) if output["output_type"] == "error"]
    assert error["ename"].endswith("Error")
    (text,) = error["traceback"]
    return text


def test_loading_the_extension_imports_nothing_heavy(kernel):
    heavy = (
        "{'dbt', 'pandas', 'pyarrow', 'clickhouse_connect', 'networkx', 'sqlglot', 'ipywidgets'}"
    )
    assert kernel.run(f"loaded & {heavy}") == "set()"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("df = %dbt preview orders --limit 3  # a comment\nlen(df)", "3"),
        ("df = %dbt show -s orders --floats\nprint(len(df), df.price.dtype)", "30 float64\n"),
        ("df = %dbt show --inline 'select 1 as a' --limit 1\nlist(df)", "['a']"),
        (
            "sql = %dbt compile labelled --vars '{label: \"a $b {c}\"}'\nsql",
            "select 'a $b {c}' as label",
        ),
        ("sql = %dbt compile labelled\nsql", "select 'none' as label"),
        ("result = %dbt run -s broken --no-raise\nresult.success", "False"),
        ("result = %dbt run -s orders\nresult.to_frame().status.tolist()", "['success']"),
    ],
)
def test_a_line_returns_the_method_s_value(kernel, code, expected):
    assert kernel.run(code) == expected


def test_every_line_of_a_cell_shows_its_result(kernel):
    shown = kernel.run("%dbt run -s orders\nquiet = %dbt compile orders\n%dbt compile labelled")
    assert "1 success" in shown and "as label" in shown and "numbers(30)" not in shown


def test_a_cell_binds_variables_and_assigns(kernel):
    kernel.run("""least, text = 28, "it's {{ 1 }} `x` <b>" """)
    query = "select id, {text:String} as t from {{ ref('orders') }} where id >= {least:UInt8}"
    assert kernel.run(f"%%dbt df<<\n{query}") == ""
    assert kernel.run("df.id.tolist() == [28, 29] and df.t[0] == text") == "True"


def test_settings_and_open_hold_for_later_cells(kernel):
    kernel.run("%config Workbench.preview_rows = 7")
    assert kernel.run("df = %dbt preview orders\nlen(df)") == "7"
    kernel.run("%config Workbench.preview_rows = 100\n%config Workbench.floats = True")
    kernel.run("%%dbt queried <<\nselect price from {{ ref('orders') }}")
    kernel.run("df = %dbt preview orders\nflagged = %dbt preview orders --floats")
    assert kernel.run("{str(d.price.dtype) for d in (queried, df, flagged)}") == "{'float64'}"
    kernel.run("%config Workbench.floats = False")
    assert TARGET in kernel.run("%dbt open .. --vars '{label: kept}'")
    assert "'kept'" in kernel.run("%dbt compile labelled")
    kernel.run("%dbt open")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%dbt preview ordres", "Did you mean orders"),
        ("%dbt prevew orders", "Did you mean preview"),
        ("%dbt preview orders --limt 3", "Did you mean --limit"),
        ("%dbt run -s broken", "models/broken.sql:2: Unknown expression"),
        ("%dbt run -s 'orders", "No closing quotation"),
        ("%%dbt\nselect {missing:UInt8}", "missing"),
        ("%%dbt\nselect {{ 1 + }}", "unexpected"),
    ],
)
def test_a_mistake_is_one_short_error(kernel, code, expected):
    assert expected in failure(kernel, code)


def test_help_waits_for_no_library(tmp_path):
    heavy = "{'dbt.cli', 'pandas', 'pyarrow', 'matplotlib', 'aiohttp', 'ipywidgets'}"
    with Kernel(tmp_path) as fresh:
        assert "explore" in fresh.run("%load_ext workbench\n%dbt help")
        assert fresh.run(f"import sys; {heavy} & sys.modules.keys()") == "set()"


def test_help_lists_every_verb(kernel):
    assert all(
        word in kernel.run("%dbt help") for word in ("preview", "reconcile", "run-operation")
    )
    assert "--limit" in kernel.run("%dbt help preview")


@pytest.mark.parametrize("code", [f"%%dbt\n{ENDLESS}", "%dbt run -s endless", "%dbt show endless"])
def test_an_interrupt_stops_the_query(kernel, wb, code):
    def running():
        like = "query like '%''endles_'')%'"
        return wb.warehouse.fetch_value(f"select count() from system.processes where {like}")

    request = kernel.send(code)
    wait_until(running)
    kernel.manager.interrupt_kernel()
    started = time.monotonic()
    assert "Interrupted" in kernel.collect(request)[-1]["evalue"]
    wait_until(lambda: not running())
    print(f"stopped after {time.monotonic() - started:.2f} s", file=sys.stderr)
    assert "1 success" in kernel.run("%dbt run -s orders")


@pytest.mark.embedded("kills the warehouse")
def test_the_next_cell_works_after_the_warehouse_is_killed(kernel, wb):
    for code in ("%dbt run -s orders", "%dbt preview orders"):
        os.kill(embedded.get_status(wb.project.root).pid, signal.SIGKILL)
        wait_until(lambda: embedded.get_status(wb.project.root) is None)
        assert kernel.run(code)
    assert len(wb.preview("orders")) == 30


def test_a_shell_command_finds_the_manifest_current(kernel, wb):
    (wb.project.root / "models/fresh.sql").write_text("select 'just added' as x")
    cell = "ran = %dbt run -s fresh\n!grep -c 'just added' ../target/*.json | grep :1"
    assert "manifest.json:1" in kernel.run(cell)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])  # Linux's default, and macOS's
def test_a_kernel_that_has_run_dbt_exits_in_good_order(wb, tmp_path, start_method):
    farewell = tmp_path / "farewell"
    with Kernel(wb.project.root) as kernel:
        kernel.manager.shutdown_wait_time = 20
        kernel.run("import atexit, multiprocessing, psutil\n%load_ext workbench")
        kernel.run(f"multiprocessing.set_start_method({start_method!r})\n%dbt run -s orders")
        kernel.run(f"atexit.register(open, {str(farewell)!r}, 'w')")
        assert kernel.run("psutil.Process().children()") == "[]"
    assert farewell.exists()


def test_two_kernels_and_a_terminal_start_together_and_data_outlives_them(make_project):
    models = {f"models/{name}.sql": FILES["models/orders.sql"] for name in "abc"}
    root = make_project(models).project.root
    with Kernel(root) as first, Kernel(root) as second:
        requests = [
            (kernel, kernel.send(f"%load_ext workbench\n%dbt run -s {name}"))
            for kernel, name in ((first, "a"), (second, "b"))
        ]
        assert run_command("workbench", "dbt", "run", "-s", "c", cwd=root).returncode == 0
        for kernel, request in requests:
            assert "1 success" in kernel.collect(request)[-1]["data"]["text/plain"]
    with Kernel(root) as later:
        later.run("%load_ext workbench\n%dbt open")
        for name in "abc":
            assert later.run(f"df = %dbt preview {name}\nlen(df)") == "30"
