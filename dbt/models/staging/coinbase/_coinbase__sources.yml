sources:
  - name: coinbase
    schema: "{{ var('prefix', '') }}coinbase"
    description: Trades from Coinbase Exchange's public feed, and simulated ones named `SIM-…`.
    loader: workbench feed
    config:
      meta:
        owner: Trading analytics team
    tables:
      - name: coinbase_ticker
        description: >
          One row for each trade, under the feed's own names. The macro `create_coinbase_ticker`
          creates it. Quote and 24-hour fields are NULL where the message had none.
        config:
          loaded_at_field: time
          freshness:
            warn_after: {count: 5, period: minute}
            error_after: {count: 1, period: hour}
        columns:
          - name: product_id
            description: The market, such as `BTC-USD`.
          - name: trade_id
            description: Counts a product's trades, without gaps.
          - name: sequence
            description: Position among all of the product's feed messages. It has gaps.
          - name: time
            description: When the trade happened, in UTC microseconds.
          - name: price
            description: Price of one unit, in the quote currency.
          - name: last_size
            description: Amount traded, in the base currency.
          - name: side
            description: The taker's side, `buy` or `sell`.
          - name: best_bid
            description: Highest bid after the trade.
          - name: best_bid_size
            description: Amount bid at that price.
          - name: best_ask
            description: Lowest ask after the trade.
          - name: best_ask_size
            description: Amount offered at that price.
          - name: open_24h
            description: Price 24 hours earlier.
          - name: high_24h
            description: Highest price of the last 24 hours.
          - name: low_24h
            description: Lowest price of the last 24 hours.
          - name: volume_24h
            description: Amount traded in the last 24 hours.
          - name: volume_30d
            description: Amount traded in the last 30 days.
