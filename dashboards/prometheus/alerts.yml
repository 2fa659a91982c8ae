groups:
  - name: cvmtune
    rules:
      - alert: CvmtunePoolNearlyFull
        expr: |-
          max_over_time(cvmtune_swiotlb_pool_peak_used_bytes[10m]) / cvmtune_swiotlb_pool_size_bytes >= 1
          or (
            max_over_time(cvmtune_swiotlb_pool_peak_used_bytes[10m]) / cvmtune_swiotlb_pool_size_bytes >= 0.8
            unless cvmtune_swiotlb_pool_can_grow == 1
          )
        labels:
          severity: critical
        annotations:
          summary: "The bounce buffer pool of {{ $labels.instance }} was {{ $value | humanizePercentage }} full."
          runbook: |-
            A full pool shows as I/O errors, and `swiotlb buffer is full` in dmesg.
            Keep less I/O in flight: halve nr_requests and max_sectors_kb in /sys/block/DISK/queue for each busy disk,
            and lower effective_io_concurrency, maintenance_io_concurrency and max_parallel_workers.
            Where a larger pool is safe, `sudo cvmtune doctor` gives a swiotlb= value to boot with.
            Never ask for more than 1 GiB: the VM may not boot.

      - alert: CvmtuneDown
        expr: |-
          up == 0 and on (job, instance) last_over_time(cvmtune_build_info[7d])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."
          runbook: |-
            PostgreSQL keeps using the last parameters until cvmtune.max_age, and then plans as stock.
            See `systemctl status cvmtune` and `journalctl -u cvmtune`.

      - alert: CvmtuneParametersStale
        expr: |-
          cvmtune_profile_age_seconds > 3 * 86400
          or sum without (task) (cvmtune_task_up{task="segment"}) == 0
          or sum without (state) (cvmtune_extension_state{state="holding"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The parameters on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} are stale."
          runbook: |-
            No sweep has measured for three days, the segment cannot be written, or PostgreSQL no longer reads it.
            `sudo cvmtune doctor` says which. Plans stay as they are meanwhile.
            On a VM that is always busy, raise probes.max_cpu_pressure or set probes.window.

      - alert: CvmtuneSourceLost
        expr: |-
          cvmtune_source_up == 0 and max_over_time(cvmtune_source_up[7d]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} has lost its source {{ $labels.source }}."
          runbook: |-
            It worked within the last week. `sudo cvmtune doctor` gives the cause and the fix.
            A new kernel, lockdown, or a move to a host without a PMU can do this.
            The other sources go on. If the loss is meant, silence this for a week.

      - alert: CvmtuneNotConfidential
        expr: |-
          cvmtune_confidential{expect_confidential=~"true|probable"} == 0
          or (cvmtune_confidential == 0 and max_over_time(cvmtune_confidential[7d]) == 1)
          or (
            cvmtune_confidential{expect_confidential="true"}
            and ignoring (technology, certainty) cvmtune_platform_info{certainty="probable"}
          )
          or (
            cvmtune_confidential{expect_confidential!="probable"}
            and ignoring (technology, certainty) cvmtune_platform_info{certainty="probable"}
            and ignoring (technology, certainty)
              last_over_time(cvmtune_platform_info{certainty="confirmed", technology!="none"}[7d])
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} should be a confidential VM, and is not confirmed as one."
          runbook: |-
            Its target is labelled expect_confidential, or it was confidential within the last week.
            A `probable` detection shows only what the CPU could do, so it does not count.
            `sudo cvmtune detect` shows the evidence. Check the instance's type and launch options.
            The daemon cannot confirm SEV or SEV-ES: label such a target expect_confidential="probable".
            A host can fake detection either way: only attestation is proof.

      - alert: CvmtuneParametersUnused
        expr: |-
          sum without (state) (cvmtune_extension_state{state=~"none|not_preloaded|not_installed"}) == 1
          or cvmtune_extension_enabled == 0
          or sum without (mode) (cvmtune_extension_mode{mode!="off"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "PostgreSQL on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} is not using the parameters."
          runbook: |-
            The extension is not loaded, has no parameters, or is switched off. Every plan is stock.
            `cvmtune doctor --dsn …` names the broken link, and `SELECT * FROM cvmtune.status` the reason.

      - alert: CvmtuneCannotSeePostgres
        expr: |-
          cvmtune_task_up{task=~"postgres|extension"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} cannot ask PostgreSQL about the extension."
          runbook: |-
            The alerts on the extension and the guard are blind meanwhile. Planning is not affected.
            `sudo cvmtune doctor` gives the server's answer. Check postgres.dsn.

      - alert: CvmtuneTrialsLosingTime
        expr: |-
          increase(cvmtune_guard_lost_seconds_total[1h]) - increase(cvmtune_guard_saved_seconds_total[1h]) > 60
          and ignoring (mode) cvmtune_extension_mode{mode="guarded"} == 1
          unless ignoring (verdict) max_over_time(cvmtune_guard_statements{verdict=~"trying|recommended"}[1h]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "In the last hour, trials on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} took over a minute more than the guard saved."
          runbook: |-
            `SELECT * FROM cvmtune.statements ORDER BY replay_ms DESC` shows where.
            Nothing is being searched or waits for you, so checks of settled statements take this time.
            Pin those statements to stock, or lower cvmtune.replay_cpu_share.
            cvmtune.max_trials = 0 and a reload stop all trials, and keep the verdicts.

      - alert: CvmtuneFeedFailing
        expr: |-
          cvmtune_task_up{task="feed"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} cannot feed the planner's settings."
          runbook: |-
            The last settings stay in force. `sudo cvmtune doctor` gives the cause: often a missing grant.
            Fix that, or switch settings.feed off; `cvmtune settings revert` restores the old values.

      - alert: CvmtuneStandbyNotFollowing
        expr: |-
          cvmtune_task_up{task="verdicts"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The standby on {{ $labels.instance }}{{ with $labels.pg_cluster }} ({{ . }}){{ end }} does not get its primary's plans and pins."
          runbook: |-
            After a promotion it would lack the plans and pins that were made since the last copy.
            `sudo cvmtune doctor` gives the cause: often a missing grant, or no primary_dsn.
