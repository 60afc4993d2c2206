"""Runs a batch through the actors as one transaction, and recovers when the batch fails.

When an actor raises or the commit fails, the batch is rolled back, and its messages are tried one
at a time. A message that fails again is given up. So one bad message costs the others only time.
"""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from actors.access import full_disk, live_checks
from actors.access.envelope import BUG_REASON, Envelope
from actors.access.quotas import Quotas
from actors.access.validation import validate
from actors.events.feed import EventFeed
from actors.events.log import log_events
from actors.journal.interface import JournalUnusable, NotRead, NotStored, StateStore
from actors.metrics.collector import MetricsCollector
from actors.model.effects import (
    CountStep,
    HostEffect,
    Publish,
    Respond,
    RunReboot,
    SavePublished,
    SaveReply,
    Tell,
    TellJob,
    TellNode,
    TellScheduler,
    Write,
)
from actors.model.messages import Admission, Flush, JobRequest, NodeRequest, Now, TimerFired
from actors.model.records import ClockRecord, EventRecord
from actors.runtime.bugs import surviving_bugs
from actors.runtime.clock import ClusterClock
from actors.runtime.outbox import Outbox
from actors.runtime.slicer import Slicer
from actors.runtime.system import ActorCrashed, ActorSystem
from actors.scheduler.admission import admit
from broker.protocol.ids import JobId
from broker.protocol.node_messages import Heartbeat
from broker.protocol.requests import Action, Done, Refuse, Refused, Request, Submit

log = logging.getLogger("hopq.scheduler")

RETRY_SECONDS = 1.0  # until the runtime tries again what failed, if no client will ask again
_MOST_CRASHES = 10
_CLOCK_SAVED_EVERY = 1.0  # seconds, while there are commits to go with


@dataclass(frozen=True, slots=True)
class Input:
    """A message for an actor. `envelope` is None if it did not come through the broker."""

    tell: Tell
    envelope: Envelope | None = None


@dataclass(slots=True)
class _Decisions:
    """All that a batch asks for. None of it happens unless the writes are committed."""

    writes: list[Write] = field(default_factory=list)
    messages: list[Publish] = field(default_factory=list)
    reboots: list[RunReboot] = field(default_factory=list)
    changed_steps: list[CountStep] = field(default_factory=list)

    def add(self, effects: list[HostEffect], envelope: Envelope | None, now: Now) -> None:
        """Sorts the effects of one message. `envelope` says where a response goes."""
        for effect in effects:
            match effect:
                case Publish():
                    self.messages.append(effect)
                case CountStep():
                    self.changed_steps.append(effect)
                case RunReboot():
                    self.reboots.append(effect)
                case Respond(reply):
                    assert envelope is not None
                    if isinstance(reply, Done):  # a repeated submit is known by its job's key
                        self.writes.append(SaveReply(envelope.user, reply, now.wall))
                    if envelope.reply_to:
                        self.messages.append(Publish(envelope.reply_to, reply))
                case _:
                    self.writes.append(effect)


class Supervisor:
    """The only writer of the journal's state. It calls `on_events` when it has committed events."""

    def __init__(
        self,
        system: ActorSystem,
        journal: StateStore,
        clock: ClusterClock,
        outbox: Outbox,
        feed: EventFeed,
        metrics: MetricsCollector,
        run_reboot: Callable[[RunReboot], None],
        on_events: Callable[[Now], None],
    ) -> None:
        self._system = system
        self.slicer = Slicer(system)
        self._journal = journal
        self._clock = clock
        self._outbox = outbox
        self._feed = feed
        self._metrics = metrics
        self._run_reboot = run_reboot
        self._on_events = on_events
        self._saved_as_published = feed.confirmed  # the number in the last `SavePublished`
        self._no_placement_until = 0.0  # after a pass has failed, on the steady clock
        self._crashes = Counter[JobId]()  # of slices

    def run(self, inputs: list[Input], now: Now) -> None:
        """Delivers the inputs, places tasks, commits, and carries out what the actors decided."""
        may_place = now.steady >= self._no_placement_until
        if self._try(inputs, now, place=may_place, old_work=True) is None:
            return
        for each in inputs:
            if failure := self._try([each], now, place=False):
                self._give_up(each, failure, now)
        if self._system.turns and (failure := self._try([], now, place=False, old_work=True)):
            log.error("work in slices failed: %s", failure, exc_info=_traceback(failure))
            self.slicer.failed(now, retry_at=now.steady + RETRY_SECONDS)
            if isinstance(failure, ActorCrashed) and failure.job:
                self._count_crash(failure.job, failure, now)
        while now.steady >= self._no_placement_until:
            failure = self._try([], now, place=True)
            if failure is None:
                return
            log.error("placement failed: %s", failure, exc_info=_traceback(failure))
            if isinstance(failure, ActorCrashed) and failure.job:
                self._system.quarantine(failure.job, now)
            else:
                self._no_placement_until = now.steady + RETRY_SECONDS

    def _count_crash(self, job: JobId, crash: ActorCrashed, now: Now) -> None:
        """Sets aside a job whose slices keep tripping a bug, so that it can still be canceled."""
        self._crashes[job] += 1
        if self._crashes[job] >= _MOST_CRASHES:
            del self._crashes[job]
            with surviving_bugs(f"setting job {job} aside"):
                self._system.set_aside(job, crash.__cause__ or crash, now)
            self._system.committed()

    def store(self, writes: list[Write], now: Now) -> None:
        """Commits records that belong to no actor, such as the notifier's. Raises NotStored."""
        self._journal.commit(writes)
        self._pass_on_events(writes, now)

    def _try(
        self, inputs: list[Input], now: Now, *, place: bool, old_work: bool = False
    ) -> Exception | None:
        """Runs one transaction. If that fails, it rolls the actors back and returns the failure.

        Its slice goes to the work that the inputs bring, and with `old_work` to all the rest too.
        """
        health = self._system.health
        try:
            self._system.finish_rollback(now)
            decisions = self._decide(inputs, now, place, old_work)
            if decisions.writes:
                with self._metrics.committing():
                    self._journal.commit(decisions.writes)
                health.committed()
        except JournalUnusable:
            raise
        except Exception as failure:
            if isinstance(failure, NotStored):
                health.commit_failed(failure, now)
            elif isinstance(failure, NotRead):
                health.read_failed(failure, now)
            in_scheduler = isinstance(failure, ActorCrashed) and failure.in_scheduler
            with contextlib.suppress(NotRead):  # the next transaction finishes the rollback
                self._system.roll_back(now, rebuild_scheduler=in_scheduler)
            return failure
        unreadable = self._outbox.send_all(decisions.messages)
        with surviving_bugs("keeping the metrics"):
            self._metrics.committed(decisions.writes, decisions.changed_steps, now)
        for job, error in unreadable.items():
            with surviving_bugs(f"setting job {job} aside"):
                self._system.set_aside(job, error, now)
        self._system.committed()
        self.slicer.committed(now)
        for reboot in decisions.reboots:
            self._run_reboot(reboot)
        self._pass_on_events(decisions.writes, now)
        return None

    def _decide(self, inputs: list[Input], now: Now, place: bool, old_work: bool) -> _Decisions:
        decisions, system = _Decisions(), self._system
        quotas = Quotas(self._journal, system.settings.scheduling)
        self.slicer.begin()
        for each in inputs:
            decisions.add(self._deliver(each, quotas, now), each.envelope, now)
            # The answer to a heartbeat must go out ahead of any new launch to that node.
            if isinstance(each.tell, TellNode) and isinstance(each.tell.message, Heartbeat):
                decisions.add(system.deliver(TellNode(each.tell.node, Flush()), now), None, now)
        decisions.add(self.slicer.work(now, old_work=old_work), None, now)
        if place:
            decisions.add(system.place(now), None, now)
        decisions.add(system.flush(now), None, now)
        # How far the events have been published is not worth a commit of its own.
        if decisions.writes and self._feed.confirmed > self._saved_as_published:
            decisions.writes.append(SavePublished(self._feed.confirmed))
        if decisions.writes and (reading := self._clock.unsaved(now, _CLOCK_SAVED_EVERY)):
            decisions.writes.append(reading)
        return decisions

    def _deliver(self, each: Input, quotas: Quotas, now: Now) -> list[HostEffect]:
        tell = each.tell
        if isinstance(asked := tell.message, JobRequest | NodeRequest):
            try:
                if admission := self._check(asked, each.envelope, quotas, now):
                    assert isinstance(asked, JobRequest)
                    tell = TellScheduler(replace(asked, admission=admission))
            except Refuse as refusal:
                return [Respond(refusal.reply(asked.request.id))]
        return self._system.deliver(tell, now)

    def _check(
        self, asked: JobRequest | NodeRequest, envelope: Envelope | None, quotas: Quotas, now: Now
    ) -> Admission | None:
        """Raises Refuse if a request must not reach its actor. Returns a submit's admission."""
        request, caller, system = asked.request, asked.caller, self._system
        if system.health.space.is_full:
            full_disk.check(request)
        if envelope and envelope.refusal:
            raise envelope.refusal
        if isinstance(request, Action):
            system.scheduler.requests.check_room(caller.user)
        admission = envelope.admission if envelope else None
        validate(request, caller, self._journal, system.settings, job_is_checked=bool(admission))
        if isinstance(request, Submit):
            admission = admission or admit(request.job, caller.user, system.settings)
            if admission.unless_admin and not caller.admin:
                raise admission.unless_admin
            live_checks.check_job(admission.spec, caller.user, system, now)
        elif isinstance(request, Action):
            live_checks.check_action(request, caller, self._journal, system, now)
        quotas.charge(request, caller, admission.size if admission else None)
        return admission

    def _pass_on_events(self, writes: list[Write], now: Now) -> None:
        log_events(writes)
        for write in writes:
            if isinstance(write, SavePublished):
                self._saved_as_published = write.seq
            elif isinstance(write, ClockRecord):
                self._clock.saved(write)
        if any(isinstance(write, EventRecord) for write in writes):
            self._feed.committed()
            self._on_events(now)

    def _give_up(self, failed: Input, failure: Exception, now: Now) -> None:
        """Deals with a message that has failed on its own, and tells its sender if it can."""
        log.error("%s", failure, exc_info=_traceback(failure))
        tell, envelope = failed.tell, failed.envelope
        if isinstance(tell.message, TimerFired):
            owner = tell.job if isinstance(tell, TellJob) else None
            self._system.timers.postpone(owner, now.steady + RETRY_SECONDS)
        if envelope is None:
            return
        if isinstance(failure, NotStored):
            # A worker's report is dropped too. Reconciling asks the worker for it again.
            code, reason = "not_stored", f"{failure}. Nothing was recorded; free some space"
        elif isinstance(failure, NotRead):
            code, reason = "not_read", f"{failure}. Nothing was recorded; try again"
        else:
            envelope.dead_letter_reason = f"it tripped a bug: {failure.__cause__ or failure!r}"
            code, reason = "internal", BUG_REASON
        if isinstance(request := envelope.message, Request) and envelope.reply_to:
            self._outbox.send(envelope.reply_to, Refused(id=request.id, code=code, reason=reason))


def _traceback(failure: Exception) -> Exception | None:
    """Returns the exception whose traceback is worth logging. A failing disk is no bug."""
    return None if isinstance(failure, NotStored | NotRead) else failure
