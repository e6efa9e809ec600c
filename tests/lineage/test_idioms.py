"""Column lineage of single queries, against a table that the engine confirms."""

import pytest

from tests.lineage.idioms import IDIOMS, TABLES, create_table
from tests.support import db, opened, write_project
from workbench.lineage.origin import UNUSED, Origin, TableTrace, combine_origins
from workbench.lineage.queries import trace_query
from workbench.sql.text import WILDCARD

each_idiom = pytest.mark.parametrize("idiom", IDIOMS, ids=lambda idiom: idiom.name)
TABLE_NAMES = {table: f"db.{table}" for table in TABLES}
BUILT = {table: f"{db('db')}.{table}" for table in TABLES}
INPUTS = {
    ("db", table): TableTrace([(column, Origin()) for column in columns]).as_input(table)
    for table, columns in TABLES.items()
} | {
    ("db", "blind"): TableTrace.make_unresolved("no columns").as_input("blind"),
    ("db", "partial"): TableTrace([("listed", Origin()), (WILDCARD, Origin())]).as_input("partial"),
}


def get_parents(rows):
    return {name: {".".join(ref) for ref in origin.direct} for name, origin in rows.columns}


@each_idiom
def test_traced_parents_are_the_expected_ones(idiom):
    rows = trace_query(idiom.sql.format(**TABLE_NAMES), INPUTS)
    everything = combine_origins([rows.row_origin, *rows.by_name.values()])
    indirect = {".".join(ref) for ref, role in everything.indirect.items() if role != UNUSED}
    assert list(get_parents(rows).items()) == list(idiom.outputs.items())
    assert indirect == idiom.indirect
    assert not everything.unknown


def get_mutated_table(source):
    return f"{db('db')}.`{source}`"


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Each table as it is, and once more for each column with that column changed."""
    with opened(write_project(tmp_path_factory.mktemp("idioms"), {})) as wb:
        wb.warehouse.run_command(f"create database {db('db')}")
        for table, columns in TABLES.items():
            wb.warehouse.run_command(create_table(table, BUILT[table]))
            for column in columns:
                wb.warehouse.run_command(
                    create_table(table, get_mutated_table(f"{table}.{column}"), column)
                )
        yield wb.warehouse


def fetch_sorted_columns(warehouse, sql):
    return [sorted(map(repr, column)) for column in zip(*warehouse.fetch_rows(sql), strict=True)]


@each_idiom
def test_changing_a_source_column_moves_the_expected_outputs(warehouse, idiom):
    sql = idiom.sql.format(**BUILT)
    assert [row[0] for row in warehouse.fetch_rows(f"describe ({sql})")] == list(idiom.outputs)
    before = fetch_sorted_columns(warehouse, sql)
    for table in (table for table in TABLES if f"{{{table}}}" in idiom.sql):
        for source in (f"{table}.{column}" for column in TABLES[table]):
            after = fetch_sorted_columns(
                warehouse, idiom.sql.format(**BUILT | {table: get_mutated_table(source)})
            )
            moved = {
                name for n, name in enumerate(idiom.outputs) if not after or after[n] != before[n]
            }
            expected = {name for name, sources in idiom.outputs.items() if source in sources}
            if source in idiom.indirect:
                assert moved and moved >= expected, source
            else:
                assert moved == expected, source


@pytest.mark.parametrize(
    ("sql", "column"),
    [
        ("select * from db.blind", WILDCARD),
        ("select x from db.elsewhere", "x"),
        ("select x from s3('bucket/file.csv')", "x"),
        ("select missing + a as x from db.t", "x"),
        ("select x from db.blind as p cross join db.partial as q", "x"),
        ("select a from db.blind as p cross join db.t as q", "a"),
        ("select a, b from db.t union all select * from db.blind", "b"),
        ("select dictGet('db.rates', 'rate', id) as x from db.t", "x"),
        ("select tp.* from db.t", WILDCARD),
        ("select a from from", WILDCARD),
        ("select 'unclosed", WILDCARD),
        ("", WILDCARD),
        ("select " + "(" * 3000 + "a" + ")" * 3000 + " from db.t", WILDCARD),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_be_resolved_is_unknown(sql, column):
    assert trace_query(sql, INPUTS).by_name[column].unknown


def test_naming_a_column_shows_that_the_only_table_has_it():
    rows = trace_query(
        "with s as (select * from db.partial) select listed + other as x from s", INPUTS
    )
    assert get_parents(rows) == {"x": {"partial.listed", "partial.other"}}
    assert not rows.by_name["x"].unknown


def test_each_parent_has_its_own_steps_as_they_were_written():
    sql = """
        with p as (select toStartOfDay(ts) as day, a * -- gross
            b as gross, id from db.t)
        // each day's mean
        select day, sum(gross)/max(id) AS mean from p group by day
    """
    mean = trace_query(sql, INPUTS).by_name["mean"]
    assert mean.format_steps(("t", "a")) == "a * b as gross, sum(gross)/max(id) AS mean"
    assert mean.format_steps(("t", "id")) == "sum(gross)/max(id) AS mean"


def test_only_a_column_passed_through_is_unchanged():
    rows = trace_query(
        "select a, b as renamed, k + 0 as k, tp.p, e from db.t array join arr e", INPUTS
    )
    assert [name for name, origin in rows.columns if origin.unchanged] == ["a", "renamed"]


def test_aliases_that_double_each_other_are_resolved_once():
    steps = ", ".join(f"x{n} + x{n} as x{n + 1}" for n in range(60))
    assert get_parents(trace_query(f"select a as x0, {steps} from db.t", INPUTS))["x60"] == {"t.a"}


def test_a_long_chain_of_ctes_is_traced():
    steps = ", ".join(f"c{n + 1} as (select * from c{n})" for n in range(500))
    rows = trace_query(f"with c0 as (select a from db.t), {steps} select * from c500", INPUTS)
    assert get_parents(rows) == {"a": {"t.a"}}
