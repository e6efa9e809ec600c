"""One node for each way that dbt-clickhouse writes a table, all reading `raw.events`."""

from tests.support import db, write_files

RAW, SCHEMA = db("raw"), db("default")
EVENTS = "{{ source('raw', 'events') }}"
# One row for each block, so that an insert that fails has stored the rows before it.
SMALL_BLOCKS = (
    "query_settings={'max_block_size': 1, 'min_insert_block_size_rows': 1, 'max_threads': 1}"
)
SELECT = f"select id, day, value + throwIf(value < 0) as value from {EVENTS}"
NEWER = (
    SELECT + " {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
)
MICROBATCH = (
    "incremental_strategy='microbatch', unique_key='id', event_time='day', batch_size='day', "
    "begin='2024-01-01'"
)


def write_model(config, sql=SELECT, materialized="incremental"):
    return f"{{{{ config(materialized='{materialized}', {config}, {SMALL_BLOCKS}) }}}}\n{sql}"


MODELS = {
    "table": write_model("order_by='id'", materialized="table"),
    "view": f"{{{{ config(materialized='view') }}}} {SELECT}",
    "append": write_model("incremental_strategy='append'", NEWER),
    "append_to_log": write_model("incremental_strategy='append', engine='Log'", NEWER),
    "legacy": write_model("incremental_strategy='legacy', unique_key='id'"),
    "delete_insert": write_model("incremental_strategy='delete+insert', unique_key='id'"),
    "overwrite": write_model("incremental_strategy='insert_overwrite', partition_by='day'"),
    "microbatch": write_model(MICROBATCH),
    "stream": write_model("order_by='id'", materialized="materialized_view"),
}
FILES = {
    "models/sources.yml": f"""
        sources:
          - {{name: raw, schema: {RAW}, tables: [{{name: events, config: {{event_time: day}}}}]}}
    """,
    **{f"models/m_{name}.sql": sql for name, sql in MODELS.items()},
    "models/m_target.sql": write_model("order_by='id'", f"{SELECT} where 0", "table"),
    "models/target_view.sql": write_model(
        "tags='view'",
        "{{ materialization_target_table(ref('m_target')) }}\n" + SELECT,
        "materialized_view",
    ),
    "models/landing.sql": write_model("incremental_strategy='append'", NEWER),
    "models/m_fed.sql": """
        {{ config(materialized='materialized_view', engine='SummingMergeTree', order_by='id') }}
        select id, day, value from {{ ref('landing') }}
    """,
    "snapshots/m_snapshot.sql": f"""
        {{% snapshot m_snapshot %}}
        {{{{ config(strategy='check', check_cols=['value'], unique_key='id') }}}}
        {SELECT}
        {{% endsnapshot %}}
    """,
    "seeds/m_seed.csv": "id,day,value\n",
}
# What `build` needs to write the table `m_NAME`.
SELECTORS = {name: f"m_{name}" for name in [*MODELS, "seed", "snapshot"]} | {
    "microbatch": "m_microbatch --event-time-start 2024-01-01 --event-time-end 2024-01-04",
    "target": "m_target target_view",
    "fed": "landing m_fed",
}
OLD = [(n, f"2024-01-0{n % 3 + 1}", n * 10 + 1) for n in range(4)]
ADDED = [(n, f"2024-01-0{n % 3 + 1}", n * 10 + 1) for n in range(4, 9)]


def reset_warehouse(wb):
    for database in (SCHEMA, RAW):
        wb.warehouse.run_command(f"drop database if exists {database} sync")
        wb.warehouse.run_command(f"create database {database}")
    columns = "id UInt64, day Date, value Int64"
    wb.warehouse.run_command(f"create table {RAW}.events ({columns}) engine MergeTree order by id")


def add_events(wb, rows):
    wb.warehouse.run_command(f"insert into {RAW}.events values {', '.join(map(str, rows))}")
    stored = wb.warehouse.fetch_rows(f"select * from {RAW}.events order by id")
    lines = "".join(f"{n},{day},{value}\n" for n, day, value in stored)
    write_files(wb.project.root, {"seeds/m_seed.csv": f"id,day,value\n{lines}"})


def read_rows(wb, name):
    """None if the table does not exist."""
    if not wb.warehouse.fetch_value(f"exists {SCHEMA}.m_{name}"):
        return None
    return wb.warehouse.fetch_rows(
        f"select id, toString(day), value from {SCHEMA}.m_{name} order by all"
    )


def list_temporary_tables(wb):
    return wb.warehouse.fetch_rows(
        f"select name from system.tables where database = '{SCHEMA}' and name like '%\\_\\_%'"
    )


def expire_leases(wb):
    """What the next writer would find after five seconds."""
    locks = f"{db('workbench')}.write_locks"
    if not wb.warehouse.fetch_value(f"exists table {db('workbench')}.write_locks"):
        return  # The first writer died before it had created the table.
    wb.warehouse.run_command(
        f"insert into {locks} select * replace (turn * 4 + 2 as version, 2 as stage) "
        f"from (select * from {locks} final where stage < 2)"
    )
