{# A model's `schema` is its database's whole name, where dbt would put the target's in front. #}
{% macro generate_schema_name(custom_schema_name, node) -%}
    {%- if custom_schema_name is none -%}
        {{ target.schema }}
    {%- else -%}
        {{ var('prefix', '') }}{{ custom_schema_name | trim }}
    {%- endif -%}
{%- endmacro %}
