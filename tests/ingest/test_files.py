import csv
import gzip
import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import fsspec
import openpyxl
import pandas as pd
import pytest
import yaml

from tests.support import db, recording
from workbench import WorkbenchError

RAW = db("raw")
TIME = "DateTime64(6, 'UTC')"
CLEAN = "id,day,unit_price,note\n1,2024-01-31,1234.5,tea\n2,2024-02-01,-0.25,\n"
CLEAN_ROWS = [
    (1, date(2024, 1, 31), Decimal("1234.5"), "tea"),
    (2, date(2024, 2, 1), Decimal("-0.25"), None),
]


def fetch_stored_rows(warehouse, columns="*"):
    return warehouse.fetch_rows(f"select {columns} from {RAW}.t order by 1")


def one_column(values, separator=";"):
    return f"n{separator}v\n" + "".join(f"{n}{separator}{v}\n" for n, v in enumerate(values))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", ").replace("tea", '"tea"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("note,", "note"),
        CLEAN.replace("\n2", "\n\n  \n,,,\n2") + ",,,\n\n",
        "Orders, January\n\n" + CLEAN,
        'Orders,,,\nExported,2024-03-01,,\n,,,\n,Sale,,Other\n"ID",Day,Unit Price ,NOTE\n'
        + CLEAN.partition("\n")[2],
        "sep=;\nid;day;unit_price;note\n1;31.01.2024;1.234,5;tea\n2;01.02.2024;-0,25;\n",
        'id,day,unit_price,note\n1,1/31/2024,"1,234.50",tea\n2,2/1/2024,(0.25),\n',
        "id;day;unit_price;note\n1;31 Jan 2024;1\xa0234,5;tea\n2;1 February 2024;−0,25;\n",
        'id,day,unit_price,note\n1,"Jan 31, 2024",1.2345e3,tea\n2,"Feb 1, 2024",-2.5E-1,\n',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=range(16),
)
def test_a_file_as_people_save_it_gives_the_same_rows(warehouse, load_text, text):
    loaded = load_text(text, "data.csv.gz" if isinstance(text, bytes) else "data.csv")
    assert list(loaded.types) == ["id", "day", "unit_price", "note"]
    assert (loaded, fetch_stored_rows(warehouse)) == (2, CLEAN_ROWS)


@pytest.mark.parametrize("german", [False, True])
def test_binance_trades_give_their_reference_values(warehouse, load_text, german):
    text = recording("tardis_binance_futures_trades_2020-02-22.csv").read_text()
    if german:
        text = "\ufeffTrades\n\n" + text.replace(",", ";").replace(".", ",") + ";;;;;;;\n"
    assert load_text(text, columns={"timestamp": "DateTime64(6)"}) == 9999
    totals = "sum(amount), sum(price * amount), min(timestamp)"
    [(volume, notional, first)] = fetch_stored_rows(warehouse, totals)
    assert (volume, round(notional / volume, 10)) == (
        Decimal("4024.301"),
        Decimal("9683.3551884986"),
    )
    assert first == datetime(2020, 2, 22, 0, 0, 2, 111000, UTC)


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["007", "12"], "String", None),
        (["+4930123456", "+4940123456"], "String", None),
        (["0x1F", "1"], "String", None),
        (["192.168.100.200"], "String", None),
        (["12e3", "45e1"], "String", None),
        (["1.234.567", "2"], "Int64", [1234567, 2]),
        (["NA", "NA"], "String", None),
        (["1", "NA", " "], "Nullable(Int64)", [1, None, None]),
        (["TRUE", "false"], "Bool", [True, False]),
        (["0.29", "3"], "Decimal(38, 2)", [Decimal("0.29"), 3]),
        (["0.000000000000000001", "1e6"], "Decimal(76, 18)", [Decimal("1e-18"), 10**6]),
        ([str(2**64), "1"], "Decimal(76, 0)", [2**64, 1]),
        (["9" * 80, "1"], "String", None),
        (["-inf", "1e-300"], "Float64", [float("-inf"), 1e-300]),
        (["inf", "0.12345678901234567890"], "String", None),
        (["2024-02-30", "2024-01-01"], "String", None),
        (["9999-12-31", "2024-01-01"], "String", None),
        (["13/01/2024", "01/13/2024"], "String", None),
        (["1/13/2024 12:05 AM"], TIME, [datetime(2024, 1, 13, 0, 5, tzinfo=UTC)]),
        (["2024-01-01T05:30:00+05:30"], TIME, [datetime(2024, 1, 1, tzinfo=UTC)]),
        (["e\u0301 ", 'a 5" nail'], "String", ["é", 'a 5" nail']),
    ],
)
def test_types_and_values(warehouse, load_text, values, kind, expected):
    assert load_text(one_column(values)).types["v"] == kind
    assert [v for _, v in fetch_stored_rows(warehouse)] == (expected or values)


@pytest.mark.parametrize(
    ("early", "late", "kind", "first", "last"),
    [
        ("1", "0.125", "Decimal(38, 3)", 1, Decimal("0.125")),
        ("0.5", "0.0000000001", "Decimal(76, 10)", Decimal("0.5"), Decimal("1e-10")),
        ("1", "", "Nullable(Int64)", 1, None),
        ("", "2.5", "Nullable(Decimal(38, 1))", None, Decimal("2.5")),
        ("1.50", "x", "String", "1.50", "x"),
        ("1", "007", "String", "1", "007"),
        ("NA", "DE", "String", "NA", "DE"),
        ("1.234", "0,5", "Decimal(38, 1)", 1234, Decimal("0.5")),
        ("01/02/2024", "01/13/2024", "Date32", date(2024, 1, 2), date(2024, 1, 13)),
        (
            *("2024-01-01", "2024-01-01 01:00:00", TIME),
            *(datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 1, tzinfo=UTC)),
        ),
    ],
)
def test_the_last_row_can_change_a_type(
    warehouse, load_text, small_batches, early, late, kind, first, last
):
    assert load_text(one_column([early] * 400 + [late])).types["v"] == kind
    assert fetch_stored_rows(warehouse, "v, toTypeName(v)")[0][1] == kind
    assert [v for _, v in fetch_stored_rows(warehouse)] == [first] * 400 + [last]


def test_an_unnamed_column_with_one_late_value_is_kept(warehouse, load_text, small_batches):
    assert load_text("a,b,\n" + "1,2,\n" * 400 + "2,2,3\n") == 401
    assert fetch_stored_rows(warehouse, "a, column_3")[-2:] == [(1, None), (2, 3)]


def test_a_column_of_numbers_that_became_text_says_why(load_text):
    loaded = load_text(one_column(["1", "2", "#DIV/0!"]))
    assert "v is text. Line 4 of data.csv has '#DIV/0!'." in repr(loaded)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        (one_column(["1.234"]), "Line 2.*--decimal", {"decimal": ","}, [(0, 1234)]),
        ('n,v\n0,"1,234"', "Line 2.*--decimal", {"decimal": "."}, [(0, 1234)]),
        (one_column(["01/02/2024"]), "Line 2.*--dates", {"dates": "dmy"}, [(0, date(2024, 2, 1))]),
        ("a,b\nx,1\nTotal,1\n", "Line 3.*--footer", {"footer": 1}, [("x", 1)]),
        ("Who\na,b\nx,y\n", "Line 1.*--header 2", {"header": 2}, [("x", "y")]),
        ("land,2020\nx,1\n", "Line 1.*--header 1", {"header": 1}, [("x", 1)]),
        ("x,1\n", "Line 1.*--columns", {"columns": ["a", "b"]}, [("x", 1)]),
        ("a,b\né,1\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [("é", 1)]),
        ("a\tb\né\t1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [("é", 1)]),
        ("a,b\nkg,m\n1,2\n", "Line 2.*units", {"header": 2, "columns": ["a", "b"]}, [(1, 2)]),
        ("a,b,c\n,$,-\n1,2,3\n", "Line 2.*units", {"header": 2}, [(1, 2, 3)]),
    ],
)
def test_what_is_ambiguous_is_said_and_an_option_settles_it(
    warehouse, load_text, text, message, options, expected
):
    with pytest.raises(WorkbenchError, match=message):
        load_text(text)
    load_text(text, **options)
    assert fetch_stored_rows(warehouse) == expected


SALES = "region,item,units,amount\nEast,tea,12,10.5\nEast,jam,30,20.25\n"
WEST = "West,tea,5,7\nWest,jam,6,8\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SALES + "Subtotal,,42,30.75\n" + WEST, 4),
        (SALES + "East Total,,42,30.75\n" + WEST, 4),
        (SALES + "East,TOTAL,42,30.75\n" + WEST, 4),
        (SALES + "Total for East,all items,42,30.75\n" + WEST, 4),
        (SALES + "East,Total,21,30.76\n" + WEST, 4),
        (SALES + ",,42,30.75\n" + WEST, 4),
        (SALES + WEST + "West,,53,45.75\n", 6),
        (SALES + WEST + "All regions,all items,53,45.75\n", 6),
        (SALES + WEST + "West Total,,11,15\n", 6),
        (SALES + WEST + "Total,,53,45.75\nAverage,,13,11.44\n", 6),
        (SALES + WEST + "\nGrand total:,,,45.75\n\n", 7),
        ("land;wert\nA;1.000,5\nB;2,5\nZwischensumme;1.003,0\nC;4\n", 4),
        ("item,amount\nTotal,3\ntea,1\njam,2\n", 2),
        ("item,amount\ntea,$1\nSub-total,$1\njam,$2\n", 3),
        ("id,amount\n" + "7,2\n" * 900 + "Total,1800\n" + "8,2\n" * 900, 902),
    ],
    ids=range(15),
)
def test_a_row_of_totals_is_named_wherever_it_is(warehouse, load_text, small_batches, text, line):
    with pytest.raises(WorkbenchError, match=f"Line {line} of data.csv looks like a row of totals"):
        load_text(text)
    assert not warehouse.fetch_value(f"exists table {RAW}.t")
    assert (
        load_text(text, keep_totals=True) == len(text.strip().replace("\n\n", "\n").split("\n")) - 1
    )


def test_leaving_out_the_grand_total_does_not_hide_a_subtotal(load_text):
    with pytest.raises(WorkbenchError, match="Line 4"):
        load_text(SALES + "Subtotal,,42,30.75\n" + WEST + "Total,,53,45.75\n", footer=1)
    assert load_text(SALES + "Total,,42,30.75\n", footer=0) == 3


@pytest.mark.parametrize(
    "text",
    [
        "company,sales\nShell,380\nTotal,260\nBP,240\n",
        "company,land,sales\nShell,UK,380\nTotal,France,260\n",
        SALES + "East,Colgate Total,3,4.5\n" + WEST,
        SALES + "East,Dim sum,,4.5\n" + WEST,
        "id,item,price\n1,tea,2\n2,jam,5\n3,Total Recall,9\n",
        "id,amount,note\n1,10,x\n2,20,y\n3,30,\n",
        "id,amount,note\n0,0,w\n1,10,x\n2,20,y\n3,30,\n",
    ],
    ids=range(7),
)
def test_a_true_row_is_not_taken_for_totals(load_text, text):
    assert load_text(text) == text.count("\n") - 1


def test_one_column_settles_another(warehouse, load_text):
    load_text("a;b;c;d\n1.234;0,5;01/02/2024;01/31/2024\n")
    assert fetch_stored_rows(warehouse, "a, c") == [(1234, date(2024, 1, 2))]


BODY = 'a,b\n\n1,"two\nlines"\n' + "2,x\n" * 400  # ends on line 404


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BODY + "3\n4,y\n", {}, "Line 405 of data.csv should have 2 fields, not 1"),
        (BODY + "3,y,z\n", {}, "Line 405 of data.csv should have 2 fields, not 3"),
        (BODY + '3,"cut off\n4,y\n', {}, "Line 405 of data.csv has a quote"),
        (BODY + "x,y\n", {"columns": {"a": "Int64"}}, "Line 405 of data.csv: a has 'x'"),
        (BODY + "300,y\n", {"columns": {"a": "UInt8"}}, "Line 405 .* '300'.* UInt8"),
        (BODY + ",y\n", {"columns": {"a": "Int64"}}, "Line 405 .* no value"),
        (BODY + "1.239,y\n", {"columns": {"a": "Decimal64(2)"}}, "Line 405 .* '1.239'"),
        (BODY, {"columns": {"b": "Enum('two\nlines')"}}, "Line 5 of data.csv was refused"),
        (BODY, {"columns": {"b": "Nullable(UUID)"}}, "Line 3 of data.csv was refused"),
        ("a\n1960-01-01\n", {"columns": {"a": "Date"}}, "Line 2 .* '1960-01-01'"),
        ("a\n2024-01-01 10:00:00\n", {"columns": {"a": "Date"}}, "Line 2"),
        ("a\n2024-01-01 10:00:00.5\n", {"columns": {"a": "DateTime"}}, "Line 2"),
        ("a\n2024-01-01 10:00:00.55\n", {"columns": {"a": "DateTime64(1)"}}, "Line 2"),
        ("a\n1700000000\n", {"columns": {"a": "DateTime64(6)"}}, "Line 2"),
        (BODY, {"columns": {"a": "Int8) engine Log --"}}, "is not a type"),
        (BODY, {"columns": {"aa": "Int8"}}, "should have 1 fields|No column"),
        ("a\n" + "9" * 40, {"columns": {"a": "Int128"}}, "Line 2"),
        ('{"a": [1]}\n{"a": 1}', {"columns": {"a": "Array(Int8)"}}, "Line 2 .* was refused"),
        ("a,A\n1,2\n", {}, "Two columns"),
        ("", {}, "is empty"),
        (b"PK\x03\x04", {}, "Save the table as CSV"),
        (b"PAR1 cut off", {}, "Cannot read"),
        ('{"a": 1}\n\n{"a": \n', {}, "Line 3 of data.csv is not a JSON object"),
        ('{"a": ' + "[" * 100_000, {}, "Line 1 of data.csv is not a JSON object"),
        ("a,b\n1," + "x" * (17 << 20), {}, "Line 2 of data.csv is longer than 16 MiB"),
        (CLEAN, {"mode": "apend"}, "Did you mean append"),
        (CLEAN, {"seperator": ";"}, "Did you mean separator"),
        (CLEAN, {"encoding": "klingon"}, "no encoding"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_bad_input_is_named_and_loads_nothing(
    warehouse, load_text, small_batches, text, options, message
):
    with pytest.raises(WorkbenchError, match=message):
        load_text(text, **options)
    assert not warehouse.fetch_rows(f"select name from system.tables where database = '{RAW}'")


def test_declared_types(warehouse, load_text):
    columns = {
        "n": "smallint",
        "x": "Float64",
        "at": "DateTime('Asia/Tokyo')",
        "ip": "Nullable(IPv4)",
        "raw": "String",
        "flag": "Bool",
    }
    load_text(
        '007,0.29,2024-01-01 09:00:00,," a ",1\n8,3,2024-01-01T00:00:00Z,1.2.3.4,,0\n',
        columns=columns,
    )
    assert fetch_stored_rows(warehouse, "n, x, toUInt32(at), toString(ip), raw, flag") == [
        (7, 0.29, 1704067200, None, " a ", True),
        (8, 3.0, 1704067200, "1.2.3.4", "", False),
    ]


def test_a_time_with_no_zone_is_in_its_columns_even_beside_times_with_one(warehouse, load_text):
    times = ["2024-01-01 09:00:00", "2024-01-01T00:00:00Z", "2024-01-01 01:00:00+01:00"] * 2
    load_text(one_column(times), columns={"v": "DateTime64(3, 'Asia/Tokyo')"})
    assert fetch_stored_rows(warehouse, "distinct toUInt32(v)") == [(1704067200,)]


def test_json_lines(warehouse, load_text):
    late = '{"n": 20000, "price": 0.1234567890123456789, "zip": "01", "more": {"k": [1.10, "é"]}}'
    early = "".join(json.dumps({"n": n, "price": 1, "ok": True}) + "\n" for n in range(20_000))
    assert load_text(early + late, "data.jsonl") == 20_001
    rows = fetch_stored_rows(warehouse)
    assert rows[0] == (0, 1, True, None, None)
    assert rows[-1] == (20_000, Decimal("0.1234567890123456789"), None, "01", '{"k":[1.10,"é"]}')


def test_a_json_array_of_objects(warehouse, load_text):
    load_text('[{"n": 1, "price": 0.10},\n {"n": 2, "price": null}]', "data.json")
    assert fetch_stored_rows(warehouse) == [(1, Decimal("0.1")), (2, None)]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "zst", "lz4", "xz"])
def test_compressed_text(warehouse, load_text, tmp_path, suffix):
    with fsspec.open(path := tmp_path / f"written.{suffix}", "wt", compression="infer") as file:
        file.write(CLEAN)
    assert path.read_bytes() != CLEAN.encode()
    load_text(path.read_bytes(), f"data[1].csv.{suffix}")
    assert fetch_stored_rows(warehouse) == CLEAN_ROWS


def test_feather(warehouse, load_text):
    frame = pd.DataFrame(CLEAN_ROWS, columns=["id", "day", "unit_price", "note"])
    frame.to_feather(content := io.BytesIO())
    load_text(content.getvalue(), "data.feather")
    assert fetch_stored_rows(warehouse) == CLEAN_ROWS


def test_a_workbook(warehouse, load_text):
    workbook = openpyxl.Workbook()
    for row in [["Orders"], [], ["ID", "Day", "Unit price", "Note"], *CLEAN_ROWS]:
        workbook.active.append(row)
    workbook.create_sheet("Empty")
    workbook.save(content := io.BytesIO())
    assert list(load_text(content.getvalue(), "a.xlsx").types) == [
        "id",
        "day",
        "unit_price",
        "note",
    ]
    assert fetch_stored_rows(warehouse) == CLEAN_ROWS
    for row in (["zip", "size"], ["01067", 2e-8]):
        workbook["Empty"].append(row)
    workbook.save(content := io.BytesIO())
    with pytest.raises(WorkbenchError, match=r"sheets Sheet, Empty\. Pass --sheet"):
        load_text(content.getvalue(), "a.xlsx", mode="replace")
    load_text(content.getvalue(), "a.xlsx", mode="replace", sheet="Empty")
    assert fetch_stored_rows(warehouse) == [("01067", Decimal("2e-8"))]


def test_json_arrays_fit_an_array_column(warehouse, load_text):
    tags = ["it's", 'a "b"\n', "é"]
    load_text(json.dumps({"tags": tags}), columns={"tags": "Array(String)"})
    assert fetch_stored_rows(warehouse) == [(tags,)]


def test_names_and_values_stay_text(warehouse, load_text):
    name = "<b>`x'); {{ 1 + 1 }} \\"
    loaded = load_text(f"{name},userId\n{name},1\n", separator=",")
    assert fetch_stored_rows(warehouse) == [(name, 1)]
    assert [row[0] for row in warehouse.fetch_rows(f"describe {RAW}.t")] == [name, "userId"]
    assert "<b>" not in loaded._repr_html_()
    [source] = yaml.safe_load(loaded.sources_entry)["sources"]
    assert (source["name"], source["tables"][0]["name"]) == (RAW, "t")


@pytest.mark.parametrize("seed", range(4))
def test_any_text_that_csv_writes_comes_back(warehouse, load_text, small_batches, seed):
    dice = random.Random(seed)
    rows = [(n, "x" + "".join(dice.choices(',;"\n\r\t \\é', k=5)) + "x") for n in range(300)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=",;\t|"[seed], quoting=seed % 2)
    writer.writerows([("n", "v"), *rows])
    load_text(text.getvalue())
    assert fetch_stored_rows(warehouse) == rows


def test_fuzzed_files_raise_only_our_own_errors(load_text):
    dice = random.Random(6)
    pieces = [*',,,;\n\n\n\r"\t .-e:/{}\0é', "1", "1", "20", "a", "2024-01-01", "Total", "NA"]
    outcomes = set()
    for _ in range(150):
        text = dice.choice(["", "a,b\n", "a\n"]) + "".join(
            dice.choices(pieces, k=dice.randint(0, 9))
        )
        try:
            outcomes.add(load_text(text, mode="replace") >= 0)
        except WorkbenchError as error:
            assert type(error) is WorkbenchError, text
            outcomes.add(False)
    assert outcomes == {True, False}
