"""Compiled SQL is kept between calls, and is never stale."""

import pytest

from tests.support import opened, write_files, write_project
from workbench.lineage.compiled import compile_nodes
from workbench.sql import parser

EPHEMERAL = "{{ config(materialized='ephemeral') }}"
FILES = {
    "macros/m.sql": """
        {% macro two() %}2{% endmacro %}
        {% macro newest() %}{{ run_query('select max(n) from marks')[0][0] }}{% endmacro %}
    """,
    "models/inner.sql": f"{EPHEMERAL} select 1 as n",
    "models/outer.sql": f"{EPHEMERAL} select * from {{{{ ref('inner') }}}}",
    "models/inlines.sql": "select * from {{ ref('outer') }}",
    "models/parent.sql": "select {{ two() }} as n",
    "models/child.sql": "select * from {{ ref('parent') }}",
    "models/later.sql": """
        {{ config(materialized='incremental') }}
        select 1 as n {% if is_incremental() %} where n > {{ var('since', 0) }} {% endif %}
    """,
    "models/environment.sql": "select {% if execute %}{{ env_var('SHOP_N', 1) }}{% endif %} as n",
    "models/asks.sql": "select {% if execute %}{{ newest() }}{% endif %} as n",
    "models/counts.sql": "select {% if execute %}{{ graph.nodes | length }}{% endif %} as n",
}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        wb.warehouse.run_command("create table marks order by n as select 1 as n")
        yield wb


def get_sql(wb, name):
    (found,) = compile_nodes(wb.project, [f"model.shop.{name}"]).values()
    return found.error or found.incremental or found.sql


@pytest.mark.parametrize(
    ("name", "edit", "news"),
    [
        ("inlines", {"models/inner.sql": f"{EPHEMERAL} select 77 as n"}, "77"),
        ("child", {"models/p.yml": "models: [{name: parent, config: {alias: moved}}]"}, "moved"),
        ("parent", {"macros/m.sql": FILES["macros/m.sql"].replace("}2{", "}88{")}, "88"),
        ("later", {"dbt_project.yml": "name: shop\nprofile: shop\nvars: {since: 99}"}, "99"),
        ("counts", {"models/one_more.sql": "select 1"}, "10"),
    ],
)
def test_an_edit_elsewhere_is_noticed(wb, name, edit, news):
    assert news not in get_sql(wb, name)
    write_files(wb.project.root, edit)
    assert news in get_sql(wb, name)


def test_the_environment_and_the_warehouse_are_noticed(wb, monkeypatch):
    assert get_sql(wb, "environment") == get_sql(wb, "asks") == "select 1 as n"
    wb.warehouse.run_command("insert into marks values (2)")
    assert get_sql(wb, "asks") == "select 2 as n"
    monkeypatch.setenv("SHOP_N", "3")
    assert get_sql(wb, "environment") == "select 3 as n"


def test_a_repeated_check_compiles_and_parses_only_what_was_edited(wb, monkeypatch):
    selector = "inlines parent child later"
    assert wb.check(selector).empty
    names, parsed = [], []
    compile_many, parse = wb.project.compile_many, parser.ParsedQuery.__init__

    def compiling(nodes, incremental):
        names.extend(node.name for node in nodes)
        return compile_many(nodes, incremental)

    monkeypatch.setattr(wb.project, "compile_many", compiling)
    monkeypatch.setattr(
        parser.ParsedQuery, "__init__", lambda s, t: parsed.append(t) or parse(s, t)
    )
    write_files(wb.project.root, {"models/child.sql": "select * from elsewhere"})
    assert wb.check(selector).rule.tolist() == ["hardcoded_table"]
    assert (names, parsed) == (["child"], ["select * from elsewhere"])
