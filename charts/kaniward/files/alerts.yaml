# RUNBOOK and NAMESPACE are filled in by the chart. tests/alerts.yaml tests these.
groups:
  - name: kaniward
    rules:
      - alert: KaniwardNoLeader
        expr: absent(kaniop_leader{namespace="NAMESPACE"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Kaniward leads, so nothing is healed and the alerts on Kanidm are silent
          runbook_url: RUNBOOK#kaniwardnoleader
      - alert: KaniwardCertificateExpiring
        expr: min by (namespace) (kaniop_webhook_certificate_expiry_timestamp_seconds) - time() < 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate expires within a day
          runbook_url: RUNBOOK#kaniwardcertificateexpiring
      - alert: KaniwardReconcilesFailing
        expr: >-
          sum by (controller) (rate(kaniop_reconcile_failures_total[10m]))
          / sum by (controller) (rate(kaniop_reconcile_operations_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most reconciles of the controller {{ $labels.controller }} fail
          runbook_url: RUNBOOK#kaniwardreconcilesfailing
      - alert: KaniwardWatchesFailing
        expr: sum by (kind) (rate(kaniop_watch_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kaniward cannot watch objects of the kind {{ $labels.kind }}
          runbook_url: RUNBOOK#kaniwardwatchesfailing
  # `max` keeps a change of leader from starting an alert's clock again.
  - name: kanidm
    rules:
      - alert: KanidmDown
        expr: max by (namespace, kanidm) (kaniop_replica_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.namespace }}/{{ $labels.kanidm }} takes logins
          runbook_url: RUNBOOK#kanidmdown
      - alert: KanidmNotReady
        expr: max by (namespace, kanidm) (kaniop_kanidm_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kanidm {{ $labels.namespace }}/{{ $labels.kanidm }} is not Ready
          runbook_url: RUNBOOK#kanidmnotready
      - alert: KanidmReplicaLagging
        expr: max by (namespace, kanidm, pod) (kaniop_replica_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Server {{ $labels.namespace }}/{{ $labels.pod }} is out of step with its peers
          runbook_url: RUNBOOK#kanidmreplicalagging
      - alert: KanidmDiskNearlyFull
        expr: max by (namespace, kanidm, pod) (kaniop_replica_disk_low) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The volume of {{ $labels.namespace }}/{{ $labels.pod }} is nearly full
          runbook_url: RUNBOOK#kanidmdisknearlyfull
      - alert: KanidmCertificateExpiring
        expr: max by (namespace, kanidm) (kaniop_tls_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The TLS certificate of {{ $labels.namespace }}/{{ $labels.kanidm }} expires within two weeks
          runbook_url: RUNBOOK#kanidmcertificateexpiring
      - alert: KanidmCertificateWrongHost
        expr: max by (namespace, kanidm, host) (kaniop_tls_certificate_wrong_host) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The TLS certificate of {{ $labels.namespace }}/{{ $labels.kanidm }} is for {{ $labels.host }}
          runbook_url: RUNBOOK#kanidmcertificatewronghost
      - alert: KanidmDirectoryNotSynced
        expr: max by (namespace, kanidm) (kaniop_directory_synced) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Drift in the directory of {{ $labels.namespace }}/{{ $labels.kanidm }} goes uncorrected
          runbook_url: RUNBOOK#kanidmdirectorynotsynced
      - alert: KanidmDeletionsHeld
        expr: max by (namespace, kanidm) (kaniop_deletions_held) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: More identities were deleted from {{ $labels.namespace }}/{{ $labels.kanidm }} than its brake allows
          runbook_url: RUNBOOK#kanidmdeletionsheld
      - alert: KanidmGrantReverted
        expr: sum by (namespace, kanidm) (increase(kaniop_reverted_grants_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Access was granted by hand in {{ $labels.namespace }}/{{ $labels.kanidm }}, and taken back
          runbook_url: RUNBOOK#kanidmgrantreverted
      - alert: KanidmBackupStale
        expr: time() - max by (namespace, kanidm) (kaniop_backup_last_success_timestamp_seconds) > 86400
        for: 25h
        labels: {severity: warning}
        annotations:
          summary: The scheduled backups of {{ $labels.namespace }}/{{ $labels.kanidm }} have stopped
          runbook_url: RUNBOOK#kanidmbackupstale
      - alert: KanidmBackupFailed
        expr: sum(increase(kaniop_kanidm_backup_outcomes_total{result="failure"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A KanidmBackup has failed
          runbook_url: RUNBOOK#kanidmbackupfailed
      - alert: KanidmBackupRepositoryNotReady
        expr: max by (namespace, repository) (kaniop_backup_repository_not_ready) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Repository {{ $labels.namespace }}/{{ $labels.repository }} fails its check
          runbook_url: RUNBOOK#kanidmbackuprepositorynotready
      - alert: KanidmBackupOverdue
        expr: time() - max by (namespace, schedule) (kaniop_backup_schedule_due_timestamp_seconds{task="backup"}) > 3600
        labels: {severity: critical}
        annotations:
          summary: The backup of schedule {{ $labels.namespace }}/{{ $labels.schedule }} is over an hour late
          runbook_url: RUNBOOK#kanidmbackupoverdue
      - alert: KanidmDrillOverdue
        expr: time() - max by (namespace, schedule) (kaniop_backup_schedule_due_timestamp_seconds{task="drill"}) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: The drill of schedule {{ $labels.namespace }}/{{ $labels.schedule }} is over six hours late
          runbook_url: RUNBOOK#kanidmdrilloverdue
