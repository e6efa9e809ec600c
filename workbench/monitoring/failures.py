"""The rows that make a test fail, fetched when asked for rather than stored."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from workbench.dbt_runtime import Project, Result
from workbench.dbt_runtime.node import TEST_TYPES, Node
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.wording import format_dbt_command, format_verb

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_FAILING = ("fail", "warn")
_MAX_DISPLAYED_TESTS = 3
_MAX_DISPLAYED_ROWS = 5


def build_failing_rows_sql(project: Project, test: Node) -> str:
    """A query for the rows that fail a data test."""
    sql = project.compile_node(test)
    generic = test.generic_test
    if generic and generic.name == "not_null":
        # dbt selects the one column, and a column of NULLs does not say which rows they are.
        column = re.escape(str(generic.arguments.get("column_name")))
        return re.sub(rf"\bselect\s+{column}\s+from\b", "select * from", sql, count=1)
    return sql


def fetch_failing_rows(
    project: Project, test: str | None = None, limit: int | None = None, floats: bool = False
) -> pd.DataFrame:
    """The rows that fail now: for a test, for a model's tests, or for those that last failed."""
    import pandas as pd

    from workbench.clickhouse.notes import add_notes

    with project.pin_snapshot():
        tests = _find_tests(project, test) if test else _list_failed_tests(project)
    if not tests:
        return add_notes(pd.DataFrame(), "No test failed when it last ran.")
    frames = [(node.name, _fetch_test_rows(project, node, limit, floats)) for node in tests]
    failing = [(name, frame) for name, frame in frames if len(frame)]
    if not failing:
        empty = frames[0][1] if len(frames) == 1 else pd.DataFrame()
        return add_notes(empty, f"No row fails {', '.join(name for name, _ in frames)} now.")
    if len(failing) == 1:
        return add_notes(failing[0][1], f"Rows that fail {failing[0][0]}.")
    # Objects, so that an integer is not made a float by the gaps that other tests' columns leave.
    shared = set.intersection(*(set(frame.dtypes.items()) for _, frame in failing))
    parts = [
        frame.astype({name: object for name, _ in set(frame.dtypes.items()) - shared})
        for _, frame in failing
    ]
    joined = pd.concat(parts, keys=[name for name, _ in failing], names=["failed_test"])
    return joined.reset_index(level=0).reset_index(drop=True)


@dataclass(frozen=True, repr=False)
class FailingRows(Displayable):
    """A failed test's first rows, under a run's result."""

    _view = "monitoring"

    title: str
    rows: pd.DataFrame


def attach_failures(project: Project, result: Result) -> None:
    """Add the first rows of the first failed tests to a result's notes."""
    failed = [
        (index, outcome)
        for index, outcome in enumerate(result.nodes)
        if outcome.kind in TEST_TYPES and outcome.status == "fail"
    ]
    for index, outcome in failed[:_MAX_DISPLAYED_TESTS]:
        try:
            rows = _fetch_test_rows(
                project, project.find_node(outcome.unique_id), _MAX_DISPLAYED_ROWS + 1, floats=False
            )
        except WorkbenchError as error:
            result.notes.append(f"Could not fetch the rows that fail {outcome.name}: {error}")
            continue
        if rows.empty:
            continue
        name = outcome.name.rpartition(".")[2]
        more = f": the first {_MAX_DISPLAYED_ROWS}. {format_verb(f'failures {name}')} gives all"
        title = f"Rows that fail {name}{more if len(rows) > _MAX_DISPLAYED_ROWS else ''}"
        result.notes.append(FailingRows(title, rows.head(_MAX_DISPLAYED_ROWS)))
        if outcome.kind == "unit_test":
            result.nodes[index] = replace(outcome, message=rows.attrs["first_difference"])
    if len(failed) > _MAX_DISPLAYED_TESTS:
        result.notes.append(
            f"{format_verb('failures')} gives the rows of all {len(failed)} failed tests."
        )


def _find_tests(project: Project, name: str) -> list[Node]:
    tests = {test.unique_id: test for test in project.load_graph().list_nodes(*TEST_TYPES)}
    if named := [
        test
        for key, test in tests.items()
        if name in (key, test.name, f"{test.unit_tested_model}.{test.name}")
    ]:
        return named
    try:
        tested = project.find_node(name).unique_id
    except WorkbenchError:
        names = [node.name for node in project.load_graph().values()]
        raise make_not_found_error("test or model", name, names) from None
    if own := [test for test in tests.values() if tested in test.parent_ids]:
        return own
    raise WorkbenchError(f"{name} has no tests.")


def _list_failed_tests(project: Project) -> list[Node]:
    tests = {test.unique_id: test for test in project.load_graph().list_nodes(*TEST_TYPES)}
    outcomes = [outcome for key, outcome in project.last_results().items() if key in tests]
    failing = [tests[outcome.unique_id] for outcome in outcomes if outcome.status in _FAILING]
    if not failing and (broken := next((o for o in outcomes if o.failed), None)):
        raise WorkbenchError(f"{broken.name} could not run, so it has no rows: {broken.message}")
    if not outcomes:
        raise WorkbenchError(
            "No test has run yet in this process, or in the last command. "
            f"Run {format_dbt_command('test')}, or name a test or a model."
        )
    return failing


def _fetch_test_rows(project: Project, test: Node, limit: int | None, floats: bool) -> pd.DataFrame:
    if test.resource_type == "unit_test":
        from workbench.dbt_runtime.unit_tests import fetch_compared_rows

        return build_comparison_frame(*fetch_compared_rows(project, test)).iloc[:limit]
    limits = [int(n) for n in (limit, test.get_config("limit")) if n is not None]
    sql = build_failing_rows_sql(project, test)
    try:
        return project.warehouse.fetch_frame(sql, limit=min(limits, default=None), floats=floats)
    except WorkbenchError as error:
        raise WorkbenchError(f"{test.name}: {project.locate_error(error, test)}") from None


def build_comparison_frame(expected: list[Row], actual: list[Row]) -> pd.DataFrame:
    """The rows that differ. A column whose values changed is given twice, next to itself."""
    import pandas as pd

    pairs = _pair_rows(expected, actual)
    table: dict[str, list[Any]] = {
        "row is": ["different" if a and b else "missing" if a else "unexpected" for a, b in pairs]
    }
    for name in (expected or actual or [{}])[0]:
        if any(a and b and a[name] != b[name] for a, b in pairs):
            table[f"{name} (expected)"] = [a.get(name, "") for a, _ in pairs]
            table[f"{name} (actual)"] = [b.get(name, "") for _, b in pairs]
        else:
            table[name] = [(a or b)[name] for a, b in pairs]
    frame = pd.DataFrame(table, dtype=object)
    frame.attrs["first_difference"] = _describe_difference(*pairs[0]) if pairs else ""
    return frame


def _pair_rows(expected: list[Row], actual: list[Row]) -> list[tuple[Row, Row]]:
    """Match each expected row with the most similar actual one. `{}` stands for no row."""
    missing, extra = [], list(actual)
    for row in expected:
        if row in extra:
            extra.remove(row)
        else:
            missing.append(row)
    similarities = sorted(
        (-sum(a[name] == b[name] for name in a), i, j)
        for i, a in enumerate(missing)
        for j, b in enumerate(extra)
    )
    matches: dict[int, Row] = {}
    unmatched = dict(enumerate(extra))
    for shared, i, j in similarities:
        if i not in matches and j in unmatched and (shared or len(missing) == len(extra)):
            matches[i] = unmatched.pop(j)
    pairs = [(row, matches.get(i, {})) for i, row in enumerate(missing)]
    return pairs + [({}, row) for row in unmatched.values()]


def _describe_difference(expected: Row, actual: Row) -> str:
    if expected and actual:
        return "; ".join(
            f"{name}: expected {_format_value(value)}, got {_format_value(actual[name])}"
            for name, value in expected.items()
            if value != actual[name]
        )
    row = ", ".join(
        f"{name} = {_format_value(value)}" for name, value in (expected or actual).items()
    )
    return f"{'Missing' if expected else 'Did not expect'} the row {row}"


def _format_value(value: Any) -> str:
    return "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
