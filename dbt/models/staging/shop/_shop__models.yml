models:
  - name: stg_orders
    description: One row for each order, in its newest version. Messages with no id are left out.
    columns:
      - name: order_id
        description: The order.
        data_tests: [unique]
      - {name: user_id, description: "The buyer, or NULL for a guest."}
      - name: status
        description: "`placed`, `fulfilled` or `cancelled`."
        data_tests:
          - accepted_values:
              arguments:
                values: [placed, fulfilled, cancelled]
      - {name: amount, description: "The price in US dollars, or NULL if it is not a number."}
      - {name: ordered_at, description: "When the order was placed, in UTC."}
      - &updated_at {name: updated_at, description: "When this version was made, in UTC."}
      - &loaded_at {name: loaded_at, description: "When this version reached the warehouse."}

  - name: stg_payments
    description: One row for each payment, in its newest version.
    columns:
      - name: payment_id
        description: The payment.
        data_tests: [unique]
      - {name: order_id, description: "The order, which may have several payments."}
      - {name: method, description: "`card`, `transfer` or `voucher`."}
      - {name: status, description: "`succeeded`, `failed` or `refunded`."}
      - {name: amount, description: "US dollars, or NULL if it is not a number."}
      - {name: paid_at, description: "When the payment was made, in UTC."}
      - *updated_at
      - *loaded_at

  - name: stg_users
    description: One row for each user, in their newest version.
    columns:
      - name: user_id
        description: The user.
        data_tests: [unique]
      - {name: country_code, description: "ISO 3166 two-letter code, or NULL."}
      - {name: segment, description: "`consumer`, `business` or `enterprise`, or NULL."}
      - {name: signed_up_at, description: "When the user signed up, in UTC."}
      - *updated_at
      - *loaded_at
