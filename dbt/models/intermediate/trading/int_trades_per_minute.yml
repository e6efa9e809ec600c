models:
  - name: int_trades_per_minute
    description: >
      Exact sums for each product and UTC minute that had a trade. Until ClickHouse merges them, a
      minute may be spread over several rows, so read it with GROUP BY or FINAL.
    config:
      group: trading
      access: protected
      meta:
        owner: Trading analytics team
    columns:
      - name: product_id
        description: The market, such as `BTC-USD`.
      - name: minute_start
        description: Start of the minute, in UTC.
      - name: total_volume
        description: Σ size.
      - name: total_volume_price
        description: Σ price × size.
      - name: total_volume_price_squared
        description: Σ price² × size, for bands. It has 54 decimals, so rescale it before dividing.
      - name: num_trades
        description: Number of trades.
      - name: first_trade_id
        description: Lowest trade id. With the highest and the count, it shows missing trades.
      - name: last_trade_id
        description: Highest trade id.
      - name: open
        description: Price of the trade with the lowest id. Read it with `argMinMerge`.
      - name: high
        description: Highest price.
      - name: low
        description: Lowest price.
      - name: close
        description: Price of the trade with the highest id. Read it with `argMaxMerge`.

unit_tests:
  - name: a_minute_ends_before_the_next_begins
    model: int_trades_per_minute
    given:
      - input: ref('stg_coinbase__trades')
        format: csv
        rows: |
          product_id,trade_id,trade_time,price,size,side
          BTC-USD,1,2025-01-01 00:00:00,100,1,buy
          BTC-USD,2,2025-01-01 00:00:59.999999,102,3,sell
          BTC-USD,3,2025-01-01 00:01:00,90,0.5,sell
    expect:
      format: csv
      rows: |
        minute_start,total_volume,total_volume_price,total_volume_price_squared,num_trades
        2025-01-01 00:00:00,4,406,41212,2
        2025-01-01 00:01:00,0.5,45,4050,1
