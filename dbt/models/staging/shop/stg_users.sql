{{ config(
    materialized='incremental',
    incremental_strategy='delete+insert',
    unique_key='user_id',
    engine=merge_tree(),
    order_by='user_id',
    pre_hook="{{ create_shop_table('users') }}"
) }}

with messages as (
    select * from {{ source('raw', 'kafka_users') }}
),

cleaned as (
    select
        trim(user_id) as user_id,
        nullIf(upper(trim(country)), '') as country_code,
        nullIf(lower(trim(segment)), '') as segment,
        created_at as signed_up_at,
        updated_at,
        loaded_at
    from messages
),

latest as (
    select * from cleaned
    where user_id != '' and {{ touched_since_last_run('user_id', 'messages') }}
    order by updated_at desc, loaded_at desc, country_code, segment, signed_up_at
    limit 1 by user_id
)

select * from latest
