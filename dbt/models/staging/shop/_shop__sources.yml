sources:
  - name: raw
    schema: "{{ var('prefix', '') }}raw"
    description: >
      A simulated shop, as a Kafka consumer would land it: one row for each message, and a message
      for each change. Messages come late, twice and untidy.
    loader: dbt run-operation simulate_shop
    config:
      meta:
        owner: Operations analytics team
      loaded_at_field: loaded_at
      freshness:
        warn_after: {count: 1, period: day}
        error_after: {count: 8, period: day}
    tables:
      - name: kafka_orders
        description: Simulated. One row for each message about an order.
        columns:
          - {name: order_id, description: "The order. Empty in a broken message."}
          - {name: user_id, description: "The buyer. Empty for a guest."}
          - {name: status, description: "Placed, fulfilled or cancelled, in any spelling."}
          - {name: amount, description: "The price in US dollars, as text."}
          - &created_at {name: created_at, description: "When the record began, in UTC."}
          - &updated_at {name: updated_at, description: "When this version was made, in UTC."}
          - &loaded_at {name: loaded_at, description: "When the message reached the warehouse."}
      - name: kafka_payments
        description: Simulated. One row for each message about a payment.
        columns:
          - {name: payment_id, description: The payment.}
          - {name: order_id, description: "The order, which may have several payments."}
          - {name: method, description: "Card, transfer or voucher."}
          - {name: status, description: "Succeeded, failed or refunded."}
          - {name: amount, description: "US dollars, as text."}
          - *created_at
          - *updated_at
          - *loaded_at
      - name: kafka_users
        description: Simulated. One row for each message about a user.
        columns:
          - {name: user_id, description: The user.}
          - {name: country, description: "A two-letter code in any case, or empty."}
          - {name: segment, description: "Consumer, business or enterprise."}
          - *created_at
          - *updated_at
          - *loaded_at
