models:
  - name: revenue_forecast
    description: >
      An example of a table that dbt documents and another program builds. It does not exist until
      a forecast is loaded into it, with one row for each day and region.
    config:
      group: finance
      meta:
        owner: Finance analytics team
    columns:
      - {name: forecast_date, description: The UTC day.}
      - {name: region, description: The buyers' region.}
      - {name: expected_revenue, description: "Expected net revenue, in US dollars."}
