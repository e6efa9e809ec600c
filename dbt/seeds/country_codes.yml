seeds:
  - name: country_codes
    description: One row for each country that the shop sells to.
    columns:
      - name: country_code
        description: ISO 3166 two-letter code.
        data_tests: [unique]
      - {name: country, description: The name in English.}
      - {name: region, description: The part of the world that finance reports it under.}
