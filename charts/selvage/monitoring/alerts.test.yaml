# For `promtool test rules`: each alert fires, and clears.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an election raises nothing, and a lost quorum does
    interval: 1m
    input_series:
      - series: 'up{job="selvage", namespace="team", component="ordering", pod="a-0", resource="a"}'
        values: 1x30
      - series: 'up{job="selvage", namespace="team", component="ordering", pod="a-1", resource="a"}'
        values: 1x9 0x9 1x10
      - series: 'ordering_raft_leader{job="selvage", namespace="team", component="ordering", pod="a-0", resource="a"}'
        values: 1x3 0x26
      - series: 'ordering_raft_leader{job="selvage", namespace="team", component="ordering", pod="a-1", resource="a"}'
        values: 0x4 1x4 stale _x9 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: SelvageNoLeader, exp_alerts: []}
      - {eval_time: 9m, alertname: SelvageNoLeader, exp_alerts: []}
      - eval_time: 12m
        alertname: SelvageNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, resource: a}
            exp_annotations:
              summary: SubChain team/a has no leader, and accepts no events.
              runbook_url: docs/tasks/alerts.md#selvagenoleader
      - {eval_time: 21m, alertname: SelvageNoLeader, exp_alerts: []}

  - name: a replica stays out of service, and a lockdown is no fault
    interval: 1m
    input_series:
      - series: 'ordering_phase{job="selvage", namespace="team", pod="a-0", phase="maintenance"}'
        values: 1x5 0x9 0x20
      - series: 'ordering_phase{job="selvage", namespace="team", pod="a-0", phase="error"}'
        values: 0x5 1x9 0x20
      - series: 'ordering_phase{job="selvage", namespace="team", pod="a-1", phase="lockdown"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: SelvageMaintenance, exp_alerts: []}
      - eval_time: 12m
        alertname: SelvageMaintenance
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: a-0}
            exp_annotations:
              summary: Replica team/a-0 is out of service.
              runbook_url: docs/tasks/alerts.md#selvagemaintenance
      - {eval_time: 17m, alertname: SelvageMaintenance, exp_alerts: []}

  - name: the witnesses of a growing chain fail, and an idle chain or one stale replica raises nothing
    interval: 1m
    input_series:
      - series: 'ordering_witnessed_age_seconds{job="selvage", namespace="team", pod="a-0", resource="a"}'
        values: 0+60x20 1x10
      - series: 'ordering_unwitnessed_blocks{job="selvage", namespace="team", pod="a-0", resource="a"}'
        values: 0+5x20 2x10
      - series: 'ordering_witnessed_age_seconds{job="selvage", namespace="team", pod="idle-0", resource="idle"}'
        values: 0+60x31
      - series: 'ordering_unwitnessed_blocks{job="selvage", namespace="team", pod="idle-0", resource="idle"}'
        values: 0x31
      - series: 'ordering_witnessed_age_seconds{job="selvage", namespace="team", pod="c-0", resource="c"}'
        values: 1x31
      - series: 'ordering_unwitnessed_blocks{job="selvage", namespace="team", pod="c-0", resource="c"}'
        values: 3x31
      - series: 'ordering_witnessed_age_seconds{job="selvage", namespace="team", pod="c-1", resource="c"}'
        values: 0+60x31
      - series: 'ordering_unwitnessed_blocks{job="selvage", namespace="team", pod="c-1", resource="c"}'
        values: 3x31
    alert_rule_test:
      - {eval_time: 14m, alertname: SelvageCheckpointNotWitnessed, exp_alerts: []}
      - eval_time: 18m
        alertname: SelvageCheckpointNotWitnessed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, resource: a}
            exp_annotations:
              summary: The witnesses of SubChain team/a have not cosigned its newest blocks.
              runbook_url: docs/tasks/alerts.md#selvagecheckpointnotwitnessed
      - {eval_time: 22m, alertname: SelvageCheckpointNotWitnessed, exp_alerts: []}

  - name: a committer falls behind, and is quiet while it catches up
    interval: 1m
    input_series:
      - series: 'ordering_chain_height{job="selvage", namespace="team", chain="c", component="ordering", pod="a-0", resource="a"}'
        values: 0+100x60
      - series: 'ordering_chain_height{job="selvage", namespace="team", chain="c", component="ordering", pod="a-1", resource="a"}'
        values: 0x60
      - series: 'sidecar_chain_height{job="selvage", namespace="team", chain="c", component="sidecar", resource="a"}'
        values: 0+50x20 1120+120x39
      - series: 'sidecar_chain_height{job="selvage", namespace="team", chain="c", component="sidecar", resource="b"}'
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 10m, alertname: SelvageLagGrowing, exp_alerts: []}
      - eval_time: 18m
        alertname: SelvageLagGrowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, chain: c, resource: a}
            exp_annotations:
              summary: Committer team/a falls further and further behind its chain.
              runbook_url: docs/tasks/alerts.md#selvagelaggrowing
      - {eval_time: 28m, alertname: SelvageLagGrowing, exp_alerts: []}

  - name: a sidecar is not ready, and later gets no statuses
    interval: 1m
    input_series:
      - series: 'up{job="selvage", namespace="team", component="sidecar", resource="a"}'
        values: 1x60
      - series: 'selvage_ready{job="selvage", namespace="team", component="sidecar", resource="a"}'
        values: 0x9 1x50
      - series: 'sidecar_relay_waiting_transactions_queue_size{job="selvage", namespace="team", component="sidecar", resource="a"}'
        values: 0x19 7x40
      - series: 'sidecar_ledger_block_height{job="selvage", namespace="team", component="sidecar", resource="a"}'
        values: 5x29 6+1x30
    alert_rule_test:
      - eval_time: 6m
        alertname: SelvageCommitterStalled
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, resource: a}
            exp_annotations:
              summary: Committer team/a is not committing.
              runbook_url: docs/tasks/alerts.md#selvagecommitterstalled
      - {eval_time: 19m, alertname: SelvageCommitterStalled, exp_alerts: []}
      - eval_time: 27m
        alertname: SelvageCommitterStalled
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, resource: a}
            exp_annotations:
              summary: Committer team/a is not committing.
              runbook_url: docs/tasks/alerts.md#selvagecommitterstalled
      - {eval_time: 32m, alertname: SelvageCommitterStalled, exp_alerts: []}

  - name: the verifiers vanish, and later the VCs lose their database
    interval: 1m
    input_series:
      - series: 'up{job="selvage", namespace="team", component="coordinator", resource="a"}'
        values: 1x40
      - series: 'selvage_ready{job="selvage", namespace="team", component="verifier", resource="a"}'
        values: 1x4 stale _x4 1x30
      - series: 'selvage_ready{job="selvage", namespace="team", component="vc", pod="vc-0", resource="a"}'
        values: 1x14 0x25
      - series: 'selvage_ready{job="selvage", namespace="team", component="vc", pod="vc-1", resource="a"}'
        values: 1x19 0x4 1x15
    alert_rule_test:
      - {eval_time: 4m, alertname: SelvagePoolDown, exp_alerts: []}
      - eval_time: 8m
        alertname: SelvagePoolDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: verifier, resource: a}
            exp_annotations:
              summary: Committer team/a has no verifier that is ready.
              runbook_url: docs/tasks/alerts.md#selvagepooldown
      - {eval_time: 19m, alertname: SelvagePoolDown, exp_alerts: []}
      - eval_time: 23m
        alertname: SelvagePoolDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: vc, resource: a}
            exp_annotations:
              summary: Committer team/a has no vc that is ready.
              runbook_url: docs/tasks/alerts.md#selvagepooldown
      - {eval_time: 26m, alertname: SelvagePoolDown, exp_alerts: []}

  - name: a failover passes quickly, and later a restore is left unfinished
    interval: 1m
    input_series:
      - series: 'selvage_state_outage{job="selvage", namespace="team", pod="query-0", resource="a", cause="catching_up"}'
        values: 1x2 stale
      - series: 'selvage_state_outage{job="selvage", namespace="team", pod="query-0", resource="a", cause="restoring"}'
        values: _x9 1x10 stale
      - series: 'selvage_state_outage{job="selvage", namespace="team", pod="vc-0", resource="a", cause="restoring"}'
        values: _x9 1x10 stale
    alert_rule_test:
      - {eval_time: 6m, alertname: SelvageStateOutage, exp_alerts: []}
      - eval_time: 16m
        alertname: SelvageStateOutage
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, resource: a, cause: restoring}
            exp_annotations:
              summary: The state of Committer team/a is out of service (restoring).
              runbook_url: docs/tasks/alerts.md#selvagestateoutage
      - {eval_time: 22m, alertname: SelvageStateOutage, exp_alerts: []}

  - name: a sidecar's disk is full, and is enlarged
    interval: 1m
    input_series:
      - series: 'sidecar_ledger_outage{job="selvage", namespace="team", pod="a-0", resource="a", cause="disk"}'
        values: 1x10 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: SelvageLedgerOutage, exp_alerts: []}
      - eval_time: 6m
        alertname: SelvageLedgerOutage
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, resource: a, cause: disk}
            exp_annotations:
              summary: The ledger of Committer team/a is out of service (disk).
              runbook_url: docs/tasks/alerts.md#selvageledgeroutage
      - {eval_time: 12m, alertname: SelvageLedgerOutage, exp_alerts: []}

  - name: a bucket is down for ten minutes
    interval: 1m
    input_series:
      - series: 'ordering_archive_failing{job="selvage", namespace="team", pod="a-0"}'
        values: 1x9 0x5
    alert_rule_test:
      - {eval_time: 4m, alertname: SelvageArchiveFailing, exp_alerts: []}
      - eval_time: 6m
        alertname: SelvageArchiveFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, pod: a-0}
            exp_annotations:
              summary: Replica team/a-0 cannot write or read its archive.
              runbook_url: docs/tasks/alerts.md#selvagearchivefailing
      - {eval_time: 11m, alertname: SelvageArchiveFailing, exp_alerts: []}

  - name: a replica has damage and a wrong clock, and both are put right
    interval: 1m
    input_series:
      - series: 'ordering_damaged{job="selvage", namespace="team", pod="a-0"}'
        values: 1x9 0x5
      - series: 'ordering_clock_error_seconds{job="selvage", namespace="team", pod="a-0"}'
        values: -600x9 0x5
    alert_rule_test:
      - eval_time: 6m
        alertname: SelvageReplicaDamaged
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, pod: a-0}
            exp_annotations:
              summary: Replica team/a-0 has damaged files that it has not repaired.
              runbook_url: docs/tasks/alerts.md#selvagereplicadamaged
      - eval_time: 6m
        alertname: SelvageClockWrong
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: a-0}
            exp_annotations:
              summary: The clock of team/a-0 disagrees with its chain's.
              runbook_url: docs/tasks/alerts.md#selvageclockwrong
      - {eval_time: 11m, alertname: SelvageReplicaDamaged, exp_alerts: []}
      - {eval_time: 11m, alertname: SelvageClockWrong, exp_alerts: []}

  - name: one pod is replaced, and later all pods of a chain are gone for two hours
    interval: 1m
    input_series:
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="ordering"}'
        values: 3x150
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="ordering"}'
        values: 3x4 2x9 0x119 3x15
    alert_rule_test:
      - {eval_time: 12m, alertname: SelvagePodsGone, exp_alerts: []}
      - eval_time: 18m
        alertname: SelvagePodsGone
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: ordering, resource: a}
            exp_annotations:
              summary: No ordering pod of team/a is ready.
              runbook_url: docs/tasks/alerts.md#selvagepodsgone
      - eval_time: 130m
        alertname: SelvagePodsGone
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: ordering, resource: a}
            exp_annotations:
              summary: No ordering pod of team/a is ready.
              runbook_url: docs/tasks/alerts.md#selvagepodsgone
      - {eval_time: 136m, alertname: SelvagePodsGone, exp_alerts: []}

  - name: a sidecar never starts, and its Committer is deleted
    interval: 1m
    input_series:
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="sidecar"}'
        values: 1x9 stale
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="sidecar"}'
        values: 0x9 stale
    alert_rule_test:
      - {eval_time: 1m, alertname: SelvagePodsGone, exp_alerts: []}
      - eval_time: 3m
        alertname: SelvagePodsGone
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: sidecar, resource: a}
            exp_annotations:
              summary: No sidecar pod of team/a is ready.
              runbook_url: docs/tasks/alerts.md#selvagepodsgone
      - {eval_time: 11m, alertname: SelvagePodsGone, exp_alerts: []}

  - name: a healthy resource is deleted, and a single pod restarts quickly
    interval: 1m
    input_series:
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="ordering"}'
        values: 1x4 stale
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="ordering"}'
        values: 1x4 stale
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="b", resource_component="coordinator"}'
        values: 1x20
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="b", resource_component="coordinator"}'
        values: 1x6 0 1x12
    alert_rule_test:
      - {eval_time: 7m, alertname: SelvagePodsGone, exp_alerts: []}
      - {eval_time: 9m, alertname: SelvagePodsGone, exp_alerts: []}
      - {eval_time: 15m, alertname: SelvagePodsGone, exp_alerts: []}

  - name: the alert keeps firing when another operator pod becomes the leader
    interval: 1m
    input_series:
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="vc"}'
        values: 2x5 stale
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-0", resource_namespace="team", resource_name="a", resource_component="vc"}'
        values: 0x5 stale
      - series: 'selvage_operator_desired_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-1", resource_namespace="team", resource_name="a", resource_component="vc"}'
        values: _x5 2x5
      - series: 'selvage_operator_ready_pods{job="selvage", namespace="selvage-system", component="operator", pod="operator-1", resource_namespace="team", resource_name="a", resource_component="vc"}'
        values: _x5 0x5
    alert_rule_test:
      - eval_time: 5m
        alertname: SelvagePodsGone
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: vc, resource: a}
            exp_annotations:
              summary: No vc pod of team/a is ready.
              runbook_url: docs/tasks/alerts.md#selvagepodsgone
      - eval_time: 6m
        alertname: SelvagePodsGone
        exp_alerts:
          - exp_labels: {severity: critical, namespace: team, component: vc, resource: a}
            exp_annotations:
              summary: No vc pod of team/a is ready.
              runbook_url: docs/tasks/alerts.md#selvagepodsgone

  - name: the operator loses its leader, and the standby takes over late
    interval: 1m
    input_series:
      - series: 'selvage_operator_leader{job="selvage", pod="operator-0"}'
        values: 1x4 stale
      - series: 'selvage_operator_leader{job="selvage", pod="operator-1"}'
        values: 0x14 1x5
    alert_rule_test:
      - {eval_time: 8m, alertname: SelvageOperatorDown, exp_alerts: []}
      - eval_time: 12m
        alertname: SelvageOperatorDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The Selvage operator has no leader, so resources are not being reconciled.
              runbook_url: docs/tasks/alerts.md#selvageoperatordown
      - {eval_time: 16m, alertname: SelvageOperatorDown, exp_alerts: []}

  - name: a volume is nearly full, and is enlarged
    interval: 1m
    input_series:
      - series: 'selvage_disk_size_bytes{job="selvage", namespace="team", pod="a-0"}'
        values: 1000x29 2000x30
      - series: 'selvage_disk_available_bytes{job="selvage", namespace="team", pod="a-0"}'
        values: 50x29 1050x30
    alert_rule_test:
      - {eval_time: 10m, alertname: SelvageDiskFilling, exp_alerts: []}
      - eval_time: 20m
        alertname: SelvageDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: a-0}
            exp_annotations:
              summary: The volume of team/a-0 is nearly full, or will be within a day.
              runbook_url: docs/tasks/alerts.md#selvagediskfilling
      - {eval_time: 31m, alertname: SelvageDiskFilling, exp_alerts: []}

  - name: a volume fills fast, and then no more
    interval: 1m
    input_series:
      - series: 'selvage_disk_size_bytes{job="selvage", namespace="team", pod="a-0"}'
        values: 1000x150
      - series: 'selvage_disk_available_bytes{job="selvage", namespace="team", pod="a-0"}'
        values: 520-1x60 460x90
    alert_rule_test:
      - {eval_time: 30m, alertname: SelvageDiskFilling, exp_alerts: []}
      - eval_time: 50m
        alertname: SelvageDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: a-0}
            exp_annotations:
              summary: The volume of team/a-0 is nearly full, or will be within a day.
              runbook_url: docs/tasks/alerts.md#selvagediskfilling
      - {eval_time: 125m, alertname: SelvageDiskFilling, exp_alerts: []}

  - name: a certificate is not renewed in time, and then is
    interval: 1m
    input_series:
      - series: 'selvage_certificate_expiry_timestamp_seconds{job="selvage", namespace="team", pod="a-0"}'
        values: 605400x39 7776000x20
    alert_rule_test:
      - {eval_time: 20m, alertname: SelvageCertificateExpiring, exp_alerts: []}
      - eval_time: 30m
        alertname: SelvageCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, pod: a-0}
            exp_annotations:
              summary: A certificate of team/a-0 expires within a week.
              runbook_url: docs/tasks/alerts.md#selvagecertificateexpiring
      - {eval_time: 41m, alertname: SelvageCertificateExpiring, exp_alerts: []}

  - name: a backup falls due, and then succeeds
    interval: 1m
    input_series:
      - series: 'selvage_operator_backup_due_timestamp_seconds{job="selvage", cronjob="team/a-backup"}'
        values: 600x29 12600x10
    alert_rule_test:
      - {eval_time: 10m, alertname: SelvageBackupStale, exp_alerts: []}
      - eval_time: 20m
        alertname: SelvageBackupStale
        exp_alerts:
          - exp_labels: {severity: warning, cronjob: team/a-backup}
            exp_annotations:
              summary: The backup team/a-backup has not succeeded within its staleAfter.
              runbook_url: docs/tasks/alerts.md#selvagebackupstale
      - {eval_time: 31m, alertname: SelvageBackupStale, exp_alerts: []}

  - name: a check fails, and passes when it is repeated
    interval: 1m
    input_series:
      - series: 'selvage_operator_check_failed{job="selvage", cronjob="team/a-check-s3"}'
        values: 0x4 1x14 0x10
    alert_rule_test:
      - {eval_time: 8m, alertname: SelvageCheckFailed, exp_alerts: []}
      - eval_time: 15m
        alertname: SelvageCheckFailed
        exp_alerts:
          - exp_labels: {severity: warning, cronjob: team/a-check-s3}
            exp_annotations:
              summary: The check team/a-check-s3 of a whole backup or archive has failed.
              runbook_url: docs/tasks/alerts.md#selvagecheckfailed
      - {eval_time: 22m, alertname: SelvageCheckFailed, exp_alerts: []}

  - name: a webhook fails briefly, then fails for long, then works off its backlog
    interval: 1m
    input_series:
      - series: 'selvage_operator_webhook_failing{job="selvage", webhook="team/a/erp"}'
        values: 1x4 0x4 1x14 0x25
      - series: 'selvage_operator_webhook_lag_seconds{job="selvage", webhook="team/a/erp"}'
        values: 0x9 _x15 900x9 0x15
    alert_rule_test:
      - {eval_time: 12m, alertname: SelvageWebhookBehind, exp_alerts: []}
      - eval_time: 22m
        alertname: SelvageWebhookBehind
        exp_alerts: &webhook
          - exp_labels: {severity: warning, webhook: team/a/erp}
            exp_annotations:
              summary: The webhook team/a/erp is failing, or is more than ten minutes behind.
              runbook_url: docs/tasks/alerts.md#selvagewebhookbehind
      - {eval_time: 30m, alertname: SelvageWebhookBehind, exp_alerts: *webhook}
      - {eval_time: 37m, alertname: SelvageWebhookBehind, exp_alerts: []}

  - name: an index trails a busy chain, stands still, and catches up
    interval: 1m
    input_series:
      - series: 'sidecar_chain_height{job="selvage", namespace="team", chain="c", component="sidecar", resource="a"}'
        values: 100+100x50
      - series: 'history_indexed_height{job="selvage", namespace="team", component="history", resource="a"}'
        values: 50+100x19 1950x19 4050+100x10
    alert_rule_test:
      - {eval_time: 25m, alertname: SelvageHistoryBehind, exp_alerts: []}
      - eval_time: 35m
        alertname: SelvageHistoryBehind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, resource: a}
            exp_annotations:
              summary: The history index of Committer team/a is behind, so searches get 503.
              runbook_url: docs/tasks/alerts.md#selvagehistorybehind
      - {eval_time: 41m, alertname: SelvageHistoryBehind, exp_alerts: []}
