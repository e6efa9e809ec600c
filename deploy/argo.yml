# argo submit deploy/argo.yml -p market=ETH-USD -p time_zone=America/New_York
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: vwap-daily-
spec:
  entrypoint: build
  arguments:
    parameters:
      - {name: market, value: BTC-USD}
      - {name: time_zone, value: UTC}
  templates:
    - name: build
      container:
        image: workbench:0.2.0
        command: [workbench]
        # table_per_zone leaves the UTC table of the daily build alone.
        # No shell reads these, and toJson keeps each parameter one value.
        args:
          - dbt
          - build
          - --select=vwap_daily
          - --target=prod
          - --exclude-resource-type=unit_test
          - "--vars={market: {{=toJson(workflow.parameters.market)}}, time_zone: {{=toJson(workflow.parameters.time_zone)}}, table_per_zone: true}"
        envFrom:
          - secretRef:
              name: clickhouse
