"""Each command behaves as in a new stock dbt process, whatever ran before it."""

import shutil
import time
from datetime import date
from decimal import Decimal

import pytest

from tests.support import opened, write_files, write_project
from workbench import Workbench, WorkbenchError

PROJECT = "name: shop\nprofile: shop\nvars: {columns: [a]}\n"
FILES = {
    "dbt_project.yml": PROJECT,
    "models/orders.sql": "{{ config(materialized='table', event_time='at') }} select now() as at",
    "models/recent.sql": "select at from {{ ref('orders') }}",
    "models/schema.yml": """
        models:
          - name: recent
            columns:
              - name: at
                data_tests:
                  - not_null
                  - relationships: {arguments: {to: ref('orders'), field: at}}
    """,
    "selectors.yml": "selectors: [{name: late, definition: {method: fqn, value: recent}}]",
    "macros/say.sql": """
        {% macro grow(items) %}{% do items.append(1) %}{{ print(items) }}{% endmacro %}
        {% macro selection() %}{{ print(selected_resources) }}{% endmacro %}
        {% macro fail() %}{{ exceptions.raise_compiler_error('on purpose') }}{% endmacro %}
    """,
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        wb.dbt("run")
        yield wb


@pytest.fixture
def add(wb):
    """Writes files that are gone after the test."""
    added = set()

    def write(files):
        added.update(files)
        write_files(wb.project.root, files)

    yield write
    for name in added:
        (wb.project.root / name).unlink()


def rendered(wb, jinja, *flags):
    (text,) = wb.dbt(["compile", "--inline", f"<{jinja}>", *flags]).output
    return text.partition("<")[2].rpartition(">")[0]


def test_a_sample_counts_back_from_each_command(wb):
    for _ in range(2):
        wb.dbt("run -s orders")
        time.sleep(1.1)  # A window ends before the current second.
        wb.dbt("run -s recent --sample '1 hour'")
        assert len(wb.preview("recent")) == 1


def test_vars_keep_their_yaml_types(wb):
    jinja = "{{ var('fee') * 2 }} {{ var('names')[1] }} {{ var('day').year }}"
    given = "{fee: 0.00001, names: {1: 🚀}, day: 2024-03-01}"
    assert rendered(wb, jinja, "--vars", given) == "2e-05 🚀 2024"


def test_python_s_vars_are_numbers_or_else_text(wb):
    values = {"fee": 1e-5, "names": {1: ("no",)}, "day": date(2024, 3, 1), "n": Decimal("0.10")}
    jinja = "{{ var('fee') * 2 }} {{ var('names')[1] }} {{ var('day')[:4] }} {{ var('n') }}"
    assert rendered(Workbench(wb.project.root, vars=values), jinja) == "2e-05 ['no'] 2024 0.10"


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("var('columns')", "['a', 1]"),
        ("var('given')", "[0, 1]"),
        ("graph.nodes['model.shop.orders'].tags", "[]"),  # dbt copies a node on each access
    ],
)
def test_what_a_template_changes_does_not_last(wb, items, expected):
    given = Workbench(wb.project.root, vars={"given": [0]})
    query = f"{{% do {items}.append(1) %}}{{{{ {items} }}}}"
    assert [given.project.compile_query(query) for _ in range(2)] == [expected] * 2


def test_an_operation_gets_its_own_arguments_and_no_selection(wb):
    for _ in range(2):
        assert wb.dbt("run-operation grow --args 'items: [0]'").output == ["[0, 1]"]
    wb.dbt("run -s orders")
    assert wb.dbt("run-operation selection").output == ["[]"]


def test_retry_repeats_an_operation_only_if_it_failed(wb):
    wb.dbt("run -s orders")
    wb.dbt("run-operation fail --no-raise")
    with pytest.raises(WorkbenchError, match="on purpose"):
        wb.dbt("retry")
    wb.dbt("run-operation selection")
    assert wb.dbt("retry").output == []


def test_the_graph_has_dicts_and_knows_what_is_deferred(wb, add, tmp_path):
    assert "model.shop.orders" in wb.project.compile_query("{{ tojson(dict(graph.nodes)) }}")
    wb.dbt("parse")
    shutil.copy(wb.project.config.target_path / "manifest.json", tmp_path)
    relation = "graph.nodes['model.shop.orders'].defer_relation"
    add({"models/where.sql": f"select '{{{{ {relation}.alias if execute }}}}'"})
    flags = ["compile", "-s", "where", "--defer", "--defer-state", tmp_path]
    assert "select 'orders'" in str(wb.dbt(flags))
    assert "select ''" in str(wb.dbt(flags[:3]))


def test_a_model_is_parsed_with_the_flags_of_the_command(wb, add):
    reads = "ref('orders') if flags.WHICH == 'run' else ref('recent')"
    add({"models/moody.sql": f"select * from {{{{ {reads} }}}}"})
    wb.dbt("run -s moody")
    assert wb.dbt("ls -s 1+moody --resource-type model").output == ["shop.moody", "shop.orders"]
    anew = wb.dbt("ls -s 1+moody --resource-type model --no-partial-parse")
    assert anew.output == ["shop.moody", "shop.recent"]


@pytest.mark.parametrize("flag", ["--warn-error", "--warn-error-options 'error: all'"])
def test_a_warning_of_the_parser_can_be_an_error(wb, add, flag):
    add({"models/old.yml": "models: [{name: orders, deprecation_date: 2020-01-01}]"})
    wb.dbt("ls")
    with pytest.raises(WorkbenchError, match="passed its deprecation date"):
        wb.dbt(f"run -s orders {flag}")
    wb.dbt("run -s orders")


def test_indirect_selection_reaches_a_selector(wb):
    listing = "ls --selector late --resource-type test"
    modes = ["", "--indirect-selection cautious", ""]
    assert [len(wb.dbt(f"{listing} {mode}").nodes) for mode in modes] == [2, 1, 2]


def test_the_version_check_can_be_left_out(make_project):
    project = PROJECT + "require-dbt-version: '<1.5.0'"
    wb = make_project({"dbt_project.yml": project, "models/one.sql": "select 1"})
    with pytest.raises(WorkbenchError, match="--no-version-check"):
        wb.dbt("ls")
    assert wb.dbt("ls --no-version-check").output == ["shop.one"]


def test_a_direct_query_is_not_jinja(wb):
    assert "{{ 1 }}" in str(wb.dbt(["show", "--inline-direct", "select '{{ 1 }}' as x"]))


def test_the_environment_may_name_the_project(wb, tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, {}))
    monkeypatch.setenv("DBT_PROJECT_DIR", str(wb.project.root))
    assert Workbench().project.root == wb.project.root
    write_files(tmp_path, {"target/left_over": ""})
    Workbench(".").dbt("clean")
    assert (wb.project.root / "target").exists() and not (tmp_path / "target").exists()


@pytest.mark.parametrize("is_new_process", [False, True])
def test_an_edit_of_whitespace_alone_is_seen(wb, add, is_new_process):
    """dbt's checksum ignores whitespace."""
    for gap in (" ", "  "):
        macro = f"{{% macro pad() %}}'a{gap}b'{{% endmacro %}}"
        add({"macros/pad.sql": macro, "models/padded.sql": f"select {{{{ pad() }}}}, 'c{gap}d'"})
        current = Workbench(wb.project.root) if is_new_process else wb
        assert current.compile("padded") == f"select 'a{gap}b', 'c{gap}d'"


def test_inline_sql_does_not_keep_an_ephemeral_model_compiled(wb, add):
    stamp = "{{ config(materialized='ephemeral') }} select '{{ invocation_id }}' as id"
    add({"models/stamp.sql": stamp})
    query = "select throwIf(id != '{{ invocation_id }}') from {{ ref('stamp') }}"
    for _ in range(2):
        assert wb.dbt(["run-operation", "--sql", query]).success


def test_retry_repeats_inline_sql(wb):
    wb.dbt(["run-operation", "--sql", "insert into retried select 1", "--no-raise"])
    wb.sql("create table retried (x UInt8) engine = Memory")
    wb.dbt("retry")
    assert wb.sql("select x from retried").x.tolist() == [1]
