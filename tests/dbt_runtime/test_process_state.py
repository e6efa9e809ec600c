"""After a call, Python, dbt and the driver behave as if the workbench were not loaded."""

import subprocess
import sys

import pytest

from tests.dbt_runtime.test_patches import SEMANTIC_FILES

FILES = SEMANTIC_FILES | {
    "models/one.sql": "select 1 as x",
    "models/one.yml": "models: [{name: one, columns: [{name: x, data_tests: [unique]}]}]",
    "seeds/codes.csv": "id\n1\n",
    ".env": "FROM_DOTENV=1",
}
SCRIPT = """
import csv, gc, logging, multiprocessing.resource_tracker, os, sys, types, warnings

audit_hooks = []
sys.addaudithook(lambda event, _: event == "sys.addaudithook" and audit_hooks.append(event))

def get_attributes(owner):
    return {
        name: value for name, value in vars(owner).items()
        if callable(value) or isinstance(value, bool | int | str | None)
    }

def get_library_state():
    modules = [m for name, m in sys.modules.items() if name.startswith(("dbt", "clickhouse_conn"))]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    return {owner: get_attributes(owner) for owner in modules + classes}

def get_process_state():
    return {
        "gc": gc.get_threshold(),
        "csv": csv.field_size_limit(),
        "warnings": [*warnings.filters],
        "streams": (sys.stdout, sys.stderr, os.fstat(2)[1:3]),
        "logging": (logging.root.level, [*logging.root.handlers]),
        "driver logging": [*logging.getLogger("clickhouse_connect").handlers],
        "environment": dict(os.environ),
        "recursion": sys.getrecursionlimit(),
        "audit hooks": [*audit_hooks],
    }

# What importing a library does to the process is that library's business.
import clickhouse_connect, networkx, pandas, pyarrow.csv, requests
if sys.argv[1] == "dbt imported":
    import dbt.cli.main, dbt.adapters.clickhouse.httpclient
process, libraries = get_process_state(), get_library_state()

from workbench import Workbench

wb = Workbench()
wb.dbt("build")
wb.dbt("docs generate")
wb.preview("one")
wb.check()
wb.load("seeds/codes.csv", "default.loaded", mode="replace")
wb.lineage().save("target/lineage.svg")

after = get_process_state()
assert after == process, {key: after[key] for key in after if after[key] != process[key]}
changed = [
    (owner, name) for owner, attributes in libraries.items() for name, value in attributes.items()
    if vars(owner).get(name) is not value and "mashumaro" not in name
]
# dbt itself assigns these, at the start of each invocation or on first use.
assigned_by_dbt = {
    "_INVOCATION_ID", "_INVOCATION_STARTED_AT", "metadata_vars", "_MANAGER", "PLUGIN_MANAGER",
    "_PROJECT_SCHEMA", "_RESOURCES_SCHEMA", "to_dict", "from_dict", "to_msgpack",
}
unexpected = [each for each in changed if each[1] not in assigned_by_dbt]
assert not unexpected, unexpected
if sys.argv[1] == "dbt not imported":  # Otherwise, Manifest has bound dbt's own named semaphore.
    assert multiprocessing.resource_tracker._resource_tracker._pid is None
assert not isinstance(sys.modules.get("rfc3987_syntax"), types.SimpleNamespace)  # our stub
"""


@pytest.mark.parametrize("start", ["dbt imported", "dbt not imported"])
def test_calls_leave_the_process_as_it_was(make_project, start):
    root = make_project(FILES).project.root
    subprocess.run([sys.executable, "-c", SCRIPT, start], cwd=root, check=True)
