# For Compose. The rules and the dashboard treat each job whose name starts with "consense" as one deployment.
global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: consense
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
