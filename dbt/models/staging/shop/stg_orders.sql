{{ config(
    materialized='incremental',
    incremental_strategy='delete+insert',
    unique_key='order_id',
    engine=merge_tree(),
    order_by='order_id',
    pre_hook="{{ create_shop_table('orders') }}"
) }}

with messages as (
    select * from {{ source('raw', 'kafka_orders') }}
),

cleaned as (
    select
        trim(order_id) as order_id,
        nullIf(trim(user_id), '') as user_id,
        replaceOne(lower(trim(status)), 'canceled', 'cancelled') as status,
        toDecimal64OrNull(trim(amount), 2) as amount,
        created_at as ordered_at,
        updated_at,
        loaded_at
    from messages
),

latest as (
    select * from cleaned
    where order_id != '' and {{ touched_since_last_run('order_id', 'messages') }}
    order by updated_at desc, loaded_at desc, status, amount, user_id, ordered_at
    limit 1 by order_id
)

select * from latest
