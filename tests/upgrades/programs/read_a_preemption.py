"""Prints the causes that this version finds in all that tells of job 1, which was preempted."""

import hopq

with hopq.Client(timeout=30) as client:
    sources = {
        "history": client.history(1),
        "events": client.events(job=1, since=0),
        "timeline": client.timeline(0).attempts,
    }
    for name, found in sources.items():
        print(name, *(each.cause for each in found if each.cause))
    print("task", client.task(1).state, client.task(1).stop.kind)
    print("overview", len(list(client.overview(1))))
