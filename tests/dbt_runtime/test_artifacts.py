"""`manifest.json` is current when a command returns."""

import json

import pytest

from tests.support import write_files

FILES = {"models/orders.sql": "{{ config(alias=var('name', 'plain')) }} select 1 as id"}


def read_manifest(wb):
    return json.loads((wb.project.root / "target/manifest.json").read_text())


@pytest.mark.parametrize("selection", ["", "-s orders"])
def test_the_last_command_wins_whatever_its_flags(make_project, selection):
    wb = make_project(FILES)
    for first, last in ("ab", "ba"):
        wb.dbt(f"compile -s orders --vars 'name: {first}'")
        wb.dbt(f"compile {selection} --vars 'name: {last}'")
        assert read_manifest(wb)["nodes"]["model.shop.orders"]["alias"] == last


def test_edges_and_compiled_sql_follow_each_edit(make_project):
    wb = make_project(FILES | {"models/other.sql": "select 2 as id"})
    for parent in ("orders", "other"):
        write_files(
            wb.project.root, {"models/child.sql": f"select * from {{{{ ref('{parent}') }}}}"}
        )
        wb.dbt("compile -s child")
        manifest = read_manifest(wb)
        assert manifest["parent_map"]["model.shop.child"] == [f"model.shop.{parent}"]
        assert manifest["child_map"][f"model.shop.{parent}"] == ["model.shop.child"]
        assert manifest["nodes"]["model.shop.child"]["compiled"]
    wb.dbt("ls")
    assert "compiled_code" not in read_manifest(wb)["nodes"]["model.shop.child"]
