{{ config(materialized='built_elsewhere') }}

-- Never run. It records what the table is made from, and the shape that it has.
select
    order_date as forecast_date,
    region,
    net_revenue as expected_revenue
from {{ ref('mart_revenue') }}
