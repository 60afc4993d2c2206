apiVersion: 1

datasources:
  - name: hopq
    uid: hopq-prometheus
    type: prometheus
    access: proxy
    url: "http://prometheus:9090"
    jsonData:
      timeInterval: 15s  # Prometheus's scrape_interval
