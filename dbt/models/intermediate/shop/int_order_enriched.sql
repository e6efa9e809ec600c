{{ config(materialized='table', engine=merge_tree(), order_by=['order_date', 'order_id']) }}

-- A whole table each run: a late payment or user changes an order that got no message itself.

with orders as (
    select * from {{ ref('stg_orders') }}
),

order_payments as (
    select * from {{ ref('int_order_payments') }}
),

users as (
    select * from {{ ref('stg_users') }}
),

countries as (
    select * from {{ ref('country_codes') }}
),

enriched as (
    select
        orders.order_id as order_id,
        toDate(orders.ordered_at) as order_date,
        orders.status as status,
        orders.user_id as user_id,
        users.country_code as country_code,
        countries.region as region,
        users.segment as segment,
        orders.amount as amount,
        coalesce(order_payments.payments, 0) as payments,
        coalesce(order_payments.revenue, 0) as revenue,
        coalesce(order_payments.refunded, 0) as refunded
    from orders
    left join order_payments on orders.order_id = order_payments.order_id
    left join users on orders.user_id = users.user_id
    left join countries on users.country_code = countries.country_code
)

select * from enriched
-- Otherwise ClickHouse fills a failed join with '' and 0.
settings join_use_nulls = 1
