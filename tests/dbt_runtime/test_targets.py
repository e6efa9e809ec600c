import json
from dataclasses import asdict

import pytest

from tests.clickhouse.proxy import proxy
from tests.support import stock_environment, write_files
from workbench import Workbench, WorkbenchError, embedded

PROFILE = """
shop:
  target: prod
  outputs:
    prod: {{type: clickhouse, host: 127.0.0.1, port: {port}, password: "{password}", schema: live}}
"""


@pytest.fixture
def prod(make_project):
    """A project whose default target is a server, and that server."""
    server = make_project({})
    port, password = stock_environment(server.project.root).values()
    files = {
        "profiles.yml": PROFILE.format(port=port, password=password),
        "models/orders.sql": "select 1 as id",
        "models/sneaky.sql": "{% do run_query('create database sneaky') if execute %} select 1",
    }
    return make_project(files), server.warehouse


@pytest.mark.embedded("an embedded warehouse plays the server")
def test_prod_is_read_only_until_it_is_named(prod):
    wb, server = prod
    databases = server.fetch_rows("show databases")
    for write in (
        lambda: wb.dbt("run -s orders"),
        lambda: wb.sql("create database made"),
        lambda: wb.compile("sneaky"),
    ):
        with pytest.raises(WorkbenchError, match=r"read-?only"):
            write()
    assert wb.dbt("run -s orders --target embedded").target == "embedded"
    assert server.fetch_rows("show databases") == databases

    wb.dbt("run -s orders --target prod")
    assert wb.preview("orders").id.tolist() == [1]
    with pytest.raises(WorkbenchError, match="read-only"):
        wb.dbt("run -s orders")


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("shop:\n  outputs:\n    password: hunter2\n   x: [", "profiles.yml"),
        ("shop: {target: a, outputs: {a: {type: clickhouse, password: [hunter2]}}}", "not of type"),
        ("shop: {target: nope, outputs: {dev: {}}}", "'nope'. Choose from dev, embedded"),
        ("elsewhere: {}", "no usable profile 'shop'"),
        ("shop: {target: a, outputs: {a: {type: duckdb}}}", "needs 'clickhouse'"),
        (PROFILE.format(port="not a port", password="hunter2").replace("prod", "dev"), "port"),
        (PROFILE.format(port=1, password="hunter2").replace("prod", "dev"), "Cannot reach"),
    ],
)
def test_a_bad_profile_is_an_error_and_never_another_warehouse(tmp_path, profile, cause):
    files = {"dbt_project.yml": "name: shop\nprofile: shop", "models/a.sql": "select 1"}
    write_files(tmp_path, files | {"profiles.yml": profile})
    with pytest.raises(WorkbenchError, match=cause) as failure:
        Workbench(tmp_path).dbt("run")
    assert "hunter2" not in str(failure.value)
    assert not (tmp_path / ".workbench").exists()


@pytest.mark.embedded("an embedded warehouse plays the server")
def test_dbt_s_own_connections_get_the_settings_that_cloud_needs(make_project):
    server = asdict(embedded.ensure_running(make_project({}).project.root))
    setting = "select toUInt8(getSetting('select_sequential_consistency')) as waits"
    with proxy(server, forced="&cloud_mode=1") as cloud:
        output = {**cloud.profile, "type": "clickhouse", "schema": "live"}
        profiles = json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}})
        model = "{{ config(materialized='table') }}" + setting
        wb = make_project({"profiles.yml": profiles, "models/a.sql": model})
        wb.dbt("run")
        assert wb.preview("a").waits.item() == 1
