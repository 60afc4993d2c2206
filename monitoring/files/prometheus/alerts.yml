groups:
  - name: hopq
    rules:
      - alert: HopqSchedulerAway
        expr: up{job="hopq-scheduler"} == 0 or absent(up{job="hopq-scheduler"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The scheduler does not answer
          description: Running tasks go on, but nothing new starts. See `hopq status`.
          runbook_url: "docs/alerts.md#hopqscheduleraway"

      - alert: HopqBrokerAway
        expr: hopq_broker_connected{job="hopq-scheduler"} == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: The scheduler has no connection to the broker
          description: Tasks freeze when their leases run out. See the scheduler's log.
          runbook_url: "docs/alerts.md#hopqbrokeraway"

      # One alert, however many daemons are blocked.
      - alert: HopqBrokerBlocked
        expr: max without (job, instance, node) (hopq_broker_blocked) == 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: The broker takes no messages, because of a disk or memory alarm
          description: Tasks freeze when their leases run out. See `rabbitmq-diagnostics alarms`.
          runbook_url: "docs/alerts.md#hopqbrokerblocked"

      - alert: HopqJournalFull
        expr: hopq_journal_full == 1
        labels:
          severity: critical
        annotations:
          summary: The journal's disk is full
          description: Submits are refused, and the rest goes on from a reserve. Free space on that disk.
          runbook_url: "docs/alerts.md#hopqjournalfull"

      - alert: HopqJournalFailing
        expr: increase(hopq_commit_failures_total[5m]) > 0 or increase(hopq_read_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The scheduler cannot write or read its journal
          description: Requests are refused, and nothing starts. `hopq status` gives the error.
          runbook_url: "docs/alerts.md#hopqjournalfailing"

      # The first half leaves out a cluster that is merely full, or that runs only brief tasks.
      # The second leaves out the tasks that wait for an advance reservation, as was planned.
      - alert: HopqQueueStalled
        expr: |
          (
            hopq_tasks_waiting{reason="resources"} > 0
            and ignoring (reason, state) hopq_tasks{state="running"} == 0
            and ignoring (reason) increase(hopq_attempts_started_total[5m]) == 0
          )
          or (
            hopq_tasks_waiting{reason="nodes_unavailable"} > 0
            unless hopq_tasks_waiting <= ignoring (reason) group_left hopq_tasks_waiting_for_reservations
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Tasks are ready, and are not starting: {{ $value }} wait for {{ $labels.reason }}"
          description: "`hopq why` on a queued job says what would help."
          runbook_url: "docs/alerts.md#hopqqueuestalled"

      # A node is down only after a whole lease of silence, so this needs no `for`.
      - alert: HopqNodeDown
        expr: |
          hopq_node_state{state="down"} == 1
          unless ignoring (state, by) hopq_node_drained{by="admin"} == 1
        labels:
          severity: warning
        annotations:
          summary: The node {{ $labels.node }} is down
          description: Its tasks will run elsewhere. See `hopq node show {{ $labels.node }}`.
          runbook_url: "docs/alerts.md#hopqnodedown"

      - alert: HopqNodeDrainedBySystem
        expr: hopq_node_drained{by="system"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: hopq has drained the node {{ $labels.node }}
          description: The note in `hopq node show {{ $labels.node }}` says what failed.
          runbook_url: "docs/alerts.md#hopqnodedrainedbysystem"

      - alert: HopqTasksOnSystemHold
        expr: hopq_tasks_held{kind="system"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Tasks are on system hold, with cause {{ $labels.cause }}: {{ $value }}"
          description: "`hopq why` on the job gives the error. Mend that, then `hopq release`."
          runbook_url: "docs/alerts.md#hopqtasksonsystemhold"

      # The gauge allows for each task's own grace. The `for` allows for an epilog.
      - alert: HopqTasksStuckStopping
        expr: hopq_tasks_stuck_stopping > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Tasks are still stopping, long after they should have been killed: {{ $value }}"
          description: See `hopq why` on the job; `hopq cancel --force` ends them.
          runbook_url: "docs/alerts.md#hopqtasksstuckstopping"

      # A partition that has a node in a maintenance window is expected to wait for that node.
      - alert: HopqPartitionWithoutNodes
        expr: |
          hopq_partition_tasks_waiting > 0
          and sum without (state) (hopq_partition_nodes{state=~"ready|maintenance"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The partition {{ $labels.partition }} has no node that is ready, and tasks wait: {{ $value }}"
          description: "`hopq partitions` and `hopq nodes` show whether its nodes are down, drained or missing."
          runbook_url: "docs/alerts.md#hopqpartitionwithoutnodes"

      - alert: HopqBudgetRunningOut
        expr: |
          hopq_project_spent_seconds / (hopq_project_budget_seconds > 0) >= 0.95
          and ignoring (resource) hopq_project_tasks_waiting > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The project {{ $labels.project }} has spent {{ $value | humanizePercentage }} of its {{ $labels.resource }}_hours, and has tasks waiting"
          description: Once the budget is spent, they wait for next month. To raise it, edit the settings and run `hopq reload`.
          runbook_url: "docs/alerts.md#hopqbudgetrunningout"

      - alert: HopqTasksInMaintenanceWindow
        expr: |
          hopq_reservation_overlapping_tasks{kind="maintenance"} > 0
          and hopq_reservation_active == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The maintenance window {{ $labels.reservation }} has begun, and tasks still run in it: {{ $value }}"
          description: hopq does not stop them. `hopq node drain` with `--requeue` does.
          runbook_url: "docs/alerts.md#hopqtasksinmaintenancewindow"

      # The first half leaves out a few preemptions on a quiet cluster.
      - alert: HopqHeavyPreemption
        expr: |
          increase(hopq_requeues_total{cause="preempted"}[1h]) > 20
          and ignoring (cause)
          increase(hopq_requeues_total{cause="preempted"}[1h])
            > ignoring (cause) increase(hopq_attempts_started_total[1h]) / 3
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'More than a third of attempts are being preempted: {{ $value | printf "%.0f" }} in the last hour'
          description: Work that is not checkpointed is being lost. Consider a longer `preempt_after`.
          runbook_url: "docs/alerts.md#hopqheavypreemption"

      - alert: HopqSetAside
        expr: hopq_set_aside > 0
        labels:
          severity: warning
        annotations:
          summary: "A {{ $labels.kind }} cannot be read from the journal, and is set aside"
          description: "`hopq status` names it, and says what to do."
          runbook_url: "docs/alerts.md#hopqsetaside"

      - alert: HopqDeadLetters
        expr: increase(hopq_dead_letters_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The daemon at {{ $labels.instance }} has set messages aside
          description: Its log says who sent them, and what was wrong.
          runbook_url: "docs/alerts.md#hopqdeadletters"
