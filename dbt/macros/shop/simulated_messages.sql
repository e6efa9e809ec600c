{# What the simulated shop sends. Each value follows from a row number, so it never changes. #}

{% macro simulated_time(hours) -%}
    addHours(toDateTime('2025-01-06 00:00:00', 'UTC'), {{ hours }})
{%- endmacro %}


{# A whole number below `sides`, the same for each row number and `name`. #}
{% macro dice(name, sides) -%}
    (cityHash64(number, '{{ name }}') % ({{ sides }}))
{%- endmacro %}


{% macro one_of(name, choices) -%}
    {{ choices }}[1 + {{ dice(name, choices | length) }}]
{%- endmacro %}


{# 168 users a week. One in eight later moves up a segment. #}
{% macro simulated_users(weeks) %}
    select
        'SIM-U' || toString(number) as user_id,
        {{ one_of('country', ['US', 'US', 'us', 'GB', ' GB', 'DE', 'de', 'FR', 'IN', 'BR', 'JP', 'NA', '']) }} as country,
        if(version = 1, 'enterprise', {{ one_of('segment', ['consumer', 'consumer', 'Consumer', 'business']) }}) as segment,
        {{ simulated_time('number') }} as created_at,
        addDays(created_at, 6 * version) as updated_at
    from numbers({{ 168 * weeks }})
    array join if({{ dice('upgrade', 8) }} = 0, [0, 1], [0]) as version
{% endmacro %}


{# 1,008 orders a week. Each is placed, and most are later fulfilled or cancelled. #}
{% macro simulated_orders(weeks) %}
    select
        if({{ dice('no id', 200) }} = 0, '', 'SIM-O' || toString(number)) as order_id,
        multiIf(
            {{ dice('guest', 25) }} = 0, '',
            {{ dice('stranger', 50) }} = 0, 'SIM-X' || toString(number),
            'SIM-U' || toString({{ dice('buyer', 'intDiv(number, 6) + 1') }})
        ) as user_id,
        multiIf(
            version = 0, 'placed',
            {{ dice('cancelled', 10) }} = 0, {{ one_of('spelling', ['cancelled', 'canceled']) }},
            {{ one_of('spelling', ['fulfilled', 'fulfilled', 'FULFILLED', 'fulfilled ']) }}
        ) as status,
        if({{ dice('no amount', 100) }} = 0, 'n/a', toString({{ simulated_cents() }} / 100)) as amount,
        {{ simulated_time('intDiv(number, 6)') }} as created_at,
        addHours(created_at, version * (1 + {{ dice('wait', 48) }})) as updated_at
    from numbers({{ 1008 * weeks }})
    array join if({{ dice('stuck', 12) }} = 0, [0], [0, 1]) as version
{% endmacro %}


{# One order in six is paid in two parts. Some attempts fail, and cancelled orders are refunded. #}
{% macro simulated_payments(weeks) %}
    with
        {{ simulated_cents() }} as cents,
        if({{ dice('split', 6) }} = 0, intDiv(cents, 3), 0) as voucher_cents
    select
        'SIM-P' || toString(number) || '-' || part as payment_id,
        'SIM-O' || toString(number) as order_id,
        if(part = 'voucher', part, {{ one_of('method', ['card', 'card', 'Card', 'transfer']) }}) as method,
        multiIf(part = 'attempt', 'failed', version = 1, 'refunded', 'succeeded') as status,
        toString(if(part = 'voucher', voucher_cents, cents - voucher_cents) / 100) as amount,
        {{ simulated_time('intDiv(number, 6)') }} as created_at,
        addDays(created_at, 3 * version) as updated_at
    from numbers({{ 1008 * weeks }})
    array join ['attempt', 'voucher', 'rest'] as part
    array join if({{ dice('cancelled', 10) }} = 0 and part != 'attempt', [0, 1], [0]) as version
    where multiIf(part = 'attempt', {{ dice('failed', 12) }} = 0, part = 'voucher', voucher_cents > 0, true)
{% endmacro %}


{% macro simulated_cents() -%}
    (500 + {{ dice('cents', 20000) }})
{%- endmacro %}
