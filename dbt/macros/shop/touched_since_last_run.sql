{#
    True for the rows whose `key` got a message since the last run, and for all rows in a full
    refresh.

    Each message is compared with its key's stored row, because one high-water mark would miss a
    late message or a slow insert. Recent arrivals are read again, since they may tie with that row.
    The key's older messages are taken too, so that a late one cannot overwrite a newer version.
#}
{% macro touched_since_last_run(key, messages) -%}
    {%- if is_incremental() -%}
        {{ key }} in (
            select trim(message.{{ key }})
            from {{ messages }} as message
            left join {{ this }} as stored on trim(message.{{ key }}) = stored.{{ key }}
            where ifNull(stored.{{ key }}, '') = ''
                or (message.updated_at, message.loaded_at) > (stored.updated_at, stored.loaded_at)
                or addMinutes(message.loaded_at, {{ var('lookback_minutes', 5) | int }})
                    >= (select max(loaded_at) from {{ this }})
        )
    {%- else -%}
        true
    {%- endif -%}
{%- endmacro %}
