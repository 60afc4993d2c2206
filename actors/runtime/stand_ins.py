"""Builds the actors that stand in for jobs and nodes that cannot be read from the journal."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from actors.job.actor import JobActor
from actors.job.job import Job
from actors.job.set_aside import SetAsideJob
from actors.journal.interface import BadRecord, StateReader
from actors.live_actors import LiveActors
from actors.model.journal_health import job_set_aside, node_set_aside
from actors.model.parked import Parked
from actors.model.records import Attempt
from actors.node.actor import NodeActor
from actors.node.set_aside import SetAsideNode
from broker.protocol.ids import JobId

log = logging.getLogger("hopq.scheduler")


class StandIns:
    """Keeps the lists of what is set aside in `actors.health`, and is its stand-ins' `Traces`.

    `awake` returns the job actors that are in memory.
    """

    def __init__(
        self, journal: StateReader, actors: LiveActors, awake: Callable[[], Iterable[JobActor]]
    ) -> None:
        self._journal = journal
        self._actors = actors
        self._awake = awake
        self._health = actors.health

    def set_job_aside(self, job: JobId, error: BaseException) -> None:
        record = self._journal.job(job)
        if record and not record.discarded and job not in self._health.jobs_set_aside:
            self._health.jobs_set_aside[job] = why = _describe(error)
            log.error("%s", job_set_aside(job, why), exc_info=_traceback(error))

    def for_job(self, job: JobId, *usual: Any) -> JobActor:
        """Returns the actor of a job that is set aside or discarded, or has been purged since."""
        record = self._journal.job(job)
        if record is None:
            return JobActor(job, *usual)
        work = self._journal.work(job) if record.discarded else None
        why = self._health.jobs_set_aside.get(job) or record.unreadable or ""
        return SetAsideJob(record, why, work.fan_out.verdict_after if work else None, self, *usual)

    def for_node(self, name: str, error: BaseException, *usual: Any) -> NodeActor:
        if name not in self._health.nodes_set_aside:
            log.error("%s", node_set_aside(name, _describe(error)), exc_info=_traceback(error))
        self._health.nodes_set_aside[name] = why = _describe(error)
        assignments = self._journal.readable_assignments
        return SetAsideNode(why, self._attempts_on, assignments, name, *usual)

    def committed(self, jobs: Iterable[JobActor], nodes: Mapping[str, NodeActor]) -> None:
        """Takes these off the lists if a commit has discarded the job, or renewed the node."""
        for actor in jobs:
            if isinstance(actor, SetAsideJob) and actor.record.discarded:
                self._health.jobs_set_aside.pop(actor.record.id, None)
        for name, node_actor in nodes.items():
            if node_actor.node:
                self._health.nodes_set_aside.pop(name, None)

    def forget_purged(self) -> None:
        for job in [job for job in self._health.jobs_set_aside if not self._journal.has_job(job)]:
            del self._health.jobs_set_aside[job]

    def drop_answered_acts(self, job: Job) -> None:
        """Makes a job that has just been read forget the requests that are no longer open.

        Such a request was refused while the job was set aside, could not be read itself, or was
        dropped by a restore.
        """
        requests = self._actors.scheduler.requests
        still_open = [
            act
            for act in job.work.acts
            if (opened := requests.get(act.number)) and opened.request.id == act.request.id
        ]
        if len(still_open) < len(job.work.acts):
            job.work.acts = still_open
            job.graph.revisit_all()  # the job could not end while a request was under way

    # `Traces` describes these methods.

    def attempts(self, job: JobId) -> dict[str, list[Attempt]]:
        by_node = defaultdict(list)
        for node in self._actors.nodes():
            for assignment in node.live():
                if assignment.attempt.job == job:
                    by_node[node.record.name].append(assignment.attempt)
        return by_node

    def dependents(self, job: JobId) -> list[JobId]:
        return sorted(self._journal.dependents(job))

    def parked(self, job: JobId) -> list[Parked]:
        try:
            return self._journal.parked(job)
        except BadRecord:  # the job must still be discarded
            return []

    def requests(self, job: JobId) -> dict[int, str]:
        handed_out = (each for each in self._actors.scheduler.requests if each.handed_out)
        targets = {each.number: each.request.ids[len(each.outcomes)] for each in handed_out}
        return {number: str(target) for number, target in targets.items() if target.job == job}

    def _attempts_on(self, node: str) -> dict[JobId, list[Attempt]] | None:
        if self._actors.unread:
            return None
        by_job: dict[JobId, list[Attempt]] = defaultdict(list)
        for job in filter(None, (actor.job for actor in self._awake())):
            for step in job.steps.values():
                for at, status in step.table.placed.items():
                    if status.node == node:
                        by_job[job.record.id] += step.attempts(range(at, at + 1), status)
            for run in job.hooks.running():
                if run.node == node:
                    by_job[job.record.id].append(job.hooks.attempt(run))
        return by_job


def _describe(error: BaseException) -> str:
    """Says what went wrong. Every user sees this, so it leaves out a bug's own message."""
    if isinstance(error, BadRecord):
        return str(error)
    return f"it tripped a bug ({type(error).__name__})"


def _traceback(error: BaseException) -> BaseException | None:
    return None if isinstance(error, BadRecord) else error
