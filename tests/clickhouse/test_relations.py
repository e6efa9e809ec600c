from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.integration.cluster.nodes import engine as engine_with_clusters
from tests.support import db
from workbench.clickhouse.notes import get_notes
from workbench.clickhouse.preview import preview_relation
from workbench.clickhouse.relations import (
    fetch_materialized_views,
    fetch_merged_select,
    fetch_table,
    fetch_tables,
)
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation

HERE, LATER = db("default"), db("later")


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """Both shards of `team` are this process, so a Distributed table sees each row twice."""
    with engine_with_clusters(tmp_path_factory.mktemp("cluster")) as warehouse:
        yield warehouse


def create_unmerged(warehouse, name, definition, *inserts):
    warehouse.run_command(f"create or replace table {name} {definition}")
    warehouse.run_command(f"system stop merges {name}")
    for rows in inserts:
        warehouse.run_command(f"insert into {name} {rows}")
    return Relation(HERE, name)


def preview_rows(warehouse, relation):
    return [tuple(row) for row in preview_relation(warehouse, relation).itertuples(index=False)]


STATES = "select 1, avgState(toUInt8({0})), quantilesExactState(0, 1)(toUInt8({0})), {0}"
ENGINES = {
    "plain": ("(k UInt8) engine MergeTree order by k", ["values (2)", "values (1), (2)"]),
    "summing": (
        "(k UInt8, v Decimal(9, 1), label String) engine SummingMergeTree order by k",
        ["values (1, 0.1, 'a'), (2, 5, 'b')", "values (1, 0.2, 'a')"],
    ),
    "summing some": (
        "(k UInt8, v UInt8, w UInt8) engine SummingMergeTree(v) order by (k % 10)",
        ["values (1, 1, 7)", "values (1, 2, 7)"],
    ),
    "summing maps": (
        "(k UInt8, aMap Nested(id UInt8, v UInt8)) engine SummingMergeTree order by k",
        ["values (1, [1], [5])", "values (1, [1, 2], [1, 1])"],
    ),
    "aggregating": (
        "(k UInt8, mean AggregateFunction(avg, UInt8), "
        "ends AggregateFunction(quantilesExact(0, 1), UInt8), "
        "top SimpleAggregateFunction(max, UInt8)) engine AggregatingMergeTree order by k",
        [STATES.format(2), STATES.format(5)],
    ),
    "replacing": (
        "(k UInt8, v String, n UInt8) engine ReplacingMergeTree(n) order by k",
        ["values (1, 'new', 2)", "values (1, 'old', 1)"],
    ),
    "collapsing": (
        "(k UInt8, sign Int8) engine CollapsingMergeTree(sign) order by k",
        ["values (1, 1), (2, 1)", "values (1, -1)"],
    ),
}


every_engine = pytest.mark.parametrize(
    ("engine", "local", "distributed"),
    [
        ("plain", [(1,), (2,), (2,)], [(1,)] * 2 + [(2,)] * 4),
        (
            "summing",
            [(1, Decimal("0.3"), "a"), (2, 5, "b")],
            [(1, Decimal("0.6"), "a"), (2, 10, "b")],
        ),
        ("summing some", [(1, 3, 7)], [(1, 6, 7)]),
        ("summing maps", [(1, [1, 2], [6, 1])], [(1, [1, 2], [12, 2])]),
        ("aggregating", [(1, 3.5, [2, 5], 5)], [(1, 3.5, [2, 5], 5)]),
        ("replacing", [(1, "new", 2)], [(1, "new", 2)]),
        ("collapsing", [(2, 1)], [(2, 1)] * 2),
    ],
)


@every_engine
def test_a_preview_shows_merged_rows(warehouse, engine, local, distributed):
    definition, inserts = ENGINES[engine]
    assert (
        preview_rows(warehouse, create_unmerged(warehouse, "merged", definition, *inserts)) == local
    )


@every_engine
@pytest.mark.embedded("configures a cluster")
def test_a_preview_merges_rows_across_shards(sharded, engine, local, distributed):
    definition, inserts = ENGINES[engine]
    relation = create_unmerged(sharded, "shard", definition, *inserts)
    sharded.run_command(
        "create or replace table spread as shard engine Distributed(team, default, shard)"
    )
    assert fetch_table(sharded, Relation("default", "spread")).local == relation
    assert preview_rows(sharded, Relation("default", "spread")) == distributed


def test_a_filter_over_merged_rows_is_not_summed_with_them(warehouse):
    definition, inserts = ENGINES["summing"]
    merged = fetch_merged_select(
        warehouse, create_unmerged(warehouse, "filtered", definition, *inserts)
    )
    assert warehouse.fetch_rows(f"select k * 10 as x from ({merged}) where x in (10)") == [(10,)]


def test_a_cut_preview_says_so(warehouse):
    definition = "engine MergeTree order by n as select 999 - number as n from numbers(1000)"
    frame = preview_relation(warehouse, create_unmerged(warehouse, "long", definition), 3)
    assert frame.n.tolist() == [0, 1, 2]
    assert get_notes(frame) == ("Cut at 3 rows; use --limit for more.",)


def test_views_are_found_and_previewed_through_their_targets(warehouse):
    source = create_unmerged(warehouse, "fed", "(k UInt8) engine MergeTree order by k")
    warehouse.run_command(
        "create table `a TO b` (k UInt8, n UInt64) engine SummingMergeTree order by k"
    )
    query = f"select k, count() as n from {source} group by k"
    warehouse.run_command(f"create materialized view named to `a TO b` as {query}")
    warehouse.run_command(f"create database {LATER}")
    warehouse.run_command(
        f"create materialized view own engine SummingMergeTree order by k as {query}"
    )
    warehouse.run_command(
        f"create materialized view {LATER}.timed refresh every 1 year engine Memory as {query}"
    )
    for _ in range(2):
        warehouse.run_command("insert into fed values (1)")
    views = {view.relation: view for view in fetch_materialized_views(warehouse)}
    named, own = (views[Relation(HERE, name)] for name in ("named", "own"))
    timed = views[Relation(LATER, "timed")]
    assert (named.source, named.target) == (source, Relation(HERE, "a TO b"))
    assert (own.source, own.refreshable) == (source, False)
    assert (timed.source, timed.refreshable) == (None, True)
    assert "count() AS n" in named.query
    assert (
        preview_rows(warehouse, named.relation) == preview_rows(warehouse, own.relation) == [(1, 2)]
    )


def test_facts_about_a_table(warehouse):
    relation = create_unmerged(
        warehouse,
        "described",
        "(d Date comment ' TTL no', n UInt8, m UInt16 alias n * 2) engine ReplacingMergeTree(n) "
        "partition by (toYear(d)) order by (d, intDiv(n, 2)) ttl d + interval 50 year",
        "values ('2030-01-01', 1)",
    )
    facts = fetch_table(warehouse, relation)
    assert (facts.family, facts.family_arguments) == ("ReplacingMergeTree", ("n",))
    assert (facts.sorting_key, facts.partition_key) == (("d", "intDiv(n, 2)"), "toYear(d)")
    assert (facts.ttl, facts.rows) == ("d + toIntervalYear(50)", 1)
    assert [column.name for column in facts.selected_columns] == ["d", "n"]
    bracketed = create_unmerged(warehouse, "bracketed", "(id UInt8) engine MergeTree order by (id)")
    assert fetch_table(warehouse, bracketed).sorting_key == ("id",)


def test_a_missing_table_is_named_with_the_nearest(warehouse):
    missing = Relation("system", "tabels")
    assert fetch_tables(warehouse, [missing]) == {}
    with pytest.raises(WorkbenchError, match=r"Did you mean system\.tables"):
        fetch_table(warehouse, missing)


@pytest.mark.parametrize("prefix", ["Replicated", "Shared"])
def test_a_replicated_engine_is_of_its_plain_family(prefix):
    # Only ClickHouse Cloud has Shared engines, so this is the row that system.tables would give.
    engine = f"{prefix}ReplacingMergeTree"
    full = f"{engine}('/clickhouse/tables/{{uuid}}/{{shard}}', '{{replica}}', n) ORDER BY k"
    row = ("db", "t", engine, full, "", "k", "", 0, 0, "")
    server = SimpleNamespace(fetch_rows=lambda sql: [row] if "system.tables" in sql else [])
    facts = fetch_table(server, Relation("db", "t"))
    assert (facts.family, facts.family_arguments) == ("ReplacingMergeTree", ("n",))
