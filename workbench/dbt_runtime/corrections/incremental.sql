{# An existing table keeps its column types, and ClickHouse wraps or rounds a value that does not fit. #}
{% macro clickhouse__insert_into(target_relation, sql, has_contract, use_columns_from_sql=False) %}
  {% if use_columns_from_sql %}
    {% do adapter.refuse_overflow(target_relation, sql, config.get('query_settings')) %}
  {% endif %}
  {{ stock_clickhouse__insert_into(target_relation, sql, has_contract, use_columns_from_sql) }}
{% endmacro %}

{% macro clickhouse__incremental_delete_insert(existing_relation) %}
  {% do adapter.refuse_overflow(existing_relation, sql, config.get('query_settings')) %}
  {{ stock_clickhouse__incremental_delete_insert(existing_relation, *varargs, **kwargs) }}
{% endmacro %}

{# This strategy copies the stored rows into a table with the query's column types. #}
{% macro clickhouse__incremental_legacy(existing_relation) %}
  {% do adapter.refuse_narrowing(existing_relation, sql, config.get('query_settings')) %}
  {{ stock_clickhouse__incremental_legacy(existing_relation, *varargs, **kwargs) }}
{% endmacro %}
