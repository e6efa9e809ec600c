{{ config(materialized='view') }}

with minutes as (
    select * from {{ ref('int_trades_per_minute') }}
),

bounds as (
    select
        toUInt64(min(minute_start)) as first_second,
        toUInt64(max(minute_start)) as last_second
    from minutes
    having count() > 0
),

spine as (
    select toDateTime(arrayJoin(range(first_second, last_second + 1, 60)), 'UTC') as minute_start
    from bounds
)

select * from spine
