-- Returns each day and region whose revenue is below zero.

select * from {{ ref('mart_revenue') }}
where gross_revenue < 0 or net_revenue < 0
