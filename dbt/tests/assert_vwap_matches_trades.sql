-- Recomputes the mart straight from the trades. Returns each row that only one side has.

with trades as (
    select * from {{ ref('stg_coinbase__trades') }}
),

mart as (
    select * from {{ ref('vwap_5_minute') }}
),

recomputed as (
    select
        product_id,
        toStartOfFiveMinutes(trade_time) as window_start,
        {{ to_float('sum(price * size) / nullIf(sum(size), 0)') }} as vwap,
        {{ to_float('sum(size)') }} as total_volume,
        {{ to_float('sum(price * size)') }} as total_volume_price,
        count() as num_trades,
        {{ to_float('argMin(price, trade_id)') }} as open,
        {{ to_float('max(price)') }} as high,
        {{ to_float('min(price)') }} as low,
        {{ to_float('argMax(price, trade_id)') }} as close
    from trades
    group by product_id, window_start
),

{% set columns = 'product_id, window_start, vwap, total_volume, total_volume_price, num_trades, open, high, low, close' -%}

both_sides as (
    select 'mart' as side, {{ columns }} from mart
    union all
    select 'trades' as side, {{ columns }} from recomputed
)

select any(side) as only_in, {{ columns }}
from both_sides
group by {{ columns }}
having countIf(side = 'mart') != countIf(side = 'trades')
