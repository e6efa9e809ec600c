{#
    merge_tree('Aggregating') is AggregatingMergeTree, and its Replicated kind on a cluster.

    The Keeper path has no shard, so that every node holds all the rows. And it has no table name:
    a rebuild swaps two tables' names, and the next would find the path taken.
#}
{% macro merge_tree(kind='', arguments='') %}
    {% if not target.cluster %}
        {{ return(kind ~ 'MergeTree(' ~ arguments ~ ')') }}
    {% endif %}
    {% set keeper = "'/clickhouse/workbench/{uuid}', '{shard}-{replica}'" %}
    {{ return('Replicated' ~ kind ~ 'MergeTree(' ~ [keeper, arguments] | select | join(', ') ~ ')') }}
{% endmacro %}


{#
    Settings that make a table remember its latest inserts, so that a retry is not counted twice.
    Every table that a stream reaches needs them: each one decides for itself.
#}
{% macro deduplication_window() %}
    {{ return({
        'non_replicated_deduplication_window': 1000,
        'replicated_deduplication_window': 1000,
        'replicated_deduplication_window_seconds': 30 * 24 * 3600,
    }) }}
{% endmacro %}
