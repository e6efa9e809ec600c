{% macro create_csv_table(model, agate_table) %}
  {% do adapter.validate_seed(model, agate_table) %}
  {{ return(stock_create_csv_table(model, agate_table)) }}
{% endmacro %}

{# Without --full-refresh dbt keeps the table's types, which an edited file may not fit. #}
{% macro reset_csv_table(model, full_refresh, old_relation, agate_table) %}
  {% do adapter.validate_seed(model, agate_table) %}
  {% set recreate = full_refresh or not adapter.seed_fits_table(model, agate_table, old_relation) %}
  {{ return(stock_reset_csv_table(model, recreate, old_relation, agate_table)) }}
{% endmacro %}
