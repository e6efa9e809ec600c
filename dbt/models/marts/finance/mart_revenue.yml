models:
  - name: mart_revenue
    description: >
      One row for each UTC day and region that had an order. Payments and refunds count on the day
      of their order.
    data_tests:
      - unique_key:
          name: mart_revenue_has_each_key_once
          arguments:
            columns: [order_date, region]
    columns:
      - {name: order_date, description: The UTC day on which the orders were placed.}
      - {name: region, description: "The buyers' region, or NULL if it is unknown."}
      - {name: paid_orders, description: Number of orders with a payment that went through.}
      - {name: gross_revenue, description: US dollars paid.}
      - {name: refunds, description: US dollars refunded.}
      - {name: net_revenue, description: Gross revenue less refunds.}
