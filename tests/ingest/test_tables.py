import signal
import threading
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.ingest.conftest import load_table, sample_tables
from tests.support import db, run_command, wait_until
from workbench import WorkbenchError
from workbench.clickhouse import Warehouse
from workbench.ingest.sampler import SourceTable
from workbench.progress import listen_to_progress
from workbench.sql.text import Relation

RAW = db("raw")


def run_statements(warehouse, *statements):
    for sql in (f"create database if not exists {RAW}", *statements):
        warehouse.run_command(sql)


@pytest.fixture
def fed(warehouse):
    """raw.t, and a view that sums it. Both drop an insert that repeats an earlier one."""
    window = "settings non_replicated_deduplication_window = 100"
    run_statements(
        warehouse,
        f"create table {RAW}.t (n Int32, s String default 'none', constraint c check n < 100) "
        f"order by n {window}",
        f"create table {RAW}.sums (total Int64) order by tuple() {window}",
        f"create materialized view {RAW}.v to {RAW}.sums as "
        f"select sum(intDiv(n * n, n)) as total from {RAW}.t",
    )
    totals = f"select count(), (select sum(total) from {RAW}.sums) from {RAW}.t"
    return lambda: warehouse.fetch_rows(totals)[0]


def test_appended_rows_reach_views_and_repeats_are_kept(warehouse, load_text, fed):
    for _ in range(2):
        assert load_text("S,N\n,5\n,5\n", mode="append") == 2
    assert fed() == (4, 20)
    assert warehouse.fetch_rows(f"select distinct s from {RAW}.t") == [("none",)]


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [
        ("n\n1\n", "create", f"{RAW}.t exists"),
        ("n\n1\n", "replace", f"feeds the materialized view {RAW}.v"),
        ("n,ss\n1,a\n", "append", f"No column in {RAW}.t named 'ss'. Did you mean s"),
        ("s\na\n", "append", "needs a column 'n'"),
        ("n\n" + "1\n" * 900 + "1.5\n", "append", "Line 902"),
        ("n\n" + "1\n" * 900 + "100\n", "append", "Line 902 of data.csv was refused"),
        ("n\n1\n0\n", "append", f"The view {RAW}.v fails on these rows"),
    ],
    ids=range(7),
)
def test_a_refused_load_leaves_the_table_alone(load_text, small_batches, fed, text, mode, message):
    load_text("n\n7\n", mode="append")
    with pytest.raises(WorkbenchError, match=message):
        load_text(text, mode=mode)
    assert fed() == (1, 7)


def test_replace_keeps_the_old_rows_until_the_new_are_all_there(
    warehouse, load_text, small_batches
):
    load_text("old\n1\n")

    def interrupt(progress):
        if progress.done > 0.8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listen_to_progress(interrupt):
        load_text("new\n" + "2\n" * 3000, mode="replace")
    assert warehouse.fetch_rows(f"select old from {RAW}.t") == [(1,)]
    load_text("new\n" + "2\n" * 3000, mode="replace")
    assert warehouse.fetch_value(f"select sum(new) from {RAW}.t") == 6000


def test_an_interrupt_in_the_last_step_says_that_the_rows_were_stored(warehouse, load_text):
    run_statements(
        warehouse,
        f"create table {RAW}.t (n Int32) order by n",
        f"create materialized view {RAW}.v order by n as select n, sleep(1) as s from {RAW}.t",
    )

    def interrupt_twice():
        running = (
            f"select count() from system.processes where query like 'INSERT INTO `{RAW}`.`t`%'"
        )
        for _ in range(2):
            wait_until(lambda: warehouse.fetch_value(running))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt_twice).start()
    with pytest.raises(WorkbenchError, match=f"all 2 rows were stored in {RAW}.t"):
        load_text("n\n1\n2\n", mode="append")
    assert warehouse.fetch_value(f"select count() from {RAW}.t") == 2
    assert warehouse.fetch_value(f"select count() from {RAW}.v") == 2


def test_replace_and_append_keep_the_definition(warehouse, load_text):
    run_statements(
        warehouse,
        f"create table {RAW}.t (id Int32, day Date, n Int8, twice Int16 materialized n * 2) "
        "engine ReplacingMergeTree partition by toYYYYMM(day) order by id "
        "ttl day + interval 90 year settings non_replicated_deduplication_window = 10",
        f"insert into {RAW}.t values (9, '2020-01-01', 9)",
    )
    definition = warehouse.fetch_value(f"show create {RAW}.t")
    load_text("id,day,n\n1,2024-01-01,1\n2,2024-02-01,2\n", mode="replace")
    for n in (3, 4, 3):
        load_text(f"id,day,n\n1,2024-01-01,{n}\n3,2024-03-01,5\n", mode="append")
    for text, columns in (
        ("id,other\n1,2\n", None),
        ("id,day,n\n1,2024-01-01,1\n", {"n": "Int64"}),
    ):
        with pytest.raises(WorkbenchError, match="Drop it first"):
            load_text(text, mode="replace", columns=columns)
    assert warehouse.fetch_value(f"show create {RAW}.t") == definition
    rows = warehouse.fetch_rows(f"select id, twice from {RAW}.t final order by id")
    assert rows == [(1, 6), (2, 4), (3, 10)]


def test_an_index_is_loaded_unless_it_only_numbers_rows_or_repeats_a_column(warehouse):
    frame = pd.DataFrame({"n": [5, 6]}, index=pd.to_datetime(["2024-01-01", "2024-01-02"]))
    load_table(warehouse, frame, f"{RAW}.t")
    assert warehouse.fetch_rows(f"select toDate(`index`), n from {RAW}.t order by n") == [
        (date(2024, 1, 1), 5),
        (date(2024, 1, 2), 6),
    ]
    for plain in (frame.set_axis([7, 3]), frame.set_index("n", drop=False)):
        assert list(load_table(warehouse, plain, f"{RAW}.t", mode="replace").types) == ["n"]
    with pytest.raises(WorkbenchError, match=r"Two columns .* 'n'"):
        load_table(warehouse, frame.rename_axis("n"), f"{RAW}.t", mode="replace")


@pytest.mark.parametrize("as_parquet", [False, True])
def test_a_frame_keeps_its_types(warehouse, tmp_path, as_parquet):
    source = pd.DataFrame(
        {
            "zip": ["01", "12"],
            "n": pd.array([1, None], "Int32"),
            "x": [0.5, float("nan")],
            "exact": [Decimal("0.29"), Decimal("10")],
            "at": pd.to_datetime(["2024-01-01 09:00"] * 2).tz_localize("Asia/Tokyo"),
            "day": [date(1950, 1, 1)] * 2,
            "kind": pd.Categorical(["a", "b"]),
            "tags": [["p"], []],
            "pair": [{"k": 1}, {"k": 2}],
        }
    ).set_index("zip")
    if as_parquet:
        pyarrow.parquet.write_table(pa.table(source.reset_index()), source := tmp_path / "data")
    assert load_table(warehouse, source, f"{RAW}.t") == 2
    at, day = datetime(2024, 1, 1, tzinfo=UTC), date(1950, 1, 1)
    assert warehouse.fetch_rows(f"select * from {RAW}.t order by zip") == [
        ("01", 1, 0.5, Decimal("0.29"), at, day, "a", ["p"], {"k": 1}),
        ("12", None, None, 10, at, day, "b", [], {"k": 2}),
    ]


def test_values_that_arrow_stores_in_code_arrive_as_they_read(warehouse):
    frame = pd.DataFrame({"id": [uuid.uuid4()], "month": [pd.Period("2024-01")], "x": [None]})
    load_table(warehouse, frame.astype({"x": float}), f"{RAW}.t", {"id": "UUID", "x": "Float64"})
    assert warehouse.fetch_rows(f"select id, month, isNaN(x) from {RAW}.t") == [
        (frame.id[0], "2024-01", 1)
    ]


def test_a_frame_is_made_to_fit_its_table(warehouse):
    run_statements(
        warehouse, f"create table {RAW}.t (d Decimal(9, 2), n UInt8, day Date) order by n"
    )
    frame = pd.DataFrame({"d": [0.29], "n": [3.0], "day": pd.to_datetime(["2024-01-02"])})
    load_table(warehouse, frame, f"{RAW}.t", mode="append")
    assert warehouse.fetch_rows(f"select * from {RAW}.t") == [
        (Decimal("0.29"), 3, date(2024, 1, 2))
    ]
    for wrong in ({"d": 1.234}, {"n": 256}, {"n": None}, {"day": "soon"}):
        with pytest.raises(WorkbenchError, match="Row 0 of the DataFrame"):
            load_table(warehouse, frame.assign(**wrong), f"{RAW}.t", mode="append")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"mixed": [1, "a"]}), "no one type"),
        (pd.DataFrame({"day": [date(9999, 1, 1)]}), "Row 0"),
        (pd.DataFrame(), "nothing to load"),
        ([1, 2], "Cannot load a list"),
        ("nowhere.csv", "No file named"),
        (".", "is a directory"),
        ("/dev/null", "is a pipe or a device"),
    ],
)
def test_what_cannot_be_loaded(warehouse, source, message):
    with pytest.raises(WorkbenchError, match=message):
        load_table(warehouse, source, f"{RAW}.t")


def test_the_command_and_the_entry_that_it_prints(make_project):
    wb = make_project(
        {"in.csv": "1;2,5\n", "models/m.sql": f"select * from {{{{ source('{RAW}', 't') }}}}"}
    )
    words = ["load", "in.csv", "--into", f"{RAW}.t", "--columns", "a{{b, price: Decimal(9, 2)"]
    root = wb.project.root
    printed = run_command("workbench", *words, cwd=root).stdout
    assert printed.startswith(f"Loaded 1 row into {RAW}.t.")
    (root / "models" / "sources.yml").write_text(printed[printed.index("sources:") :])
    assert wb.show("m").to_dict("records") == [{"a{{b": 1, "price": Decimal("2.5")}]


@pytest.fixture(scope="module")
def origin(team):
    run_statements(
        team,
        f"""create table {RAW}.events (
            id UInt32, seen Date default today(), at DateTime('Asia/Tokyo'), kind Enum('a' = 1),
            state AggregateFunction(uniq, UInt8), dice UInt64 materialized rand(), next alias id + 1
        ) engine ReplacingMergeTree(at) partition by toYYYYMM(at) order by id sample by id
        ttl at + interval 80 year""",
        f"""insert into {RAW}.events (id, at, kind, state)
        select number, toDateTime('2020-01-01') + number * 86400, 'a',
            initializeAggregation('uniqState', 1)
        from numbers(50)""",
        f"create view {RAW}.recent as select id from {RAW}.events",
        f"create table {RAW}.names (id UInt64, name String) engine Join(any, left, id)",
        f"insert into {RAW}.names values (1, 'one')",
        f"""create table {RAW}.needy (
            id UInt64, name String materialized joinGet('{RAW}.names', 'name', id)
        ) order by id""",
        f"insert into {RAW}.needy values (1)",
    )
    return Warehouse(team.profile, read_only=True)


def test_sample_copies_structure_and_the_newest_rows(origin, warehouse):
    tables = [SourceTable(RAW, name) for name in ("events", "needy", "missing")]
    tables.append(SourceTable(RAW, "renamed", "-id", origin=Relation(RAW, "recent")))
    for _ in range(2):
        result = sample_tables(origin, warehouse, tables, limit=3)
    assert result["rows"].tolist() == [3, 1, 0, 3]
    assert "not on the server" in result["note"][2]
    for sql in (
        f"describe {RAW}.events",
        "select engine, sorting_key, partition_key, sampling_key from system.tables "
        f"where database = '{RAW}' and name = 'events'",
        f"select id, at, kind, finalizeAggregation(state), dice, next from {RAW}.events "
        "order by at desc limit 3",
        f"select id, name from {RAW}.needy",
    ):
        assert warehouse.fetch_rows(sql) == origin.fetch_rows(sql)
    assert warehouse.fetch_rows(f"select id from {RAW}.renamed order by id") == [(0,), (1,), (2,)]
    assert "TTL" not in warehouse.fetch_value(f"show create {RAW}.events")


def test_sample_keeps_rows_that_were_added_to_a_sample(origin, warehouse):
    tables = [SourceTable(RAW, "recent")]
    sample_tables(origin, warehouse, tables)
    run_statements(warehouse, f"insert into {RAW}.recent values (99)")
    with pytest.raises(WorkbenchError, match="rows added or changed"):
        sample_tables(origin, warehouse, tables)
    assert warehouse.fetch_value(f"select count() from {RAW}.recent") == 51


def test_sample_overwrites_no_rows_of_ones_own(origin, warehouse):
    run_statements(warehouse, f"create table {RAW}.events order by id as select 1 as id")
    with pytest.raises(WorkbenchError, match="not a sample"):
        sample_tables(origin, warehouse, [SourceTable(RAW, "events")])
    assert warehouse.fetch_rows(f"select * from {RAW}.events") == [(1,)]
