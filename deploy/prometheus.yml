global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sut-serve
    dns_sd_configs:  # every container that answers to the name, CPU or GPU
      - names: [sut]
        type: A
        port: 8000
        refresh_interval: 10s
