snapshots:
  - name: users_history
    description: >
      One row for each version of a user that a snapshot saw. The present one has a NULL
      `dbt_valid_to`.
    columns:
      - {name: user_id, description: The user.}
      - {name: country_code, description: Their country at the time.}
      - {name: segment, description: Their segment at the time.}
      - {name: updated_at, description: "When this version was made, in UTC."}
