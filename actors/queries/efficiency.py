"""Finds the steps that wasted most. It reads only the journal, and a bounded part of that.

A report is about *steps*, because options belong to a step. The newest jobs are read first, until
the budget is spent. Of a step with very many attempts, only the first are read.
"""

import contextlib
import heapq
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from actors.access.validation import find_job, may_read
from actors.journal.interface import BadRecord, JournalReader
from actors.live_actors import LiveActors
from actors.model.messages import Now
from actors.model.records import Caller, JobRecord
from actors.queries.advice import Evidence, Use, as_options, suggest
from broker.protocol import limits
from broker.protocol import requests as rq
from broker.protocol.ids import JobId
from broker.protocol.specs import StepSpec
from broker.protocol.states import State
from broker.protocol.usage import Efficiency, StepEfficiency

_DEFAULT_PERIOD = 7 * 86_400
_BUDGET = 400_000  # a unit is about what it takes to read an attempt
_JOB_WORK = _STEP_WORK = 30
_SPEC_BYTES_PER_WORK = 100
_MOST_JOBS = _BUDGET // _JOB_WORK + 1
_SAMPLE = 20_000  # attempts of one step, unless its job was named
_WORTH_LISTING = 0.25  # the part of what a step held that it wasted, if there is no advice for it


class ClusterFacts(NamedTuple):
    """What a report needs from the live actors."""

    cpus_per_byte: float  # all nodes' CPUs over all their memory
    most_memory: int  # of any node
    most_time: Mapping[str | None, float | None]  # by partition

    @classmethod
    def of(cls, actors: LiveActors) -> Self:
        offers = [node.record.offer for node in actors.nodes()]
        memory = sum(each.memory for each in offers)
        return cls(
            sum(each.cpus for each in offers) / memory if memory else 0,
            max((each.memory for each in offers), default=limits.BYTES),
            {name: each.max_time for name, each in actors.settings.partitions.items()},
        )


class EfficiencyReader:
    """Reads one report."""

    def __init__(
        self, query: rq.GetEfficiency, caller: Caller, facts: ClusterFacts, journal: JournalReader
    ) -> None:
        self._query = query
        self._caller = caller
        self._facts = facts
        self._journal = journal
        self._budget = _BUDGET
        self._is_complete = True

    def read(self, now: Now) -> rq.EfficiencyReply:
        """Raises Refuse. A step that did well is listed only if its job was named."""
        query, found = self._query, []
        for job_id in self._chosen_jobs(now):
            if not self._may_spend(_JOB_WORK):
                break
            if job := self._journal.state.job(job_id):
                with contextlib.suppress(BadRecord):
                    found += [each for each in self._steps(job) if query.jobs or _did_badly(each)]
        worst = heapq.nlargest(query.limit, found, _badness)
        report = Efficiency(steps=tuple(worst), complete=self._is_complete)
        return rq.EfficiencyReply(id=query.id, efficiency=report)

    def _may_spend(self, work: int) -> bool:
        self._is_complete &= self._budget > 0
        self._budget -= work
        return self._is_complete

    def _chosen_jobs(self, now: Now) -> list[JobId]:
        """Returns the jobs to read, the newest first."""
        query, caller, journal = self._query, self._caller, self._journal
        if not caller.admin and query.user not in (None, caller.user):
            raise rq.Refuse("forbidden", "only an administrator can see another user's efficiency")
        if query.jobs:
            named = [find_job(journal.state, job) for job in sorted(set(query.jobs), reverse=True)]
            for job in named:
                if not may_read(job, caller):
                    raise rq.Refuse("forbidden", f"job {job.id} belongs to {job.owner}")
            return [job.id for job in named if query.user in (None, job.owner)]
        since = now.wall - _DEFAULT_PERIOD if query.since is None else query.since
        owner = query.user if caller.admin else caller.user
        return journal.history.jobs_that_ran(owner, since, _MOST_JOBS + 1)

    def _steps(self, job: JobRecord) -> Iterator[StepEfficiency]:
        state, most = self._journal.state, _BUDGET if self._query.jobs else _SAMPLE
        self._budget -= job.size.spec // _SPEC_BYTES_PER_WORK
        for name, step in state.step_specs(job.id).items():
            if not self._may_spend(_STEP_WORK):
                return
            sums = self._journal.history.attempt_sums(job.id, name, most)
            read = sum(each.attempts for each in sums.values())
            self._budget -= read + _STEP_WORK * max(len(sums) - 1, 0)
            uses = [
                Use(self._options(job, step, version), each)
                for version, each in sums.items()
                if each.run_time
            ]
            if uses:
                counts = state.steps(job.id, [name])[name].counts
                ended = sum(count for each, count in counts.items() if State(each).ended)
                is_over = job.state.ended or ended == len(step.indices)
                scale = max(ended / sum(each.tasks for each in sums.values()), 1)
                evidence = Evidence(step, uses, is_whole=is_over and read < most)
                yield self._describe(job, evidence, scale if read == most else None)

    def _options(self, job: JobRecord, step: StepSpec, version: int) -> StepSpec:
        old = self._journal.state.old_options(job.id, step.name, version) if job.revision else {}
        changed = old.keys() & {"cpus", "memory", "time_limit"}
        return step.model_copy(update={name: old[name] for name in changed}) if changed else step

    def _describe(self, job: JobRecord, step: Evidence, scale: float | None) -> StepEfficiency:
        """`scale` is set for a sample, and says how many tasks each sampled task stands for."""
        asked, uses, facts, times = step.asked, step.uses, self._facts, scale or 1
        most_time = facts.most_time.get(asked.partition) or limits.SECONDS
        suggested = suggest(step, facts.most_memory, most_time)
        return StepEfficiency(
            id=f"{job.id}_{asked.name}" if asked.name else str(job.id),
            job=job.id,
            name=job.name,
            owner=job.owner,
            attempts=sum(use.sums.attempts for use in uses),
            sampled=scale is not None,
            cpus=asked.cpus or 1,
            memory=asked.memory or None,
            time_limit=asked.time_limit,
            cpus_used=step.most_cpus,
            peak_memory=step.peak_memory or None,
            longest_run=step.longest_run,
            cpu_seconds=times * sum(map(_cpu_seconds, uses)),
            cpu_time=times * sum(use.sums.cpu_time for use in uses),
            wasted_cpu_seconds=times * sum(_wasted(use, facts) for use in uses),
            suggested=suggested,
            advice=as_options(suggested),
        )


def _cpu_seconds(use: Use) -> float:
    return (use.options.cpus or 1) * use.sums.run_time


def _wasted(use: Use, facts: ClusterFacts) -> float:
    """Returns the waste in CPU-seconds. Whatever was not measured counts as used."""
    sums = use.sums
    idle_cpus = 0 if sums.most_cpus is None else _cpu_seconds(use) - sums.cpu_time
    idle_memory = (use.options.memory or 0) * sums.run_time - sums.peak_byte_seconds
    return max(idle_cpus, idle_memory * facts.cpus_per_byte if sums.peak_memory else 0, 0)


def _did_badly(step: StepEfficiency) -> bool:
    return bool(step.advice) or step.wasted_cpu_seconds > step.cpu_seconds * _WORTH_LISTING


def _badness(step: StepEfficiency) -> tuple[float, float]:
    """A time limit that is too long holds no room, so it only decides between equals."""
    return step.wasted_cpu_seconds, (step.time_limit or 0) - step.longest_run
