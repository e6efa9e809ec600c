-- Coinbase numbers each product's trades without gaps, so an absent id is a trade that no VWAP
-- includes. `feed backfill` fetches it. A warning, because separate recordings also leave gaps.

{{ config(severity='warn', fail_calc='sum(missing_trades)') }}

select
    product_id,
    toInt64(max(last_trade_id) - min(first_trade_id) + 1 - sum(num_trades)) as missing_trades
from {{ ref('int_trades_per_minute') }}
group by product_id
having missing_trades > 0
