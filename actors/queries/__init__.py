"""Answers the requests that change nothing, such as `hopq jobs`, `show`, `why` and `wait`.

Theory of operation
-------------------
A query never goes to an actor. The runtime first commits the batch that the query came in, and then
hands the query to `long_poll.QueryHandler`, where users take turns. The answer has two sources.

- The journal gives whatever is stored: jobs, the runs of their tasks, attempts and events. So a
  job need not be in memory to be listed.
- The live actors (`actors.live_actors`) give whatever is only worked out: why a task waits, what a
  node has free, and which tasks are straggling.

Between commits the two sources agree. A task's output is in neither, because it stays on the node.
A query that reads output or runs a command there is checked here, and passed to the node's worker,
which answers the client directly.

Whatever needs the live actors runs on the scheduler's thread, so a long listing is returned in
pages. A page is limited both in size and in the work that it takes, and its `next` is the cursor at
which the client goes on. A page can therefore be empty and still have a next one. Nothing is
remembered between pages, and commits may fall between them.

On that thread, the journal is read only by key. Searches for jobs, and the reading of events and
timelines, take time that grows with history, so they run in the background (`reading`).

Invariants
----------
- A query changes neither the journal nor an actor's state, so it is safe to repeat or to drop.
- An answer shows only what has been committed.
- No answer is larger than a message. An answer that would be is replaced by a refusal.
- The reason that a task waits is worked out for each query, and is never stored (promise P6).
- A job's commands, paths, items and output are shown only to its owner and to administrators.

Modules
-------
    long_poll      takes each query through its waits: for its turn, the background and news
    answers        says which function answers which query; a new query gets its case here
    overview, job_views, task_views, node_views, history_views, timeline, usage, efficiency
                   build the replies
    running        lists the running tasks with what they use, for `hopq top`
    advice         works out what a step should ask for next time
    output         finds a task's output, and passes reads and `exec` to its worker
    reasons        says why a job or a task is not running
    dependencies   words the reasons that come from other steps and jobs
    own_options    finds the options that a task has kept through an update
    reading        hands long reads to the background
    paging         the limits that pages share
"""
