{# `events` for every `n` users, and NULL where there are no users. #}
{% macro rate_per_users(events, users, n=1000) -%}
    {{ n }} * ({{ events }}) / nullIf({{ users }}, 0)
{%- endmacro %}
