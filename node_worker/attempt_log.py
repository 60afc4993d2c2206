"""Writes what happens to attempts to the worker's log, with their facts as fields."""

import logging

from broker.protocol.attempts import Result, Start
from broker.protocol.text import printable
from node_worker.holdings import Holdings
from node_worker.messages import Frozen, Held

log = logging.getLogger("hopq.worker")


def log_news(message: object, holdings: Holdings, node: str) -> None:
    if not isinstance(message, Start | Frozen):
        return
    held = holdings.all.get(message.seq)

    def write(level: int, event: str, of: Start | Held, words: str, **facts: object) -> None:
        fields = {
            "event": f"attempt.{event}",
            "subject": of.task,
            "job": held.job if held else None,
            "attempt": of.attempt,
            "node": node,
        }
        extra = {"fields": fields | facts}
        log.log(level, "%s attempt %d %s", of.task, of.attempt, words, extra=extra)

    if isinstance(message, Result):
        write(
            logging.INFO,
            "ended",
            message,
            f"ended: {printable(message.error or message.cause or 'finished')}",
            cause=message.cause,
            exit_code=message.exit_code,
            signal=message.signal,
            run_time=message.run_time,
            detail=message.error,
        )
    elif isinstance(message, Start):
        write(logging.INFO, "started", message, "started")
    elif held:
        write(logging.WARNING, "frozen", held, "is frozen: the lease has run out")
