models:
  - name: vwap_5_minute
    description: >
      Volume-weighted average price, with one row for each product and five-minute UTC window that
      had a trade. It is computed on read, so it is as fresh as the last insert.
    config:
      group: trading
      access: public
      meta:
        owner: Trading analytics team
    data_tests:
      - unique_key:
          name: vwap_5_minute_has_each_window_once
          arguments:
            columns: [product_id, window_start]
    columns:
      - name: product_id
        description: The market, such as `BTC-USD`. Simulated ones start with `SIM-`.
      - name: window_start
        description: Start of the window, in UTC. The window includes it.
      - name: vwap
        description: Σ price × size, divided by Σ size.
        data_tests: [not_null]
      - name: total_volume
        description: Σ size, in the base currency.
      - name: total_volume_price
        description: Σ price × size, in the quote currency.
      - name: num_trades
        description: Number of trades.
      - name: open
        description: Price of the trade with the lowest id.
      - name: high
        description: Highest price.
      - name: low
        description: Lowest price.
      - name: close
        description: Price of the trade with the highest id.

unit_tests:
  - name: vwap_weighs_minutes_by_volume
    description: One unit at 100 and three at 104 give 103, where the mean of the minutes is 102.
    model: vwap_5_minute
    given:
      - input: ref('int_trades_per_minute')
        # Aggregate states cannot be written as rows.
        format: sql
        rows: |
          select
              'BTC-USD' as product_id,
              minute_start,
              sum(size) as total_volume,
              sum(price * size) as total_volume_price,
              count() as num_trades,
              argMinState(price, trade_id) as open,
              max(price) as high,
              min(price) as low,
              argMaxState(price, trade_id) as close
          from values(
              'trade_id UInt64, minute_start DateTime(\'UTC\'), price Decimal(76, 18), size Decimal(76, 18)',
              (1, '2025-01-01 00:00:00', 100, 1),
              (2, '2025-01-01 00:04:00', 104, 3),
              (3, '2025-01-01 00:05:00', 90, 2)
          )
          group by minute_start
    expect:
      format: csv
      rows: |
        window_start,vwap,total_volume,num_trades,open,close
        2025-01-01 00:00:00,103,4,2,100,104
        2025-01-01 00:05:00,90,2,1,90,90
