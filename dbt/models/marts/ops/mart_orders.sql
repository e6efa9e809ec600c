{{ config(materialized='table', engine=merge_tree(), order_by='order_date') }}

-- A plain MergeTree never folds rows. A summing table would add up averages and distinct counts,
-- and would merge the countries that its sorting key left out.

with orders as (
    select * from {{ ref('int_order_enriched') }}
),

daily as (
    select
        order_date,
        country_code,
        segment,
        count() as order_count,
        countIf(status = 'fulfilled') as fulfilled_orders,
        sum(revenue) as dollars,
        uniqExact(user_id) as unique_buyers
    from orders
    group by order_date, country_code, segment
),

measured as (
    select
        order_date,
        country_code,
        segment,
        order_count as orders,
        fulfilled_orders,
        {{ to_float('dollars') }} as revenue,
        revenue / order_count as average_order_value,
        unique_buyers
    from daily
)

select * from measured
