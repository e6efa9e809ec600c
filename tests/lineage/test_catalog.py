"""Lineage, impact and search on a real dbt project of which nothing is built."""

import networkx as nx
import pytest

from tests.lineage import shop
from tests.support import opened, run_command, write_files, write_project
from workbench import WorkbenchError


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), shop.FILES)) as wb:
        yield wb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("built"), shop.FILES)) as wb:
        shop.build_shop(wb)
        yield wb


def shorten_id(key):
    return f"{shorten_id(key[0])}.{key[1]}" if isinstance(key, tuple) else key.split(".")[-1]


def get_edges(lineage, attribute):
    return {
        (shorten_id(a), shorten_id(b)): value for a, b, value in lineage.graph.edges(data=attribute)
    }


def get_effects(frame, kind):
    rows = frame[frame.kind == kind].itertuples()
    return {f"{row.name}.{row.column}".strip("."): row.dependency for row in rows}


def test_edges_follow_the_data_and_only_inserts_stream(wb):
    assert get_edges(wb.lineage(), "streaming") == {
        ("orders", "stg_orders"): False,
        ("mystery", "stg_mystery"): False,
        ("stg_orders", "revenue"): False,  # through the hidden int_paid
        ("stg_orders", "history"): False,
        ("revenue", "odd"): False,
        ("revenue", "board_report"): False,
        ("orders", "totals_view"): True,
        ("regions", "totals_view"): False,
        ("totals_view", "totals"): True,
        ("totals", "by_region"): False,
    }


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("+by_region", "orders regions totals_view totals by_region"),
        ("totals_view+", "totals_view totals by_region"),
        ("1+totals+1", "totals_view totals by_region"),
        ("@regions", "orders regions totals_view totals by_region"),
        ("tag:board stg_*", "revenue stg_orders stg_mystery"),
        ("source:raw.orders+,path:models/marts", "revenue odd by_region board_report"),
        ("+exposure:board_report", "orders stg_orders revenue board_report"),
        ("selector:marts", "revenue odd board_report"),
        ("config.materialized:incremental+", "revenue odd board_report"),
    ],
)
def test_selectors(wb, selector, expected):
    assert set(map(shorten_id, wb.lineage(selector).graph)) == set(expected.split())


def test_nodes_carry_their_facts_and_last_run(built):
    revenue = built.lineage().graph.nodes["model.shop.revenue"]
    expected = {
        "layer": "marts",
        "materialization": "incremental",
        "engine": "MergeTree",
        "owner": "Finance, finance@example.com",
        "access": "public",
        "status": "success",
        "tests": 2,
        "tests_status": "fail",
    }
    assert {key: revenue[key] for key in expected} == expected
    assert revenue["seconds"] > 0


def test_a_column_is_traced_through_ephemerals_macros_and_stars(wb):
    assert get_edges(wb.column_lineage("revenue", "revenue"), "expression") == {
        ("orders.amount", "stg_orders.cents"): "amount * 100 as cents",
        ("stg_orders.cents", "int_paid.cents"): "cents",
        ("int_paid.cents", "revenue.revenue"): "cents / 100 as revenue",
    }


def test_a_column_is_traced_through_a_view_and_its_target(wb):
    lineage = wb.column_lineage("by_region", "region")
    path = ["regions.region", "totals_view.region", "totals.region", "by_region.region"]
    assert list(map(shorten_id, nx.topological_sort(lineage.graph))) == path


def test_indirect_parents_are_shown_on_request(wb):
    how = get_edges(wb.column_lineage("int_paid", "id", indirect=True), "expression")
    assert how["stg_orders.status", "int_paid.id"] == "filters"
    assert ("orders.status", "stg_orders.status") in how


def test_a_snapshot_has_its_own_columns(wb):
    assert set(wb.catalog.trace_columns("history")["dbt_valid_to"].direct) == {
        ("model.shop.stg_orders", "placed_at")
    }


def test_traced_columns_are_those_that_dbt_builds(wb, built):
    for name in ("stg_orders", "revenue", "totals", "by_region", "odd", "history", "regions"):
        assert set(wb.catalog.trace_columns(name)) == set(built.preview(name).columns), name


def test_a_source_without_columns_is_marked_unknown(wb):
    assert "raw.mystery" in wb.catalog.trace_columns("stg_mystery")["*"].unknown[0]
    assert get_effects(wb.impact("raw.mystery.x"), "model") == {"stg_mystery": "direct"}


def test_impact_of_a_value(wb):
    frame = wb.impact("stg_orders.cents")
    assert set(get_effects(frame, "column")) == {
        "int_paid.cents",
        "revenue.revenue",
        f"odd.{shop.ODD_COLUMN}",
    }
    assert get_effects(frame, "test") == {"no_refunds": "direct"}
    assert get_effects(frame, "exposure") == {"board_report": "direct"}
    owners = dict(zip(frame.name, frame.owner, strict=True))
    assert owners["board_report"] == "Reporting"
    assert owners["no_refunds"] == owners["revenue"] == "Finance, finance@example.com"


def test_a_column_that_only_filters_or_joins_is_indirect(wb):
    frame = wb.impact("raw.orders.status")
    indirect = dict.fromkeys(["int_paid", "revenue", "odd"], "indirect")
    assert get_effects(frame, "model") == {"stg_orders": "direct", **indirect}
    assert get_effects(frame, "test") == {"no_refunds": "indirect", "unique_revenue_id": "indirect"}
    joined = dict.fromkeys(["totals_view", "totals", "by_region"], "indirect")
    assert get_effects(wb.impact("regions.region_id"), "model") == joined


def test_a_filter_that_only_incremental_runs_use_counts(wb):
    assert get_effects(wb.impact("int_paid.placed_at"), "model")["revenue"] == "indirect"


def test_impact_leaves_out_what_does_not_use_the_column(wb):
    assert get_effects(wb.impact("stg_orders.region_id"), "model") == {"int_paid": "direct"}


def test_impact_of_a_model_follows_a_view_into_its_target(wb):
    assert list(get_effects(wb.impact("totals_view"), "model")) == ["totals", "by_region"]


@pytest.mark.parametrize(
    ("text", "first", "matched"),
    [
        ("reveneu", "revenue", "name"),
        ("Stg_Orders", "stg_orders", "name"),
        ("orders", "revenue", "description"),  # the public mart comes before closer matches
        ("dolars paid", "revenue", "description"),
        ("finanse", "revenue", "owner"),
        ("board", "revenue", "tag board"),
        ("cents", "int_paid", "column cents"),
    ],
)
def test_find(wb, text, first, matched):
    assert tuple(wb.find(text).iloc[0][["name", "matched"]]) == (first, matched)


def test_find_gives_nothing_for_a_word_that_is_nowhere(wb):
    assert wb.find("giraffe").empty


def test_describe(built):
    page = built.describe("revenue")
    expected = {
        "grain": "one row per id",
        "engine": "MergeTree",
        "sorting key": ["id"],
        "rows": 3,
        "parents": ["int_paid"],
        "children": ["board_report", "odd"],
    }
    assert {key: page.facts[key] for key in expected} == expected
    assert page.facts["size"] > 0
    assert page.columns == [("id", "UInt64", "The order."), ("revenue", "Float64", "")]
    assert [test[:2] for test in page.tests] == [
        ("no_refunds", "fail"),
        ("unique_revenue_id", "pass"),
    ]
    assert "newest placed_at 2024-03-01 09:00:02" in repr(built.describe("raw.orders"))
    assert built.describe("totals").facts["grain"] == "one row per region, once merged"


def test_every_node_has_a_page_before_and_after_a_build(wb, built):
    for key in wb.catalog.load_graph().nodes:
        for page in (wb.describe(key), built.describe(key)):
            assert page.name in repr(page)
            assert "<img" not in page._repr_html_()
    assert wb.describe("revenue").facts["rows"] == "not built"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda wb: wb.lineage("+revenu"), "Did you mean revenue"),
        (lambda wb: wb.lineage("tag:none"), "tag:none"),
        (lambda wb: wb.lineage("selector:nope"), "nope"),
        (lambda wb: wb.lineage("+"), "not a selector"),
        (lambda wb: wb.column_lineage("revenue", "revenu"), "Did you mean revenue"),
        (lambda wb: wb.impact("raw.orders.amont"), "Did you mean amount"),
        (lambda wb: wb.impact("revenu.id"), "Did you mean revenue"),
        (lambda wb: wb.find(" "), "Give a word"),
    ],
)
def test_mistakes_are_explained(wb, call, message):
    with pytest.raises(WorkbenchError, match=message):
        call(wb)


def test_answers_follow_edits_to_models_macros_and_sources(make_project):
    wb = make_project(
        {
            "macros/pick.sql": "{% macro pick() %}a{% endmacro %}",
            "models/s.yml": f"sources: [{{name: raw, schema: {shop.RAW}, tables: [{{name: t}}]}}]",
            "models/one.sql": "select *, {{ pick() }} as x from {{ source('raw', 't') }}",
            "models/two.sql": "select * from {{ ref('one') }}",
        }
    )

    def roots():
        graph = wb.column_lineage("two", "x").graph
        return {shorten_id(key) for key in graph if not graph.pred[key]}

    assert roots() == {"t.a"}
    write_files(wb.project.root, {"macros/pick.sql": "{% macro pick() %}a + b{% endmacro %}"})
    assert roots() == {"t.a", "t.b"}
    wb.warehouse.run_command(f"create database {shop.RAW}")
    wb.warehouse.run_command(
        f"create table {shop.RAW}.t (a Int8, b Int8, c Int8 alias a) order by a"
    )
    assert list(wb.catalog.trace_columns("two")) == ["a", "b", "x"]
    write_files(wb.project.root, {"models/one.sql": "select c as x from {{ source('raw', 't') }}"})
    assert roots() == {"t.c"}
    broken = "{% if execute %}{{ exceptions.raise_compiler_error('no') }}{% endif %} select 1 as x"
    write_files(wb.project.root, {"models/one.sql": broken})
    assert "does not compile" in str(wb.column_lineage("two", "x"))


def test_the_command_line_prints_and_saves(wb, tmp_path):
    words = ["lineage", "--column", "revenue.revenue", "--save", tmp_path / "revenue.svg"]
    done = run_command("workbench", *words, cwd=wb.project.root)
    assert (done.returncode, "Fontconfig" in done.stderr) == (0, False)
    assert "← raw.orders.amount  [amount * 100 as cents]" in done.stdout
    assert "stg_orders" in (tmp_path / "revenue.svg").read_text()


def test_versions_dictionaries_and_the_other_kinds_of_view(make_project):
    view = "{{ config(materialized='materialized_view') }}"
    wb = make_project(
        {
            "seeds/rates.csv": "\ufeffcode;rate\n1;2\n",
            "models/all.yml": """
                seeds: [{name: rates, config: {delimiter: ';'}}]
                models: [{name: priced, latest_version: 1, versions: [{v: 1}]}]
            """,
            "models/lookup.sql": """
                {{ config(materialized='dictionary', fields=[('code', 'UInt64'), ('rate', 'Int32')],
                          primary_key='code', layout='FLAT()', lifetime='0') }}
                select code, rate from {{ ref('rates') }}
            """,
            "models/priced_v1.sql": """
                {{ config(alias='p') }} select dictGet('{{ ref("lookup") }}', 'rate', 1) as x
            """,
            "models/inner.sql": """
                {{ config(materialized='ephemeral') }} select * from {{ ref('rates') }}
            """,
            "models/seen.sql": "{{ config(materialized='table') }} select 0 as code where 0",
            "models/unseen.sql": view
            + """
                {{ materialization_target_table(ref('seen')) }}
                select code from {{ ref('inner') }} where code not in {{ ref('seen') }}
            """,
            "models/hourly.sql": """
                {{ config(materialized='materialized_view',
                          refreshable={'interval': 'EVERY 1 HOUR'}) }}
                select code from {{ ref('rates') }}
            """,
        }
    )
    streams = {edge for edge, streams in get_edges(wb.lineage(), "streaming").items() if streams}
    assert streams == {("rates", "inner"), ("inner", "unseen"), ("unseen", "seen")}
    assert set(map(shorten_id, wb.column_lineage("priced.v1", "x").graph)) == {
        "rates.rate",
        "lookup.rate",
        "v1.x",
    }
    assert get_effects(wb.impact("lookup.code"), "model") == {"priced.v1": "indirect"}
    assert set(get_effects(wb.impact("inner.code"), "column")) == {"unseen.code", "seen.code"}
    assert "unknown" not in str(wb.column_lineage("seen", "code"))


def test_the_later_runs_of_a_distributed_incremental_model_count(make_project):
    wb = make_project(
        {
            "models/a.sql": "select 1 as id, 2 as at",
            "models/b.sql": """
                {{ config(materialized='distributed_incremental') }}
                select id from {{ ref('a') }} {% if is_incremental() %} where at > 0 {% endif %}
            """,
        }
    )
    assert get_effects(wb.impact("a.at"), "model") == {"b": "indirect"}


def test_find_notices_a_column_that_only_the_warehouse_has(built):
    assert built.find("courier").empty
    built.warehouse.run_command(f"alter table {shop.RAW}.orders add column courier String")
    assert built.find("courier").name.tolist() == ["raw.orders"]
