# Synthetic series, for `promtool test rules`. Each instance is named for its case.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one peak in the pool is enough, and passes
    interval: 1m
    input_series:
      - { series: 'cvmtune_swiotlb_pool_size_bytes{instance="full"}', values: 100x30 }
      - { series: 'cvmtune_swiotlb_pool_peak_used_bytes{instance="full"}', values: 10x4 85 10x25 }
      - { series: 'cvmtune_swiotlb_pool_size_bytes{instance="roomy"}', values: 100x30 }
      - { series: 'cvmtune_swiotlb_pool_peak_used_bytes{instance="roomy"}', values: 79x30 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtunePoolNearlyFull", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{instance="full", severity="critical"}', value: 1 }
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtunePoolNearlyFull", alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a pool that grows is a fault only when it has not kept up
    interval: 1m
    input_series:
      - { series: 'cvmtune_swiotlb_pool_can_grow{instance="grown"}', values: 1x10 }
      - { series: 'cvmtune_swiotlb_pool_size_bytes{instance="grown"}', values: 100x4 104x5 }
      - { series: 'cvmtune_swiotlb_pool_peak_used_bytes{instance="grown"}', values: 95x4 101x5 }
      - { series: 'cvmtune_swiotlb_pool_can_grow{instance="stuck"}', values: 1x10 }
      - { series: 'cvmtune_swiotlb_pool_size_bytes{instance="stuck"}', values: 100x10 }
      - { series: 'cvmtune_swiotlb_pool_peak_used_bytes{instance="stuck"}', values: 95x4 101x5 }
      - { series: 'cvmtune_swiotlb_pool_can_grow{instance="fixed"}', values: 0x10 }
      - { series: 'cvmtune_swiotlb_pool_size_bytes{instance="fixed"}', values: 100x10 }
      - { series: 'cvmtune_swiotlb_pool_peak_used_bytes{instance="fixed"}', values: 95x10 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtunePoolNearlyFull", alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - { labels: '{instance="stuck", severity="critical"}', value: 1 }
          - { labels: '{instance="fixed", severity="critical"}', value: 1 }

  - name: only a target that was a daemon is missed
    interval: 1m
    input_series:
      - { series: 'up{instance="dead"}', values: 1x4 0x30 }
      - { series: 'cvmtune_build_info{instance="dead", version="1"}', values: 1x4 stale }
      - { series: 'up{instance="another_exporter"}', values: 0x35 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneDown", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{instance="dead", severity="warning"}', value: 1 }

  - name: parameters go stale in three ways
    interval: 1m
    input_series:
      - { series: 'cvmtune_profile_age_seconds{instance="old"}', values: 260000+60x30 }
      - { series: 'cvmtune_profile_age_seconds{instance="nightly"}', values: 90000+60x30 }
      - { series: 'cvmtune_task_up{instance="nightly", task="segment"}', values: 1x30 }
      - { series: 'cvmtune_task_up{instance="unwritten", task="segment"}', values: 0x30 }
      - { series: 'cvmtune_extension_state{instance="holding", state="holding"}', values: 1x30 }
      - { series: 'cvmtune_extension_state{instance="nightly", state="holding"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneParametersStale", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneParametersStale", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="old", severity="warning"}', value: 1 }
          - { labels: '{instance="unwritten", severity="warning"}', value: 1 }
          - { labels: '{instance="holding", severity="warning"}', value: 1 }

  - name: a source that never worked is not lost
    interval: 1m
    input_series:
      - { series: 'cvmtune_source_up{instance="lost", source="machine_counters"}', values: 1x4 0x30 }
      - { series: 'cvmtune_source_up{instance="never", source="machine_counters"}', values: 0x35 }
      - { series: 'cvmtune_source_up{instance="back", source="machine_counters"}', values: 1x4 0x5 1x25 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneSourceLost", alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{instance="lost", severity="warning"}', value: 1 }

  - name: a VM should be confidential by its label or by its past
    interval: 1m
    input_series:
      - { series: 'cvmtune_confidential{instance="labelled", expect_confidential="true"}', values: 0x20 }
      - { series: 'cvmtune_confidential{instance="as_expected", expect_confidential="true"}', values: 1x20 }
      - { series: 'cvmtune_confidential{instance="relaunched"}', values: 1x4 0x16 }
      - { series: 'cvmtune_confidential{instance="plain"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneNotConfidential", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{instance="labelled", severity="critical"}', value: 1 }
          - { labels: '{instance="relaunched", severity="critical"}', value: 1 }

  - name: a probable detection is not enough, unless the label says so
    interval: 1m
    input_series:
      - { series: 'cvmtune_confidential{instance="only_probable", expect_confidential="true"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="only_probable", expect_confidential="true", technology="sev-snp", certainty="probable"}', values: 1x20 }
      - { series: 'cvmtune_confidential{instance="confirmed", expect_confidential="true"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="confirmed", expect_confidential="true", technology="sev-snp", certainty="confirmed"}', values: 1x20 }
      - { series: 'cvmtune_confidential{instance="settled", expect_confidential="true"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="settled", expect_confidential="true", technology="sev-snp", certainty="probable"}', values: 1x4 stale }
      - { series: 'cvmtune_platform_info{instance="settled", expect_confidential="true", technology="sev-snp", certainty="confirmed"}', values: _x5 1x15 }
      - { series: 'cvmtune_confidential{instance="demoted"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="demoted", technology="sev-snp", certainty="confirmed"}', values: 1x4 stale }
      - { series: 'cvmtune_platform_info{instance="demoted", technology="sev-snp", certainty="probable"}', values: _x5 1x15 }
      - { series: 'cvmtune_confidential{instance="unlabelled"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="unlabelled", technology="sev-snp", certainty="probable"}', values: 1x20 }
      - { series: 'cvmtune_confidential{instance="once_plain"}', values: 0x4 1x15 }
      - { series: 'cvmtune_platform_info{instance="once_plain", technology="none", certainty="confirmed"}', values: 1x4 stale }
      - { series: 'cvmtune_platform_info{instance="once_plain", technology="sev-snp", certainty="probable"}', values: _x5 1x15 }
      - { series: 'cvmtune_confidential{instance="accepted", expect_confidential="probable"}', values: 1x20 }
      - { series: 'cvmtune_platform_info{instance="accepted", expect_confidential="probable", technology="sev-snp", certainty="probable"}', values: 1x20 }
      - { series: 'cvmtune_confidential{instance="not_even_probable", expect_confidential="probable"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneNotConfidential", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{instance="only_probable", severity="critical"}', value: 1 }
          - { labels: '{instance="demoted", severity="critical"}', value: 1 }
          - { labels: '{instance="not_even_probable", severity="critical"}', value: 1 }

  - name: observing counts as use, and an unknown state as no fault
    interval: 1m
    input_series:
      - { series: 'cvmtune_extension_state{instance="unloaded", state="not_preloaded"}', values: 1x20 }
      - { series: 'cvmtune_extension_state{instance="no_parameters", state="none"}', values: 1x20 }
      - { series: 'cvmtune_extension_enabled{instance="disabled"}', values: 0x20 }
      - { series: 'cvmtune_extension_mode{instance="off", mode="off"}', values: 1x20 }
      - { series: 'cvmtune_extension_mode{instance="off", mode="observe"}', values: 0x20 }
      - { series: 'cvmtune_extension_state{instance="no_views", state="not_created"}', values: 1x20 }
      - { series: 'cvmtune_extension_state{instance="observing", state="none"}', values: 0x20 }
      - { series: 'cvmtune_extension_enabled{instance="observing"}', values: 1x20 }
      - { series: 'cvmtune_extension_mode{instance="observing", mode="observe"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneParametersUnused", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="unloaded", severity="warning"}', value: 1 }
          - { labels: '{instance="no_parameters", severity="warning"}', value: 1 }
          - { labels: '{instance="disabled", severity="warning"}', value: 1 }
          - { labels: '{instance="off", severity="warning"}', value: 1 }

  - name: trials that pay, a rollout and a restart of PostgreSQL raise nothing
    interval: 1m
    input_series:
      - { series: 'cvmtune_guard_lost_seconds_total{instance="losing"}', values: 0+3x70 }
      - { series: 'cvmtune_guard_saved_seconds_total{instance="losing"}', values: 0+1x70 }
      - { series: 'cvmtune_extension_mode{instance="losing", mode="guarded"}', values: 1x70 }
      - { series: 'cvmtune_extension_mode{instance="paying", mode="guarded"}', values: 1x70 }
      - { series: 'cvmtune_extension_mode{instance="restarted", mode="guarded"}', values: 1x70 }
      - { series: 'cvmtune_extension_mode{instance="searching", mode="guarded"}', values: 1x70 }
      - { series: 'cvmtune_extension_mode{instance="recommending", mode="recommend"}', values: 1x70 }
      - { series: 'cvmtune_guard_lost_seconds_total{instance="searching"}', values: 0+6x70 }
      - { series: 'cvmtune_guard_saved_seconds_total{instance="searching"}', values: 0x70 }
      - { series: 'cvmtune_guard_lost_seconds_total{instance="recommending"}', values: 0+6x70 }
      - { series: 'cvmtune_guard_saved_seconds_total{instance="recommending"}', values: 0x70 }
      - { series: 'cvmtune_guard_statements{instance="searching", verdict="trying"}', values: 3x40 0x30 }
      - { series: 'cvmtune_guard_statements{instance="losing", verdict="trying"}', values: 0x70 }
      - { series: 'cvmtune_guard_lost_seconds_total{instance="paying"}', values: 0+3x70 }
      - { series: 'cvmtune_guard_saved_seconds_total{instance="paying"}', values: 0+9x70 }
      - { series: 'cvmtune_guard_lost_seconds_total{instance="restarted"}', values: 500x30 0x40 }
      - { series: 'cvmtune_guard_saved_seconds_total{instance="restarted"}', values: 9000x30 0x40 }
    promql_expr_test:
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneTrialsLosingTime", alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{instance="losing", severity="warning"}', value: 1 }

  - name: a task must fail for longer than a restart takes
    interval: 1m
    input_series:
      - { series: 'cvmtune_task_up{instance="failing", task="feed"}', values: 0x20 }
      - { series: 'cvmtune_task_up{instance="restarted", task="feed"}', values: 1x14 0x6 }
      - { series: 'cvmtune_task_up{instance="away", task="postgres"}', values: 0x20 }
      - { series: 'cvmtune_task_up{instance="restarted", task="postgres"}', values: 1x14 0x6 }
      - { series: 'cvmtune_task_up{instance="standby", task="verdicts", pg_cluster="reports"}', values: 0x20 }
      - { series: 'cvmtune_task_up{instance="restarted", task="verdicts"}', values: 1x14 0x6 }
    promql_expr_test:
      - expr: count by (instance, pg_cluster) (ALERTS{alertname="CvmtuneStandbyNotFollowing", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="standby", pg_cluster="reports"}', value: 1 }
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneFeedFailing", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="failing", severity="warning"}', value: 1 }
      - expr: count by (instance, severity) (ALERTS{alertname="CvmtuneCannotSeePostgres", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{instance="away", severity="warning"}', value: 1 }
