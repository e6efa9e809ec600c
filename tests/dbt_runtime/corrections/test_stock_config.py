"""`check` warns where stock dbt stores a wrong value, and its advice makes stock dbt right."""

import re
import time
from dataclasses import asdict

import pytest
import yaml

from tests.dbt_runtime.corrections.test_seeds import CSV, assert_stored_values
from tests.dbt_runtime.corrections.test_snapshots import (
    SENTINEL,
    STATES,
    compute_history,
    read_history,
    render_snapshot,
    store_state,
)
from tests.support import run_command, write_files
from workbench import embedded

BASE = {"unique_key": "id", "order_by": "id", "hard_deletes": "ignore"}
CHECK = BASE | {"strategy": "check", "check_cols": ["amount"]}
TIMESTAMP = BASE | {"strategy": "timestamp", "updated_at": "ts"}
NULL_JOINS = {"query_settings": {"join_use_nulls": 1}, "settings": {"allow_nullable_key": 1}}
CLOCK = {"updated_at": "toDateTime(now64())"}
INVALIDATE = {"hard_deletes": "invalidate"}
# name: (a faulty config, the rules that report it, the config that they advise)
CASES = {
    "ts": (CHECK | NULL_JOINS, {"ts_column"}, CHECK | NULL_JOINS | CLOCK),
    "zeros": (CHECK | CLOCK, {"join_nulls"}, CHECK | CLOCK | NULL_JOINS),
    "sentinel": (TIMESTAMP | {"dbt_valid_to_current": SENTINEL}, {"valid_to_current"}, TIMESTAMP),
    "deletes": (TIMESTAMP | INVALIDATE, {"join_nulls"}, TIMESTAMP | INVALIDATE | NULL_JOINS),
    "records": (
        TIMESTAMP | {"hard_deletes": "new_record"},
        {"new_record"},
        TIMESTAMP | INVALIDATE | NULL_JOINS,
    ),
    "combined": (
        CHECK | INVALIDATE | {"dbt_valid_to_current": SENTINEL},
        {"ts_column", "join_nulls", "valid_to_current"},
        CHECK | INVALIDATE | NULL_JOINS | CLOCK,
    ),
}


@pytest.mark.embedded("stock dbt is given the embedded warehouse's address")
def test_the_advised_config_makes_stock_dbt_right(make_project):
    files = {"seeds/faulty.csv": CSV, "seeds/advised.csv": CSV}
    for name, (faulty, _, advised) in CASES.items():
        files[f"snapshots/{name}.sql"] = render_snapshot(name, faulty)
        files[f"snapshots/{name}_advised.sql"] = render_snapshot(f"{name}_advised", advised)
    wb = make_project(files)
    root = wb.project.root
    output = asdict(embedded.ensure_running(root)) | {"type": "clickhouse", "schema": "default"}
    profile = {"shop": {"target": "dev", "outputs": {"dev": output}}}
    write_files(root, {"stock/profiles.yml": yaml.safe_dump(profile)})

    def run_stock_dbt(command):
        process = run_command("dbt", command, "--profiles-dir", "stock", cwd=root)
        assert process.returncode == 0, process.stdout

    advice = wb.check("advised").message.item()
    config = yaml.safe_load(re.search(r"column_types: \{.*\}", advice)[0])
    seeds = {"seeds": [{"name": "advised", "config": config}]}
    write_files(root, {"seeds/seeds.yml": yaml.safe_dump(seeds)})
    store_state(wb, STATES[0])
    run_stock_dbt("build")
    store_state(wb, STATES[1])
    time.sleep(1)  # Stock dbt derives a version's id from the current second.
    run_stock_dbt("snapshot")

    assert_stored_values(wb, "advised")
    assert wb.warehouse.fetch_value("select min(large) from faulty") == -1294967296
    for name, (faulty, _, advised) in CASES.items():
        for table, config in [(name, faulty), (f"{name}_advised", advised)]:
            expected = compute_history(STATES[:2], config["hard_deletes"])
            assert (read_history(wb, table, config) == expected) == (config is advised), table
    findings = wb.check().query("rule != 'hardcoded_table'")
    assert set(findings.severity) == {"warning"}
    assert set(zip(findings.model, findings.rule, strict=True)) == {
        ("faulty", "seed_column_type"),
        *((name, f"snapshot_{rule}") for name, (_, rules, _) in CASES.items() for rule in rules),
    }
