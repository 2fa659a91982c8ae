apiVersion: 1
providers:
  - name: cvmtune
    folder: cvmtune
    type: file
    options:
      path: /usr/share/cvmtune/dashboards/grafana
