{% snapshot users_history %}

{{ config(
    unique_key='user_id',
    strategy='timestamp',
    updated_at='updated_at',
    engine=merge_tree(),
    order_by='user_id'
) }}

select
    user_id,
    country_code,
    segment,
    -- The same instant, without the zone in its type, as dbt keeps a snapshot's times.
    toDateTime(toUnixTimestamp(updated_at)) as updated_at
from {{ ref('stg_users') }}

{% endsnapshot %}
