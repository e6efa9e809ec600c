{{ config(materialized='view') }}

with users as (
    select * from {{ ref('stg_users') }}
),

orders as (
    select * from {{ ref('int_order_enriched') }}
),

activity as (
    select toDate(signed_up_at) as activity_date, user_id, 'signup' as action from users
    union all
    select order_date, user_id, 'order' from orders
)

select * from activity
