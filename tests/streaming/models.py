"""raw.sales -> stg -> totals, in each of the ways that a project can write it."""

from tests.support import db

RAW = db("raw")
SALES = "{{ source('raw', 'sales') }}"
VIEW = "materialized_view"
STG_SQL = f"select id, shop, amount, at from {SALES}"
STG = "{{ config(materialized='materialized_view', order_by='id') }} " + STG_SQL
TOTALS = """
    {{ config(materialized='materialized_view', engine='SummingMergeTree()', order_by='shop') }}
    select shop, sum(amount) as total from {{ ref('stg') }} group by shop
"""
STANDARD = {"models/stg.sql": STG, "models/totals.sql": TOTALS}


def external(table_config="", view_config=""):
    """`stg` is a table, which the view model `stg_feed` fills."""
    return {
        "models/stg.sql": f"{{{{ config(materialized='table', order_by='id', {table_config}) }}}} "
        f"{STG_SQL} where 0",
        "models/stg_feed.sql": f"{{{{ config(materialized={VIEW!r}, {view_config}) }}}}\n"
        f"{{{{ materialization_target_table(ref('stg')) }}}}\n{STG_SQL}",
        "models/totals.sql": TOTALS,
    }


OWN_MATERIALIZATION = {
    "macros/live.sql": """
        {% materialization live, adapter='clickhouse' %}
          {% call statement('drop') %} drop table if exists {{ this }} {% endcall %}
          {% call statement('main') %}
            create materialized view {{ this }} engine SummingMergeTree order by shop
            populate as {{ sql }}
          {% endcall %}
          {{ return({'relations': [this.incorporate(type='table')]}) }}
        {% endmaterialization %}
    """,
    "models/stg.sql": STG,
    "models/totals.sql": "{{ config(materialized='live') }} "
    "select shop, sum(amount) as total from {{ ref('stg') }} group by shop",
}
