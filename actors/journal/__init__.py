"""The journal: the scheduler's durable store, and the only truth about the cluster.

Theory of operation
-------------------
Actors do no I/O. They return *writes* (`actors.model.effects.Write`), and the runtime commits all
the writes of a batch of messages in one transaction. Only then does it publish or acknowledge
anything. After a restart, or when a batch fails, the runtime rebuilds the actors from the journal.

The journal stores current state, which each commit overwrites in place. It also keeps events for
people to read, but nothing is ever rebuilt from events, so a start reads no history.

A step's tasks are stored as *runs*. A run is a stretch of consecutive tasks that have the same
status, and it takes one row. A task's *position* is its place in its step, counted from 0, and its
*index* is the number that the user gave it: in the array 10-30:10, index 20 is at position 1.

A journal has four parts (`interface.py`), and each consumer takes only what it needs.

    state         commits writes, and reads records back by their keys
    history       searches jobs, attempts and events
    accounting    sums the daily charges, which outlive the purge
    maintenance   purges old history, watches the disk, and prepares a restored backup

Invariants
----------
- A commit is atomic and durable. It stores every write, or it raises `NotStored` and stores none.
- Within a commit, the last write of a row wins. Events and notices keep their order, and charges
  add up.
- A read sees every earlier commit and nothing else. The exception is the rows of a purged job,
  which outlast its record for a while, so a reader first checks that `state.job` finds the job.
- Event numbers only rise. A number is not used again after its event has been purged.
- A job is purged only when it has ended, and so has every job that depends on it.
- One process writes at a time. Whoever opens or restores a journal holds its folder's lock.
- A journal that is damaged, too new, or older than a job that it acknowledged raises
  `JournalUnusable`. The scheduler then stops, because going on could break a promise.
- One invalid record raises `BadRecord`, and harms only its own job or node. Only the cluster's
  record is essential.
- A read that fails raises `NotRead`, whatever the cause. Only `storage.verify` declares damage.
- The journal holds a *reserve* of room on its disk. When the disk is full, every commit but a new
  job's draws on it, and its last quarter is kept for purging.

Migrations
----------
Records are stored as JSON, so a new field that has a default needs no migration. Any other change
to what is stored needs one: append a script to `MIGRATIONS` in `sqlite/schema.py`, and never edit a
script that has been released. A journal's *format* is the number of scripts that it has been
through, and a new journal is made by running them all.

When a journal of an older format is opened, it is checked and copied aside, so that an
administrator can go back. Each missing script then runs in a transaction of its own, which also
raises the format, so an interrupted upgrade resumes where it stopped. A newer format is refused.

Modules
-------
    interface          the four parts, and the errors
    storage            opens, checks, backs up and restores a journal
    sqlite/            the implementation, which only `storage` may import
    stored_status      the flat form in which a task's status is stored
    stored_tasks       walks a step's tasks, through the interface
    upstream_results   builds the entries of HOPQ_RESULTS, through the interface
"""
