{{ config(
    materialized='materialized_view',
    engine=merge_tree('Aggregating'),
    order_by=['product_id', 'minute_start'],
    settings=dict(deduplication_window(), index_granularity=1024)
) }}

with trades as (
    select * from {{ ref('stg_coinbase__trades') }}
),

-- The view sees one insert at a time, so each column is a part that can be combined later.
-- A ratio such as VWAP cannot be, and is left to the mart.
minutes as (
    select
        product_id,
        toStartOfMinute(trade_time) as minute_start,
        sumSimpleState(size) as total_volume,
        sumSimpleState(price * size) as total_volume_price,
        sumSimpleState(price * price * size) as total_volume_price_squared,
        sumSimpleState(toUInt64(1)) as num_trades,
        minSimpleState(trade_id) as first_trade_id,
        maxSimpleState(trade_id) as last_trade_id,
        argMinState(price, trade_id) as open,
        maxSimpleState(price) as high,
        minSimpleState(price) as low,
        argMaxState(price, trade_id) as close
    from trades
    group by product_id, minute_start
)

select * from minutes
