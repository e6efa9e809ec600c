name: analytics
version: "1.0.0"
profile: analytics
require-dbt-version: ">=1.10.0"

flags:
  send_anonymous_usage_stats: false

clean-targets: [target, dbt_packages]

# `--vars 'prefix: ci_'` puts a prefix on every database, the sources' included.

on-run-start:
  - "{{ create_coinbase_ticker() }}"

models:
  analytics:
    staging:
      +schema: staging
      shop: &shop
        +tags: shop
        +group: ops
        +meta: {owner: Operations analytics team}
    intermediate:
      +schema: intermediate
      shop: *shop
    marts:
      +schema: marts
      +access: public
      ops: *shop
      finance:
        +tags: shop
        +group: finance
        +meta: {owner: Finance analytics team}
      product:
        +tags: shop
        +group: product
        +meta: {owner: Product analytics team}
    utilities:
      +schema: utilities

seeds:
  analytics:
    +schema: seeds
    +tags: shop
    # As the macro merge_tree, which this file cannot call.
    +engine: >-
      {{ "ReplicatedMergeTree('/clickhouse/workbench/{uuid}', '{shard}-{replica}')"
      if target.cluster else "MergeTree()" }}

snapshots:
  analytics:
    +schema: snapshots
    +tags: shop
