# Use it as it is, or copy these entries into your own.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cvmtune
    static_configs:
      - targets: ["127.0.0.1:9877"]
        labels:
          # "true" raises CvmtuneNotConfidential if the VM is a plain one.
          expect_confidential: "false"
