# The alerts and the dashboard rely on the two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["localhost:9093"]

scrape_configs:
  - job_name: hopq-scheduler
    static_configs:
      - targets: ["scheduler:9780"]

  # The scheduler lists the workers, each with its `node` label.
  - job_name: hopq-worker
    http_sd_configs:
      - url: "http://scheduler:9780/workers"
        refresh_interval: 15s
