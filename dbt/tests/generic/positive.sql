{# Fails for each row whose value is zero or less. #}
{% test positive(model, column_name) %}

select * from {{ model }}
where {{ column_name }} <= 0

{% endtest %}
