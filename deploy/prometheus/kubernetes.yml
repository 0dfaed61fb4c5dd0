# Merge into the configuration of an in-cluster Prometheus. Replace "default" with the workers' namespace.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: consense
    scrape_interval: 15s
    # The headless Service resolves to every pod, ready or not, so Prometheus needs no permission to list pods.
    dns_sd_configs:
      - names: [_metrics._tcp.consense.default.svc.cluster.local]
