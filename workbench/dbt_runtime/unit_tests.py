"""The rows that a unit test compares. dbt's result keeps only a rendering of their difference."""

from typing import Any

from dbt.task.test import TestRunner

from workbench.dbt_runtime.manifests import clone_node
from workbench.dbt_runtime.project import Project

Rows = list[dict[str, Any]]


class _Runner(TestRunner):
    def _get_daff_diff(self, expected: Any, actual: Any, ordered: bool = False) -> Any:
        # Taken here, since dbt's own copy goes through JSON and rounds every number to a float.
        self.compared = [dict(row) for row in expected.rows], [dict(row) for row in actual.rows]
        return super()._get_daff_diff(expected, actual, ordered)


def fetch_compared_rows(project: Project, test: Any) -> tuple[Rows, Rows]:
    """Run a unit test, and give its expected and actual rows."""
    session = project._session
    with session.open_command(["test"]) as (manifest, _):
        adapter, test = session.adapter, clone_node(test._dbt_node)
        manifest.unit_tests = manifest.unit_tests | {test.unique_id: test}
        runner = _Runner(adapter.config, adapter, test, 1, 1)
        with adapter.connection_named(test.unique_id):
            runner.execute_unit_test(test, manifest)
    return runner.compared
