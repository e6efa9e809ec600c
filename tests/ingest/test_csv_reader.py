"""The CSV reader against Python's strict parser, on seeded random text."""

import csv
import io
import random

import pytest

from workbench import WorkbenchError
from workbench.ingest import csv_reader
from workbench.ingest.files import InputFile

PIECES = [*',,,,\n\n\n\r" é\0\ufeff', "\r\n", "a", "b", '"x,y"', '"p\n""q"""', ' "r\r\n"', '""']


def parse_with_python(text):
    """The rows that are not blank, and the line of the first invalid one or None."""
    reader = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                rows.append((line, strip_cells(cells)))
            line = reader.line_num + 1
    except csv.Error:
        return rows, line
    return rows, None


def strip_cells(cells):
    return [(cell or "").lstrip(" ") for cell in cells]


@pytest.mark.parametrize("block_length", [1, 7, 1000])
def test_rows_line_numbers_and_errors_are_those_of_python(tmp_path, monkeypatch, block_length):
    monkeypatch.setattr(csv_reader, "BLOCK_LENGTH", block_length)
    monkeypatch.setattr(csv_reader, "_SAMPLE_LENGTH", block_length)
    generator, file = random.Random(block_length), InputFile(tmp_path / "data.csv", "utf-8")
    for _ in range(250):
        text = "".join(generator.choices(PIECES, k=generator.randint(0, 16)))
        file.path.write_bytes(text.encode())
        expected, error_line = parse_with_python(text)
        if error_line:
            with pytest.raises(WorkbenchError, match=f"Line {error_line} .* has a quote"):
                list(csv_reader.read_rows(file, ","))
            continue
        rows = [(line, strip_cells(cells)) for line, cells in csv_reader.read_rows(file, ",")]
        assert rows == expected, repr(text)
        rows, field_counts = [], {}
        for records in csv_reader.read_records(file, ",", 2):
            cells = (strip_cells(row.values()) for row in records.table.to_pylist())
            rows += zip(records.line_numbers, cells, strict=True)
            field_counts |= records.field_counts
        ragged = {n: len(row) for n, row in expected if len(row) < 2 or "".join(row[2:]).strip()}
        assert field_counts == ragged, repr(text)
        assert rows == [(n, row[:2]) for n, row in expected if n not in ragged], repr(text)


def test_columns_aligned_with_spaces(tmp_path):
    (path := tmp_path / "data.txt").write_text('a    b\n 1  "x  y"\n')
    [records] = csv_reader.read_records(InputFile(path), " ", 2, header_line=1)
    assert [list(row.values()) for row in records.table.to_pylist()] == [["1", "x  y"]]
