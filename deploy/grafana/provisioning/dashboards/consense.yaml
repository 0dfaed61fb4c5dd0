apiVersion: 1
providers:
  - name: consense
    type: file
    options:
      path: /etc/grafana/dashboards
