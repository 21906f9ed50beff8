apiVersion: 1
providers:
  - name: sut-serve
    type: file
    options: {path: /etc/grafana/provisioning/dashboards}
