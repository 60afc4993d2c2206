"""The scheduler actor, which admits jobs and decides where their tasks run.

Theory of operation
-------------------
Each job actor announces a `Demand` for every step that has tasks ready to start, and each node
actor announces its `Capacity`. An announcement replaces the previous one. The `Placer` files them
and notes that a *pass* is due. The runtime asks for that pass after a batch of messages, so one
pass serves many changes.

A pass takes the waiting tasks in order (priority, fair share, submission) and puts each through
four stages: filter, rank, reserve and grant. It then preempts for the tasks that still wait, and
tops up the *backlogs*, which are short tasks that wait on a node for a CPU. `placement/` has a file
for each stage, and docs/placement.md says where a new rule goes.

The outcome is a `Grant` to a job actor: "start so many tasks of this step on that node". The job
actor makes the attempts and hands them to the node actor, and both announce again. So the scheduler
counts tasks, and never chooses or tracks a single one.

Invariants
----------
- Between passes, the queue and the capacity hold what was announced and nothing else. A pass undoes
  its own allocations before it returns, so a grant that is not taken up leaks nothing.
- No pool (a cluster-wide resource, or a limit) is granted beyond its size. No node is granted more
  than it offers, except for a backlog, which needs only CPUs and memory.
- No task is granted a node that an advance reservation needs before the task would end.
- A task that cannot start holds up later tasks only through a reservation, or through the earmark
  that keeps the room which a preemption frees for it.
- The work of a pass has a bound that follows the number of nodes and users, and not what waits. A
  pass that reaches the bound leaves the rest to the next pass, which keeps the order.
- Placement stores only the usage for fair share, and the advance reservations. After a restart the
  jobs and nodes announce again, and reservations, earmarks and run-time estimates are made anew.
- The reason why a task waits is worked out when asked, with the filters that a pass uses.

The files, from the top layer down
----------------------------------
actor        Handles messages, and owns the cluster's record.
bookings     Adds and removes advance reservations.
new_settings Warns of the jobs and nodes that a reload would strand.
reports      Describes shares, partitions, projects and advance reservations.
placer       Owns all of placement's state. The actor delegates to it.
why/         Tells users and metrics why a task waits.
placement/   The stages of a pass, and the caches that make a pass cheap.
admission    Completes a submitted job with the site's defaults, and checks it against the rules.
barriers     Finds the rules that hold a step however much room there is.
budgets      Keeps what each project has spent in this month.
calendar     Keeps the advance reservations.
families     Remembers which steps of a single task are short.
fair_share   Keeps the decaying usage of users and projects.
capacity     Keeps what each node has free.
pools        Keeps what is left of cluster-wide resources and of limits.
queue        Keeps the steps that wait.
step_tree    Keeps one member's steps in order.
"""
