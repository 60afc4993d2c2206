"""Writes committed events to the daemon's log, so that a grep for a task's id finds its story."""

import logging
from collections.abc import Iterable

from actors.effects import Write
from actors.records import EventRecord
from broker.protocol.ids import Selector, task_id
from broker.protocol.text import printable

log = logging.getLogger("hopq.scheduler")

_MAX_IDS = 2_000  # a longer range is logged as a range


def log_events(writes: Iterable[Write]) -> None:
    for event in writes:
        if isinstance(event, EventRecord):
            facts = {
                "attempt": event.attempt,
                "node": event.node,
                "by": event.by,
                "cause": event.cause,
            }
            words = [event.kind, _ids(event), *(f"{k}={v}" for k, v in facts.items() if v)]
            line = " ".join(words) + (f": {event.message}" if event.message else "")
            fields = {
                "event": event.kind,
                "subject": event.subject,
                "job": event.job,
                "step": event.step or None,
                **facts,
                "detail": event.message,
            }
            log.info("%s", printable(line), extra={"fields": fields})


def _ids(event: EventRecord) -> str:
    if event.first == event.last:
        return event.subject
    tasks = Selector.parse(event.subject)
    if tasks.indices is None or len(tasks.indices) > _MAX_IDS:
        return event.subject
    return " ".join(task_id(tasks.job, tasks.step or "", index) for index in tasks.indices)
