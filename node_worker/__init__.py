"""The worker: the daemon on each node that runs the attempts which the scheduler sends to it.

An attempt is one try at running a task. Three parts share the work:

    scheduler <--broker--> host <--> actor      the worker's process
                            |
                            +--> keeper --> an attempt's processes
                            +--> keeper --> an attempt's processes

The actor (`actor`) decides what starts, what stops and what is reported. It does no I/O, so the
simulation runs it unchanged. The host (`daemon`) feeds it messages and carries out its effects.
A keeper (`keeper`) is a separate process that owns one attempt at a time, and outlives the worker.
The spool is the node's folder on disk: its identity, each keeper's record, and tasks' output.

The worker holds nothing in memory that must survive it. After a crash, an upgrade or a bug in the
actor, a new actor is built from the keepers' records and from the keepers that still run.

An attempt starts at most once
    The scheduler gives each attempt that it sends here the node's next sequence number, `seq`.
    The actor ignores a launch whose number is at or below the highest that it has seen. So a
    repeated launch starts nothing. A number that the actor has passed over can never start here,
    and the scheduler may place that task again.

    A restart forgets the highest number, so a launch also carries the node's epoch, which the
    scheduler raises when the worker restarts or the node goes down. The actor ignores launches of
    any other epoch, and a new actor has none until the scheduler answers its heartbeat. That
    heartbeat lists every attempt with a record. A keeper records an attempt before it starts it,
    so an attempt that is not listed has never run, and can safely be launched again. Records are
    not synced. After a reboot the scheduler therefore counts every unlisted attempt as lost.

Two attempts of one task never overlap
    A node may run attempts only while it has a lease, which lasts for a fixed time from the
    sending of a heartbeat that got through (see `actor.lease`). The actor passes every extension
    on to the keepers. Each keeper freezes its attempt when the lease runs out, even if the worker
    is dead or stuck. The scheduler declares a node down, and replaces its attempts, only after it
    has heard nothing for longer than the lease. When the node returns, the scheduler's answer says
    which attempts to thaw and which to kill while they are still frozen.

No result is lost
    Any message may be lost, repeated or late. Every heartbeat lists all of the node's attempts,
    and the scheduler's answer repairs any difference from its journal. The actor keeps a result,
    and the spool keeps its record, until an answer says that the journal has it.

The path of a cancel
    1. `daemon._WorkerHost.delivered` decodes a `CancelJob`, or a `StopAttempts` for single tasks.
    2. `WorkerActor.handle` calls `_cancel_job`, which remembers the cancel in case a launch is
       still on its way, or `_stop_attempts`. Both call `_stop`, which returns the waiting attempts
       to the scheduler, and emits a `StopProcesses` for each running one.
    3. `_WorkerHost._carry_out` gives that effect to `KeeperPool.order`, which writes a `stop` line
       (`plans.order`) to the keeper's control socket. It also sets a timer to kill the keeper, in
       case the keeper is stuck.
    4. The keeper runs the stop sequence, which `keeper` describes, and replies with `ended`.
    5. `KeeperPool._on_reply` passes the `Result` to the actor, which reports it to the scheduler.

The modules, from the top down. Each imports only from the rows below it.

    daemon, shutdown    Run a worker; end the keepers of a worker that has stopped
    host                The host's helpers: sending, metrics, logs, exec, streams, health checks
    pool                The worker's side of its keepers
    spool               The files on disk
    machine             The node's CPUs, memory, GPUs and accounts
    actor, keeper, settings
"""
