{# Fails if the model's table holds the days of another zone, which a build would replace. #}
{% macro require_time_zone() %}
    {% set is_replacing = flags.FULL_REFRESH and var('time_zone', none) %}
    {% if execute and not is_replacing and load_relation(this) %}
        {% set time_zone = var('time_zone', 'UTC') %}
        {% set other_zones = run_query(
            'select time_zone from ' ~ this ~ ' where time_zone != ' ~ quoted(time_zone) ~ ' limit 1'
        ) %}
        {% if other_zones.rows %}
            {% do exceptions.raise_compiler_error(
                this.identifier ~ ' holds days in ' ~ other_zones[0][0] ~ ', not ' ~ time_zone
                ~ '. To update it, pass that time_zone. To keep both zones, add the var'
                ~ ' table_per_zone: true. To replace it, pass time_zone and --full-refresh.'
            ) %}
        {% endif %}
    {% endif %}
{% endmacro %}
