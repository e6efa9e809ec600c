models:
  - name: minute_spine
    description: >
      One row for each UTC minute from the first trade to the last, traded or not. Left join to it
      with `join_use_nulls = 1`, so that a minute with no trade has a NULL price and not 0.
    config:
      group: trading
      access: public
      meta:
        owner: Trading analytics team
    columns:
      - name: minute_start
        description: Start of the minute, in UTC.
        data_tests: [unique]
