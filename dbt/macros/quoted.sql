{# A var as an SQL string, whatever it holds. #}
{% macro quoted(text) -%}
    '{{ text | replace('\\', '\\\\') | replace("'", "\\'") }}'
{%- endmacro %}
