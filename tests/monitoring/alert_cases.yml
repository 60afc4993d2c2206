# For `promtool test rules`. A sample is a minute; a check without `exp_alerts` expects none.
rule_files:
  - ../../monitoring/files/prometheus/alerts.yml

evaluation_interval: 30s

tests:
  - name: a restart of the scheduler passes, and an outage fires
    interval: 30s
    input_series:
      - { series: 'up{job="hopq-scheduler"}', values: "1 0 0 1 1 0x10" }
      - { series: 'up{job="hopq-worker", node="n1"}', values: "0x15" }
    alert_rule_test:
      - { alertname: HopqSchedulerAway, eval_time: 1m }
      - { alertname: HopqSchedulerAway, eval_time: 2m }
      - alertname: HopqSchedulerAway
        eval_time: 4m
        exp_alerts: &scheduler_away
          - exp_labels: { severity: critical, job: hopq-scheduler }
            exp_annotations:
              summary: The scheduler does not answer
              description: Running tasks go on, but nothing new starts. See `hopq status`.
              runbook_url: docs/alerts.md#hopqscheduleraway

  - name: a scheduler that is not scraped at all is away
    interval: 1m
    alert_rule_test:
      - { alertname: HopqSchedulerAway, eval_time: 2m, exp_alerts: *scheduler_away }

  - name: only the scheduler's connection counts
    interval: 1m
    input_series:
      - { series: 'hopq_broker_connected{job="hopq-scheduler"}', values: "1 1 1 0 0" }
      - { series: 'hopq_broker_connected{job="hopq-worker", node="n1"}', values: "0x4" }
    alert_rule_test:
      - { alertname: HopqBrokerAway, eval_time: 3m }
      - alertname: HopqBrokerAway
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: hopq-scheduler }
            exp_annotations:
              summary: The scheduler has no connection to the broker
              description: Tasks freeze when their leases run out. See the scheduler's log.
              runbook_url: docs/alerts.md#hopqbrokeraway

  - name: a blocked broker is one alert, which ends with the alarm
    interval: 1m
    input_series:
      - { series: 'hopq_broker_blocked{job="hopq-scheduler", instance="a"}', values: "0 1 1 0" }
      - { series: 'hopq_broker_blocked{job="hopq-worker", node="n1"}', values: "0 1 1 0" }
    alert_rule_test:
      - { alertname: HopqBrokerBlocked, eval_time: 1m }
      - alertname: HopqBrokerBlocked
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The broker takes no messages, because of a disk or memory alarm
              description: Tasks freeze when their leases run out. See `rabbitmq-diagnostics alarms`.
              runbook_url: docs/alerts.md#hopqbrokerblocked
      - { alertname: HopqBrokerBlocked, eval_time: 3m }

  - name: the journal's disk fills, and has room again
    interval: 1m
    input_series:
      - { series: hopq_journal_full, values: "0 0 1 1 0 0" }
    alert_rule_test:
      - { alertname: HopqJournalFull, eval_time: 1m }
      - alertname: HopqJournalFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The journal's disk is full
              description: Submits are refused, and the rest goes on from a reserve. Free space on that disk.
              runbook_url: docs/alerts.md#hopqjournalfull
      - { alertname: HopqJournalFull, eval_time: 4m }

  - name: a job is set aside, and then discarded
    interval: 1m
    input_series:
      - { series: 'hopq_set_aside{kind="job"}', values: "0 0 1 1 0 0" }
    alert_rule_test:
      - alertname: HopqSetAside
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, kind: job }
            exp_annotations:
              summary: A job cannot be read from the journal, and is set aside
              description: "`hopq status` names it, and says what to do."
              runbook_url: docs/alerts.md#hopqsetaside
      - { alertname: HopqSetAside, eval_time: 4m }

  - name: the first failed commit fires, and an old one does not
    interval: 1m
    input_series:
      - { series: hopq_commit_failures_total, values: "0 0 0 1x10" }
    alert_rule_test:
      - { alertname: HopqJournalFailing, eval_time: 2m }
      - alertname: HopqJournalFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The scheduler cannot write or read its journal
              description: Requests are refused, and nothing starts. `hopq status` gives the error.
              runbook_url: docs/alerts.md#hopqjournalfailing
      - { alertname: HopqJournalFailing, eval_time: 10m }

  - name: tasks wait for room while nothing runs or starts
    interval: 1m
    input_series:
      - { series: 'hopq_tasks_waiting{reason="resources"}', values: "40x20" }
      - { series: 'hopq_tasks{state="running"}', values: "0x20" }
      - { series: hopq_attempts_started_total, values: "7x20" }
    alert_rule_test:
      - { alertname: HopqQueueStalled, eval_time: 9m }
      - alertname: HopqQueueStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, reason: resources }
            exp_annotations:
              summary: "Tasks are ready, and are not starting: 40 wait for resources"
              description: "`hopq why` on a queued job says what would help."
              runbook_url: docs/alerts.md#hopqqueuestalled

  - name: some tasks have no open node, while others run
    interval: 1m
    input_series:
      - { series: 'hopq_tasks_waiting{reason="nodes_unavailable"}', values: "3x20" }
      - { series: hopq_tasks_waiting_for_reservations, values: "2x20" }
      - { series: 'hopq_tasks{state="running"}', values: "8x20" }
      - { series: hopq_attempts_started_total, values: "0+5x20" }
    alert_rule_test:
      - alertname: HopqQueueStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, reason: nodes_unavailable }
            exp_annotations:
              summary: "Tasks are ready, and are not starting: 3 wait for nodes_unavailable"
              description: "`hopq why` on a queued job says what would help."
              runbook_url: docs/alerts.md#hopqqueuestalled

  - name: a full cluster, one of brief tasks, one in maintenance and one whose tasks cannot run are not stalled
    interval: 1m
    input_series:
      - { series: 'hopq_tasks_waiting{instance="full", reason="resources"}', values: "40x30" }
      - { series: 'hopq_tasks{instance="full", state="running"}', values: "8x30" }
      - { series: 'hopq_attempts_started_total{instance="full"}', values: "8x30" }
      - { series: 'hopq_tasks_waiting{instance="brief", reason="resources"}', values: "40x30" }
      - { series: 'hopq_tasks{instance="brief", state="running"}', values: "0x30" }
      - { series: 'hopq_attempts_started_total{instance="brief"}', values: "0+900x30" }
      - { series: 'hopq_tasks_waiting{instance="planned", reason="nodes_unavailable"}', values: "7x30" }
      - { series: 'hopq_tasks_waiting_for_reservations{instance="planned"}', values: "7x30" }
      - { series: 'hopq_tasks_waiting{instance="idle", reason="resources"}', values: "0x30" }
      - { series: 'hopq_tasks_waiting{instance="idle", reason="held"}', values: "5x30" }
      - { series: 'hopq_tasks_waiting{instance="idle", reason="impossible"}', values: "5x30" }
      - { series: 'hopq_tasks{instance="idle", state="running"}', values: "0x30" }
      - { series: 'hopq_attempts_started_total{instance="idle"}', values: "0x30" }
    alert_rule_test:
      - { alertname: HopqQueueStalled, eval_time: 30m }

  - name: a node is down, unless it is only suspect or an administrator has taken it out
    interval: 1m
    input_series:
      - { series: 'hopq_node_state{node="n1", state="down"}', values: "0 0 1" }
      - { series: 'hopq_node_state{node="n1", state="suspect"}', values: "0 1 0" }
      - { series: 'hopq_node_drained{node="n1", by="admin"}', values: "0 0 0" }
      - { series: 'hopq_node_drained{node="n1", by="system"}', values: "1 1 1" }
      - { series: 'hopq_node_state{node="n2", state="down"}', values: "1 1 1" }
      - { series: 'hopq_node_drained{node="n2", by="admin"}', values: "1 1 1" }
    alert_rule_test:
      - { alertname: HopqNodeDown, eval_time: 1m }
      - alertname: HopqNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, node: n1, state: down }
            exp_annotations:
              summary: The node n1 is down
              description: Its tasks will run elsewhere. See `hopq node show n1`.
              runbook_url: docs/alerts.md#hopqnodedown

  - name: a drain by the system fires if it lasts, and an administrator's never
    interval: 1m
    input_series:
      - { series: 'hopq_node_drained{node="n1", by="system"}', values: "1 1 0 1 1 1" }
      - { series: 'hopq_node_drained{node="n2", by="admin"}', values: "1x5" }
    alert_rule_test:
      - { alertname: HopqNodeDrainedBySystem, eval_time: 4m }
      - alertname: HopqNodeDrainedBySystem
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, node: n1, by: system }
            exp_annotations:
              summary: hopq has drained the node n1
              description: The note in `hopq node show n1` says what failed.
              runbook_url: docs/alerts.md#hopqnodedrainedbysystem

  - name: a system hold fires, and a person's does not
    interval: 1m
    input_series:
      - { series: 'hopq_tasks_held{kind="system", cause="launch_failed"}', values: "0 0 2x10" }
      - { series: 'hopq_tasks_held{kind="system", cause="node_lost"}', values: "0x12" }
      - { series: 'hopq_tasks_held{kind="user", cause="none"}', values: "9x12" }
    alert_rule_test:
      - { alertname: HopqTasksOnSystemHold, eval_time: 6m }
      - alertname: HopqTasksOnSystemHold
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, kind: system, cause: launch_failed }
            exp_annotations:
              summary: "Tasks are on system hold, with cause launch_failed: 2"
              description: "`hopq why` on the job gives the error. Mend that, then `hopq release`."
              runbook_url: docs/alerts.md#hopqtasksonsystemhold

  - name: a long grace is not being stuck
    interval: 1m
    input_series:
      - { series: 'hopq_tasks{state="stopping"}', values: "1x20" }
      - { series: hopq_tasks_stuck_stopping, values: "0x9 1x10" }
    alert_rule_test:
      - { alertname: HopqTasksStuckStopping, eval_time: 11m }
      - alertname: HopqTasksStuckStopping
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Tasks are still stopping, long after they should have been killed: 1"
              description: See `hopq why` on the job; `hopq cancel --force` ends them.
              runbook_url: docs/alerts.md#hopqtasksstuckstopping

  - name: a new dead letter fires, and a restart does not
    interval: 1m
    input_series:
      - { series: 'hopq_dead_letters_total{instance="head:9780"}', values: "4 4 0 0 1" }
    alert_rule_test:
      - { alertname: HopqDeadLetters, eval_time: 3m }
      - alertname: HopqDeadLetters
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "head:9780" }
            exp_annotations:
              summary: The daemon at head:9780 has set messages aside
              description: Its log says who sent them, and what was wrong.
              runbook_url: docs/alerts.md#hopqdeadletters

  - name: a partition has work and no node, and that was not planned
    interval: 1m
    input_series:
      - { series: 'hopq_partition_tasks_waiting{partition="gpu"}', values: "4x10" }
      - { series: 'hopq_partition_nodes{partition="gpu", state="ready"}', values: "1 1 0x8" }
      - { series: 'hopq_partition_nodes{partition="gpu", state="maintenance"}', values: "0x10" }
      - { series: 'hopq_partition_nodes{partition="gpu", state="drained"}', values: "0 0 1x8" }
      - { series: 'hopq_partition_tasks_waiting{partition="planned"}', values: "4x10" }
      - { series: 'hopq_partition_nodes{partition="planned", state="ready"}', values: "0x10" }
      - { series: 'hopq_partition_nodes{partition="planned", state="maintenance"}', values: "2x10" }
      - { series: 'hopq_partition_tasks_waiting{partition="unused"}', values: "0x10" }
      - { series: 'hopq_partition_nodes{partition="unused", state="ready"}', values: "0x10" }
    alert_rule_test:
      - { alertname: HopqPartitionWithoutNodes, eval_time: 6m }
      - alertname: HopqPartitionWithoutNodes
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, partition: gpu }
            exp_annotations:
              summary: "The partition gpu has no node that is ready, and tasks wait: 4"
              description: "`hopq partitions` and `hopq nodes` show whether its nodes are down, drained or missing."
              runbook_url: docs/alerts.md#hopqpartitionwithoutnodes

  - name: a budget runs out while tasks wait, unless it is 0 or there is none
    interval: 1m
    input_series:
      - { series: 'hopq_project_tasks_waiting{project="vision"}', values: "3x30" }
      - { series: 'hopq_project_budget_seconds{project="vision", resource="cpu"}', values: "100x30" }
      - { series: 'hopq_project_spent_seconds{project="vision", resource="cpu"}', values: "94x4 96x20 0x5" }
      - { series: 'hopq_project_budget_seconds{project="vision", resource="gpu"}', values: "0x30" }
      - { series: 'hopq_project_spent_seconds{project="vision", resource="gpu"}', values: "5x30" }
      - { series: 'hopq_project_tasks_waiting{project="done"}', values: "0x30" }
      - { series: 'hopq_project_budget_seconds{project="done", resource="cpu"}', values: "100x30" }
      - { series: 'hopq_project_spent_seconds{project="done", resource="cpu"}', values: "101x30" }
      - { series: 'hopq_project_tasks_waiting{project="free"}', values: "9x30" }
      - { series: 'hopq_project_spent_seconds{project="free", resource="cpu"}', values: "999x30" }
    alert_rule_test:
      - { alertname: HopqBudgetRunningOut, eval_time: 19m }
      - alertname: HopqBudgetRunningOut
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, project: vision, resource: cpu }
            exp_annotations:
              summary: The project vision has spent 96% of its cpu_hours, and has tasks waiting
              description: Once the budget is spent, they wait for next month. To raise it, edit the settings and run `hopq reload`.
              runbook_url: docs/alerts.md#hopqbudgetrunningout
      - { alertname: HopqBudgetRunningOut, eval_time: 27m }

  - name: overlapping tasks matter once a maintenance window has begun
    interval: 1m
    input_series:
      - { series: 'hopq_reservation_overlapping_tasks{reservation="disks", kind="maintenance"}', values: "2x7 0" }
      - { series: 'hopq_reservation_active{reservation="disks", kind="maintenance"}', values: "0x4 1x3" }
      - { series: 'hopq_reservation_overlapping_tasks{reservation="course", kind="users"}', values: "1x8" }
      - { series: 'hopq_reservation_active{reservation="course", kind="users"}', values: "1x8" }
    alert_rule_test:
      - { alertname: HopqTasksInMaintenanceWindow, eval_time: 5m }
      - alertname: HopqTasksInMaintenanceWindow
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, reservation: disks, kind: maintenance }
            exp_annotations:
              summary: "The maintenance window disks has begun, and tasks still run in it: 2"
              description: hopq does not stop them. `hopq node drain` with `--requeue` does.
              runbook_url: docs/alerts.md#hopqtasksinmaintenancewindow
      - { alertname: HopqTasksInMaintenanceWindow, eval_time: 8m }

  - name: preemption is heavy if it is frequent, lasting, and a large share of the attempts
    interval: 10m
    input_series:
      - { series: 'hopq_requeues_total{instance="heavy", cause="preempted"}', values: "0+10x18" }
      - { series: 'hopq_attempts_started_total{instance="heavy"}', values: "0+20x18" }
      - { series: 'hopq_requeues_total{instance="busy", cause="preempted"}', values: "0+10x18" }
      - { series: 'hopq_attempts_started_total{instance="busy"}', values: "0+40x18" }
      - { series: 'hopq_requeues_total{instance="quiet", cause="preempted"}', values: "0+2x18" }
      - { series: 'hopq_attempts_started_total{instance="quiet"}', values: "0+4x18" }
      - { series: 'hopq_requeues_total{instance="once", cause="preempted"}', values: "0 0 200x16" }
      - { series: 'hopq_attempts_started_total{instance="once"}', values: "0 0 1x16" }
    alert_rule_test:
      - { alertname: HopqHeavyPreemption, eval_time: 75m }
      - alertname: HopqHeavyPreemption
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: warning, instance: heavy, cause: preempted }
            exp_annotations:
              summary: "More than a third of attempts are being preempted: 60 in the last hour"
              description: Work that is not checkpointed is being lost. Consider a longer `preempt_after`.
              runbook_url: docs/alerts.md#hopqheavypreemption
