"""The scheduler actor: gives jobs their ids, passes requests on, and matches tasks to nodes."""

from collections.abc import Iterable
from dataclasses import replace

from actors.effects import Effect, Respond, Tell
from actors.market import Capacity, Demand, needs_of
from actors.messages import (
    Act,
    Acted,
    Asked,
    Blame,
    Caller,
    Create,
    Grant,
    Now,
    NowhereLeft,
    Place,
    Withdraw,
)
from actors.records import ClusterRecord, UsageRecord
from actors.scheduler.admission import complete, warnings_for
from actors.scheduler.explain import explain
from actors.scheduler.placement import DemandQueue, Pass, misfit
from actors.settings import SchedulerSettings
from broker.protocol import addresses
from broker.protocol.ids import JobId
from broker.protocol.requests import Action, Done, JobAction, Submit, Submitted
from broker.protocol.specs import JobSpec
from broker.protocol.states import Reason
from broker.protocol.views import Outcome, ResourceInfo, Share, Waiting


class SchedulerActor:
    """Only `record` is stored. Jobs and nodes announce the rest, also after a restart."""

    idle = False

    def __init__(
        self, record: ClusterRecord, settings: SchedulerSettings, usage: Iterable[UsageRecord]
    ) -> None:
        self.record = record
        self._settings = settings
        self._queue = DemandQueue()
        self._nodes: dict[str, Capacity] = {}
        self.needs_pass = False
        self._asking: Action | None = None
        self._outcomes: list[Outcome] = []

    def handle(self, message: object, now: Now) -> list[Effect]:
        match message:
            case Asked(Submit() as request, caller):
                return self._submit(request, caller, now)
            case Asked(request, caller) if isinstance(request, JobAction):
                self._asking, self._outcomes = request, []
                return [Tell(addresses.job(s.job), Act(request, s, caller)) for s in request.ids]
            case Acted(outcome) if self._asking:
                self._outcomes.append(outcome)
                if len(self._outcomes) == len(self._asking.ids):
                    return [Respond(Done(id=self._asking.id, outcomes=tuple(self._outcomes)))]
            case Demand():
                self._queue.update(message)
                self.needs_pass = True  # even at 0: it may have kept a later job from a backlog
            case Capacity():
                self._nodes[message.node] = message
                self.needs_pass = True
            case Withdraw(job=int() as job):
                self._queue.withdraw(job)
                self.needs_pass = True
            case Withdraw(node=str() as node):
                self._nodes.pop(node, None)
                self.needs_pass = True
            case Blame():
                shared = self.record.shared
                return [Tell(addresses.node(message.node), replace(message, shared=shared))]
            case Place():
                return self._place()
        return []

    def explain(self, demand: Demand, now: Now, *, full: bool = False) -> Waiting:
        return explain(demand, self._nodes.values(), self._queue.heads())

    def shares(self, now: Now) -> tuple[tuple[Share, ...], tuple[ResourceInfo, ...]]:
        return (), ()

    def warnings(self, spec: JobSpec, caller: Caller, now: Now) -> tuple[str, ...]:
        """What the submitter of a completed job should know at once."""
        warnings = [warning for step in spec.steps for warning in warnings_for(step)]
        for needs in dict.fromkeys(needs_of(step) for step in spec.steps):
            if self._nodes and all(misfit(needs, node) for node in self._nodes.values()):
                waiting = self.explain(Demand(JobId(0), "", needs, 1), now)
                assert waiting.reason is Reason.IMPOSSIBLE
                warnings.append(f"it will wait, because {waiting.detail}")
        return tuple(dict.fromkeys(warnings))

    def _submit(self, request: Submit, caller: Caller, now: Now) -> list[Effect]:
        record, spec = self.record, complete(request.job, self._settings)
        record.last_job += 1
        record.first_owner = record.first_owner or caller.user
        record.shared |= caller.user != record.first_owner
        job = JobId(record.last_job)
        return [
            record,
            Tell(addresses.job(job), Create(spec, caller, spec.key or request.id)),
            Respond(Submitted(id=request.id, job=job, warnings=self.warnings(spec, caller, now))),
        ]

    def _place(self) -> list[Effect]:
        self.needs_pass = False
        effects: list[Effect] = []
        for demand in self._queue.with_bars.values():
            suitable = {n.node for n in self._nodes.values() if not misfit(demand.needs, n)}
            if suitable and suitable <= demand.barred:
                effects.append(Tell(addresses.job(demand.job), NowhereLeft(demand.step)))
        decisions = Pass(self._queue, self._nodes).run()
        for demand, node, tasks in decisions:
            effects.append(Tell(addresses.job(demand.job), Grant(demand.step, node, tasks)))
        return effects
