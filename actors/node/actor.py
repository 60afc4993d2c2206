"""The node actor: takes one node's messages, and tells the scheduler actor its capacity."""

from collections.abc import Callable
from typing import assert_never

from actors.model.demand import Capacity, Recall
from actors.model.effects import Effect, Publish, Respond, TellNode, TellScheduler
from actors.model.messages import (
    Announce,
    Assign,
    Blame,
    CapacityDue,
    Flush,
    Halt,
    NodeMessage,
    NodeRequest,
    Now,
    Preempt,
    RebootFailed,
    Reclaimed,
    SendSignal,
    SetTimeLimit,
    Silence,
    WithdrawNode,
)
from actors.model.records import Assignment, ClusterRecord, NodeRecord
from actors.model.settings import CurrentSettings, RebootPlan, SchedulerSettings
from actors.node import dating, draining, offering, orders, reconcile, sampling
from actors.node.detached import DetachTimers
from actors.node.node import Node
from broker.protocol import addresses
from broker.protocol.attempts import Result, Start
from broker.protocol.ids import HOOK_STEPS
from broker.protocol.node_messages import Heartbeat, Refusal, Report
from broker.protocol.requests import Done, Refuse, Reply
from broker.protocol.states import Cause, NodeState


class NodeActor:
    """The actor of one node name. `node` is None until a worker of that name sends a heartbeat."""

    def __init__(
        self,
        name: str,
        cluster: ClusterRecord,
        settings: CurrentSettings,
        reboot: Callable[[], RebootPlan],
        node: Node | None = None,
    ) -> None:
        self._name = name
        self._cluster = cluster  # only read for the fields that a running scheduler never changes
        self._current_settings = settings
        self._reboot = reboot
        self.node = node
        self._announced: Capacity | WithdrawNode | None = None  # what the scheduler actor holds
        self._is_capacity_due = False
        self._last_heartbeat = 0  # its number, within the worker's session
        self._unanswered: Heartbeat | None = None
        self._detach_timers = DetachTimers()

    @property
    def _settings(self) -> SchedulerSettings:
        return self._current_settings()

    @property
    def idle(self) -> bool:
        """The actor can be dropped from memory: no node has this name, or the node has gone.

        A removed node has gone only once it is down, so its lease is waited out like any other.
        """
        return self.node is None or (self.node.record.removed and self.node.is_settled)

    def handle(self, message: NodeMessage, now: Now) -> list[Effect]:
        if isinstance(message, Heartbeat):
            if refusal := self._refusal(message):
                return [Publish(addresses.worker(self._name), refusal)]
            self.node = self.node or self._join(message, now)
        node = self.node
        if node is None:
            return self._handle_without_node(message, now)
        match message:
            case Flush():
                return self._flush(node)
            case Announce():
                self._announced = None
                return self._announce(node)
            case Assign():
                orders.launch(node, message, self._settings, now)
                return [*node.take_effects(), *self._announce_later()]
            case CapacityDue():
                self._is_capacity_due = False
            case Heartbeat():
                self._apply_heartbeat(node, message, now)
            case Report():
                self._apply_report(node, message, now)
            case Silence():
                self._unanswered = None
                reconcile.judge_silence(node, message, self._settings.liveness, now)
            case Reclaimed(attempts):
                for assignment in node.find(attempts):
                    node.mark_reclaimed(assignment)
            case Halt():
                orders.halt(node, message)
            case Preempt():
                orders.preempt(node, message, self._settings)
            case Recall():
                orders.recall_backlog(node, message)
            case SendSignal():
                orders.send_signal(node, message)
            case SetTimeLimit():
                orders.set_time_limit(node, message)
            case NodeRequest():
                reply = self._administer(message, now)
                return [Respond(reply), *self._follow_up(node, now)]
            case Blame():
                draining.add_blame(node, message, now)
            case RebootFailed(reboot_id, error):
                draining.fail_reboot(node, reboot_id, error, now)
            case _:
                assert_never(message)
        return self._follow_up(node, now, remind=isinstance(message, Heartbeat))

    def _handle_without_node(self, message: NodeMessage, now: Now) -> list[Effect]:
        """A user may name any node, and a worker may report before it has joined."""
        if isinstance(message, NodeRequest):
            return [Respond(self._administer(message, now))]
        if isinstance(message, Announce):
            return [TellScheduler(WithdrawNode(self._name))]
        return []

    def _follow_up(self, node: Node, now: Now, remind: bool = False) -> list[Effect]:
        """Does what may follow from any change, and returns all the effects."""
        node.abandon_forced()
        draining.advance_reboot(node, self._reboot(), now, remind=remind)
        offering.update(node, now)
        return [*node.take_effects(), *self._announce(node)]

    def _refusal(self, beat: Heartbeat) -> Refusal | None:
        """Returns why the worker that sent this heartbeat cannot be this node, if it cannot."""
        if beat.cluster not in (None, self._cluster.id):
            reason = (
                "its spool belongs to another cluster, or to a journal that has been replaced; "
                "move the spool away to join this one"
            )
            return Refusal(session=beat.session, reason=reason, then="exit")
        record = self.node.record if self.node else None
        if record is None:
            return None
        if not beat.session.follows(record.session) and record.state is not NodeState.DOWN:
            reason = f"another machine has the name {self._name}, and is not yet known to be down"
            return Refusal(session=beat.session, reason=reason, then="wait")
        if record.removed and record.session == beat.session:
            return draining.dismissal(record)
        return None

    def _join(self, beat: Heartbeat, now: Now) -> Node:
        # After a restore, a node that the backup does not know has used sequence numbers already.
        seq = self._cluster.seq_floor
        node = Node(NodeRecord(self._name, beat.session, beat.offer, beat.pid, seq=seq))
        node.add_event("joined", now)
        return node

    def _administer(self, asked: NodeRequest, now: Now) -> Reply:
        try:
            if not asked.caller.admin:
                raise Refuse("forbidden", "only an administrator can manage nodes")
            if self.node is None or self.node.record.removed:
                raise Refuse("not_found", f"there is no node {self._name}")
            outcome = draining.administer(self.node, asked, self._reboot(), now)
        except Refuse as refusal:
            return refusal.reply(asked.request.id)
        return Done(id=asked.request.id, outcomes=(outcome,))

    def _apply_heartbeat(self, node: Node, beat: Heartbeat, now: Now) -> None:
        if beat.session != node.record.session:
            reconcile.begin_session(node, beat, now)
            node.clock_offsets.clear()
        elif beat.number <= self._last_heartbeat:  # it is a repeat, or a later one has overtaken it
            return
        self._last_heartbeat = beat.number
        dating.note_clock(node, beat, now)
        if node.record.state is not NodeState.UP:
            node.become(NodeState.UP, now)
        reconcile.note_freezes(node, beat, now)
        reconcile.compare(node, beat)
        self._detach_timers.count(node, beat, now)
        node.note_heartbeat(beat, now)
        sampling.note_samples(node, beat, now)
        draining.check_health(node, beat, now)
        self._unanswered = beat  # `_flush` answers it, once the jobs have reacted

    def _apply_report(self, node: Node, report: Report, now: Now) -> None:
        if report.cluster != self._cluster.id:
            return
        for start in report.started:
            if assignment := self._reported(node, start):
                at = dating.date_if_late(node, start.started, now)
                node.mark_started(assignment, start, now, at)
        for result in report.ended:
            if assignment := self._reported(node, result):
                if result.cause is not Cause.LAUNCH_FAILED:
                    at = dating.date_if_late(node, result.started, now)
                    node.mark_started(assignment, result, now, at)
                # The node's clock may have been set back while the attempt ran.
                at = dating.date_if_late(node, max(result.ended, result.started), now)
                node.mark_ended(assignment, result, now, at)
                if result.node_fault:
                    draining.drain_for_fault(node, draining.note_for(result), now)
                if result.cause is None and assignment.attempt.step not in HOOK_STEPS:
                    draining.clear_blame(node)
        for seq in report.returned:
            if assignment := node.assignments.get(seq):
                node.give_back(assignment)

    @staticmethod
    def _reported(node: Node, facts: Start | Result) -> Assignment | None:
        """Returns the assignment that a report is about, unless the report is stale.

        A report about a lost attempt is ignored too. The next heartbeat decides its fate.
        """
        assignment = node.assignments.get(facts.seq)
        if assignment is None or assignment.lost:
            return None
        attempt = assignment.attempt
        return assignment if (attempt.task, attempt.number) == (facts.task, facts.attempt) else None

    def _announce_later(self) -> list[Effect]:
        """Puts the announcement off, since one pass may assign hundreds of jobs to the node."""
        was_expected, self._is_capacity_due = self._is_capacity_due, True
        return [] if was_expected else [TellNode(self._name, CapacityDue())]

    def _announce(self, node: Node) -> list[Effect]:
        """Sends the scheduler actor the node's capacity, if that differs from what it holds."""
        capacity = node.capacity()
        current = WithdrawNode(self._name) if capacity.removed and not capacity.claims else capacity
        if current is self._announced or current == self._announced:
            return []
        self._announced = current
        return [TellScheduler(current)]

    def _flush(self, node: Node) -> list[Effect]:
        effects: list[Effect] = []
        beat, self._unanswered = self._unanswered, None
        answer = beat and reconcile.answer(node, beat, self._cluster, self._settings.liveness)
        if answer:
            effects.append(Publish(addresses.worker(self._name), answer))
        return [*effects, *node.flush()]
