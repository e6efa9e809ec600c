"""A snapshot's history equals the one that dbt's documentation describes."""

import itertools

import pytest

from tests.support import opened, write_project
from workbench import WorkbenchError

SENTINEL = "toDateTime('2100-01-01', 'UTC')"
# Each state maps id to (amount, day of the last update). Key 4 holds only default values.
STATES = [
    {1: (10, 1), 2: (20, 1), 3: (30, 1)},
    {1: (11, 2), 3: (30, 1), 4: (0, 2)},
    {1: (11, 2), 3: (30, 1), 4: (0, 2)},
    {1: (10, 3), 2: (20, 1), 4: (0, 2)},
]
CONFIGS = {
    f"{strategy}_{hard_deletes}_{int(has_sentinel)}": {
        "strategy": strategy,
        "hard_deletes": hard_deletes,
        "unique_key": ["id", "region"] if has_sentinel else "id",
        "order_by": "id",
        **({"check_cols": ["amount"]} if strategy == "check" else {"updated_at": "ts"}),
        **({"dbt_valid_to_current": SENTINEL} if has_sentinel else {}),
    }
    for strategy, hard_deletes, has_sentinel in itertools.product(
        ["check", "timestamp"], ["ignore", "invalidate", "new_record"], [False, True]
    )
}
CONFIGS["with_null_joins"] = CONFIGS["check_new_record_1"] | {
    "query_settings": {"join_use_nulls": 1}
}


def render_snapshot(name, config, columns="*"):
    return f"""
        {{% snapshot {name} %}} {{{{ config({config!r}) }}}}
        select {columns} from {{{{ target.schema }}}}.accounts
        {{% endsnapshot %}}
    """


def store_state(wb, state):
    rows = ", ".join(
        f"({key}, 'eu', {amount}, '2024-01-0{day} 00:00:00')"
        for key, (amount, day) in state.items()
    )
    wb.sql(
        "create or replace table accounts (id Int32, region String, amount Int32, ts DateTime) "
        "order by id"
    )
    wb.sql(f"insert into accounts values {rows}")


def compute_history(states, hard_deletes):
    """Sorted (id, amount, day, is_current, is_deleted)."""
    closed, current = [], {}
    for state in states:
        versions = {key: (*row, False) for key, row in state.items()}
        for key in current.keys() - state.keys():
            if hard_deletes != "invalidate":
                versions[key] = (*current[key][:2], hard_deletes == "new_record")
        closed += [(k, *v[:2], False, v[2]) for k, v in current.items() if versions.get(k) != v]
        current = versions
    return sorted(closed + [(k, *v[:2], True, v[2]) for k, v in current.items()])


def read_history(wb, name, config):
    is_current = f"= {SENTINEL}" if "dbt_valid_to_current" in config else "is null"
    is_deleted = "dbt_is_deleted = 'True'" if config["hard_deletes"] == "new_record" else "0"
    columns = (
        f"id, amount, if(ts > 0, toDayOfMonth(ts), 0), dbt_valid_to {is_current}, {is_deleted}"
    )
    return sorted(wb.warehouse.fetch_rows(f"select {columns} from {name}"))


@pytest.fixture(scope="module")
def snapshotted(tmp_path_factory):
    files = {f"snapshots/{name}.sql": render_snapshot(name, c) for name, c in CONFIGS.items()}
    with opened(write_project(tmp_path_factory.mktemp("snapshots"), files)) as wb:
        for state in STATES:
            store_state(wb, state)
            wb.dbt("snapshot")
        yield wb


@pytest.mark.parametrize("name", CONFIGS)
def test_history_matches_a_python_model(snapshotted, name):
    expected = compute_history(STATES, CONFIGS[name]["hard_deletes"])
    assert read_history(snapshotted, name, CONFIGS[name]) == expected


@pytest.mark.parametrize("name", CONFIGS)
def test_a_version_ends_when_the_next_begins(snapshotted, name):
    rows = snapshotted.warehouse.fetch_rows(
        f"select dbt_valid_from, dbt_valid_to from {name} where id = 1 order by ts"
    )
    assert len(rows) == 3
    assert [end for _, end in rows[:-1]] == [start for start, _ in rows[1:]]


def test_the_manifest_keeps_the_stock_macros(snapshotted):
    text = (snapshotted.project.config.target_path / "manifest.json").read_text()
    assert "snapshot_time.ts" in text
    assert "dbt_version_time" not in text


def test_columns_can_be_renamed_added_and_removed_without_losing_history(make_project):
    config = CONFIGS["check_new_record_0"] | {
        "snapshot_meta_column_names": {"dbt_valid_to": "valid_to", "dbt_scd_id": "version_id"}
    }
    wb = make_project({"snapshots/history.sql": render_snapshot("history", config)})
    store_state(wb, {1: (10, 1), 2: (20, 1)})
    wb.dbt("snapshot")
    edited = render_snapshot("history", config, "id, amount, 'new' as label")
    (wb.project.root / "snapshots/history.sql").write_text(edited)
    store_state(wb, {1: (11, 2)})
    wb.dbt("snapshot")
    assert wb.warehouse.fetch_rows(
        "select id, amount, region, label, valid_to is null from history order by all"
    ) == [(1, 10, "eu", "", 0), (1, 11, "", "new", 1), (2, 20, "", "", 1), (2, 20, "eu", "", 0)]


def test_a_stale_current_version_is_closed(snapshotted):
    """Stock dbt leaves these under `dbt_valid_to_current`."""
    name, config = "stale", CONFIGS["timestamp_ignore_1"]
    (snapshotted.project.root / "snapshots/stale.sql").write_text(render_snapshot(name, config))
    snapshotted.sql("create table stale as timestamp_ignore_1")
    snapshotted.sql(
        f"insert into stale select * replace ({SENTINEL} as dbt_valid_to) from timestamp_ignore_1"
    )
    snapshotted.dbt("snapshot -s stale")
    assert read_history(snapshotted, name, config) == compute_history(STATES, "ignore")


def test_a_sentinel_that_would_wrap_is_refused(make_project):
    config = CONFIGS["check_ignore_0"] | {"dbt_valid_to_current": "toDate('9999-12-31')"}
    wb = make_project({"snapshots/history.sql": render_snapshot("history", config)})
    store_state(wb, STATES[0])
    with pytest.raises(WorkbenchError, match="dbt_valid_to_current is out of range"):
        wb.dbt("snapshot")
    assert wb.warehouse.fetch_rows("show tables") == [("accounts",)]
