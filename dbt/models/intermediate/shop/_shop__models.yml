models:
  - name: int_order_payments
    description: One row for each order that was paid. Ephemeral, so it is a CTE of its readers.
    columns:
      - {name: order_id, description: The order.}
      - &payments {name: payments, description: "Number of payments, failed ones aside."}
      - &revenue {name: revenue, description: "US dollars paid and not refunded."}
      - &refunded {name: refunded, description: "US dollars paid and then refunded."}

  - name: int_order_enriched
    description: One row for each order, with its payments and what is now known of its buyer.
    columns:
      - name: order_id
        description: The order.
        data_tests: [unique]
      - {name: order_date, description: The UTC day on which it was placed.}
      - {name: status, description: "`placed`, `fulfilled` or `cancelled`."}
      - {name: user_id, description: "The buyer, or NULL for a guest."}
      - {name: country_code, description: "The buyer's country, or NULL if it is unknown."}
      - {name: region, description: "That country's region, or NULL."}
      - {name: segment, description: "The buyer's segment, or NULL if it is unknown."}
      - {name: amount, description: "The price in US dollars, or NULL."}
      - *payments
      - *revenue
      - *refunded

  - name: int_user_activity
    description: One row for each sign-up and each order. A step of one mart, hidden in the docs.
    config:
      docs:
        show: false
    columns:
      - {name: activity_date, description: The UTC day.}
      - {name: user_id, description: "The user, or NULL for a guest."}
      - {name: action, description: "`signup` or `order`."}
