"""The node actor, which is the scheduler's side of one worker.

Theory of operation
-------------------
Jobs assign attempts to the node. The actor gives each attempt the node's next *sequence number*,
stores it as an `Assignment`, and publishes the launch. The worker reports starts and results, and
the actor passes them on to the jobs as `AttemptUpdates`.

Any of those messages to and from the worker may be lost, repeated, late or out of order. None of
them is retried. Instead every heartbeat lists the attempts that the worker has, and the actor
*reconciles*: it compares the list with its assignments, and answers with what the worker must stop,
kill, forget or report again (`reconcile.py`). A stop order that was lost is repeated in that way.

When heartbeats cease, the node becomes `suspect` and later `down`. Only then are its attempts given
up as *lost*. `docs/liveness.md` has the whole argument for why that is safe.

An outage delays reports and heartbeats. The actor tells a job when such late news really happened
(`dating.py`), so that the job's history and its end are true.

An attempt is *charged* to its owner in the commit that ends it, whether it has left a result or was
given up (`charging.py`). The actor also records what the node has offered (`offering.py`).

An interactive attempt that has no client is *detached*, and is canceled after a while
(`detached.py`).

A *drained* node takes no new work, whether it is up or not (`draining.py`).

A *removed* node is watched like any other until it is down. Its actor then leaves memory, and its
mailbox is deleted. Its record stays in the journal, for the day that its worker returns.

Invariants
----------
- An assignment is stored before its launch is sent, and stays until the attempt is known to be
  gone or frozen.
- Sequence numbers only rise, and a worker refuses any number at or below the highest that it has
  seen. So an attempt that the worker has passed over can never start, and is safe to place again.
- A job is told that an attempt has ended, was returned or is lost only when the attempt cannot be
  running: the worker has said so, the machine has rebooted, or the node's longest lease has run
  out. Promise P2 rests on this, since only those messages free a task for another attempt.
- An attempt is counted once, and no second of it is charged twice, even if it is reclaimed.
- A lost attempt is thawed only if its job takes it back. Otherwise the worker is told to kill it.
- A lease is stored before it is granted, so `NodeRecord.lease` covers every lease on the node.
  If the record cannot be read, the lease in the settings takes its place (`set_aside.py`).
"""
