analytics:
  target: embedded
  outputs:
    # The workbench finds this warehouse by itself. For stock dbt: eval "$(workbench env)"
    embedded:
      type: clickhouse
      driver: http
      host: 127.0.0.1
      port: "{{ env_var('WORKBENCH_PORT') | as_number }}"
      user: default
      password: "{{ env_var('DBT_ENV_SECRET_WORKBENCH_PASSWORD') }}"
      schema: "{{ var('prefix', '') }}analytics"
      threads: 4
      use_lw_deletes: true

    prod:
      type: clickhouse
      driver: http
      host: "{{ env_var('CLICKHOUSE_HOST') }}"
      # 0 lets the adapter choose: 8443 with TLS, 8123 without.
      port: "{{ env_var('CLICKHOUSE_PORT', '0') | as_number }}"
      user: "{{ env_var('CLICKHOUSE_USER', 'default') }}"
      password: "{{ env_var('DBT_ENV_SECRET_CLICKHOUSE_PASSWORD', '') }}"
      secure: "{{ (env_var('CLICKHOUSE_SECURE', 'true') | lower not in ['false', '0', 'no']) | as_bool }}"
      cluster: "{{ env_var('CLICKHOUSE_CLUSTER', '') }}"
      workbench_database: "{{ env_var('WORKBENCH_DATABASE', 'workbench') }}"
      schema: "{{ var('prefix', '') }}analytics"
      threads: 4
      use_lw_deletes: true
