"""The runtime, which connects the actors to the journal, the broker and the clock.

Theory of operation
-------------------
The scheduler has one thread. It takes the broker's deliveries in batches (`intake.py`), and
`SchedulerHost` takes each batch through the same five stages:

1. Decode. A request that has been answered before gets its stored reply, and goes no further.
   A large request has been decoded in the background before its batch (`decoder.py`).
2. Decide. Each message goes to its actor, and so does every message that this sets off
   (`system.py`). A slice of unfinished work follows (`slicer.py`), and then one placement pass.
   Last, the actors that took part return their writes.
3. Commit all those writes in one transaction (`supervisor.py`).
4. Publish what the actors asked to send (`outbox.py`), and answer the batch's queries.
5. Acknowledge the deliveries, so that the broker forgets them.

Time is an input too (`clock.py`). `SchedulerHost.tick` fires the actors' timers (`timers.py`),
sends the probes by which silent nodes are found (`failure_detector.py`), and purges old history
(`purger.py`).

New settings take effect between two batches (`SchedulerHost.apply_settings`). Job and node actors
look the settings up for each message, and the scheduler actor is rebuilt.

Nothing here has an event loop or reads a clock. `actors/daemon.py` supplies both, and the
simulation supplies its own, so both run this same code.

Invariants
----------
- Commit comes before publish: no client or worker hears of a decision that is not on disk.
- Publish comes before acknowledge: after a crash, the broker delivers the batch again, and a
  repeated message is harmless.
- Between batches, the records in memory are exactly the journal's, except for the users' usage,
  which is saved every few seconds. If a batch fails, every actor that it reached is rebuilt.
- The runtime never changes an actor's state. It sends the actor a message, or rebuilds it.
- A bug that one message or the placement of one job trips does not stop the others. A job or a
  node that cannot be read back is set aside, and a stand-in takes its messages (`stand_ins.py`).
- A failed read of the journal costs only the work that needed it. If a rollback needed it, no actor
  is used until that rollback has been finished.
"""
