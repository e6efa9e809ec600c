models:
  - name: mart_orders
    description: >
      One row for each UTC day, country and segment that had an order. An order counts under its
      buyer's present country and segment.
    data_tests:
      - unique_key:
          name: mart_orders_has_each_key_once
          arguments:
            columns: [order_date, country_code, segment]
    columns:
      - {name: order_date, description: The UTC day on which the orders were placed.}
      - {name: country_code, description: "The buyers' country, or NULL if it is unknown."}
      - {name: segment, description: "The buyers' segment, or NULL if it is unknown."}
      - {name: orders, description: "Number of orders, cancelled ones included."}
      - {name: fulfilled_orders, description: Number of those that were fulfilled.}
      - {name: revenue, description: US dollars paid for them and not refunded.}
      - {name: average_order_value, description: Revenue divided by orders.}
      - {name: unique_buyers, description: "Number of buyers, guests aside. Do not sum it over days."}
