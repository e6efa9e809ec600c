{{ config(materialized='table', engine=merge_tree(), order_by='activity_date') }}

with activity as (
    select * from {{ ref('int_user_activity') }}
),

daily as (
    select
        activity_date,
        countIf(action = 'signup') as new_users,
        uniqExactIf(user_id, action = 'order') as buyers,
        countIf(action = 'order') as orders
    from activity
    group by activity_date
),

growth as (
    select
        activity_date,
        new_users,
        sum(new_users) over (order by activity_date) as total_users,
        buyers,
        orders,
        {{ rate_per_users('orders', 'total_users', n=1000) }} as orders_per_1000_users
    from daily
)

select * from growth
