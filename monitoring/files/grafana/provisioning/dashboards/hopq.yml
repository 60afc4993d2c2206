apiVersion: 1

providers:
  - name: hopq
    type: file
    options:
      path: "/etc/grafana/dashboards"
