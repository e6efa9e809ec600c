"""Someone else's project, written for a cluster that we cannot reach, builds on `embedded`."""

import pytest

from tests.support import opened, write_project
from workbench import WorkbenchError

STRATEGIES = ["append", "delete+insert", "legacy", "insert_overwrite"]
EVENTS = "select id, day, amount from {{ ref('events') }}"
FILES = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start: ["create table if not exists hooks on cluster main (at String) order by at"]
        on-run-end: ["insert into hooks values ('end on cluster main')"]
        models: {shop: {+grants: {select: [analyst]}}}
    """,
    "profiles.yml": """
        shop:
          target: prod
          outputs:
            prod:
              type: clickhouse
              host: "{{ env_var('UNSET_HOST') }}"
              password: "{{ env_var('DBT_ENV_SECRET_UNSET') }}"
              cluster: main
              schema: analytics
              custom_settings: {join_use_nulls: 1}
    """,
    "seeds/events.csv": "id,day,amount\n1,2024-01-01 00:00:00,5\n2,2024-01-02 00:00:00,7\n",
    "models/plain_view.sql": EVENTS,
    "models/inlined.sql": "{{ config(materialized='ephemeral') }}" + EVENTS,
    "models/replicated.sql": """
        {{ config(materialized='table', order_by='id',
            engine="ReplicatedReplacingMergeTree('/tables/{shard}', '{replica}', amount)",
            post_hook=["insert into hooks values ('post')", "grant select on {{ this }} to bi"]) }}
        select *, getSetting('join_use_nulls') as nulls from {{ ref('inlined') }}
    """,
    "models/sharded.sql": "{{ config(materialized='distributed_table') }}" + EVENTS,
    "models/streamed.sql": """
        {{ config(materialized='materialized_view', order_by='id') }}
        select id, amount from {{ ref('events') }}
    """,
    "models/batched.sql": """
        {{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='id',
            event_time='day', begin='2024-01-01', batch_size='year') }}
    """
    + EVENTS,
    "seeds/seeds.yml": """
        seeds: [{name: events, config: {event_time: day, column_types: {day: DateTime}}}]
    """,
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(unique_key='id', strategy='check', check_cols=['amount']) }}
        select id, amount from {{ ref('events') }}
        {% endsnapshot %}
    """,
    **{
        f"models/by_{number}.sql": (
            f"{{{{ config(materialized='incremental', incremental_strategy='{strategy}', "
            + {"append": "", "insert_overwrite": "partition_by='id'"}.get(
                strategy, "unique_key='id'"
            )
            + ") }}"
            + EVENTS
        )
        for number, strategy in enumerate(STRATEGIES)
    },
}


def own_files(root):
    generated = {".workbench", "target", "logs"}
    files = [p for p in root.rglob("*") if p.is_file() and not generated & set(p.parts)]
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp('it\'s a "projekt" №1'), FILES)
    with opened(root, target="embedded") as wb:
        yield wb


def amounts(wb, name):
    return sorted(wb.preview(name).amount)


@pytest.mark.embedded("is about what the embedded target changes")
def test_every_materialization_builds_and_no_file_is_edited(wb):
    before = own_files(wb.project.root)
    wb.dbt("build")
    assert own_files(wb.project.root) == before
    assert wb.project.resolve_relation(wb.project.find_node("replicated")).database == "analytics"
    assert wb.preview("replicated").nulls.all()
    assert wb.sql("select at from hooks order by at")["at"].tolist() == [
        "end on cluster main",
        "post",
    ]

    wb.sql(
        "alter table {{ ref('events') }} update amount = 8 where id = 2 settings mutations_sync = 1"
    )
    wb.sql("insert into {{ ref('events') }} values (3, '2024-01-03', 9)")
    wb.dbt("build --exclude events batched")
    wb.dbt("run -s batched --event-time-start 2024-01-01 --event-time-end 2025-01-01")

    for name in ("plain_view", "replicated", "sharded", "batched", "by_1", "by_2", "by_3"):
        assert amounts(wb, name) == [5, 8, 9], name
    assert amounts(wb, "by_0") == [5, 5, 7, 8, 9]
    assert amounts(wb, "streamed") == [5, 7, 9]
    assert amounts(wb, "history") == [5, 7, 8, 9]


@pytest.mark.embedded("is about what the embedded target changes")
def test_an_engine_that_reaches_another_system_is_refused_unless_allowed(make_project):
    macro = """{% macro make() %}
        {% do run_query("create table t (x Int8) engine = URL('http://127.0.0.1:1/rows', CSV)") %}
    {% endmacro %}"""
    wb = make_project({"macros/make.sql": macro})

    with pytest.raises(WorkbenchError, match=r"`URL` consumes from or writes to another system"):
        wb.dbt("run-operation make")
    assert not wb.warehouse.fetch_value("exists table t")

    wb.dbt("run-operation make --vars '{workbench_allow_external_engines: true}'")
    assert wb.warehouse.fetch_value("exists table t")


def test_a_reader_of_a_view_s_target_waits_for_the_view(make_project):
    table = "{{ config(materialized='table', order_by='id') }}"
    wb = make_project(
        {
            "models/events.sql": table + "select number as id from numbers(5)",
            "models/target.sql": table + "select toUInt64(0) as id where false",
            "models/a_reader.sql": table + "select * from {{ ref('target') }}",
            "models/z_view.sql": """
                {{ config(materialized='materialized_view') }}
                {{ materialization_target_table(ref('target')) }}
                select id from {{ ref('events') }}
            """,
        }
    )
    wb.dbt("run --threads 1")
    assert len(wb.preview("a_reader")) == 5
