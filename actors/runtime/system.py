"""The actors in memory: loads them from the journal, passes their messages on, and drops them.

A node's actor stays in memory until the node has been removed and is down. `resident_jobs.py` says
how long a job's actor stays.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import assert_never

from actors.background import Background
from actors.job.actor import JobActor
from actors.job.job import Job
from actors.job.set_aside import RecoveredJob, SetAsideJob
from actors.journal.interface import JournalUnusable, NotRead, StateReader
from actors.model import work
from actors.model.demand import Demand
from actors.model.effects import (
    Effect,
    HostEffect,
    SetTimer,
    Tell,
    TellJob,
    TellNode,
    TellScheduler,
)
from actors.model.journal_health import JournalHealth, SetAside, job_set_aside
from actors.model.messages import (
    ActionApplied,
    Announce,
    Create,
    Flush,
    Grant,
    GrantWithheld,
    JobMessage,
    JobRequest,
    Now,
    Place,
    RefreshDemands,
    RollBack,
    SaveUsage,
    SchedulerMessage,
    WithdrawJob,
)
from actors.model.parked import Parked
from actors.model.records import JobRecord, UsageRecord, Verdict
from actors.model.settings import RebootPlan, SchedulerSettings
from actors.node.actor import NodeActor
from actors.node.node import Node
from actors.runtime.job_loader import JobLoader
from actors.runtime.resident_jobs import ResidentJobs
from actors.runtime.stand_ins import StandIns
from actors.runtime.timers import Timers
from actors.runtime.turns import RequestNumber, Turns
from actors.scheduler.actor import SchedulerActor
from actors.scheduler.queue import DemandQueue
from broker.protocol.ids import JobId

_QUARANTINE_SECONDS = 10


class ActorCrashed(Exception):
    """An actor raised while it handled `tell`. `job` is the job, if any, that led to `tell`."""

    def __init__(self, tell: Tell, job: JobId | None) -> None:
        super().__init__(f"a bug in {_describe(tell)}")
        self.in_scheduler = isinstance(tell, TellScheduler)
        self.job = job


@dataclass(slots=True)
class _Rebuild:
    """The actors that a rollback or a reload has dropped, and has yet to read again."""

    jobs: dict[JobId, None] = field(default_factory=dict)
    nodes: dict[str, None] = field(default_factory=dict)
    scheduler: bool = False
    for_reload: bool = False  # the scheduler actor is sound, and every job may announce later


class ActorSystem:
    """The scheduler actor, and the job and node actors. For queries, it is a `LiveActors`."""

    def __init__(
        self,
        journal: StateReader,
        background: Background,
        settings: SchedulerSettings,
        reboot: RebootPlan,
        now: Now,
    ) -> None:
        self._journal = journal
        self.settings = settings
        self._reboot = reboot
        self.timers = Timers()
        self.health = JournalHealth()
        self._rebuild: _Rebuild | None = None  # set only while the journal cannot be read
        self.scheduler = self._load_scheduler()
        self._old_queue: DemandQueue | None = None  # from before a reload, while jobs are unread
        self._nodes: dict[str, NodeActor] = {}
        self._loader = JobLoader(journal, background, self.scheduler.record.id)
        self.budget = work.Budget()
        self.turns = Turns()
        self.turns.set_requests(self.scheduler.requests)
        self.jobs = ResidentJobs(journal, self._load_job)
        # Ordered sets of the actors that have been sent a message since the last commit.
        self._touched_jobs: dict[JobId, None] = {}
        self._touched_nodes: dict[str, None] = {}
        self._quarantined: dict[JobId, float] = {}  # until when, on the steady clock
        self._departed: set[str] = set()  # see `take_departed`
        self.stand_ins = StandIns(journal, self, self.jobs.awake.values)
        self._announce((), journal.node_names(), now)

    # Reading, between batches. `LiveActors` describes these methods.

    @property
    def unread(self) -> int:
        return len(self.jobs.unread)

    def nodes(self) -> Iterator[Node]:
        return (actor.node for actor in self._nodes.values() if actor.node)

    def node(self, name: str) -> Node | None:
        return (self._nodes.get(name) or self._load_node(name)).node

    def node_in_memory(self, name: str) -> Node | None:
        """Like `node`, but never reads the journal, so it misses a removed node that is down."""
        actor = self._nodes.get(name)
        return actor.node if actor else None

    def take_departed(self) -> set[str]:
        """Returns the removed nodes that have been dropped from memory since the last call.

        Their mailboxes are no longer needed. A node is named again after each start of the
        scheduler, and whenever its dismissed worker has been back and made the mailbox anew.
        """
        departed, self._departed = self._departed, set()
        return departed

    def is_live(self, job: JobId) -> bool:
        return self.jobs.is_live(job)

    def is_resting(self, job: JobId) -> bool:
        return self.jobs.is_resting(job)

    def is_being_updated(self, record: JobRecord) -> bool:
        actor = self.jobs.awake.get(record.id)
        if self.jobs.is_unloaded(record.id) or (actor and actor.job and actor.job.is_bound):
            return True
        if self.unread and actor is None and self._journal.work(record.id):
            return True
        return self._is_bound_from_outside(record.id, record.owner, record.parents)

    def prepare(self, job: JobId) -> bool:
        jobs = self.jobs
        if actor := jobs.awake.get(job):
            return not actor.unloaded_for  # such a job can be loaded only after its commit
        is_quick = jobs.is_in_memory(job) or jobs.is_resting(job)  # only small jobs rest
        return is_quick or job in self.health.jobs_set_aside or self._loader.prepare(job)

    def live_job(self, job: JobId) -> JobActor | None:
        actor = self.jobs.look_at(job) if self.is_live(job) else None
        return actor if actor and actor.job else None

    def look_at(self, job: JobId) -> Job | None:
        actor = self.jobs.look_at(job)
        if isinstance(actor, SetAsideJob) and not actor.record.discarded:
            raise SetAside(job_set_aside(job, actor.why))
        return actor.job

    # A batch: any number of `deliver`, then `place` and `flush`, then `committed` or `roll_back`.

    def deliver(self, first: Tell, now: Now) -> list[HostEffect]:
        """Delivers a message and all that it sets off, and returns what is left for the host.

        Raises ActorCrashed or NotRead, after which the caller must `roll_back`.
        """
        for_host: list[HostEffect] = []
        queue: deque[tuple[Tell, JobId | None]] = deque([(first, None)])
        while queue:
            tell, job = queue.popleft()
            if isinstance(tell, TellJob):
                job = tell.job
            if job in self._quarantined and isinstance(tell.message, Demand):
                continue
            try:
                effects = self._hand_over(tell, now)
            except (JournalUnusable, NotRead):
                raise
            except Exception as error:
                raise ActorCrashed(tell, job) from error
            for effect in effects:
                if isinstance(effect, Tell):
                    queue.append((effect, job))
                elif isinstance(effect, SetTimer):
                    self.timers.set(tell.job if isinstance(tell, TellJob) else None, effect)
                else:
                    for_host.append(effect)
        return for_host

    def place(self, now: Now) -> list[HostEffect]:
        """Runs a placement pass, if anything has changed that could let a task start."""
        for job in [job for job, until in self._quarantined.items() if until < now.steady]:
            del self._quarantined[job]
            self.deliver(TellJob(job, Announce()), now)
        effects: list[HostEffect] = []
        for job in list(self._touched_jobs):
            if self.jobs.awake[job].owes_demands:
                effects += self.deliver(TellJob(job, RefreshDemands()), now)
        # A job that has yet to be read, or to be woken, might be first in the order.
        knows_every_demand = not self.jobs.unread and not self.timers.is_behind
        if self.scheduler.needs_pass and knows_every_demand and not self.health.stops_placement:
            effects += self.deliver(TellScheduler(Place()), now)
        return effects

    def flush(self, now: Now) -> list[HostEffect]:
        """Collects the writes of every actor that may have changed."""
        tells: list[Tell] = [
            *(TellJob(job, Flush()) for job in self._touched_jobs),
            *(TellNode(node, Flush()) for node in self._touched_nodes),
            TellScheduler(Flush()),
        ]
        return [effect for tell in tells for effect in self.deliver(tell, now)]

    def committed(self) -> None:
        """Ends a batch, and drops the actors that need not stay in memory."""
        self.stand_ins.committed(
            map(self.jobs.awake.__getitem__, self._touched_jobs),
            {name: self._nodes[name] for name in self._touched_nodes},
        )
        for job in self._touched_jobs:
            self.jobs.release(job)
        for name in self._touched_nodes:
            if self._nodes[name].idle and self._nodes.pop(name).node:
                self._departed.add(name)
        self._touched_jobs.clear()
        self._touched_nodes.clear()

    def roll_back(self, now: Now, *, rebuild_scheduler: bool) -> None:
        """Undoes a batch, by rebuilding every job and node actor that it reached.

        Their announcements also correct the scheduler actor. That actor is rebuilt only if it
        raised itself, because every live job must then be announced again.

        If this raises NotRead, the actors must not be used until `finish_rollback` has succeeded.
        """
        rebuild = self._rebuild = self._rebuild or _Rebuild()
        rebuild.jobs |= self._touched_jobs
        rebuild.nodes |= self._touched_nodes
        rebuild.scheduler |= rebuild_scheduler
        for job in self._touched_jobs:
            self.jobs.forget(job)
        for name in self._touched_nodes:
            del self._nodes[name]
        self._touched_jobs.clear()
        self._touched_nodes.clear()
        self.finish_rollback(now)

    def finish_rollback(self, now: Now) -> None:
        """Reads the actors that a rollback has dropped, if there are any. Raises NotRead."""
        if (rebuild := self._rebuild) is None:
            return
        jobs, nodes = list(rebuild.jobs), list(rebuild.nodes)
        if rebuild.scheduler:
            old, self.scheduler = self.scheduler, self._load_scheduler()
            nodes += self._nodes
            if rebuild.for_reload:
                rebuild.for_reload, self._old_queue = False, old.placer.queue
                self.jobs.announce_again()
            else:
                jobs += self.jobs.awake
                self.jobs.read_again()
        else:
            journal = self._journal
            spending = journal.spending(self.settings.projects)
            stored = RollBack(
                journal.cluster(), journal.open_requests(), journal.reservations(), spending
            )
            self.deliver(TellScheduler(stored), now)
        self.turns.set_requests(self.scheduler.requests)
        self._announce(jobs, nodes, now)
        self._rebuild = None

    # A reload, between batches: `finish_rollback`, commit `unsaved_usage`, and `apply_settings`.

    def unsaved_usage(self, now: Now) -> list[UsageRecord]:
        """Returns the only records that a new scheduler actor could not read from the journal."""
        effects = self.deliver(TellScheduler(SaveUsage()), now)
        return [each for each in effects if isinstance(each, UsageRecord)]

    def apply_settings(self, settings: SchedulerSettings, reboot: RebootPlan, now: Now) -> None:
        """Puts settings in force. Job and node actors see them with their next message.

        The scheduler actor builds indexes from its settings, so it is replaced if those differ.
        Nothing is then placed until every job has announced its demands again, as after a start.
        If this raises NotRead, the settings are in force, and `finish_rollback` does the rest.
        """
        old, self.settings, self._reboot = self.settings, settings, reboot
        if _read_by_scheduler(old) != _read_by_scheduler(settings):
            self._rebuild = _Rebuild(scheduler=True, for_reload=True)
            self.finish_rollback(now)

    # Work that is done a slice at a time, between batches.

    def read_more_jobs(self, now: Now) -> list[Job]:
        """Announces the next few of the live jobs after a start or a reload, and returns them."""
        jobs: list[Job] = []
        self.budget.refill()
        while self.jobs.unread and self.budget:
            if self._carry_over(self.jobs.unread[0], now):
                self.jobs.unread.popleft()
                continue
            try:
                self._announce_job(self.jobs.unread[0], now)
            except NotRead:
                if not jobs:
                    raise
                break
            actor = self.jobs.awake[self.jobs.unread.popleft()]
            self.budget.spend(actor.weight)
            if actor.job:
                jobs.append(actor.job)
        if not self.jobs.unread:
            self._old_queue = None
        self.committed()
        return jobs

    def _carry_over(self, job: JobId, now: Now) -> bool:
        """Announces a resting job's demands from before a reload, and says whether it could.

        That is many times quicker than reading the job.
        """
        if self._old_queue is None or not self.jobs.take_unchanged(job):
            return False
        demands = self._old_queue.demands(job).values()
        self.budget.spend(work.STEP_COST * max(len(demands), 1))
        try:
            for demand in demands:
                self.deliver(TellScheduler(demand), now)
        except ActorCrashed:
            return False  # the job announces them itself, and is set aside if that fails too
        return True

    def quarantine(self, job: JobId, now: Now) -> None:
        """Keeps a job whose placement trips a bug out of the next passes, so the others go on."""
        self._quarantined[job] = now.steady + _QUARANTINE_SECONDS
        self.deliver(TellScheduler(WithdrawJob(job)), now)

    def set_aside(self, job: JobId, error: BaseException, now: Now) -> None:
        """Puts a stand-in in the place of a job whose changes have all been committed."""
        self.stand_ins.set_job_aside(job, error)
        self.jobs.forget(job)
        self._touched_jobs.pop(job, None)
        self.deliver(TellJob(job, Announce()), now)

    def _announce(self, jobs: Iterable[JobId], nodes: Iterable[str], now: Now) -> None:
        for name in nodes:
            try:
                self.deliver(TellNode(name, Announce()), now)
            except ActorCrashed as crash:
                self._nodes[name] = self._node_stand_in(name, crash.__cause__ or crash)
                self.deliver(TellNode(name, Announce()), now)
        for job in jobs:
            self._announce_job(job, now)
        self.committed()

    def _announce_job(self, job: JobId, now: Now) -> None:
        try:
            self.deliver(TellJob(job, Announce()), now)
        except ActorCrashed as crash:
            self.set_aside(job, crash.__cause__ or crash, now)

    # Finding and loading actors.

    def _hand_over(self, tell: Tell, now: Now) -> list[Effect]:
        match tell:
            case TellScheduler():
                effects = self.scheduler.handle(tell.message, now)
                self._note_request(tell.message)
                return effects
            case TellJob(job):
                if isinstance(tell.message, Create):
                    self.jobs.awake[job] = self._job_actor(job, None)
                actor = self.jobs.wake(job)
                self._touched_jobs[job] = None
                return self._hand_to_job(job, actor, tell.message, now)
            case TellNode(name):
                if name not in self._nodes:
                    self._nodes[name] = self._load_node(name)
                self._touched_nodes[name] = None
                return self._nodes[name].handle(tell.message, now)
            case _:
                assert_never(tell)

    def _hand_to_job(
        self, job_id: JobId, actor: JobActor, message: JobMessage, now: Now
    ) -> list[Effect]:
        if isinstance(message, Grant) and (job := actor.job):
            parents = job.graph.parent_verdicts
            if self._is_bound_from_outside(job_id, job.record.owner, parents):
                message = GrantWithheld(message.step)
        effects = actor.handle(message, now)
        if owner := actor.busy_for:
            self.turns.add(job_id, owner)
        else:
            self.turns.discard(job_id)
        return effects

    def _is_bound_from_outside(
        self, job: JobId, owner: str, parents: Mapping[JobId, Verdict]
    ) -> bool:
        """Says whether a request or a parent's news is on its way to the job."""
        if not self.turns:
            return False
        busy = (self.jobs.awake.get(each) for each in self.turns.among(parents))
        return self.scheduler.requests.binds(job, owner) or any(
            parent.job.dependents.has_yet_to_tell(job) for parent in busy if parent and parent.job
        )

    def _note_request(self, message: SchedulerMessage) -> None:
        """Keeps `turns` true of the request that the scheduler actor has opened or answered."""
        requests = self.scheduler.requests
        if isinstance(message, ActionApplied) and not requests.get(message.number):
            self.turns.discard(RequestNumber(message.number))
        elif isinstance(message, JobRequest) and (
            opened := requests.find(message.caller.user, message.request.id)
        ):
            self.turns.add(RequestNumber(opened.number), opened.caller.user)

    def _current_settings(self) -> SchedulerSettings:
        return self.settings

    def _current_reboot(self) -> RebootPlan:
        return self._reboot

    def _load_scheduler(self) -> SchedulerActor:
        journal = self._journal
        return SchedulerActor(
            journal.cluster(),
            self.settings,
            journal.usage(),
            journal.open_requests(),
            journal.reservations(),
            journal.spending(self.settings.projects),
        )

    def _load_node(self, name: str) -> NodeActor:
        try:
            stored = self._journal.node(name)
            node = Node(*stored) if stored else None
        except (JournalUnusable, NotRead):
            raise
        except Exception as error:
            return self._node_stand_in(name, error)
        cluster = self.scheduler.record
        return NodeActor(name, cluster, self._current_settings, self._current_reboot, node)

    def _node_stand_in(self, name: str, error: BaseException) -> NodeActor:
        usual = self.scheduler.record, self._current_settings, self._current_reboot
        return self.stand_ins.for_node(name, error, *usual)

    def _load_job(self, job_id: JobId) -> JobActor:
        """Returns the job's actor, or a stand-in if the job cannot be read."""
        if job_id not in self.health.jobs_set_aside:
            try:
                if job := self._loader.load(job_id):
                    self.stand_ins.drop_answered_acts(job)
                return self._job_actor(job_id, job, self._journal.parked(job_id) if job else ())
            except (JournalUnusable, NotRead):
                raise
            except Exception as error:
                self.stand_ins.set_job_aside(job_id, error)
        cluster = self.scheduler.record.id
        usual = cluster, self._current_settings, None, dict[str, Demand](), self.budget
        return self.stand_ins.for_job(job_id, *usual)

    def _job_actor(self, job_id: JobId, job: Job | None, parked: Sequence[Parked] = ()) -> JobActor:
        announced = self.scheduler.placer.queue.demands(job_id)
        cluster = self.scheduler.record.id
        usual = job_id, cluster, self._current_settings, job, announced, self.budget
        return RecoveredJob(parked, *usual) if parked else JobActor(*usual)


def _read_by_scheduler(settings: SchedulerSettings) -> tuple[object, ...]:
    """Returns all that the scheduler actor reads. The order of partitions and projects counts."""
    tables = list(settings.partitions.items()), list(settings.projects.items())
    return settings.scheduling, tables, settings.notify.command is None


def _describe(tell: Tell) -> str:
    match tell:
        case TellScheduler():
            return "the scheduler actor"
        case TellJob(job):
            return f"the actor of job {job}"
        case TellNode(name):
            return f"the actor of node {name}"
        case _:
            assert_never(tell)
