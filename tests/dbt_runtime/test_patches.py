"""Each patch must still be on dbt's path, and must be gone after a call."""

from dataclasses import replace
from unittest import mock

import pytest

from workbench import Workbench, WorkbenchError
from workbench.dbt_runtime import patches

SEMANTIC_FILES = {
    "models/days.sql": "select today() as date_day",
    "models/days.yml": """
        models:
          - name: days
            time_spine: {standard_granularity_column: date_day}
            columns: [{name: date_day, granularity: day}]
        semantic_models:
          - name: days
            model: ref('days')
            defaults: {agg_time_dimension: date_day}
            primary_entity: date
            dimensions: [{name: date_day, type: time, type_params: {time_granularity: day}}]
            measures: [{name: day_count, agg: sum, expr: "1"}]
        metrics: [{name: day_count, label: Days, type: simple, type_params: {measure: day_count}}]
    """,
}
FILES = SEMANTIC_FILES | {
    "models/one.sql": "select {{ 1 }} as id",
    "models/one.yml": "models: [{name: one, columns: [{name: id, data_tests: [unique]}]}]",
}


class _LockSpy:
    def __init__(self, calls, name):
        self.Lock = record_calls(calls, name, patches.threading.Lock)


def record_calls(calls, name, function):
    def wrapper(*args, **kwargs):
        calls.add(name)
        return function(*args, **kwargs)

    return wrapper


def test_dbt_calls_every_replacement_and_gets_its_own_back(make_project, monkeypatch):
    calls, spies = set(), []
    for patch in patches.PATCHES:
        replacements = {
            name: record_calls(calls, name, value) if callable(value) else _LockSpy(calls, name)
            for name, value in patch.replacements.items()
        }
        spies.append(replace(patch, replacements=replacements))
    before = [dict(vars(patch.owner)) for patch in spies]
    monkeypatch.setattr(patches, "PATCHES", spies)
    wb = make_project(FILES)
    wb.dbt("build --debug")
    Workbench(wb.project.root).dbt("ls")  # reads dbt's saved manifest

    assert calls == {name for patch in spies for name in patch.replacements}
    for patch, attributes in zip(spies, before, strict=True):
        for name in patch.replacements:
            assert vars(patch.owner).get(name) is attributes.get(name)


def test_the_adapter_connects_through_the_replaced_driver(make_project):
    wb = make_project(FILES)
    with (
        mock.patch.object(patches, "get_client", wraps=patches.get_client) as get_client,
        mock.patch.object(patches, "get_proxy", wraps=patches.get_proxy) as proxy_for,
    ):
        wb.dbt("run")
    assert get_client.called and proxy_for.called
    assert patches.dbclient._ensured_databases == set()
    assert patches.dbclient._nd_mutation_probe is None


def test_a_patch_of_a_missing_attribute_fails(make_project, monkeypatch):
    monkeypatch.delattr(patches.read_files, "filesystem_search")
    with pytest.raises(AttributeError, match="filesystem_search"):
        make_project(FILES).dbt("ls")


def test_semantic_validation_names_its_errors(make_project):
    files = {path: text.replace("date_day", "day") for path, text in SEMANTIC_FILES.items()}
    with pytest.raises(WorkbenchError, match="Invalid name `day`"):
        make_project(files).dbt("parse")
