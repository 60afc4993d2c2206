"""The worker actor. `node_worker` explains the rules that it keeps."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from cachetools import FIFOCache

from broker.protocol import samples
from broker.protocol.attempts import Result, Start
from broker.protocol.ids import CLEANUP_STEP, JobId
from broker.protocol.node_messages import (
    Answer,
    CancelJob,
    Health,
    Heartbeat,
    Launch,
    LaunchBundle,
    LimitAttempts,
    Offer,
    Reboot,
    Refusal,
    Session,
    SignalAttempts,
    StopAttempts,
    StopOrder,
)
from broker.protocol.release import WORKER_LEVEL
from broker.protocol.states import Cause
from broker.protocol.upstream import ResultsPage
from node_worker.actor import memory_pressure
from node_worker.actor.attempt import LocalAttempt, LocalPhase
from node_worker.actor.attempt_table import AttemptTable
from node_worker.actor.effects import (
    ChangeTimeLimit,
    DiscardProcesses,
    ForgetAttempts,
    LogWarning,
    Membership,
    Quit,
    RenewLease,
    RunRebootCommand,
    SaveMembership,
    SignalProcesses,
    StopProcesses,
    WorkerEffect,
)
from node_worker.actor.lease import Lease
from node_worker.actor.messages import (
    AttemptDeclined,
    AttemptFrozen,
    ClientChanged,
    Connected,
    HealthChecked,
    HeartbeatConfirmed,
    MemoryMeasured,
    RebootCommandFailed,
    Shortage,
    Tick,
    UsageSampled,
    WorkerMessage,
)
from node_worker.actor.results_fetcher import ResultsFetcher, name_for, results_name
from node_worker.actor.shortages import Shortages

_UNANSWERED_INTERVAL = 0.5  # between heartbeats, until the scheduler names an interval
_MIN_INTERVAL = 0.02
_SAMPLE_LASTS = 8.0  # a keeper samples every 2 s, or every 5 s if its task is slow to measure
_REMEMBERED = 10_000  # entries in each of the actor's two caches


class WorkerActor:
    """One node's side of the conversation with the scheduler.

    `recovered` holds the attempts that an earlier worker left in the spool, and `results_files`
    names those of their HOPQ_RESULTS that are still there. `gpus` names the devices that `offer`
    counts, unless they are numbered from 0.
    """

    def __init__(
        self,
        session: Session,
        offer: Offer,
        pid: int,
        membership: Membership | None,
        recovered: Iterable[LocalAttempt],
        gpus: Sequence[str] | None = None,
        results_files: Iterable[str] = (),
    ) -> None:
        self.attempts = AttemptTable(offer, gpus or list(map(str, range(offer.gpus))), recovered)
        self.lease = Lease()
        self._fetcher = ResultsFetcher(results_files)
        self._session = session
        self._offer = offer.model_copy(update={"level": WORKER_LEVEL})
        self._pid = pid
        self._membership = membership
        self._epoch = 0  # no launch has this epoch, so none is taken before the first answer
        self._seq = 0  # no launch at or below this number is taken

        self._interval = _UNANSWERED_INTERVAL
        self._last_heartbeat_at = self._next_heartbeat_at = float("-inf")
        self._last_answered = 0  # the number of the latest heartbeat that has been answered
        self._wants_answer = True
        self._health: Health | None = None
        self._reboot_error: tuple[str, str] | None = None
        self._refusal: Refusal | None = None  # until the next answer
        # The attempts whose results blame this node, until the scheduler has stored those results
        # and so has drained the node. While there are any, only clean-ups start.
        self._node_faults: set[int] = set()
        self._shortages = Shortages()  # while it is pausing, too, only clean-ups start

        # The strongest cancel of each of the latest canceled jobs, for launches that it overtook.
        # If one has been dropped, the answer to a heartbeat stops whatever then starts.
        self._canceled: FIFOCache[JobId, CancelJob] = FIFOCache(_REMEMBERED)
        # The latest signals and reboots that were carried out, by request id and `seq`.
        self._done_once: FIFOCache[tuple[str, int], None] = FIFOCache(_REMEMBERED)
        self._effects: list[WorkerEffect] = []  # empty between messages

    def handle(self, message: WorkerMessage, now: float) -> list[WorkerEffect]:
        """Takes one message, and returns what the host must do as a result."""
        match message:
            # From keepers. A Result is also a Start, so it must come first.
            case Result():
                self._ended(message, now)
            case Start():
                self._started(message, now)
            case AttemptFrozen(seq, at):
                self._frozen(seq, at)
            case ClientChanged(seq, is_detached):
                if attempt := self.attempts.running.get(seq):
                    attempt.is_detached = is_detached
            case MemoryMeasured(seq, memory):
                self._measured(seq, memory)
            case UsageSampled(seq, at, sample):
                if attempt := self.attempts.running.get(seq):
                    attempt.sample, attempt.sampled_at = sample, at
            case AttemptDeclined(seq):
                if seq in self.attempts.running:
                    self.attempts.give_back(seq, now)
            case Shortage(result):
                self._ran_short(result, now)
            # From the scheduler.
            case Launch():
                self._launch(message, now)
            case LaunchBundle():
                for launch in message.unpacked():
                    self._launch(launch, now)
            case ResultsPage():
                self._take_page(message, now)
            case CancelJob():
                self._cancel_job(message, now)
            case StopAttempts():
                self._stop_attempts(message, now)
            case SignalAttempts():
                self._signal(message)
            case LimitAttempts():
                if message.epoch == self._epoch:
                    self._change_limits(message)
            case Answer():
                self._take_answer(message, now)
            case Refusal():
                self._take_refusal(message, now)
            case Reboot():
                if message.boot == self._session.boot and self._is_first_time(message.id, 0):
                    self._effects.append(RunRebootCommand(message.id))
            # From the host.
            case Tick():
                self._tick(now)
            case HeartbeatConfirmed(heartbeat):
                if self.lease.extend(heartbeat, now):
                    self._renew_leases()
            case Connected():
                self._ask_for_answer()
            case HealthChecked(problem):
                self._shortages.health_checked(passed=problem is None)
                self._set_health(problem)
            case RebootCommandFailed(reboot, error):
                self._reboot_error = reboot, error
                self._ask_for_answer()
            case _:
                assert_never(message)
        if self.attempts.waiting and self.lease.is_valid(now):
            self._effects += self.attempts.start_what_fits(self.lease.until)
        effects, self._effects = self._effects, []
        return effects

    @property
    def is_short(self) -> bool:
        """Whether a launch has run short of something since the health checks last passed."""
        return self._shortages.is_pausing

    def next_tick(self) -> float:
        """Returns when the host must next send a `Tick`. Any message may bring that forward."""
        return min(self._next_heartbeat_at, self.attempts.next_tick())

    # Launches.

    def _launch(self, launch: Launch, now: float) -> None:
        """Takes each attempt whose number is new: into the backlog, or straight back."""
        if launch.epoch != self._epoch:
            return
        cancel, is_cleanup = self._canceled.get(launch.job), launch.step.name == CLEANUP_STEP
        runs_last = is_cleanup or bool(launch.step.always)
        refused = cancel is not None and _reaches(cancel, launch.generation, runs_last)
        if (self._node_faults and not is_cleanup) or self._refusal:
            refused = True
            self._ask_for_answer()  # or the launch would come again and again until a heartbeat
        if self._shortages.is_pausing and not is_cleanup and launch.attempts:
            # The heartbeat that drains the node also gives these back. A report could get through
            # while heartbeats do not, and the launch would then come again at once.
            self._pass_over(max(item.seq for item in launch.attempts))
            return
        results = name_for(launch)
        for item in launch.attempts:
            if item.seq <= self._seq:
                continue
            self._pass_over(item.seq - 1)
            self._seq = item.seq
            if refused:
                self.attempts.give_back(item.seq, now)
                continue
            if results:
                self._effects += self._fetcher.need(results, launch, self._cluster(), now)
            ready = not results or self._fetcher.is_whole(results)
            self.attempts.accept(launch, item, results, ready, now)

    def _pass_over(self, seq: int) -> None:
        """Refuses all further launches up to `seq`, so that the scheduler can place them again."""
        if seq > self._seq:
            self._seq = seq
            self._ask_for_answer()

    def _take_page(self, page: ResultsPage, now: float) -> None:
        name = results_name(page.job, page.step, page.version)
        if effects := self._fetcher.take_page(name, page, now):
            self._effects += effects
            if self._fetcher.is_whole(name):
                self.attempts.results_arrived(name, now)

    def _tend_results(self, now: float) -> None:
        """Gives back the attempts whose HOPQ_RESULTS never came, and drops unused files."""
        if self._fetcher.has_files():
            overdue = self._fetcher.overdue(now)
            for attempt in self.attempts.find(self.attempts.unready):
                if attempt.results in overdue:
                    self.attempts.give_back(attempt.seq, now)
            in_use = {each.results for each in self.attempts.all.values() if not each.result}
            self._effects += self._fetcher.tend(in_use, now)

    # What keepers report.

    def _started(self, start: Start, now: float) -> None:
        if attempt := self.attempts.running.get(start.seq):
            self._shortages.started(attempt.job)
            self.attempts.started(start, now)

    def _ended(self, result: Result, now: float) -> None:
        attempt = self.attempts.running.get(result.seq)
        if attempt is None:
            return
        if result.cause is not Cause.LAUNCH_FAILED:
            self._shortages.started(attempt.job)
        self.attempts.ended(result, now)
        if result.node_fault:  # start nothing more, or a broken node would fail the whole queue
            self._node_faults.add(result.seq)
            self._give_back_backlog(now)

    def _ran_short(self, result: Result, now: float) -> None:
        """Gives the attempt back, and reports the node as unhealthy until its checks pass."""
        attempt = self.attempts.running.get(result.seq)
        if attempt is None:
            return
        was_pausing = self._shortages.is_pausing
        if not self._shortages.excuse(attempt.job):
            self._ended(result, now)
        elif attempt.is_cleanup:  # it can run nowhere else, and would be sent again at once
            self._ended(result.model_copy(update={"node_fault": None}), now)
        else:
            self.attempts.give_back(attempt.seq, now)
        if self._shortages.is_pausing and not was_pausing:
            self._set_health(result.error)
            self._give_back_backlog(now)
        in_use = {each.results for each in self.attempts.all.values() if not each.result}
        if attempt.results and attempt.results not in in_use:
            self._effects += self._fetcher.discard(attempt.results)

    def _give_back_backlog(self, now: float) -> None:
        for attempt in self.attempts.find(self.attempts.unstarted()):
            if not attempt.is_cleanup:
                self.attempts.give_back(attempt.seq, now)
        self._ask_for_answer()

    def _frozen(self, seq: int, at: float | None) -> None:
        if attempt := self.attempts.running.get(seq):
            attempt.frozen, attempt.frozen_at, attempt.freeze_listed_in = True, at, None
            attempt.sample = None
            self._ask_for_answer()  # only an answer can thaw it

    def _measured(self, seq: int, memory: int) -> None:
        running = self.attempts.running
        if seq in running:
            running[seq].memory_used = memory
            for kill in memory_pressure.choose_victims(running.values(), self._offer.memory):
                running[kill.seq].memory_used = 0  # so that no other attempt dies for this memory
                self._effects.append(kill)

    # Stopping and steering attempts.

    def _cancel_job(self, cancel: CancelJob, now: float) -> None:
        if self._membership is None or cancel.cluster != self._membership.cluster:
            return
        known = self._canceled.pop(cancel.job, cancel)
        self._canceled[cancel.job] = max(known, cancel, key=_strength)
        seqs = [
            attempt.seq
            for attempt in self.attempts.find([*self.attempts.unstarted(), *self.attempts.running])
            if attempt.job == cancel.job
            and _reaches(cancel, attempt.generation, attempt.is_cleanup or attempt.always)
        ]
        self._stop(seqs, cancel.order, now)

    def _stop_attempts(self, stop: StopAttempts, now: float) -> None:
        if stop.epoch == self._epoch:
            self._pass_over(max(stop.seqs, default=0))  # the stop may have overtaken a launch
            self._stop(stop.seqs, stop.order, now)

    def _stop(self, seqs: Iterable[int], order: StopOrder | None, now: float) -> None:
        """Gives back the attempts that wait. With an `order`, it also stops those that run."""
        for attempt in self.attempts.find(seqs):
            if attempt.phase is LocalPhase.WAITING:
                self.attempts.give_back(attempt.seq, now)
            elif attempt.phase is LocalPhase.RUNNING and order:
                attempt.stopping, attempt.forced = True, attempt.forced or order.force
                attempt.frozen = False  # if it is frozen, its keeper kills it
                self._effects.append(StopProcesses(attempt.seq, order))

    def _discard(self, seqs: Iterable[int], why: str, now: float) -> None:
        """Gives back the attempts that wait, and kills those that run."""
        for attempt in self.attempts.find(seqs):
            if attempt.phase is LocalPhase.WAITING:
                self.attempts.give_back(attempt.seq, now)
            elif attempt.phase is LocalPhase.RUNNING:
                self._effects.append(DiscardProcesses(attempt.seq, why))

    def _signal(self, signal: SignalAttempts) -> None:
        if signal.epoch == self._epoch:
            for seq in signal.seqs:
                if seq in self.attempts.running and self._is_first_time(signal.id, seq):
                    self._effects.append(SignalProcesses(seq, signal.signal))

    def _change_limits(self, limit: LimitAttempts) -> None:
        for attempt in self.attempts.find(limit.seqs):
            if limit.revision > attempt.limit_revision:
                attempt.limit_revision = limit.revision
                if attempt.phase is LocalPhase.WAITING:
                    self.attempts.set_waiting_limit(attempt.seq, limit.time_limit)
                elif attempt.phase is LocalPhase.RUNNING:
                    self._effects.append(ChangeTimeLimit(attempt.seq, limit.time_limit))

    def _is_first_time(self, request: str, seq: int) -> bool:
        """Returns whether this request is new for this attempt, and remembers it."""
        if (request, seq) in self._done_once:
            return False
        self._done_once[request, seq] = None
        return True

    # Heartbeats and their answers.

    def _tick(self, now: float) -> None:
        self.attempts.give_back_stale(now)
        self._effects += self.attempts.take_reports(self._cluster(), now)
        if now >= self._next_heartbeat_at:
            self._tend_results(now)
            self._last_heartbeat_at, self._next_heartbeat_at = now, now + self._interval
            self._effects.append(self._heartbeat(now))
        if self._refusal and self._refusal.then == "leave" and not self.attempts.running:
            self._effects.append(Quit(self._refusal.reason))

    def _heartbeat(self, now: float) -> Heartbeat:
        running = self.attempts.running.values()
        results = [attempt.result for attempt in self.attempts.all.values() if attempt.result]
        is_unsettled = bool(self._node_faults) or not self.lease.is_valid(now)
        frozen = [attempt for attempt in running if attempt.frozen]
        number = self.lease.next_heartbeat(now)
        since = now - _SAMPLE_LASTS
        current = {
            each.seq: each.sample for each in running if each.sample and each.sampled_at > since
        }
        for attempt in frozen:
            if attempt.freeze_listed_in is None:
                attempt.freeze_listed_in = number
        return Heartbeat(
            cluster=self._membership.cluster if self._membership else None,
            session=self._session,
            number=number,
            pid=self._pid,
            offer=self._offer,
            health=self._health,
            reboot_error=self._reboot_error,
            epoch=self._epoch,
            seq=self._seq,
            lease=self.lease.length,
            interval=self._interval,
            unkillable=next((r.node_fault for r in results if r.stopped == "unkillable"), None),
            wants_answer=self._wants_answer or is_unsettled,
            waiting=tuple(self.attempts.unstarted()),
            running=tuple(self.attempts.running),
            stopping=tuple(attempt.seq for attempt in running if attempt.stopping),
            forced=tuple(attempt.seq for attempt in running if attempt.forced),
            frozen=tuple(attempt.seq for attempt in frozen),
            detached=tuple(attempt.seq for attempt in running if attempt.is_detached),
            frozen_for=tuple(max(now - (attempt.frozen_at or now), 0) for attempt in frozen),
            ended=tuple(result.seq for result in results),
            samples=samples.pack(current),
        )

    def _set_health(self, problem: str | None) -> None:
        if self._health != Health(problem=problem):
            self._health = Health(problem=problem)
            self._ask_for_answer()

    def _ask_for_answer(self) -> None:
        """Brings the next heartbeat forward, and has it ask the scheduler for an answer."""
        self._wants_answer = True
        self._heartbeat_within(_MIN_INTERVAL)

    def _heartbeat_within(self, interval: float) -> None:
        self._next_heartbeat_at = min(self._next_heartbeat_at, self._last_heartbeat_at + interval)

    def _take_answer(self, answer: Answer, now: float) -> None:
        if answer.session != self._session or answer.heartbeat <= self._last_answered:
            return
        membership = Membership(answer.cluster, answer.journal_epoch)
        if self._membership and membership.journal_epoch < self._membership.journal_epoch:
            warning = "ignored a scheduler whose journal is older than one seen before"
            self._effects.append(LogWarning(warning))
            return
        if membership != self._membership:
            self._membership = membership
            self._effects.append(SaveMembership(membership))
        self._last_answered, self._wants_answer, self._refusal = answer.heartbeat, False, None
        self._interval = answer.interval
        self._heartbeat_within(answer.interval)
        if answer.epoch != self._epoch:
            self._enter_epoch(answer, now)
        self._pass_over(answer.seq)
        self._reconcile(answer, now)

    def _enter_epoch(self, answer: Answer, now: float) -> None:
        # Whatever was accepted in the old epoch may have been given to another node.
        self._stop(self.attempts.unstarted(), None, now)
        if not self._epoch:  # the first answer tells a new actor where the numbers have got to
            self._seq = answer.seq
        self._epoch = answer.epoch

    def _reconcile(self, answer: Answer, now: float) -> None:
        """Does what an answer says of each attempt. Kills and stops go out before any thaw."""
        self._discard(answer.discard, "it was given up as lost", now)
        for stop in answer.stops:
            self._stop(stop.seqs, stop.order, now)
        for limit in answer.limits:
            self._change_limits(limit)
        if self.lease.grant(answer.heartbeat, answer.lease, now):
            self._renew_leases(thaw=answer.keep, answered=answer.heartbeat)
        self._effects += self.attempts.repeat_reports(answer.cluster, answer.resend)
        if stored := self.attempts.forget(answer.forget):
            self._node_faults.difference_update(stored)
            self._effects.append(ForgetAttempts(stored))

    def _renew_leases(self, thaw: Iterable[int] = (), answered: int = 0) -> None:
        """Passes the lease on to every running attempt, and thaws those in `thaw`.

        The scheduler learns of a freeze and of its end from heartbeats, for the job's history. So
        an attempt counts as frozen until a heartbeat that said so has been answered, and its thaw
        is reported at once. `answered` is the number of the heartbeat that brings the thaw.
        """
        thaw = set(thaw)
        for seq, attempt in self.attempts.running.items():
            if attempt.frozen and seq in thaw:
                listed_in = attempt.freeze_listed_in
                attempt.frozen = listed_in is None or answered < listed_in
                self._heartbeat_within(_MIN_INTERVAL)
            self._effects.append(RenewLease(seq, self.lease.until, seq in thaw))

    def _take_refusal(self, refusal: Refusal, now: float) -> None:
        if refusal.session != self._session:
            return
        if refusal.then == "exit":
            self._effects.append(Quit(refusal.reason))
        elif refusal.then == "leave":  # `_tick` quits when nothing runs any more
            self._discard(self.attempts.all, refusal.reason, now)
        elif refusal != self._refusal:
            self._effects.append(LogWarning(f"waiting to join: {refusal.reason}"))
        self._refusal = refusal
        self.lease.stop_extending()  # the scheduler does not count a refused worker's heartbeats

    def _cluster(self) -> str:
        return self._membership.cluster if self._membership else ""


def _reaches(cancel: CancelJob, generation: int, runs_last: bool) -> bool:
    """Returns whether a cancel applies to an attempt of its job.

    A requeue raises the job's generation, beyond the reach of earlier cancels. Clean-ups and
    `always` steps (`runs_last`) still run after a cancel, unless it is forced.
    """
    return generation <= cancel.generation and (_is_forced(cancel) or not runs_last)


def _strength(cancel: CancelJob) -> tuple[int, bool]:
    return cancel.generation, _is_forced(cancel)


def _is_forced(cancel: CancelJob) -> bool:
    return cancel.order is not None and cancel.order.force
