"""Decides which jobs' actors are in memory.

A job's actor is *awake* from its first message until the job has ended and has no work left. When
there are many jobs, a job that only waits may *rest* instead: the scheduler actor keeps its
demands, and the job is read from the journal again for its next message.
"""

from collections import deque
from collections.abc import Callable

from cachetools import FIFOCache

from actors.job.actor import JobActor
from actors.journal.interface import StateReader
from actors.model import work
from broker.protocol.ids import JobId

_MAX_AWAKE = 2_500  # with more jobs than this in memory, the jobs that can rest do so
_RECENT_JOBS = 8


class ResidentJobs:
    """Between batches, every job that has not ended is either in `awake` or resting.

    `load` reads a job's actor from the journal.
    """

    def __init__(self, journal: StateReader, load: Callable[[JobId], JobActor]) -> None:
        self._journal = journal
        self._load = load
        self.awake: dict[JobId, JobActor] = {}
        self._resting = set(journal.live_jobs())
        self._unloaded: set[JobId] = set()  # those of `_resting` that are new, and large
        # The jobs that have yet to announce their demands, or to show that they have work.
        self.unread = deque(sorted({*self._resting, *journal.jobs_with_work()}))
        # The jobs in `unread` that have rested since before a reload, and were not unread then. The
        # scheduler actor that the reload replaced has exactly their demands.
        self._unchanged: set[JobId] = set()
        # Ended and resting jobs that were read for a query, and large jobs that have ended.
        self._recent = FIFOCache[JobId, JobActor](_RECENT_JOBS)

    def is_live(self, job: JobId) -> bool:
        actor = self.awake.get(job)
        if actor and actor.job:
            return not actor.job.record.state.ended
        return job in self._resting

    def is_resting(self, job: JobId) -> bool:
        """Says whether the job rests, and the scheduler actor has all of its demands."""
        return job in self._resting and job not in self._unloaded and not self.unread

    def is_unloaded(self, job: JobId) -> bool:
        """Says whether the job is large, and has been stored but never read."""
        actor = self.awake.get(job)
        return job in self._unloaded or bool(actor and actor.unloaded_for)

    def is_in_memory(self, job: JobId) -> bool:
        return job in self.awake or job in self._recent

    def look_at(self, job: JobId) -> JobActor:
        """Returns the job's actor for a query, without waking it."""
        actor = self.awake.get(job) or self._recent.get(job)
        if actor is None:
            actor = self._recent[job] = self._load(job)
        return actor

    def wake(self, job: JobId) -> JobActor:
        """Returns the job's actor, to send it a message."""
        if job not in self.awake:
            actor = self._recent.pop(job, None)
            if not (actor and actor.job and self._journal.has_job(job)):
                actor = self._load(job)
            self.awake[job] = actor
            self._resting.discard(job)
            self._unloaded.discard(job)
            self._unchanged.discard(job)
        return self.awake[job]

    def release(self, job: JobId) -> None:
        """Drops an awake job whose changes have been committed, unless it must stay in memory."""
        actor = self.awake[job]
        if actor.idle:
            del self.awake[job]
            if actor.unloaded_for:
                self._resting.add(job)
                self._unloaded.add(job)
            elif actor.job and work.exceeds_a_slice(actor.weight):
                self._recent[job] = actor
        elif len(self.awake) > _MAX_AWAKE and actor.can_rest:
            del self.awake[job]
            self._resting.add(job)

    def forget(self, job: JobId) -> None:
        """Drops an actor that cannot be trusted. The caller must wake the job again."""
        self.awake.pop(job, None)
        self._recent.pop(job, None)

    def read_again(self) -> None:
        """Makes the resting jobs unread, because the scheduler actor has lost their demands."""
        if self._resting:
            self.unread = deque(sorted({*self.unread, *self._journal.live_jobs()}))

    def announce_again(self) -> None:
        """Makes every job unread that may have announced a demand, whether it is awake or rests."""
        self._unchanged = self._resting.difference(self._unloaded, self.unread)
        self.unread = deque(sorted(self._unchanged.union(self.unread, self.awake)))

    def take_unchanged(self, job: JobId) -> bool:
        """Says whether an unread job's old demands still hold. If so, the caller announces them."""
        if job not in self._unchanged:
            return False
        self._unchanged.remove(job)
        self._recent.pop(job, None)  # that actor would not know of the announcement
        return True
