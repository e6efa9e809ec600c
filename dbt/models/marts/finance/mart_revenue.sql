{{ config(materialized='table', engine=merge_tree(), order_by='order_date') }}

with orders as (
    select * from {{ ref('int_order_enriched') }}
),

daily as (
    select
        order_date,
        region,
        countIf(payments > 0) as paid_orders,
        {{ to_float('sum(revenue + refunded)') }} as gross_revenue,
        {{ to_float('sum(refunded)') }} as refunds,
        {{ to_float('sum(revenue)') }} as net_revenue
    from orders
    group by order_date, region
)

select * from daily
