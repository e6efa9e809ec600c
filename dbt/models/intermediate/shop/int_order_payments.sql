{{ config(materialized='ephemeral') }}

with payments as (
    select * from {{ ref('stg_payments') }}
),

-- One row an order, so that joining it cannot count an order twice.
per_order as (
    select
        order_id,
        count() as payments,
        sumIf(amount, status = 'succeeded') as revenue,
        sumIf(amount, status = 'refunded') as refunded
    from payments
    where status != 'failed'
    group by order_id
)

select * from per_order
