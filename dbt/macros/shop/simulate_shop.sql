{#
    Appends a week of simulated messages to the shop's raw tables. Batch 1 is the week of
    6 January 2025, and a batch always holds the same messages:

        dbt run-operation simulate_shop --args '{batch: 1}'
#}
{% macro simulate_shop(batch=1, into='embedded') %}
    {% if target.name != into %}
        {{ exceptions.raise_compiler_error(
            'simulate_shop writes made-up rows, and the target is ' ~ target.name ~ '. To write '
            ~ "them there, say so: --args '{batch: " ~ batch ~ ', into: ' ~ target.name ~ "}'"
        ) }}
    {% endif %}
    {% if batch is not integer or not 1 <= batch <= 1000 %}
        {{ exceptions.raise_compiler_error('batch is a whole number from 1 to 1000, not ' ~ batch) }}
    {% endif %}

    {% for topic, messages in [
        ('users', simulated_users(batch)),
        ('orders', simulated_orders(batch)),
        ('payments', simulated_payments(batch)),
    ] %}
        {% do create_shop_table(topic) %}
        {% call statement('simulate_' ~ topic) %}
            insert into {{ source('raw', 'kafka_' ~ topic) }}
            with
                dateDiff('week', {{ simulated_time('0') }}, updated_at) + 1 as due,
                -- One message in 20 is a week late, and so is half of a week's last hour.
                if(toDayOfWeek(updated_at) = 7 and toHour(updated_at) = 23, 2, 20) as late_one_in,
                due + (luck % late_one_in = 0) as arrives
            select * except luck, now()
            from (select *, cityHash64(*) as luck from ({{ messages }}))
            -- Some come twice at once, and some again a week later.
            array join multiIf(luck % 31 = 0, [0, 0], luck % 37 = 0, [0, 1], [0]) as delay
            where arrives + delay = {{ batch }}
        {% endcall %}
    {% endfor %}
    {{ log('Loaded batch ' ~ batch ~ ' of the simulated shop.', info=true) }}
{% endmacro %}
