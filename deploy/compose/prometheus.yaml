global:
  scrape_interval: 15s
rule_files:
  - alerts.yaml
scrape_configs:
  - job_name: praxa
    static_configs:
      - targets:
          - gateway:9464
          - scheduler:9464
          - approval:9464
          - billing:9464
          - webhook-dispatcher:9464
          - collector:9464
