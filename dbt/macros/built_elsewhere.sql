{#
    A materialization that builds nothing. It gives a table that another program writes its place
    in the lineage and the docs, and lets models `ref()` it.
#}
{% materialization built_elsewhere, default %}
    {% do store_raw_result('main', message='built elsewhere', code='NO-OP', rows_affected=0) %}
    {{ return({'relations': []}) }}
{% endmaterialization %}
