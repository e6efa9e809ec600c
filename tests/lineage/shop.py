"""A small project with every kind of node, and text that would break a careless picture."""

import networkx as nx

from tests.support import db

RAW = db("raw")
HOSTILE = '<img src=x onerror="window.hacked=1"> "q" \\N ]; a -> b {$x$} &amp;'
ODD_COLUMN = '<b>"x" \\G ] -> &'

FILES = {
    "macros/cents.sql": "{% macro cents(c) %}{{ c }} * 100{% endmacro %}",
    "selectors.yml": "selectors: [{name: marts, definition: 'tag:board+'}]",
    "seeds/regions.csv": "region_id,region\n1,north\n2,south\n",
    "models/sources.yml": """
        sources:
          - name: raw
            schema: RAW
            config: {meta: {owner: Platform}}
            tables:
              - name: orders
                config: {loaded_at_field: placed_at}
                columns: [{name: id}, {name: region_id}, {name: amount}, {name: placed_at}]
              - name: mystery
    """.replace("RAW", RAW),
    "models/staging/stg_orders.sql": """
        with source as (select * from {{ source('raw', 'orders') }})
        select id, region_id, {{ cents('amount') }} as cents, placed_at, status from source
    """,
    "models/staging/stg_mystery.sql": "select * from {{ source('raw', 'mystery') }}",
    "models/intermediate/int_paid.sql": """
        {{ config(materialized='ephemeral', docs={'show': false}) }}
        select * except (status) from {{ ref('stg_orders') }} where status = 'paid'
    """,
    "models/intermediate/totals.sql": """
        {{ config(materialized='table', engine='SummingMergeTree()', order_by='region') }}
        select '' as region, toInt64(0) as amount where 0
    """,
    "models/intermediate/totals_view.sql": """
        {{ config(materialized='materialized_view') }}
        {{ materialization_target_table(ref('totals')) }}
        select region, sum(amount) as amount from {{ source('raw', 'orders') }} as o
        join {{ ref('regions') }} as r using (region_id) group by region
    """,
    "models/marts/revenue.sql": """
        {{ config(materialized='incremental', order_by='id', unique_key='id') }}
        select id, cents / 100 as revenue from {{ ref('int_paid') }}
        {% if is_incremental() %}
        where placed_at > now() - (select count() from {{ this }})
        {% endif %}
    """,
    "models/marts/by_region.sql": "select region, amount from {{ ref('totals') }} final",
    "models/marts/odd.sql": r'select revenue as `<b>"x" \\G ] -> &` from {{ ref("revenue") }}',
    "snapshots/history.sql": """
        {% snapshot history %}
        {{ config(strategy='timestamp', unique_key=['id'], updated_at='placed_at') }}
        select id, placed_at from {{ ref('stg_orders') }}
        {% endsnapshot %}
    """,
    "tests/no_refunds.sql": "select * from {{ ref('revenue') }} where revenue < 0",
    "models/marts/marts.yml": f"""
        groups:
          - {{name: finance, owner: {{name: Finance, email: finance@example.com}}}}
        models:
          - name: revenue
            description: Paid orders, in dollars. Staging has `<pennies>`.
            config: {{access: public, group: finance, tags: [board]}}
            columns:
              - {{name: id, description: The order., data_tests: [unique]}}
          - name: odd
            description: &hostile |
              {HOSTILE}
            config: {{meta: {{owner: *hostile}}}}
        exposures:
          - name: board_report
            type: dashboard
            owner: {{name: Reporting}}
            depends_on: ["ref('revenue')"]
    """,
}


def build_shop(wb):
    """One order is a refund, so the test `no_refunds` fails."""
    wb.warehouse.run_command(f"create database {RAW}")
    wb.warehouse.run_command(
        f"create table {RAW}.orders order by id as select number as id, toInt32(1) as region_id, "
        "toInt64(number * 7) - 1 as amount, "
        "toDateTime('2024-03-01 09:00:00') + number as placed_at, 'paid' as status from numbers(3)"
    )
    for command in ("seed", "run --exclude stg_mystery", "snapshot", "test --no-raise"):
        wb.dbt(command)


def make_layered_project(count, per_directory, get_directory=lambda n: f"models/f{n}"):
    """A lineage graph in which each folder feeds the next."""
    facts = {"kind": "model", "layer": "marts", "materialization": "view", "engine": ""}
    graph = nx.DiGraph()
    for n in range(count):
        directory = get_directory(n // per_directory)
        graph.add_node(f"m{n}", name=f"m{n}", folder=directory, status=None, tests=0, **facts)
        if n >= per_directory:
            graph.add_edge(f"m{n - per_directory}", f"m{n}", streaming=False)
    return graph
