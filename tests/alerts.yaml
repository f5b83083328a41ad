# For `promtool test rules`. Each alert stays quiet where all is well, and fires where it is not.
rule_files: [../charts/kaniward/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: all is well through a change of leader
    interval: 1m
    input_series:
      - {series: 'kaniop_leader{namespace="NAMESPACE",pod="a"}', values: 1x10 0x49}
      - {series: 'kaniop_leader{namespace="NAMESPACE",pod="b"}', values: 0x12 1x47}
      - {series: kaniop_webhook_certificate_expiry_timestamp_seconds, values: 200000x60}
      - {series: 'kaniop_reconcile_operations_total{controller="group"}', values: 0+10x60}
      - {series: 'kaniop_reconcile_failures_total{controller="group"}', values: 0+1x60}
      - {series: 'kaniop_replica_ready{namespace="n",kanidm="idm",pod="a"}', values: 0x60}
      - {series: 'kaniop_replica_ready{namespace="n",kanidm="idm",pod="b"}', values: 1x60}
      - {series: 'kaniop_kanidm_ready{namespace="n",kanidm="idm"}', values: 0x10 1x49}
      - {series: 'kaniop_replica_lag_seconds{namespace="n",kanidm="idm",pod="a"}', values: 30x60}
      - {series: 'kaniop_replica_disk_low{namespace="n",kanidm="idm",pod="a"}', values: 0x20 1x5 0x33}
      - {series: 'kaniop_tls_certificate_expiry_timestamp_seconds{namespace="n",kanidm="idm"}', values: 2000000x60}
      - {series: 'kaniop_watch_errors_total{kind="Pod"}', values: 1x20 5x39}
      - {series: 'kaniop_directory_synced{namespace="n",kanidm="idm"}', values: 1x20 0x5 1x33}
      - {series: 'kaniop_reverted_grants_total{namespace="n",kanidm="idm"}', values: 3x60}
      - {series: 'kaniop_deletions_held{namespace="n",kanidm="idm"}', values: 0x20 1 0x38}
      - {series: 'kaniop_kanidm_backup_outcomes_total{result="failure"}', values: 0x60}
      - {series: 'kaniop_kanidm_backup_outcomes_total{result="success"}', values: 0+1x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'kaniop_leader{namespace="NAMESPACE",pod="a"}', values: 0x60}
      - {series: kaniop_webhook_certificate_expiry_timestamp_seconds, values: 80000x60}
      - {series: 'kaniop_reconcile_operations_total{controller="group"}', values: 0+10x60}
      - {series: 'kaniop_reconcile_failures_total{controller="group"}', values: 0+9x60}
      - {series: 'kaniop_replica_ready{namespace="n",kanidm="idm",pod="a"}', values: 0x60}
      - {series: 'kaniop_kanidm_ready{namespace="n",kanidm="idm"}', values: 0x60}
      - {series: 'kaniop_replica_lag_seconds{namespace="n",kanidm="idm",pod="a"}', values: 0+60x60}
      - {series: 'kaniop_replica_disk_low{namespace="n",kanidm="idm",pod="a"}', values: 1x60}
      - {series: 'kaniop_tls_certificate_expiry_timestamp_seconds{namespace="n",kanidm="idm"}', values: 1000000x60}
      - {series: 'kaniop_watch_errors_total{kind="Pod"}', values: 0+2x60}
      - {series: 'kaniop_directory_synced{namespace="n",kanidm="idm"}', values: 0x60}
      - {series: 'kaniop_reverted_grants_total{namespace="n",kanidm="idm"}', values: 0x10 1x49}
      - {series: 'kaniop_deletions_held{namespace="n",kanidm="idm"}', values: 1x60}
      - {series: 'kaniop_tls_certificate_wrong_host{namespace="n",kanidm="idm",host="other"}', values: 1x60}
      - {series: 'kaniop_kanidm_backup_outcomes_total{result="failure"}', values: 0x10 1x49}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KaniwardNoLeader"}', value: 1}
          - {labels: '{alertname="KaniwardCertificateExpiring"}', value: 1}
          - {labels: '{alertname="KaniwardReconcilesFailing"}', value: 1}
          - {labels: '{alertname="KaniwardWatchesFailing"}', value: 1}
          - {labels: '{alertname="KanidmCertificateWrongHost"}', value: 1}
          - {labels: '{alertname="KanidmDirectoryNotSynced"}', value: 1}
          - {labels: '{alertname="KanidmGrantReverted"}', value: 1}
          - {labels: '{alertname="KanidmDeletionsHeld"}', value: 1}
          - {labels: '{alertname="KanidmDown"}', value: 1}
          - {labels: '{alertname="KanidmNotReady"}', value: 1}
          - {labels: '{alertname="KanidmReplicaLagging"}', value: 1}
          - {labels: '{alertname="KanidmDiskNearlyFull"}', value: 1}
          - {labels: '{alertname="KanidmCertificateExpiring"}', value: 1}
          - {labels: '{alertname="KanidmBackupFailed"}', value: 1}

  - name: a new Kanidm may wait a day for its first backup, and one that stopped may not wait two
    interval: 1m
    input_series:
      - {series: 'kaniop_backup_last_success_timestamp_seconds{namespace="n",kanidm="stopped"}', values: 60x3060}
      - {series: 'kaniop_backup_last_success_timestamp_seconds{namespace="n",kanidm="new"}', values: _x1500 0x1440 176400x120}
    alert_rule_test:
      - alertname: KanidmBackupStale
        eval_time: 51h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", kanidm: stopped}
            exp_annotations:
              summary: The scheduled backups of n/stopped have stopped
              runbook_url: RUNBOOK#kanidmbackupstale

  - name: a backup or a drill may be somewhat late, and a repository may fail for a while
    interval: 1m
    input_series:
      - {series: 'kaniop_backup_schedule_due_timestamp_seconds{namespace="n",schedule="s",task="backup"}', values: 600x480}
      - {series: 'kaniop_backup_schedule_due_timestamp_seconds{namespace="n",schedule="s",task="drill"}', values: 600x480}
      - {series: 'kaniop_backup_repository_not_ready{namespace="n",repository="r"}', values: 0x45 1x434}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing",namespace="n"})
        eval_time: 69m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing",namespace="n"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="KanidmBackupOverdue"}', value: 1}
          - {labels: '{alertname="KanidmBackupRepositoryNotReady"}', value: 1}
      - expr: count(ALERTS{alertstate="firing",alertname="KanidmDrillOverdue"})
        eval_time: 7h
        exp_samples:
          - {labels: '{}', value: 1}
