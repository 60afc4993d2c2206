"""The actor of a node that cannot be read from the journal.

Such a node is *set aside*: it gets no work, and its worker gets no answers. Its attempts may be
running, so they cannot be given up until the worker has been silent for a lease. Then they are
lost, and the node gets a new record, which its worker takes over when it comes back. An attempt
whose assignment can still be read is charged until the last heartbeat that listed it as running.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actors.model.effects import DropAssignments, Effect, Respond, TellJob
from actors.model.journal_health import node_set_aside
from actors.model.messages import (
    SYSTEM,
    Announce,
    Assign,
    AttemptUpdates,
    Loss,
    NodeMessage,
    NodeRequest,
    Now,
    Silence,
)
from actors.model.records import Assignment, Attempt, DrainKind, DrainRecord, NodeRecord, Sighting
from actors.node.actor import NodeActor
from actors.node.charging import Charges
from actors.node.node import Node
from actors.node.reconcile import down_after, numbers_above_any
from broker.protocol.ids import JobId
from broker.protocol.node_messages import Heartbeat, Offer, Session
from broker.protocol.requests import Refused
from broker.protocol.states import NodeState

# Returns the attempts that the jobs have on a node, or None if some jobs have yet to be read.
FindAttempts = Callable[[str], Mapping[JobId, list[Attempt]] | None]


class SetAsideNode(NodeActor):
    """Stands in for a node that cannot be read. Its `node` is None until it has a new record."""

    def __init__(
        self,
        why: str,
        find_attempts: FindAttempts,
        read_assignments: Callable[[str], list[Assignment]],
        *usual: Any,
    ) -> None:
        super().__init__(*usual)
        self.why = why
        self._find_attempts = find_attempts
        self._read_assignments = read_assignments
        self._last_seen: dict[int, Sighting] = {}  # by sequence number

    @property
    def idle(self) -> bool:
        return self.node is not None and super().idle

    def handle(self, message: NodeMessage, now: Now) -> list[Effect]:
        if self.node or isinstance(message, Announce):
            return super().handle(message, now)
        match message:
            case NodeRequest(request):
                reason = str(node_set_aside(self._name, self.why))
                return [Respond(Refused(id=request.id, code="unreadable", reason=reason))]
            case Assign():  # only a clean-up is assigned to a node that offers nothing
                attempts = [attempt for attempt, _ in message.attempts]
                return [self._lost(attempts[0].job, attempts)]
            case Heartbeat():
                running = set(message.running).difference(message.frozen)
                self._last_seen |= dict.fromkeys(running, Sighting(*now, message.time))
            case Silence(seconds) if seconds >= down_after(self._settings.liveness.lease):
                if (by_job := self._find_attempts(self._name)) is not None:
                    return list(self._start_afresh(by_job, now))
        return []

    def _start_afresh(self, by_job: Mapping[JobId, list[Attempt]], now: Now) -> Iterator[Effect]:
        """Makes a new record. It is drained, because the old one may have been."""
        note = f"its record was made anew, because {self.why}"
        epoch, seq = numbers_above_any(now)
        record = NodeRecord(
            self._name,
            Session(spool="", boot="", number=0),
            Offer(cpus=1, memory=0),
            pid=0,
            state=NodeState.DOWN,
            epoch=epoch,
            seq=seq,
            drain=DrainRecord(DrainKind.FAULT, SYSTEM, now.wall, note),
        )
        self.node = Node(record)
        self.node.add_event("down", now, note)
        yield from self._charges(now)
        yield DropAssignments(self._name)
        yield from (self._lost(job, attempts) for job, attempts in by_job.items())
        yield from self.node.take_effects()
        yield from super().handle(Announce(), now)

    def _charges(self, now: Now) -> list[Effect]:
        charges = Charges()
        for each in self._read_assignments(self._name):
            if each.start:
                at_start = Sighting(each.since, now.wall - (now.steady - each.since))
                charges.add_estimate(each, self._last_seen.get(each.seq, at_start))
        return charges.take(self._name)

    def _lost(self, job: JobId, attempts: list[Attempt]) -> TellJob:
        why = f"the record of {self._name} could not be read"
        losses = [Loss(attempt, None, why) for attempt in attempts]
        return TellJob(job, AttemptUpdates(self._name, lost=losses))
