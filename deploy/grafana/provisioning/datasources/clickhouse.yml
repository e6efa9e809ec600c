apiVersion: 1
datasources:
  - name: ClickHouse
    uid: clickhouse
    type: grafana-clickhouse-datasource
    jsonData: {host: clickhouse, port: 8123, protocol: http, username: analytics}
    secureJsonData:
      password: $CLICKHOUSE_PASSWORD
