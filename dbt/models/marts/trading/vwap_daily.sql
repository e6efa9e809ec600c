{#
    Each market gets a table of its own, such as vwap_daily_eth_usd:

        dbt build -s vwap_daily --vars '{market: ETH-USD, time_zone: America/New_York}'

    A table holds one zone. With `table_per_zone: true`, the zone is part of its name too.
#}
{% set market = var('market', 'BTC-USD') | upper %}
{% set time_zone = var('time_zone', 'UTC') %}
{% set suffix = market ~ ('_' ~ time_zone if var('table_per_zone', false) else '') %}

{{ config(
    materialized='table',
    alias='vwap_daily_' ~ modules.re.sub('[^a-z0-9]', '_', suffix | replace('+', '_plus_') | lower),
    engine=merge_tree(),
    order_by='day',
    pre_hook='{{ require_time_zone() }}'
) }}

with minutes as (
    select * from {{ ref('int_trades_per_minute') }}
),

days as (
    select
        product_id,
        toDate(minute_start, {{ quoted(time_zone) }}) as day,
        {{ quoted(time_zone) }} as time_zone,
        {{ to_float('sum(m.total_volume_price) / nullIf(sum(m.total_volume), 0)') }} as vwap,
        {{ to_float('sum(m.total_volume)') }} as total_volume,
        {{ to_float('sum(m.total_volume_price)') }} as total_volume_price,
        sum(m.num_trades) as num_trades,
        {{ to_float('argMinMerge(m.open)') }} as open,
        {{ to_float('max(m.high)') }} as high,
        {{ to_float('min(m.low)') }} as low,
        {{ to_float('argMaxMerge(m.close)') }} as close
    from minutes as m
    where product_id = {{ quoted(market) }}
    group by product_id, day
)

select * from days
