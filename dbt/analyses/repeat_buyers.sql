-- What share of each segment's buyers came back? An analysis is compiled, never built.

with orders as (
    select * from {{ ref('int_order_enriched') }}
),

buyers as (
    select segment, user_id, count() as order_count
    from orders
    where segment is not null
    group by segment, user_id
)

select segment, count() as buyer_count, avg(order_count > 1) as repeat_share
from buyers
group by segment
order by segment
