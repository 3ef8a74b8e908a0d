groups:
  - name: jobgate
    rules:
      # The only sign of reviews that never reach jobgate. It needs the API server's own metrics.
      - alert: JobgateBypassed
        expr: sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".+\\.jobgate\\.io"}[10m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: The API server could not call {{ $labels.name }}, and admitted writes unchecked.
      - alert: JobgateDown
        expr: absent(jobgate_leader == 1)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: No jobgate replica leads, so no run starts, no gate opens and no release is retired.
      - alert: JobgateFailingOpen
        expr: sum by (rule) (rate(jobgate_failed_open_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Lookups of the {{ $labels.rule }} rule keep failing. The log names the cause.
      - alert: JobgateInternalErrors
        expr: sum(rate(jobgate_http_errors_total{code="500"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: jobgate hit a bug and admitted writes unchecked. The log has the stack.
      - alert: JobgateSlow
        expr: histogram_quantile(0.99, sum by (rule, le) (rate(jobgate_review_duration_seconds_bucket[10m]))) > 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Reviews of the {{ $labels.rule }} rule take over two seconds.
      # Fleet's backoff reaches 1000 s, so a shorter window would flap.
      - alert: JobgateGitRepoStuck
        expr: sum(rate(jobgate_reviews_total{rule="gitrepos", outcome="refused"}[20m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Fleet keeps failing to create a Job. See the Events with the reason JobNotCreated.
      - alert: JobgateCertificateExpiring
        expr: min(jobgate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The serving certificate expires within a week, and has not been renewed.
      - alert: JobgateBackgroundFailing
        expr: sum(rate(jobgate_background_actions_total{action="failure"}[10m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Clean-up or a retirement keeps failing. The leader's log names the cause.
      - alert: JobgatePermissionMissing
        expr: max by (permission) (jobgate_missing_permissions) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: jobgate may not {{ $labels.permission }}, which its settings need. Its log and jobgate audit name the namespaces.
      - alert: JobgateAuditFindings
        expr: max by (check) (jobgate_audit_findings) > 0
        for: 2h
        labels: { severity: info }
        annotations:
          summary: The {{ $labels.check }} check has findings. Run jobgate audit for the remedies.
  # The metrics name no migration, which keeps their labels bounded. jobgate audit does.
  - name: jobgate-migrations
    rules:
      - alert: JobgateMigrationFailed
        expr: max(jobgate_migrations{phase="Failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The latest run of a migration failed. Run jobgate status to find it, then jobgate logs --failed.
      - alert: JobgateMigrationStuck
        expr: >-
          max by (phase) (jobgate_migration_longest_phase_seconds{phase=~"Starting|Terminating"}) > 15 * 60
          or max by (phase) (jobgate_migration_longest_phase_seconds{phase="Running"}) > 6 * 3600
        labels: { severity: warning }
        annotations:
          summary: A migration has been {{ $labels.phase }} for {{ $value | humanizeDuration }}. Run jobgate audit.
      - alert: JobgateMigrationQueuedLong
        expr: max(jobgate_migration_longest_phase_seconds{phase="Queued"}) > 3600
        labels: { severity: warning }
        annotations:
          summary: A migration has been queued for {{ $value | humanizeDuration }}. Run jobgate status to see what it waits for.
      - alert: JobgateMigrationHeldWithoutRun
        expr: max(jobgate_migrations_held_without_run) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The run of a migration cannot be created. Run jobgate status to see why.
      - alert: JobgatePodsWaitingLong
        expr: max(jobgate_gate_longest_wait_seconds) > 15 * 60
        labels: { severity: warning }
        annotations:
          summary: A pod has waited {{ $value | humanizeDuration }} for its migration. Run jobgate status to see for which.
      - alert: JobgatePodsStuck
        expr: max(jobgate_gate_stuck_pods) > 0
        labels: { severity: warning }
        annotations:
          summary: Pods wait for a migration that will not succeed without a person. Run jobgate audit to see which.
      - alert: JobgateWorkloadAhead
        expr: max(jobgate_workloads_ahead) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A workload runs a version whose migration has not succeeded. Run jobgate audit to see which.
