"""JSON lines and JSON arrays, read a block at a time. Numbers keep their digits."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.json

from workbench.ingest.files import MAX_LINE, InputFile, TruncatedFileError

BLOCK_LENGTH = 8 << 20
_BETWEEN_ELEMENTS = re.compile(r"[\s,\[\]]*")


class JsonNumber(str):
    """A JSON number as it was written."""

    __slots__ = ()


DECODER = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber, parse_constant=JsonNumber)


def decode_json(text: str) -> Any:
    """Return the value, or a ValueError that says why `text` is not one."""
    if len(text) >= MAX_LINE:
        return ValueError(f"longer than {MAX_LINE >> 20} MiB")
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        return _describe_error(error)


def read_typed_lines(lines: Sequence[str], schema: pa.Schema) -> pa.Table | None:
    """One row for each line, or None unless every line is one object with the types of `schema`.

    Many times faster than `decode_json`, but cannot locate an error or keep a number's digits.
    """
    if all(line[0] == "{" for line in lines):
        options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
        with suppress(pa.ArrowInvalid):
            data = pa.BufferReader("".join(lines).encode())
            table = pyarrow.json.read_json(data, parse_options=options)
            table.validate(full=True)
            if len(table) == len(lines):
                return table
    return None


def read_line_blocks(file: InputFile) -> Iterator[tuple[int, list[str]]]:
    """Yield lists of lines, each with the number of its first. A line is cut at MAX_LINE."""
    first_line, lines, length = 1, [], 0
    try:
        with file.open_text() as text:
            read_line = partial(text.readline, MAX_LINE)
            for line in iter(read_line, ""):
                lines.append(line)
                if (length := length + len(line)) >= BLOCK_LENGTH:
                    while line and not line.endswith("\n"):
                        line = read_line()
                    yield first_line, lines
                    first_line, lines, length = first_line + len(lines), [], 0
    except TruncatedFileError:
        yield first_line, lines
        raise
    yield first_line, lines


def read_line_values(file: InputFile) -> Iterator[tuple[int, Any, int]]:
    """Yield the line number, `decode_json` result and length of each line that is not blank."""
    for first_line, lines in read_line_blocks(file):
        for number, line in enumerate(lines, first_line):
            if line.strip():
                yield number, decode_json(line), len(line)


def read_array_values(file: InputFile) -> Iterator[tuple[int, Any, int]]:
    """As `read_line_values`, but numbering elements, as a whole array may be on one line."""
    pieces, numbers = _read_pieces(file), count(1)
    text, position, depth, truncation = "", 0, 0, None
    while True:
        if len(text) - position < MAX_LINE:
            buffered, length = [], 0
            try:
                while length < MAX_LINE and (piece := next(pieces, "")):
                    buffered.append(piece)
                    length += len(piece)
            except TruncatedFileError as error:
                truncation = error
            if length:
                text, position = "".join([text[position:], *buffered]), 0
        start = position
        position = _BETWEEN_ELEMENTS.match(text, start).end()  # type: ignore[union-attr]
        depth += text.count("[", start, position) - text.count("]", start, position)
        if start == len(text):
            break
        if position < len(text):
            value, position = _decode_element(text, position)
            depth *= position < len(text) or not isinstance(value, Exception)
            yield next(numbers), value, position - start
    if truncation:
        raise truncation
    if depth > 0:
        yield next(numbers), ValueError("missing: the file ends before the array does"), 0


def _decode_element(text: str, position: int) -> tuple[Any, int]:
    """After an invalid element, reading resumes at the next object."""
    try:
        return DECODER.raw_decode(text, position)
    except (ValueError, RecursionError) as error:
        end = text.find("{", position + 1)
        return _describe_error(error), len(text) if end < 0 else end


def _read_pieces(file: InputFile) -> Iterator[str]:
    with file.open_text() as text:
        yield from iter(partial(text.readline, min(MAX_LINE, 1 << 13)), "")


def _describe_error(error: Exception) -> ValueError:
    return ValueError(f"not whole JSON ({getattr(error, 'msg', 'nested too deeply')})")
