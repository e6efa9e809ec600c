"""Materialized views and appends store each row once, under the right names."""

import pytest

from tests.support import write_files
from workbench import WorkbenchError

SOURCE = "{{ source('raw', 'events') }}"
SELECT = f"select id from {SOURCE}"
SCHEDULE = {"interval": "EVERY 1 YEAR"}
APPEND = SCHEDULE | {"append": True}


def render_model(sql=SELECT, materialized="materialized_view", **config):
    return f"{{{{ config({config | {'materialized': materialized}!r}) }}}}\n{sql}"


def render_pair(name, schedule):
    """A table, and a refreshable view that fills it."""
    target = f"{{{{ materialization_target_table(ref('{name}')) }}}}\n"
    return {
        f"models/{name}.sql": render_model(f"{SELECT} where 0", "table"),
        f"models/{name}_view.sql": render_model(target + SELECT, refreshable=schedule),
    }


@pytest.fixture
def build(make_project):
    def build_project(files):
        sources = "sources: [{name: raw, schema: '{{ target.schema }}', tables: [{name: events}]}]"
        wb = make_project({"models/sources.yml": sources, **files})
        wb.sql("create table events order by id as select number as id from numbers(100)")
        wb.dbt("run")
        return wb

    return build_project


def list_views(wb):
    sql = "select name from system.tables where database = currentDatabase() and engine = "
    return sorted(name for (name,) in wb.warehouse.fetch_rows(sql + "'MaterializedView'"))


def count_rows(wb, *tables):
    return [wb.warehouse.fetch_value(f"select count() from {table}") for table in tables]


def test_an_append_stores_reordered_columns_by_name(build):
    wb = build({"models/quotes.sql": render_model("select 1 as bid, 2 as ask", "incremental")})
    edited = render_model("select 4 as ask, 3 as bid", "incremental")
    write_files(wb.project.root, {"models/quotes.sql": edited})
    wb.dbt("run")
    assert wb.warehouse.fetch_rows("select bid, ask from quotes order by bid") == [(1, 2), (3, 4)]


def test_refreshable_views_are_filled_once_and_keep_their_history(build):
    wb = build(
        {
            "models/replaced.sql": render_model(refreshable=SCHEDULE),
            "models/appended.sql": render_model(refreshable=APPEND),
            **render_pair("replaced_target", SCHEDULE),
            **render_pair("appended_target", APPEND),
        }
    )
    tables = ("replaced", "replaced_target", "appended", "appended_target")
    wb.dbt("run")
    for view in list_views(wb):
        wb.sql(f"system wait view {view}")
    assert count_rows(wb, *tables) == [100] * 4
    for view in list_views(wb):
        wb.sql(f"system refresh view {view}")
        wb.sql(f"system wait view {view}")

    for selector, message in [
        ("appended", "appended would wipe history"),
        ("appended_target", "appended_target would wipe history"),
        ("appended_target+", "appended_target would wipe history"),
        ("appended_target_view", "would append its rows to"),
    ]:
        with pytest.raises(WorkbenchError, match=message):
            wb.dbt(f"run -s {selector} --full-refresh")
    wb.dbt("run -s replaced replaced_target+ --full-refresh")
    assert count_rows(wb, *tables) == [100, 100, 200, 200]
    for selector, message in [("replaced_target", "empty it"), ("replaced_target_view", "double")]:
        with pytest.raises(WorkbenchError, match=message):
            wb.dbt(f"run -s {selector} --full-refresh")
    wb.dbt("run -s appended --full-refresh --force")
    assert count_rows(wb, *tables) == [100, 100, 100, 200]


def test_a_model_that_stops_being_a_view_loses_its_trigger(build):
    sections = f"--a:begin\n{SELECT} where id < 50\n--a:end\nunion all\n"
    sections += f"--b:begin\n{SELECT} where id >= 50\n--b:end\n"
    models = {
        "to_table": (render_model(), render_model(materialized="table")),
        "to_incremental": (render_model(), render_model(SELECT, "incremental", unique_key="id")),
        "sections": (render_model(sections), render_model(materialized="table")),
        "scheduled": (render_model(refreshable=SCHEDULE), render_model(materialized="table")),
    }
    wb = build({f"models/{name}.sql": before for name, (before, _) in models.items()})
    broken = render_model(f"select missing from {SOURCE}", "table")
    write_files(wb.project.root, {"models/to_table.sql": broken})
    assert not wb.dbt("run -s to_table --no-raise").success
    assert "to_table_mv" in list_views(wb)

    write_files(wb.project.root, {f"models/{n}.sql": after for n, (_, after) in models.items()})
    wb.dbt("run")
    wb.sql("insert into events values (100)")
    assert list_views(wb) == []
    assert count_rows(wb, *models) == [100] * 4


def test_a_view_that_may_be_hand_written_is_never_dropped(build):
    hook = "create materialized view if not exists hooked_mv to {{ this }} as select id from events"
    wb = build(
        {
            "models/landing.sql": render_model(f"{SELECT} where 0", "incremental"),
            "models/hooked.sql": render_model(
                SELECT, "incremental", unique_key="id", post_hook=hook
            ),
            "models/unrelated.sql": render_model("select 1 as id", "table"),
        }
    )
    for name in ("landing", "unrelated"):
        wb.sql(f"create materialized view {name}_mv to {name} as select id from events")
    wb.dbt("run -s landing hooked")
    with pytest.raises(WorkbenchError, match="unrelated_mv still writes into it"):
        wb.dbt("run -s unrelated")
    assert list_views(wb) == ["hooked_mv", "landing_mv", "unrelated_mv"]


def test_a_full_refresh_moves_a_view_to_another_target(build):
    def render_view(target):
        return render_model(f"{{{{ materialization_target_table(ref('{target}')) }}}}\n{SELECT}")

    table = render_model(f"{SELECT} where 0", "table")
    wb = build(
        {"models/old.sql": table, "models/new.sql": table, "models/copy.sql": render_view("old")}
    )
    write_files(wb.project.root, {"models/copy.sql": render_view("new")})
    wb.dbt("run -s copy --full-refresh")
    wb.sql("insert into events values (100)")
    assert count_rows(wb, "old", "new") == [100, 101]
