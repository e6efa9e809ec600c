{#
  The changes since the last snapshot. The stock query finds new and deleted keys by testing an
  outer join for NULL, which ClickHouse does not produce by default. It also ignores
  `dbt_valid_to_current` and `hard_deletes: new_record`, and drops a column named `ts`.
#}
{% macro clickhouse__snapshot_staging_table(strategy, source_sql, target_relation) %}
  {% set columns = config.get('snapshot_table_column_names') or get_snapshot_table_column_names() %}
  {% set sentinel = config.get('dbt_valid_to_current') %}
  {% set records_deletes = strategy.hard_deletes == 'new_record' %}
  {% set source_columns = adapter.get_column_schema_from_query(
    source_sql, query_settings=config.get('query_settings')) %}
  {% set stored_names = adapter.get_columns_in_relation(target_relation)
    | map(attribute='name') | list %}
  {% set keys = unique_key_fields(strategy.unique_key) %}
  {% set same_key = unique_key_join_on(strategy.unique_key, 'snapshotted_data', 'source_data') %}
  {% set is_changed %}
    (ifNull({{ strategy.row_changed }}, false)
    {% if records_deletes %} or snapshotted_data.{{ columns.dbt_is_deleted }} = 'True' {% endif %})
  {% endset %}
  {# Each now() in a query is evaluated separately. A version must end when the next begins. #}
  {% set now = 'toDateTime(' ~ run_query('select toUnixTimestamp(now())')[0][0] ~ ')' %}
  {% set deleted_at = snapshot_get_time() | trim | replace('now()', now) %}
  {% set source_values %}
    {% for column in source_columns %}
      source_data.{{ adapter.quote(column.name) }} as {{ adapter.quote(column.name) }},
    {% endfor %}
  {% endset %}
  {% set stored_values %}
    {% for column in source_columns %}
      {{ 'snapshotted_data' if column.name in stored_names else 'source_data' -}}
      .{{ adapter.quote(column.name) }},
    {% endfor %}
  {% endset %}

  with snapshot_query as (
    {{ source_sql }}
  ),

  source_data as (
    select *, {{ keys }},
      {{ strategy.updated_at | replace('now()', now) }} as dbt_version_time,
      {{ strategy.scd_id | replace('now()', now) }} as dbt_version_id
    from snapshot_query
  ),

  snapshotted_data as (
    select *, {{ keys }}
    from {{ target_relation }}
    where {{ columns.dbt_valid_to }} is null
      {% if sentinel %} or {{ columns.dbt_valid_to }} = {{ sentinel }} {% endif %}
  ),

  unchanged_data as (
    select
      {% for key in (strategy.unique_key if strategy.unique_key | is_list else [none]) %}
        {% set name = 'dbt_unique_key' ~ ('_' ~ loop.index if key else '') %}
        source_data.{{ name }} as {{ name }} {{ ',' if not loop.last }}
      {% endfor %}
    from source_data
    join snapshotted_data on {{ same_key }}
    where not {{ is_changed }}
  )

  select
    'insert' as dbt_change_type,
    {{ source_values }}
    source_data.dbt_version_time as {{ columns.dbt_updated_at }},
    source_data.dbt_version_time as {{ columns.dbt_valid_from }},
    {{ get_dbt_valid_to_current({'updated_at': 'source_data.dbt_version_time'}, columns) }},
    source_data.dbt_version_id as {{ columns.dbt_scd_id }}
    {% if records_deletes %}, 'False' as {{ columns.dbt_is_deleted }} {% endif %}
  from source_data
  left anti join unchanged_data
    on {{ unique_key_join_on(strategy.unique_key, 'unchanged_data', 'source_data') }}

  union all
  select
    'update',
    {{ source_values }}
    source_data.dbt_version_time,
    source_data.dbt_version_time,
    source_data.dbt_version_time,
    snapshotted_data.{{ columns.dbt_scd_id }}
    {% if records_deletes %}, 'False' {% endif %}
  from source_data
  join snapshotted_data on {{ same_key }}
  where {{ is_changed }}

  {% if strategy.invalidate_hard_deletes or records_deletes %}
    {% for change_type in ['delete', 'insert'] if change_type == 'delete' or records_deletes %}
      union all
      select
        '{{ change_type }}',
        {{ stored_values }}
        {{ deleted_at }},
        {{ deleted_at }},
        {% set scd_id = 'snapshotted_data.' ~ columns.dbt_scd_id %}
        {% if change_type == 'delete' %}
          {{ deleted_at }}, {{ scd_id }}
        {% else %}
          snapshotted_data.{{ columns.dbt_valid_to }},
          {{ snapshot_hash_arguments([scd_id, deleted_at]) }}
        {% endif %}
        {% if records_deletes %}, 'True' {% endif %}
      from snapshotted_data
      left anti join source_data on {{ same_key }}
      {% if records_deletes %}
        where snapshotted_data.{{ columns.dbt_is_deleted }} != 'True'
      {% endif %}
    {% endfor %}
  {% endif %}
{% endmacro %}

{#
  Copies the snapshot with those changes applied, and swaps the copy in. The stock macro loses the
  history of a column that the query no longer has, and of a version whose `dbt_scd_id` recurs.
#}
{% macro clickhouse__snapshot_merge_sql(target, source, insert_cols) %}
  {% set columns = config.get('snapshot_table_column_names') or get_snapshot_table_column_names() %}
  {% set valid_to, scd_id = columns.dbt_valid_to, columns.dbt_scd_id %}
  {% set sentinel = config.get('dbt_valid_to_current') %}
  {% set is_current = 'ifNull(' ~ valid_to ~ ' = ' ~ sentinel ~ ', true)' if sentinel
    else valid_to ~ ' is null' %}
  {% set closed_versions %}
    select {{ scd_id }} as dbt_closed_id, min({{ valid_to }}) as dbt_closed_at
    from {{ source }}
    where dbt_change_type in ('update', 'delete')
    group by dbt_closed_id
  {% endset %}
  {% set upsert = target.derivative('__snapshot_upsert') %}
  {% set new_versions = 'select * from ' ~ source ~ " where dbt_change_type = 'insert'" %}

  {% do adapter.refuse_overflow(target, new_versions, none, keeps_nulls=true) %}
  {% call statement('drop_stale_upsert_relation') %}
    drop table if exists {{ upsert }} {{ on_cluster_clause(upsert, true) }}
  {% endcall %}
  {% call statement('create_upsert_relation') %}
    create table {{ upsert }} {{ on_cluster_clause(upsert) }} as {{ target }}
  {% endcall %}
  {# A column that has become Nullable would store its NULLs as 0, and change at every run. #}
  {% set required_types = {} %}
  {% for column in adapter.get_columns_in_relation(target) if not column.is_nullable %}
    {% do required_types.update({column.name: column.dtype}) %}
  {% endfor %}
  {% for column in adapter.get_columns_in_relation(source)
    if column.is_nullable and column.name in required_types %}
    {% set name = adapter.quote(column.name) %}
    {% if run_query(new_versions ~ ' and ' ~ name ~ ' is null limit 1').rows %}
      {% do alter_column_type(upsert, column.name, 'Nullable(' ~ required_types[column.name] ~ ')') %}
    {% endif %}
  {% endfor %}
  {% call statement('insert_unchanged_data') %}
    insert into {{ upsert }}
    select * from {{ target }}
    where not ({{ is_current }} and {{ scd_id }} in (select dbt_closed_id from ({{ closed_versions }})))
  {% endcall %}
  {% call statement('insert_updated_and_deleted') %}
    insert into {{ upsert }} (* except ({{ valid_to }}), {{ valid_to }})
    select current_data.* except ({{ valid_to }}), closed_data.dbt_closed_at
    from (select * from {{ target }} where {{ is_current }}) as current_data
    join ({{ closed_versions }}) as closed_data
      on current_data.{{ scd_id }} = closed_data.dbt_closed_id
  {% endcall %}
  {% call statement('insert_new') %}
    insert into {{ upsert }} ({{ insert_cols | join(', ') }})
    select {{ insert_cols | join(', ') }} from {{ source }} where dbt_change_type = 'insert'
  {% endcall %}

  {% if target.can_exchange %}
    {% do exchange_tables_atomic(upsert, target) %}
  {% else %}
    {% set backup = target.derivative('__dbt_backup') %}
    {% do rename_relation(target, backup) %}
    {% do rename_relation(upsert, target) %}
    {% set upsert = backup %}
  {% endif %}
  {% call statement('drop_replaced_relation') %}
    drop table if exists {{ upsert }} {{ on_cluster_clause(upsert) }}
  {% endcall %}
  {{ return('select 1') }}
{% endmacro %}

{# A Date past 2106 wraps in a DateTime column, and no row would be recognized as current. #}
{% macro build_snapshot_table(strategy, sql) %}
  {% set sentinel = config.get('dbt_valid_to_current') %}
  {% if sentinel %}
    {% set query %}
      select toYear(coalesce(any(nullIf(dbt_version_time, dbt_version_time)), {{ sentinel }}))
        = toYear({{ sentinel }})
      from (select {{ strategy.updated_at }} as dbt_version_time from (
        {{ sql }}
      ) limit 0)
      settings empty_result_for_aggregation_by_empty_set = 0
    {% endset %}
    {% if not run_query(query)[0][0] %}
      {% do exceptions.raise_compiler_error(
        "dbt_valid_to_current is out of range for the type of dbt_valid_to: " ~ sentinel
        ~ ". Use toDateTime('2100-01-01').") %}
    {% endif %}
  {% endif %}
  {{ return(stock_build_snapshot_table(strategy, sql)) }}
{% endmacro %}
