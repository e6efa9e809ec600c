{# By way of text, because toFloat64 of a wide decimal can miss the last digit. #}
{% macro to_float(decimal) -%}
    toFloat64(toString({{ decimal }}))
{%- endmacro %}
