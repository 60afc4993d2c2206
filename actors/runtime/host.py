"""The scheduler's host: routes what the broker delivers, and does what time brings about."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from actors.access.envelope import Envelope, Rejected
from actors.background import Background, Inline
from actors.events.feed import EventFeed
from actors.journal.interface import Journal, NotRead, NotStored
from actors.metrics.collector import MetricsCollector
from actors.model.effects import RunReboot, Tell, TellJob, TellNode, TellScheduler, Write
from actors.model.messages import (
    EndPlacementPause,
    JobRequest,
    NodeRequest,
    Now,
    ReservationRequest,
    TimerFired,
)
from actors.model.records import Caller, EventRecord
from actors.model.settings import RebootPlan, SchedulerSettings
from actors.queries.long_poll import QueryHandler
from actors.runtime.bugs import surviving_bugs
from actors.runtime.clock import ClusterClock
from actors.runtime.decoder import Decoder
from actors.runtime.failure_detector import FailureDetector
from actors.runtime.outbox import Outbox
from actors.runtime.purger import Purger
from actors.runtime.supervisor import RETRY_SECONDS, Input, Supervisor
from actors.runtime.system import ActorSystem
from actors.scheduler import new_settings
from broker.protocol import addresses, codec
from broker.protocol.node_messages import Heartbeat, Probe, Report
from broker.protocol.release import RELEASE, SCHEDULER_LEVEL
from broker.protocol.requests import (
    Action,
    GetEvents,
    GetProgress,
    JobAction,
    NodeAction,
    Ping,
    Pong,
    Query,
    Refused,
    Reload,
    Request,
    ReservationAction,
    Submit,
    SubmitMany,
    Submitted,
    Working,
)
from broker.protocol.states import NodeState
from broker.protocol.text import printable
from broker.protocol.upstream import FetchResults
from broker.transport import Delivery, Outlet

log = logging.getLogger("hopq.scheduler")

_IDLE_CLOCK_SAVED_EVERY = 600.0  # seconds, while nothing else is committed


@dataclass(frozen=True, slots=True)
class Identity:
    """Facts about the scheduler's process, which the host cannot find out without I/O."""

    run: str  # differs for each start, so that the probes of an earlier run are ignored
    pid: int
    admins: Collection[str]
    metrics_url: str | None = None
    users: Collection[str] | None = None  # None if hopq does not keep the cluster's accounts


@dataclass(slots=True)
class _Batch:
    """The messages of a batch, sorted by who handles them."""

    inputs: list[Input] = field(default_factory=list)  # for the actors
    keys: set[tuple[str, str]] = field(default_factory=set)  # of the requests among `inputs`
    # Queries, and repeats of a request among `inputs`. They are answered from the journal.
    after_commit: list[Envelope] = field(default_factory=list)


class SchedulerHost:
    """The whole scheduler, short of an event loop and a clock.

    Its owner calls `process` with each batch of deliveries, and `tick` by the time that the last
    `tick` returned. The owner's times are on its machine's clocks, and `clock` converts them.

    An administrator's `Reload` goes to `read_settings`. The owner then reads its file, calls
    `apply_settings`, and sends the reply.
    """

    def __init__(
        self,
        journal: Journal,
        outlet: Outlet,
        settings: SchedulerSettings,
        reboot: RebootPlan,
        identity: Identity,
        run_reboot: Callable[[RunReboot], None],
        now: Now,
        stopwatch: Callable[[], float] = lambda: 0,
        background: Background | None = None,
        read_settings: Callable[[Envelope], None] = lambda _: None,
    ) -> None:
        background = background or Inline(journal)
        self.decoder = Decoder(background, lambda: self.system.settings)
        self._journal = journal
        self._outlet = outlet
        self._read_settings = read_settings
        self._identity = identity
        self.clock = ClusterClock(journal.state.clock(), now, settings.history.keep)
        now = self.clock.read(now)
        self.system = ActorSystem(journal.state, background, settings, reboot, now)
        self._purger = Purger(journal.maintenance, self.clock, self.system.health)
        self._purger.check_space()
        self.metrics = MetricsCollector(self.system, now, stopwatch)
        self._read_more_jobs(now)
        self.failure_detector = FailureDetector(settings.liveness)
        self._outbox = Outbox(journal, outlet)
        self._feed = EventFeed(journal.history, outlet, self.system.scheduler.record.id)
        self._queries = QueryHandler(
            journal, self.system, self._feed, outlet, self._pong, background, stopwatch
        )
        self._supervisor = Supervisor(
            self.system,
            journal.state,
            self.clock,
            self._outbox,
            self._feed,
            self.metrics,
            run_reboot,
            self._queries.events_committed,
        )
        # These are times on the steady clock.
        self._next_probe = 0.0
        self._reads_resume = 0.0  # after a failed read, `tick` reads nothing until then
        self._dead_letters = 0

    def connected(self) -> None:
        """Notes that the connection to the broker has been made, perhaps not for the first time."""
        self.failure_detector.reconnected()
        self._feed.reconnected()
        self._next_probe = 0

    def tell(self, tell: Tell, now: Now) -> None:
        """Delivers a message that did not come through the broker, as a batch of its own."""
        self._run([Input(tell)], self.clock.read(now))

    def store(self, writes: list[Write], now: Now) -> None:
        """Commits records that belong to no actor, such as the notifier's. Raises NotStored."""
        self._supervisor.store(writes, self.clock.read(now))

    def warnings_about(self, settings: SchedulerSettings) -> list[str]:
        """Returns the harm that these settings would do to today's nodes and queued jobs."""
        return new_settings.warnings_about(settings, self.system.scheduler.placer)

    def apply_settings(
        self, settings: SchedulerSettings, reboot: RebootPlan, by: str | None, note: str, now: Now
    ) -> None:
        """Puts settings in force between two batches, and records an event with the `note`.

        If this raises NotStored or NotRead, nothing has changed. The lease, `heartbeat` and
        `suspect_after` must be as they were, because the failure detector has counted by them.
        """
        now = self.clock.read(now)
        self.system.finish_rollback(now)
        event = EventRecord("settings.reloaded", "settings", now.wall, by=by, message=note)
        self._supervisor.store([*self.system.unsaved_usage(now), event], now)
        self.decoder.forget_all()
        self.clock.keep, self._purger.next_due = settings.history.keep, 0
        with self._reading(now):
            self.system.apply_settings(settings, reboot, now)

    def dead_letter(self, delivery: Delivery, reason: str) -> None:
        """Moves a delivery that cannot be handled to the broker's queue of dead letters."""
        self._dead_letters += 1
        origin = f"{delivery.user} to {delivery.address}"
        log.warning("dead-lettered a message from %s: %s", printable(origin), printable(reason))
        self._outlet.dead_letter(delivery, reason)

    # Deliveries.

    def process(self, deliveries: Sequence[Delivery], now: Now) -> None:
        """Handles a batch: commits once, then publishes, then acknowledges."""
        now = self.clock.read(now)
        opened: list[list[Envelope]] = []  # by delivery, which may hold several submits
        batch = _Batch()
        for delivery in deliveries:
            if whole := self._open(delivery, now):
                opened.append(whole.split())
                for envelope in opened[-1]:
                    with self._reading(now, envelope):
                        self._route(envelope, batch, now)
        for delivery in deliveries:
            self.decoder.forget(delivery)

        self._run(batch.inputs, now)

        for envelope in batch.after_commit:
            with self._reading(now, envelope):
                self._answer(envelope, now)
        with self._reading(now):
            self.system.finish_rollback(now)
            self._queries.answer_waiting(now)

        for envelopes in opened:
            reason = next(filter(None, (each.dead_letter_reason for each in envelopes)), None)
            if reason:
                self.dead_letter(envelopes[0].delivery, reason)
            else:
                self._outlet.ack(envelopes[0].delivery)

    @contextlib.contextmanager
    def _reading(self, now: Now, envelope: Envelope | None = None) -> Iterator[None]:
        """Survives a failed read of the journal, and refuses the request that needed it.

        A poll gets no reply instead. Its client asks again, so `hopq wait` outlasts the failure.
        """
        try:
            yield
        except NotRead as error:
            log.error("%s", error)
            self.system.health.read_failed(error, now)
            if envelope is None:
                self._reads_resume = now.steady + RETRY_SECONDS
                return
            request, is_poll = (
                envelope.message,
                isinstance(envelope.message, GetProgress | GetEvents),
            )
            if isinstance(request, Request) and envelope.reply_to and not is_poll:
                refusal = Refused(id=request.id, code="not_read", reason=f"{error}. Try again")
                self._outbox.send(envelope.reply_to, refusal)

    def _answer(self, envelope: Envelope, now: Now) -> None:
        """Answers a message that changes nothing. A ping is answered whatever has failed."""
        if not isinstance(envelope.message, Ping):
            self.system.finish_rollback(now)
        if isinstance(envelope.message, FetchResults):
            self._send_results(envelope.node, envelope.message)
        elif isinstance(envelope.message, Query):
            self._queries.handle(envelope, self._caller(envelope), now)
        else:
            self._answer_repeat(envelope)

    def _open(self, delivery: Delivery, now: Now) -> Envelope | None:
        """Decodes a delivery. If it cannot, it refuses and dead-letters the delivery."""
        envelope = None
        try:
            envelope = self.decoder.open(delivery)
        except Rejected as rejection:
            if rejection.reply:
                self._outbox.send(*rejection.reply)
            self.dead_letter(delivery, str(rejection))
        kind, name = addresses.split(delivery.address)
        if kind == "heartbeat":
            message = envelope.message if envelope else None
            self._note_heartbeat(name, message if isinstance(message, Heartbeat) else None, now)
        return envelope

    def _note_heartbeat(self, name: str, beat: Heartbeat | None, now: Now) -> None:
        """Tells the failure detector of a heartbeat. `beat` is None if it cannot be decoded.

        The broker has confirmed even such a heartbeat, so it has extended its sender's lease. Only
        a heartbeat from another machine that claims the name of a live node does not count.
        """
        node = self.system.node_in_memory(name)
        is_the_node = node and (beat is None or beat.session.follows(node.record.session))
        takes_the_name = beat and (node is None or node.record.state is NodeState.DOWN)
        if is_the_node or takes_the_name:
            self.failure_detector.heard(name, now.steady)
            self.metrics.heard(name, now)

    def _route(self, envelope: Envelope, batch: _Batch, now: Now) -> None:
        message = envelope.message
        assert not isinstance(message, SubmitMany)
        if isinstance(message, Probe):
            batch.inputs += self._silences(message, now)
        elif isinstance(message, Heartbeat | Report):
            batch.inputs.append(Input(TellNode(envelope.node, message), envelope))
        elif isinstance(message, Reload):
            self._ask_to_reload(envelope, message)
        elif isinstance(message, Query | FetchResults) or envelope.idempotency_key in batch.keys:
            batch.after_commit.append(envelope)
        elif not self._answer_repeat(envelope):
            batch.keys.add(envelope.idempotency_key)
            batch.inputs.append(Input(self._addressed(message, envelope), envelope))

    def _ask_to_reload(self, envelope: Envelope, request: Reload) -> None:
        if self._caller(envelope).admin:
            self._read_settings(envelope)
        elif envelope.reply_to:
            reason = "only an administrator can reload the settings"
            refusal = Refused(id=request.id, code="forbidden", reason=reason)
            self._outbox.send(envelope.reply_to, refusal)

    def _addressed(
        self, request: Submit | JobAction | NodeAction | ReservationAction, envelope: Envelope
    ) -> Tell:
        """Returns the message that takes a request to the actor that carries it out."""
        caller = self._caller(envelope)
        if isinstance(request, NodeAction):
            return TellNode(request.node, NodeRequest(request, caller))
        if isinstance(request, ReservationAction):
            return TellScheduler(ReservationRequest(request, caller, self._identity.users))
        return TellScheduler(JobRequest(request, caller))

    def _silences(self, probe: Probe, now: Now) -> list[Input]:
        """Returns a `Silence` for each node that this probe proves to have been silent."""
        if probe.run != self._identity.run:
            return []
        self._feed.broker_answered(probe.sent)
        self.metrics.probe_returned(probe.sent, now)
        watched = (node.record for node in self.system.nodes() if not node.is_settled)
        states = {record.name: record.state for record in watched}
        states |= dict.fromkeys(self.system.health.nodes_set_aside, NodeState.SUSPECT)
        silences = self.failure_detector.probe_returned(probe.sent, now.steady, states)
        return [Input(TellNode(name, silence)) for name, silence in silences.items()]

    def _answer_repeat(self, envelope: Envelope) -> bool:
        """Says whether the request has been accepted before, and if so sends what can be said."""
        request, state = envelope.message, self._journal.state
        if isinstance(request, Action) and (
            opened := self.system.scheduler.requests.find(*envelope.idempotency_key)
        ):
            is_moving = not self._supervisor.slicer.is_stuck(opened)
            if request.takes_working and envelope.reply_to and is_moving:
                self._outbox.send(envelope.reply_to, Working(id=request.id))
            return True
        if isinstance(request, Submit):
            job = state.job_with_key(*envelope.idempotency_key)
            repeated = request.job.key is not None
            reply = job and codec.encode(Submitted(id=request.id, job=job, repeated=repeated))
        else:
            reply = state.reply(*envelope.idempotency_key)
        if reply and envelope.reply_to:
            self._outlet.publish(envelope.reply_to, reply)
        return bool(reply)

    def _send_results(self, name: str, fetch: FetchResults) -> None:
        """Answers a node's request for a step's upstream results, if it has a task of that step."""
        node, step = self.system.node_in_memory(name), (fetch.job, fetch.step)
        is_ours = fetch.cluster == self.system.scheduler.record.id
        if node and is_ours and any(each.attempt[:2] == step for each in node.live()):
            self._outbox.send_results(name, fetch)

    def _caller(self, envelope: Envelope) -> Caller:
        return Caller(envelope.user, envelope.user in self._identity.admins)

    def _pong(self, request: str, caller: Caller, now: Now) -> Pong:
        return Pong(
            id=request,
            cluster=self.system.scheduler.record.id,
            pid=self._identity.pid,
            user=caller.user,
            admin=caller.admin,
            dead_letters=self._dead_letters,
            metrics_url=self._identity.metrics_url,
            release=RELEASE,
            time=now.wall,
            level=SCHEDULER_LEVEL,
            problems=tuple(self.system.health.problems(now)),
        )

    def _run(self, inputs: list[Input], now: Now) -> None:
        if 0 < self.system.scheduler.placement_pause <= self.failure_detector.listening_for:
            inputs = [Input(TellScheduler(EndPlacementPause())), *inputs]
        self._supervisor.run(inputs, now)

    # Time.

    def tick(self, now: Now) -> float:
        """Does what is due, and returns the time on the steady clock by which to call it again."""
        now = self.clock.read(now)
        is_probing = now.steady >= self._next_probe
        if is_probing:
            self._next_probe = now.steady + self.failure_detector.probe_interval
            self.failure_detector.probe_sent(now.steady)
            probe = codec.encode(Probe(run=self._identity.run, sent=now.steady))
            self._outlet.publish(addresses.PROBE, probe, ttl=self.system.settings.liveness.lease)
        if now.steady >= self._reads_resume:
            with self._reading(now):
                self._do_what_is_due(now, is_probing)
        due = max(self._next_tick(now), self._reads_resume)
        return self.clock.on_machine(min(due, self._next_probe))

    def _do_what_is_due(self, now: Now, is_probing: bool) -> None:
        self.system.finish_rollback(now)
        if self.system.unread:
            self._read_more_jobs(now)
            self._run([], now)
        elif self._supervisor.slicer.next_due(now) <= now.steady:
            self._run([], now)
        if is_probing:
            self._purger.check_space()
            self._run([], now)  # this retries a placement pass that has failed or been put off
            self._save_clock(now)
        if due := self.system.timers.take_due(now):
            fired = TimerFired()
            tells = (TellScheduler(fired) if job is None else TellJob(job, fired) for job in due)
            self._run(list(map(Input, tells)), now)
        self.system.finish_rollback(now)
        self._queries.answer_waiting(now)
        with surviving_bugs("an event"), self._reading(now):
            self._feed.publish_pending(now.steady)
        if now.steady >= self._purger.next_due:
            self._purger.purge(now)
            self.system.stand_ins.forget_purged()

    def _next_tick(self, now: Now) -> float:
        if self._feed.is_behind or self.system.unread:
            return 0
        return min(
            self._purger.next_due,
            self.system.timers.next(now),
            self._queries.next_due,
            self._supervisor.slicer.next_due(now),
        )

    def _read_more_jobs(self, now: Now) -> None:
        jobs = self.system.read_more_jobs(now)
        with surviving_bugs("keeping the metrics"):
            self.metrics.count_loaded(jobs, now)

    def _save_clock(self, now: Now) -> None:
        if reading := self.clock.unsaved(now, _IDLE_CLOCK_SAVED_EVERY):
            with contextlib.suppress(NotStored):
                self._supervisor.store([reading], now)
