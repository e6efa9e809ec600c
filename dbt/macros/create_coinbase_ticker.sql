{# Creates the raw table if it is missing. Runs before each build, and before a feed's first write. #}
{% macro create_coinbase_ticker() %}
    {% if not execute or flags.WHICH in ['compile', 'generate', 'list', 'show'] %}
        {{ return('') }}
    {% endif %}

    {% set ticker = api.Relation.create(
        schema=var('prefix', '') ~ 'coinbase',
        identifier='coinbase_ticker',
        can_on_cluster=true
    ) %}
    {% if run_query('exists table ' ~ ticker)[0][0] %}
        {{ return('') }}
    {% endif %}

    {% do create_schema(ticker) %}

    {# Narrower decimals overflow in price * size, and ClickHouse does not always say so. #}
    {% call statement('create_coinbase_ticker') %}
        create table if not exists {{ ticker }} {{ on_cluster_clause(ticker) }} (
            product_id LowCardinality(String),
            trade_id UInt64,
            sequence Nullable(UInt64),
            time DateTime64(6, 'UTC'),
            price Decimal(76, 18),
            last_size Decimal(76, 18),
            side LowCardinality(String),
            best_bid Nullable(Decimal(76, 18)),
            best_bid_size Nullable(Decimal(76, 18)),
            best_ask Nullable(Decimal(76, 18)),
            best_ask_size Nullable(Decimal(76, 18)),
            open_24h Nullable(Decimal(76, 18)),
            high_24h Nullable(Decimal(76, 18)),
            low_24h Nullable(Decimal(76, 18)),
            volume_24h Nullable(Decimal(76, 18)),
            volume_30d Nullable(Decimal(76, 18)),
            index time_range time type minmax granularity 1
        )
        engine = {{ merge_tree() }}
        partition by toYYYYMM(time)
        order by (product_id, trade_id)
        settings
        {%- for name, value in deduplication_window().items() %}
            {{ name }} = {{ value }}{{ ',' if not loop.last }}
        {%- endfor %}
    {% endcall %}
    {{ return('') }}
{% endmacro %}
