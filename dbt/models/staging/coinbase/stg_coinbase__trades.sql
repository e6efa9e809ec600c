{{ config(
    materialized='materialized_view',
    engine=merge_tree(),
    order_by=['product_id', 'trade_time', 'trade_id'],
    partition_by='toYYYYMM(trade_time)',
    settings=deduplication_window()
) }}

with ticker as (
    select * from {{ source('coinbase', 'coinbase_ticker') }}
),

renamed as (
    select
        product_id,
        trade_id,
        time as trade_time,
        price,
        last_size as size,
        side
    from ticker
)

select * from renamed
