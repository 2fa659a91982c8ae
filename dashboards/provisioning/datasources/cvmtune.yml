# Leave this out if Grafana has your Prometheus already.
apiVersion: 1
datasources:
  - name: cvmtune's Prometheus
    uid: cvmtune-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s
