"""The client: `Client`, and the machinery that it delegates to.

A client talks to the scheduler through the broker, in requests and replies. Any message may be lost
or repeated, so every request carries an id. The client sends the request again under that id until
a reply arrives or its time runs out, and the scheduler acts on each id once. Two rules follow:

- A reply to a change means that the change is stored. Silence means nothing, so the error for an
  unanswered change tells the user how to find out what happened.
- The client keeps the position of every long read: a page's cursor, an event's number, or a byte
  offset. A read can therefore go on after the broker or the scheduler has restarted.

| Module            | Owns                                                             |
|-------------------|------------------------------------------------------------------|
| `client`          | `Client` and `Job`: every public method, in one place            |
| `connection`      | The link to the broker: resending, reconnecting and paging       |
| `submit_pipeline` | The submits that `submit_many` has in flight                     |
| `targets`         | Turning ids and filters into the jobs and tasks to act on        |
| `listings`        | Putting an answer together from the pages of a query             |
| `results`         | The models of those answers that the wire does not have          |
| `waits`           | Polling until work has ended, or a node is ready                 |
| `output`          | Reading and following a task's output                            |
| `event_reader`    | Reading and following the cluster's events                       |
| `exec_session`    | One command that runs beside a task, and its streams             |
| `status`          | Finding out which parts of the cluster are up                    |
| `adoption`        | `hopq.adopt`, which talks to a keeper and not to the scheduler   |
"""
