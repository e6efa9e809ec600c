models:
  - name: mart_user_growth
    description: One row for each UTC day that had a sign-up or an order.
    columns:
      - name: activity_date
        description: The UTC day.
        data_tests: [unique]
      - {name: new_users, description: Number of sign-ups.}
      - {name: total_users, description: Sign-ups up to and including this day.}
      - {name: buyers, description: "Number of users who ordered, guests aside."}
      - {name: orders, description: "Number of orders, those of guests included."}
      - {name: orders_per_1000_users, description: "Orders for every 1,000 of `total_users`."}
