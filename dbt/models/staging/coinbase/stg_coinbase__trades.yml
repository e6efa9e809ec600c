models:
  - name: stg_coinbase__trades
    description: >
      One row for each trade, with exact prices and sizes. A materialized view keeps it level with
      the raw table.
    config:
      group: trading
      access: protected
      meta:
        owner: Trading analytics team
    data_tests:
      - unique_key:
          name: stg_coinbase__trades_has_each_trade_once
          arguments:
            columns: [product_id, trade_id]
    columns:
      - name: product_id
        description: The market, such as `BTC-USD`. Simulated ones start with `SIM-`.
      - name: trade_id
        description: Counts a product's trades, without gaps. It orders trades that share a time.
      - name: trade_time
        description: When the trade happened, in UTC microseconds.
      - name: price
        description: Price of one unit, in the quote currency.
        data_tests: [positive]
      - name: size
        description: Amount traded, in the base currency.
        data_tests: [positive]
      - name: side
        description: The taker's side, `buy` or `sell`.
        data_tests:
          - accepted_values:
              arguments:
                values: [buy, sell]

unit_tests:
  - name: staging_renames_and_keeps_every_digit
    model: stg_coinbase__trades
    given:
      - input: source('coinbase', 'coinbase_ticker')
        rows:
          - product_id: SHIB-USD
            trade_id: 7
            time: "2025-01-01 00:00:00.000001"
            price: "0.00000001"
            last_size: "123456789012.29"
            side: buy
    expect:
      rows:
        - trade_id: 7
          trade_time: "2025-01-01 00:00:00.000001"
          price: "0.00000001"
          size: "123456789012.29"
