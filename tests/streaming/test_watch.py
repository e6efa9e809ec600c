import json
import signal
import subprocess

import pytest

from tests.streaming.models import STANDARD
from tests.support import BIN, db, run_command, wait_until
from workbench import Workbench, WorkbenchError

TESTS = {
    "models/schema.yml": """
        models:
          - name: stg
            columns: [{name: id, data_tests: [{unique: {name: once}}]}]
        unit_tests:
          - name: never_run
            model: totals
            given: [{input: "ref('stg')", rows: [{shop: 1, amount: 1}]}]
            expect: {rows: [{shop: 1, total: 2}]}
    """,
    "tests/small.sql": "{{ config(warn_if='>1', error_if='>5') }} "
    "select id, '<b>big</b>' as why from {{ ref('stg') }} where amount >= 30",
}


@pytest.fixture
def wb(shop):
    shop.create_sales()
    shop.write(STANDARD | TESTS)
    shop.wb.dbt("run")
    return shop.wb


def states(found):
    frame = found.to_frame()
    return dict(zip(frame.name, frame.state, strict=True))


def test_a_watch_follows_the_data_and_records_each_round(shop, wb):
    shop.sell(30)
    watch = wb.watch(every="50ms")
    try:
        wait_until(lambda: watch.latest)
        assert states(watch) == dict.fromkeys(
            ["raw.sales", "stg", "totals", "once", "small"], "pass"
        )
        before = watch.to_frame().set_index("name").since
        shop.sql("insert into stg select * from stg where id = 7")
        wait_until(lambda: states(watch)["once"] == states(watch)["stg"] == "fail")
        after = watch.to_frame().set_index("name").since
        assert after["once"] > before["once"] and after["small"] == before["small"]
        assert "doubled" in repr(watch) and not watch.success

        wb.dbt("run --full-refresh")
        wait_until(lambda: watch.success)
        shop.write({"tests/small.sql": "{{ half saved"})
        wait_until(lambda: list(states(watch).values()) == ["error"])
        shop.write(TESTS)
        wait_until(lambda: watch.success)
    finally:
        watch.stop()
    results = f"{db('workbench')}.watch_results"
    recorded = f"select count(), uniqExact(state) from {results} where name = 'once'"
    [(rounds, kinds)] = shop.rows(recorded)
    assert 3 <= rounds < watch.rounds and kinds == 2
    assert wb.watch(once=True).to_frame().set_index("name").since["small"].floor("ms") == before[
        "small"
    ].floor("ms")


@pytest.mark.parametrize(("sales", "state"), [(31, "pass"), (32, "warn"), (36, "fail")])
def test_thresholds_are_dbts(shop, wb, sales, state):
    shop.sell(sales)
    found = wb.watch("small", once=True)
    assert states(found) == {"small": state}
    assert wb.dbt("test -s small --no-raise").nodes[0].status == state
    assert "<b>big" not in found._repr_html_()


def test_recent_leaves_history_out(shop, wb):
    assert states(wb.watch("source:raw", once=True)) == {"raw.sales": "fail"}
    shop.sell(20, at="now() - interval 3 day")
    assert states(wb.watch("source:raw", once=True)) == {"raw.sales": "fail"}
    shop.sell(5)
    shop.sql("insert into stg select * from stg where id = 7")
    assert not wb.watch(once=True).success
    assert wb.watch(once=True, recent="1h").success
    shop.sql("insert into stg select * from stg where id = 22")
    found = states(wb.watch(once=True, recent="1h"))
    assert found["once"] == found["stg"] == "fail"


@pytest.mark.embedded("lets the embedded warehouse play a server")
def test_a_read_only_target_is_checked_and_never_written_to(shop, wb, tmp_path):
    shop.sell(30)
    shop.sql("insert into stg select * from stg where id = 7")
    output = {k: v for k, v in wb.project.target.get_output().items() if k != "use_lw_deletes"}
    profile = {"shop": {"target": "prod", "outputs": {"prod": output}}}
    (tmp_path / "profiles.yml").write_text(json.dumps(profile))
    prod = Workbench(shop.root, profiles_dir=tmp_path)
    found = prod.watch(once=True)
    assert states(found)["stg"] == states(found)["once"] == "fail"
    assert "Not recorded" in repr(found)
    with pytest.raises(WorkbenchError, match="read-only"):
        prod.reconcile(repair=True)


def test_mistakes_are_raised_at_once(wb):
    for flags, message in [
        ({"every": "soon"}, "not a duration"),
        ({"every": "0s"}, "longer than zero"),
        ({"select": "stgg"}, "Did you mean stg"),
        ({"select": "never_run"}, "Nothing to watch"),
    ]:
        with pytest.raises(WorkbenchError, match=message):
            wb.watch(**flags)


def test_the_command_line(shop, wb):
    shop.sell(30)
    with subprocess.Popen(
        [BIN / "workbench", "watch", "--every", "100ms"],
        cwd=shop.root,
        stdout=subprocess.PIPE,
        text=True,
    ) as watching:
        assert any(line.startswith("pass") for line in watching.stdout)
        watching.send_signal(signal.SIGTERM)
        assert "Stopped" in watching.communicate()[0]
    assert watching.returncode == 0
    shop.sell(10)
    failed = run_command("workbench", "watch", "--once", cwd=shop.root)
    assert failed.returncode == 1 and "10 failing rows" in failed.stdout


def test_a_stale_source_has_its_age_in_days(shop):
    shop.create_sales()
    shop.sell(1, at="now() - 362 * 86400")
    assert "Its newest row is 362 days old." in repr(shop.wb.watch(once=True))
