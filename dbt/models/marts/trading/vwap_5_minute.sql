{{ config(materialized='view') }}

with minutes as (
    select * from {{ ref('int_trades_per_minute') }}
),

windows as (
    select
        product_id,
        toStartOfFiveMinutes(minute_start) as window_start,
        sum(total_volume) as volume,
        sum(total_volume_price) as notional,
        sum(num_trades) as trades,
        argMinMerge(open) as first_price,
        max(high) as highest_price,
        min(low) as lowest_price,
        argMaxMerge(close) as last_price
    from minutes
    group by product_id, window_start
),

-- Exact up to here. Floats from here, so that pandas and charts can work on them.
priced as (
    select
        product_id,
        window_start,
        {{ to_float('notional / nullIf(volume, 0)') }} as vwap,
        {{ to_float('volume') }} as total_volume,
        {{ to_float('notional') }} as total_volume_price,
        trades as num_trades,
        {{ to_float('first_price') }} as open,
        {{ to_float('highest_price') }} as high,
        {{ to_float('lowest_price') }} as low,
        {{ to_float('last_price') }} as close
    from windows
)

select * from priced
