models:
  - name: vwap_daily
    description: >
      One row for each day on which one market traded, as of the last build. The var `market` names
      the market and the table. The var `time_zone` says when a day begins.
    config:
      group: trading
      access: public
      meta:
        owner: Trading analytics team
    columns:
      - {name: product_id, description: "The market, such as `BTC-USD`."}
      - name: day
        description: The date in `time_zone`.
        data_tests: [unique]
      - {name: time_zone, description: The zone that the table was built for.}
      - {name: vwap, description: "Σ price × size, divided by Σ size."}
      - {name: total_volume, description: "Σ size, in the base currency."}
      - {name: total_volume_price, description: "Σ price × size, in the quote currency."}
      - {name: num_trades, description: Number of trades.}
      - {name: open, description: Price of the trade with the lowest id.}
      - {name: high, description: Highest price.}
      - {name: low, description: Lowest price.}
      - {name: close, description: Price of the trade with the highest id.}
