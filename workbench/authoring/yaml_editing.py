"""Edits a YAML file with ruamel.yaml, and rewrites only the lines that the edit changes.

ruamel.yaml keeps comments and quotes, but normalizes indentation, spacing and line wrapping. So the
file is dumped before and after the edit, and the difference is applied to the original text.
"""

import io
import re
from collections.abc import Iterator
from typing import Any

import yaml as pyyaml
from rapidfuzz.distance import Indel
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError

_TRAILING_COMMENT = re.compile(r" +(# .*)$")
# For a column of the dump, and whether a list's dash stands there: the same column in the original.
type _Columns = dict[tuple[int, bool], int]


def parse_yaml(text: str) -> Any:
    """Parse as dbt does."""
    return pyyaml.load(text, pyyaml.CSafeLoader)


def update_yaml(text: str, expected: dict[str, Any]) -> str:
    """Return `text` with the keys, trailing items and changed values that `expected` adds.

    A collection with an anchor is shared with other entries, and is not changed.
    """
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 2**30
    if not re.search(r"^- ", text, re.MULTILINE):
        yaml.indent(mapping=2, sequence=4, offset=2)
    original = text.removesuffix("\n").split("\n") if text else []
    if not (current := parse_yaml(text)):
        return "\n".join([*original, *_dump_lines(yaml, _convert_value(yaml, expected)), ""])
    document = yaml.load(text)
    before = _dump_lines(yaml, document)
    _update_collection(yaml, document, current, expected)
    after = _dump_lines(yaml, document)
    merged = "\n".join([*_apply_changes(original, before, after), ""])
    if parse_yaml(merged) != parse_yaml("\n".join([*after, ""])):
        raise YAMLError("The changed lines do not fit the original's layout.")
    return merged


def _dump_lines(yaml: YAML, document: object) -> list[str]:
    yaml.dump(document, stream := io.StringIO())
    return stream.getvalue().removesuffix("\n").split("\n")


class _Dumper(pyyaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> pyyaml.ScalarNode:
        # On one line, so that a blank line in a new value is not matched with one in the file.
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)


def _convert_value(yaml: YAML, value: object) -> object:
    """Quote as PyYAML does: dbt reads YAML 1.1, in which a plain `no` is false."""
    return yaml.load(pyyaml.dump([value], None, _Dumper, sort_keys=False, allow_unicode=True))[0]


def _has_anchor(node: object) -> bool:
    return bool((anchor := getattr(node, "anchor", None)) and anchor.value)


def _update_collection(yaml: YAML, node: Any, current: Any, expected: Any) -> None:
    if current == expected or _has_anchor(node):
        return
    if isinstance(node, CommentedSeq):
        for item, *values in zip(node, current, expected, strict=False):
            _update_collection(yaml, item, *values)
        node.extend(_convert_value(yaml, item) for item in expected[len(current) :])
        return
    own = dict(node.non_merged_items())
    for key, value in reversed(expected.items()):
        if key in current and (current[key] == value or key not in own or _has_anchor(own[key])):
            continue
        if current.get(key) and isinstance(node[key], CommentedMap | CommentedSeq):
            _update_collection(yaml, node[key], current[key], value)
        elif key not in current and isinstance(value, str):  # Scalars go after the first key.
            node.insert(1, key, _convert_value(yaml, value))
        else:
            node[key] = _convert_value(yaml, value)


def _apply_changes(original: list[str], before: list[str], after: list[str]) -> list[str]:
    """Apply the changes from `before` to `after` to `original`, which `before` is a dump of."""
    changes = [(old, new) for old, new, is_equal in _diff_lines(before, after) if not is_equal]
    new_lines = {old.start: after[new.start : new.stop] for old, new in changes}
    removed = {index for old, _ in changes for index in old}
    result: list[str] = []
    columns: _Columns = {(0, False): 0}
    for indexes, lines in _align_lines(before, original):
        if indexes.start not in removed:
            _insert_lines(result, new_lines.pop(indexes.start, []), columns)
        if indexes and lines:
            _update_columns(columns, before[indexes[0]], lines[0])
        if not any(index in removed or index in new_lines for index in indexes):
            result += lines
            continue
        for index in indexes:
            kept = [] if index in removed else [before[index]]
            for line in (*new_lines.pop(index, []), *kept):
                result.append(_restore_comment(_reindent_line(line, columns), lines))
    _insert_lines(result, new_lines.get(len(before), []), columns)
    return result


def _diff_lines(old: list[str], new: list[str]) -> Iterator[tuple[range, range, bool]]:
    """Yield the index ranges of each run of lines in `old` and `new`, and whether they match."""
    old_end = new_end = 0
    for old_start, new_start, size in Indel.opcodes(old, new).as_matching_blocks():
        yield range(old_end, old_start), range(new_end, new_start), False
        old_end, new_end = old_start + size, new_start + size
        if size:
            yield range(old_start, old_end), range(new_start, new_end), True


def _align_lines(dump: list[str], original: list[str]) -> Iterator[tuple[range, list[str]]]:
    """Pair each line of `dump`, or each run that ruamel.yaml rewrapped, with its original lines."""
    keys = (["".join(line.split()) for line in lines] for lines in (dump, original))
    for dumped, written, _ in _diff_lines(*keys):
        if len(dumped) == len(written):
            yield from (
                (range(i, i + 1), [original[j]]) for i, j in zip(dumped, written, strict=True)
            )
        else:
            yield dumped, original[written.start : written.stop]


def _list_columns(line: str) -> list[tuple[int, bool]]:
    """Return the column of the line's dash, if it has one, and that of its content."""
    indent = len(line) - len(line.lstrip())
    dash = re.match(r" *- +(?=\S)", line)
    return [(indent, True), (dash.end(), False)] if dash else [(indent, False)]


def _update_columns(columns: _Columns, dumped: str, original: str) -> None:
    if dumped.lstrip()[:1] not in ("", "#"):
        pairs = list(zip(_list_columns(dumped), _list_columns(original), strict=False))
        for deeper in [key for key in columns if key > pairs[0][0]]:
            del columns[deeper]
        columns.update((key, column) for key, (column, _) in pairs)


def _reindent_line(line: str, columns: _Columns) -> str:
    """Shift a dumped line as far as the original shifts its nearest sibling or ancestor."""
    prefix = ""
    for key in (keys := _list_columns(line)):
        nearest = max(known for known in columns if known <= key)
        prefix = prefix.ljust(key[0] + columns[nearest] - nearest[0]) + "- " * key[1]
    return prefix + line[keys[-1][0] :] if line else ""


def _insert_lines(result: list[str], lines: list[str], columns: _Columns) -> None:
    """Insert above trailing blank lines and comments, which belong to the next entry."""
    if lines := [_reindent_line(line, columns) for line in lines]:
        index, indent = len(result), _list_columns(lines[0])[0][0]
        while index and re.fullmatch(rf"\s*| {{0,{indent}}}#.*", result[index - 1]):
            index -= 1
        for line in lines:
            spaced = ["", line] if _needs_blank_line(result[:index], line) else [line]
            result[index:index] = spaced
            index += len(spaced)


def _needs_blank_line(above: list[str], line: str) -> bool:
    """True if `line` starts a list item, and a blank line precedes the item before it."""
    start = _list_columns(line)[0]
    for index in range(len(above) - 1, 0, -1) if start[1] else ():
        if above[index].strip() and (other := _list_columns(above[index])[0]) <= start:
            return other == start and not above[index - 1].strip()
    return False


def _restore_comment(line: str, originals: list[str]) -> str:
    """Keep the spacing before a changed line's trailing comment."""
    for comment in filter(None, map(_TRAILING_COMMENT.search, originals)):
        if line.endswith(f" {comment[1]}") and (content := line[: -len(comment[1])].rstrip()):
            return content + comment[0]
    return line
