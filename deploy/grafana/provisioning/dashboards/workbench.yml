apiVersion: 1
providers:
  - name: workbench
    type: file
    options: {path: /etc/grafana/dashboards}
