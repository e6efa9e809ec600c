{# Fails for each combination of `columns` that is on more than one row. #}
{% test unique_key(model, columns) %}

select {{ columns | join(', ') }}, count() as copies
from {{ model }}
group by {{ columns | join(', ') }}
having copies > 1

{% endtest %}
