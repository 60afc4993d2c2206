"""The evidence, put in order; and what the limits of the promises excuse in it."""

import math
from collections import defaultdict
from collections.abc import Iterator

from hopq.chaos.evidence import Attempt, Evidence, Fault, Order, Told, job_of
from hopq.chaos.plan import LEASE, ON_KEEPERS, SILENCING, Kind

ENDED = ("finished", "failed", "canceled")
STALE_AFTER = 20.0  # how far behind the truth an answer may be while nothing is broken
AFTERMATH = 10.0  # a node's first new task may start before it has dealt with the old ones

STOPS = ("cancel", "force", "finish", "requeue")
_WIPING = (Kind.KILL_SCHEDULER, Kind.KILL_BROKER, Kind.WIPE_BROKER)
_COSTLY = SILENCING | {Kind.FULL_SPOOL}  # these may cost a node its attempts


class Case:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._jobs = {job.id: job for job in evidence.jobs}
        self._attempts: dict[str, list[Attempt]] = defaultdict(list)
        for attempt in sorted(evidence.attempts, key=lambda each: each.number):
            self._attempts[attempt.task].append(attempt)
        self._told: dict[str, list[Told]] = defaultdict(list)
        for told in (*evidence.tasks_told, *evidence.last_tasks.values(), *evidence.nodes_told):
            self._told[told.subject].append(told)
        self._orders: dict[str, list[Order]] = defaultdict(list)
        for order in evidence.orders:
            self._orders[order.target].append(order)
        self._tasks: dict[int, list[str]] = defaultdict(list)
        for task in filter(lambda subject: subject[0].isdigit(), self._told):
            self._tasks[job_of(task)].append(task)

    def _was_ordered(self, task: str, *verbs: str) -> bool:
        orders = (*self._orders[task], *self._orders[str(job_of(task))])
        return any(order.verb in verbs for order in orders)

    def _first(self, target: str, verb: str, since: float) -> float:
        sent = (o.sent for o in self._orders[target] if o.verb == verb and o.sent >= since)
        return min(sent, default=math.inf)

    def _heard(self, subject: str, start: float, end: float) -> Iterator[Told]:
        """The clock is coarse, so an answer that lies wholly on an edge could be from outside."""
        for told in self._told[subject]:
            if start <= told.asked < end and start < told.answered <= end:
                yield told

    def _crashed(self, start: float, end: float) -> bool:
        return any(f.kind in _WIPING and start <= f.began < end for f in self._evidence.faults)

    def _faults_during(self, attempt: Attempt) -> list[Fault]:
        # Its last sign of life may be up to a tick before the moment at which it was struck.
        return [
            f for f in self._evidence.faults if f.touches(attempt.signs[0], attempt.signs[-1] + 1)
        ]

    def _unlucky_siblings(self, task: str) -> list[str]:
        return [
            other
            for other in self._tasks[job_of(task)]
            if other != task
            and (self._orders[other] or any(a.exit_code != 0 for a in self._attempts[other]))
        ]

    def _was_kept(self, attempt: Attempt) -> bool:
        """It ran to its end, and if that was a good one, did not have to run again."""
        is_last = attempt is self._attempts[attempt.task][-1]
        told = self._evidence.last_tasks.get(attempt.task)
        forgotten = told and told.cause == "node_lost"
        return attempt.ended is not None and (is_last or attempt.exit_code != 0) and not forgotten

    def _may_be_lost(self, attempt: Attempt) -> bool:
        job = self._jobs.get(attempt.job)
        if job is None or attempt.task in job.limited or self._was_ordered(attempt.task, *STOPS):
            return True
        # Until a client has heard the result, the node may be the only one to know it.
        heard = [
            told.answered
            for told in self._told[attempt.task]
            if told.state in ENDED or (told.attempt or 0) > attempt.number
        ]
        start, end = attempt.signs[0], max(attempt.signs[-1], min(heard, default=math.inf))
        return self._evidence.lag(start, end) > LEASE / 2 or any(
            fault.detail == attempt.keeper if fault.kind in ON_KEEPERS else fault.kind in _COSTLY
            for fault in self._evidence.faults
            if fault.target == attempt.node and fault.touches(start, end)
        )

    def _out_of_reach(self, attempt: Attempt, ended: float, at: float) -> bool:
        """Whether its node was away when the task was ended, and had not been back for long."""
        forced = self._was_ordered(attempt.task, "force")  # that ends it on a suspect node too
        if at - ended < AFTERMATH and self._evidence.lag(ended, at) > LEASE / (6 if forced else 2):
            return True
        return any(
            fault.began <= ended and at <= fault.recovered + AFTERMATH
            for fault in self._evidence.faults
            if (fault.target == attempt.node and fault.kind in SILENCING)
            or (forced and fault.kind.central)
        )

    def _is_calm(self, node: str, start: float, end: float) -> bool:
        """Whether news from the node has had ample time to arrive."""
        return end - start > STALE_AFTER + self._evidence.lag(start, end) and not any(
            fault.touches(end - STALE_AFTER, end)
            for fault in self._evidence.faults
            if fault.kind.central or fault.target == node
        )
