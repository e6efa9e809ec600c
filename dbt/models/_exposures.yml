exposures:
  - name: price_explorer
    label: Price explorer
    type: application
    description: The candles and VWAP that `%dbt explore` draws.
    owner:
      name: Trading analytics team
    depends_on:
      - ref('stg_coinbase__trades')
      - ref('int_trades_per_minute')

  - name: weekly_business_review
    label: Weekly business review
    type: dashboard
    description: An example of a dashboard that reads the shop's marts.
    owner:
      name: Finance analytics team
    depends_on:
      - ref('mart_orders')
      - ref('mart_revenue')
      - ref('mart_user_growth')
