{{ config(
    materialized='incremental',
    incremental_strategy='delete+insert',
    unique_key='payment_id',
    engine=merge_tree(),
    order_by='payment_id',
    pre_hook="{{ create_shop_table('payments') }}"
) }}

with messages as (
    select * from {{ source('raw', 'kafka_payments') }}
),

cleaned as (
    select
        trim(payment_id) as payment_id,
        trim(order_id) as order_id,
        lower(trim(method)) as method,
        lower(trim(status)) as status,
        toDecimal64OrNull(trim(amount), 2) as amount,
        created_at as paid_at,
        updated_at,
        loaded_at
    from messages
),

latest as (
    select * from cleaned
    where payment_id != '' and {{ touched_since_last_run('payment_id', 'messages') }}
    order by updated_at desc, loaded_at desc, status, amount, order_id, method, paid_at
    limit 1 by payment_id
)

select * from latest
