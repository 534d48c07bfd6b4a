# Each alert has a case in alerts.test.yaml, and an entry in the runbook of docs/tasks/alerts.md.
groups:
  - name: selvage.ordering
    rules:
      - alert: SelvageNoLeader
        expr: |
          count by (namespace, resource) (up{job="selvage", component="ordering"})
          unless on (namespace, resource) ordering_raft_leader{job="selvage"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: SubChain {{ $labels.namespace }}/{{ $labels.resource }} has no leader, and accepts no events.
          runbook_url: docs/tasks/alerts.md#selvagenoleader
      - alert: SelvageMaintenance
        expr: max by (namespace, pod) (ordering_phase{job="selvage", phase=~"maintenance|error"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.namespace }}/{{ $labels.pod }} is out of service.
          runbook_url: docs/tasks/alerts.md#selvagemaintenance
      - alert: SelvageReplicaDamaged
        expr: max by (namespace, pod) (ordering_damaged{job="selvage"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.namespace }}/{{ $labels.pod }} has damaged files that it has not repaired.
          runbook_url: docs/tasks/alerts.md#selvagereplicadamaged
      - alert: SelvageArchiveFailing
        expr: |
          max by (namespace, pod) (ordering_archive_failing{job="selvage"}) == 1
          or max by (namespace, pod) (ordering_archive_behind_seconds{job="selvage"}) > 7200
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Replica {{ $labels.namespace }}/{{ $labels.pod }} cannot write or read its archive.
          runbook_url: docs/tasks/alerts.md#selvagearchivefailing
      - alert: SelvageClockWrong
        expr: max by (namespace, pod) (abs(ordering_clock_error_seconds{job="selvage"})) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.namespace }}/{{ $labels.pod }} disagrees with its chain's.
          runbook_url: docs/tasks/alerts.md#selvageclockwrong
      # The replica that is furthest ahead decides. Without new blocks, an old checkpoint is no fault.
      - alert: SelvageCheckpointNotWitnessed
        expr: |
          min by (namespace, resource) (ordering_witnessed_age_seconds{job="selvage"}) > 600
          and max by (namespace, resource) (ordering_unwitnessed_blocks{job="selvage"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The witnesses of SubChain {{ $labels.namespace }}/{{ $labels.resource }} have not cosigned its newest blocks.
          runbook_url: docs/tasks/alerts.md#selvagecheckpointnotwitnessed

  - name: selvage.committer
    rules:
      - record: selvage:lag_blocks
        expr: |
          max by (namespace, chain) (ordering_chain_height{job="selvage"})
          - on (namespace, chain) group_right ()
          max by (namespace, chain, resource) (sidecar_chain_height{job="selvage"})
      - alert: SelvageLagGrowing
        expr: selvage:lag_blocks > 100 and selvage:lag_blocks > selvage:lag_blocks offset 5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Committer {{ $labels.namespace }}/{{ $labels.resource }} falls further and further behind its chain.
          runbook_url: docs/tasks/alerts.md#selvagelaggrowing
      - alert: SelvageCommitterStalled
        expr: |
          count by (namespace, resource) (up{job="selvage", component="sidecar"})
          unless on (namespace, resource) selvage_ready{job="selvage", component="sidecar"} == 1
          or
          count by (namespace, resource) (
            sidecar_relay_waiting_transactions_queue_size{job="selvage"} > 0
            and changes(sidecar_ledger_block_height{job="selvage"}[2m]) == 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Committer {{ $labels.namespace }}/{{ $labels.resource }} is not committing.
          runbook_url: docs/tasks/alerts.md#selvagecommitterstalled
      # A pool with no pods has no series, so the coordinator's series shows that the pool should exist.
      - alert: SelvagePoolDown
        expr: |
          count by (namespace, resource, component) (
            label_replace(up{job="selvage", component="coordinator"}, "component", "verifier", "", "")
            or label_replace(up{job="selvage", component="coordinator"}, "component", "vc", "", "")
          )
          unless on (namespace, resource, component) selvage_ready{job="selvage"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Committer {{ $labels.namespace }}/{{ $labels.resource }} has no {{ $labels.component }} that is ready.
          runbook_url: docs/tasks/alerts.md#selvagepooldown
      - alert: SelvageStateOutage
        expr: max by (namespace, resource, cause) (selvage_state_outage{job="selvage"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The state of Committer {{ $labels.namespace }}/{{ $labels.resource }} is out of service ({{ $labels.cause }}).
          runbook_url: docs/tasks/alerts.md#selvagestateoutage
      # The history service's own gauge of its lag stands still while it cannot reach the sidecar.
      - alert: SelvageHistoryBehind
        expr: |
          max by (namespace, resource) (history_indexed_height{job="selvage"})
          < max by (namespace, resource) (sidecar_chain_height{job="selvage"} offset 2m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The history index of Committer {{ $labels.namespace }}/{{ $labels.resource }} is behind, so searches get 503.
          runbook_url: docs/tasks/alerts.md#selvagehistorybehind
      - alert: SelvageLedgerOutage
        expr: max by (namespace, resource, cause) (sidecar_ledger_outage{job="selvage"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The ledger of Committer {{ $labels.namespace }}/{{ $labels.resource }} is out of service ({{ $labels.cause }}).
          runbook_url: docs/tasks/alerts.md#selvageledgeroutage

  - name: selvage.upkeep
    rules:
      # Prometheus has no target for a pod without an address, so the alerts based on `up` miss it.
      # This one uses the operator's counts, and renames their labels to those of the other alerts.
      - alert: SelvagePodsGone
        expr: |
          max by (namespace, resource, component) (
            label_replace(label_replace(label_replace(
              selvage_operator_desired_pods > 0 and selvage_operator_ready_pods == 0,
              "namespace", "$1", "resource_namespace", "(.*)"),
              "resource", "$1", "resource_name", "(.*)"),
              "component", "$1", "resource_component", "(.*)")
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.component }} pod of {{ $labels.namespace }}/{{ $labels.resource }} is ready.
          runbook_url: docs/tasks/alerts.md#selvagepodsgone
      # SelvagePodsGone and SelvageBackupStale cannot fire without the leader's metrics.
      - alert: SelvageOperatorDown
        expr: absent(selvage_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The Selvage operator has no leader, so resources are not being reconciled.
          runbook_url: docs/tasks/alerts.md#selvageoperatordown
      - alert: SelvageDiskFilling
        expr: |
          max by (namespace, pod) (
            selvage_disk_available_bytes{job="selvage"} / selvage_disk_size_bytes{job="selvage"} < 0.1
            or
            selvage_disk_available_bytes{job="selvage"} / selvage_disk_size_bytes{job="selvage"} < 0.5
            and predict_linear(selvage_disk_available_bytes{job="selvage"}[1h], 24 * 3600) < 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The volume of {{ $labels.namespace }}/{{ $labels.pod }} is nearly full, or will be within a day.
          runbook_url: docs/tasks/alerts.md#selvagediskfilling
      - alert: SelvageCertificateExpiring
        expr: min by (namespace, pod) (selvage_certificate_expiry_timestamp_seconds{job="selvage"}) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A certificate of {{ $labels.namespace }}/{{ $labels.pod }} expires within a week.
          runbook_url: docs/tasks/alerts.md#selvagecertificateexpiring
      # The operator computes the due time from each chain's spec.backup.staleAfter.
      - alert: SelvageBackupStale
        expr: max by (cronjob) (selvage_operator_backup_due_timestamp_seconds) < time()
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backup {{ $labels.cronjob }} has not succeeded within its staleAfter.
          runbook_url: docs/tasks/alerts.md#selvagebackupstale
      - alert: SelvageCheckFailed
        expr: max by (cronjob) (selvage_operator_check_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The check {{ $labels.cronjob }} of a whole backup or archive has failed.
          runbook_url: docs/tasks/alerts.md#selvagecheckfailed
      # The operator's gauges also cover a forwarder that has stopped, which Prometheus cannot scrape.
      - alert: SelvageWebhookBehind
        expr: count by (webhook) (selvage_operator_webhook_failing == 1 or selvage_operator_webhook_lag_seconds > 600)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook {{ $labels.webhook }} is failing, or is more than ten minutes behind.
          runbook_url: docs/tasks/alerts.md#selvagewebhookbehind
