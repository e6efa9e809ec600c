{# Creates raw.kafka_orders, raw.kafka_payments or raw.kafka_users if it is missing. #}
{% macro create_shop_table(topic) %}
    {% set fields = {
        'orders': ['order_id', 'user_id', 'status', 'amount'],
        'payments': ['payment_id', 'order_id', 'method', 'status', 'amount'],
        'users': ['user_id', 'country', 'segment'],
    } %}
    {% set table = api.Relation.create(
        schema=var('prefix', '') ~ 'raw',
        identifier='kafka_' ~ topic,
        can_on_cluster=true
    ) %}
    {% if not execute or run_query('exists table ' ~ table)[0][0] %}
        {{ return('') }}
    {% endif %}

    {% do create_schema(table) %}
    {% call statement('create_shop_table') %}
        create table if not exists {{ table }} {{ on_cluster_clause(table) }} (
            {%- for field in fields[topic] %}
            {{ field }} String,
            {%- endfor %}
            created_at DateTime('UTC'),
            updated_at DateTime('UTC'),
            loaded_at DateTime('UTC') default now()
        )
        engine = {{ merge_tree() }}
        order by loaded_at
    {% endcall %}
    {{ return('') }}
{% endmacro %}
