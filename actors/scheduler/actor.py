"""The scheduler actor: gives jobs their ids, passes requests on, and matches tasks to nodes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import assert_never

from actors.model.demand import Capacity, Demand, Found, Ran
from actors.model.effects import Effect, Respond, TellJob, TellNode
from actors.model.messages import (
    ActionApplied,
    Admission,
    Blame,
    ContinueRequest,
    Create,
    EndPlacementPause,
    Flush,
    JobRequest,
    Now,
    Place,
    ReservationRequest,
    RollBack,
    SaveUsage,
    SchedulerMessage,
    TimerFired,
    WithdrawJob,
    WithdrawNode,
)
from actors.model.records import AdvanceReservation, Caller, ClusterRecord, Spending, UsageRecord
from actors.model.settings import SchedulerSettings
from actors.model.work import OpenRequest
from actors.scheduler import bookings, reports
from actors.scheduler.open_requests import OpenRequests
from actors.scheduler.placer import Placer
from actors.scheduler.why.advice import DrainKinds
from broker.protocol.ids import JobId
from broker.protocol.requests import Submit, Submitted
from broker.protocol.specs import JobSpec
from broker.protocol.views import ResourceInfo, Share, Waiting


class SchedulerActor:
    """The one actor of the cluster as a whole.

    It stores its `record`, the open requests, the users' usage and the advance reservations. It
    does not store demands or capacity, which the jobs and the nodes announce again after a
    restart.
    """

    def __init__(
        self,
        record: ClusterRecord,
        settings: SchedulerSettings,
        usage: Iterable[UsageRecord],
        requests: Iterable[OpenRequest] = (),
        reservations: Iterable[AdvanceReservation] = (),
        spending: Iterable[Spending] = (),
    ) -> None:
        self._record = self._saved = record
        self._settings = settings
        self.placer = Placer(settings, usage, reservations, spending)
        self.requests = OpenRequests(requests)

    def handle(self, message: SchedulerMessage, now: Now) -> list[Effect]:
        match message:
            case JobRequest(request, caller, admission):
                if isinstance(request, Submit):
                    assert admission is not None
                    return self._submit(request, admission, caller, now)
                self.requests.add(request, caller)
            case ContinueRequest(number):
                return self.requests.hand_out(number)
            case ActionApplied():
                return self.requests.add_outcome(message, now)
            case Demand():
                self.placer.update_demand(message, now)
            case WithdrawJob(job):
                self.placer.withdraw_job(job)
            case Capacity():
                return self.placer.update_node(message.node, message, now)
            case WithdrawNode(node):
                return self.placer.update_node(node, None, now)
            case Ran():
                self.placer.record_run(message)
            case Spending():
                self.placer.charge(message)
            case ReservationRequest():
                return bookings.carry_out(message, self.placer, now)
            case Found():
                return self.placer.reclaim(message)
            case Place():
                return self.placer.place(now)
            case TimerFired():
                return self.placer.upkeep(now)
            case SaveUsage():
                return self.placer.save_usage(now)
            case Blame():
                return [TellNode(message.node, replace(message, shared=self._record.shared))]
            case EndPlacementPause():
                self._record = replace(self._record, lull=0)
            case RollBack(record, requests, reservations, spending):
                self.placer.roll_back(reservations, spending)
                self._record = self._saved = record
                self.requests = OpenRequests(requests)
            case Flush():
                writes = self.requests.flush()
                if self._record != self._saved:
                    self._saved = self._record
                    writes.append(self._record)
                return writes
            case _:
                assert_never(message)
        return []

    @property
    def record(self) -> ClusterRecord:
        return self._record

    @property
    def placement_pause(self) -> float:
        """After a restore, for how many seconds nothing is placed. It is 0 once they are over."""
        return self._record.lull

    @property
    def needs_pass(self) -> bool:
        return self.placer.needs_pass and not self.placement_pause

    def explain(
        self, demand: Demand, now: Now, *, full: bool = False, drain_kind: DrainKinds | None = None
    ) -> Waiting:
        return self.placer.explain(demand, now, full=full, drain_kind=drain_kind)

    def shares(self, now: Now) -> tuple[tuple[Share, ...], tuple[ResourceInfo, ...]]:
        """Returns the users in the order of fair share, and the cluster-wide resources."""
        return reports.shares(self.placer, now), self.placer.cluster_resources()

    def warnings(self, spec: JobSpec, caller: Caller, now: Now) -> tuple[str, ...]:
        """Returns what a submitter should know at once. `spec` must have the site's defaults."""
        warnings = self.placer.warnings(spec, caller.user, now)
        if spec.notify and self._settings.notify.command is None:
            warnings += ("nobody will be notified, because the site has set no [notify] command",)
        return warnings

    def _submit(
        self, request: Submit, admission: Admission, caller: Caller, now: Now
    ) -> list[Effect]:
        record, spec = self._record, admission.spec
        job, first_owner = JobId(record.last_job + 1), record.first_owner or caller.user
        shared = record.shared or caller.user != first_owner
        self._record = replace(record, last_job=job, first_owner=first_owner, shared=shared)
        return [
            TellJob(job, Create(admission, caller, spec.key or request.id)),
            Respond(Submitted(id=request.id, job=job, warnings=self.warnings(spec, caller, now))),
        ]
