"""One node in memory: its record, the attempts placed on it, and what their jobs are to be told."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from actors.model.demand import Capacity
from actors.model.effects import Effect, Publish, SaveAssignments, TellJob, Write
from actors.model.messages import AttemptUpdates, Loss, Now
from actors.model.records import Assignment, Attempt, EventRecord, NodeRecord, Sighting
from actors.model.transitions import NODE_TRANSITIONS, check_transition
from actors.node.charging import Charges, with_freeze, with_thaw
from actors.node.claims import Claims
from broker.protocol import addresses
from broker.protocol.attempts import Result, Start
from broker.protocol.base import Message
from broker.protocol.ids import JobId
from broker.protocol.node_messages import Heartbeat, StopAttempts
from broker.protocol.states import Cause, NodeState

_SIGHTING_SAVED_EVERY = 60.0  # seconds, while a node has attempts and nothing else to save


class Node:
    """A node's state. `assignments` is None for a node that has just joined, and is not stored yet.

    Change the record by replacing `record`, and an assignment through `put` or `drop`. Either way
    `flush` finds the change.
    """

    def __init__(self, record: NodeRecord, assignments: Iterable[Assignment] | None = None) -> None:
        self.record = record
        self._saved = None if assignments is None else record
        self.assignments = {assignment.seq: assignment for assignment in assignments or ()}
        self._unsaved: dict[int, Assignment | None] = {}
        self._seqs = {each.attempt: seq for seq, each in self.assignments.items()}
        self._claims = Claims(self.assignments.values())
        self._capacity: Capacity | None = None  # a cache; any change to an assignment clears it
        self._effects: list[Effect] = []
        # What the jobs are to be told, by job and by the second in which it happened. That second
        # is infinite for news that is not late.
        self._updates: dict[tuple[JobId, float], AttemptUpdates] = {}
        # The fault that last drained the node, so that hearing of it again does not undo a resume.
        self.last_fault: str | None = None
        # How far the worker's clock was ahead of the scheduler's, at its latest heartbeats.
        self.clock_offsets: deque[float] = deque(maxlen=5)
        self.behind_since: float | None = None  # see `dating.note_clock`
        self.seen = record.seen  # the latest heartbeat
        self.samples = ""  # from that heartbeat; see `sampling`
        self._charges = Charges()

    # Assignments.

    def live(self) -> list[Assignment]:
        """Returns the assignments that have not been given up as lost."""
        return [assignment for assignment in self.assignments.values() if not assignment.lost]

    def find(self, attempts: Iterable[Attempt]) -> list[Assignment]:
        return [self.assignments[self._seqs[each]] for each in attempts if each in self._seqs]

    def put(self, assignment: Assignment) -> None:
        """Adds an assignment, or replaces the assignment with the same sequence number."""
        self.assignments[assignment.seq] = self._unsaved[assignment.seq] = assignment
        self._seqs[assignment.attempt] = assignment.seq
        self._claims.update(assignment)
        self._capacity = None

    def drop(self, assignment: Assignment) -> None:
        del self.assignments[assignment.seq], self._seqs[assignment.attempt]
        self._unsaved[assignment.seq] = None
        self._claims.remove(assignment.seq)
        self._capacity = None

    # What becomes of an attempt. Each of these methods also tells the attempt's job, and charges an
    # attempt that is over. `at` is as in `AttemptUpdates`, and `steady` is the same moment.

    def mark_started(
        self, assignment: Assignment, start: Start, now: Now, at: float | None
    ) -> None:
        if assignment.start is None:
            self.put(replace(assignment, start=start, since=now.steady))
            self._updates_for(assignment, at).started.append((assignment.attempt, start))

    def mark_frozen(self, assignment: Assignment, at: float | None, steady: float) -> None:
        self.put(with_freeze(assignment, steady))
        self._updates_for(assignment, at).frozen.append(assignment.attempt)

    def mark_thawed(self, assignment: Assignment, at: float | None, steady: float) -> None:
        self.put(with_thaw(assignment, steady))
        self._updates_for(assignment, at).thawed.append(assignment.attempt)

    def mark_ended(
        self, assignment: Assignment, result: Result, now: Now, at: float | None
    ) -> None:
        assignment = self.assignments[assignment.seq]  # its start may just have been noted
        # A frozen attempt is only ever killed. One that ended in another way had been thawed.
        was_killed = result.stopped in ("killed", "unkillable") or result.cause is Cause.NODE_LOST
        if assignment.frozen and not was_killed:
            self._updates_for(assignment, at).thawed.append(assignment.attempt)
            assignment = with_thaw(assignment, self.seen.steady if self.seen else now.steady)
        self._charges.add_result(assignment, result, self.seen or Sighting(*now), now, at)
        self._updates_for(assignment, at).ended.append((assignment.attempt, result))
        self.drop(assignment)

    def mark_lost(self, assignment: Assignment, why: str) -> None:
        """Gives up an attempt that is known to be gone or frozen, so its task may run elsewhere."""
        self._updates_for(assignment).lost.append(Loss(assignment.attempt, assignment.start, why))
        self.put(replace(self._charge_so_far(assignment), lost=True))

    def mark_reclaimed(self, assignment: Assignment) -> None:
        """Undoes `mark_lost`, because the attempt's job has taken it back."""
        self.put(replace(assignment, lost=False))
        if assignment.start:
            self._updates_for(assignment).started.append((assignment.attempt, assignment.start))

    def give_back(self, assignment: Assignment) -> None:
        """Drops an attempt that the worker does not have, and will never start."""
        if assignment.start and not assignment.lost:
            self.mark_lost(assignment, f"the worker on {self.record.name} lost its record of it")
        elif not assignment.lost:
            self._updates_for(assignment).returned.append(assignment.attempt)
        self.drop(assignment)

    def refuse(self, attempt: Attempt, why: str) -> None:
        """Tells a job that an attempt which it assigned cannot be sent to this node."""
        self._updates_for_job(attempt.job).lost.append(Loss(attempt, None, why))

    def abandon_forced(self) -> None:
        """Lets the attempts under a forced stop end at once, if the node cannot be reached."""
        if self.record.state is NodeState.UP:
            return
        for assignment in self.live():
            if assignment.order and assignment.order.force and not assignment.abandoned:
                self.put(replace(self._charge_so_far(assignment), abandoned=True))
                loss = Loss(assignment.attempt, assignment.start, "it was forced")
                self._updates_for(assignment).abandoned.append(loss)

    def _charge_so_far(self, assignment: Assignment) -> Assignment:
        """Charges an attempt that has no result, and returns its assignment with that noted."""
        if assignment.start is None or self.seen is None:
            return assignment
        return self._charges.add_estimate(assignment, self.seen)

    def _updates_for(self, assignment: Assignment, at: float | None = None) -> AttemptUpdates:
        return self._updates_for_job(assignment.attempt.job, at)

    def _updates_for_job(self, job: JobId, at: float | None = None) -> AttemptUpdates:
        key = job, math.inf if at is None else at // 1
        updates = self._updates.get(key)
        if updates is None:
            updates = self._updates[key] = AttemptUpdates(self.record.name, at=at)
        elif at is not None and updates.at is not None and at > updates.at:
            updates = self._updates[key] = replace(updates, at=at)
        return updates

    # Messages to the worker.

    def send(self, message: Message) -> None:
        self.emit(Publish(addresses.worker(self.record.name), message))

    def recall(self, assignments: list[Assignment]) -> None:
        """Asks the worker to give back each of these attempts that it has not started."""
        for assignment in assignments:
            self.put(replace(assignment, recalled=True))
        if assignments:
            seqs = tuple(assignment.seq for assignment in assignments)
            self.send(StopAttempts(epoch=self.record.epoch, seqs=seqs, order=None))

    # The node itself.

    @property
    def is_settled(self) -> bool:
        """The node is down, and further silence can change nothing about it."""
        record = self.record
        is_rebooting = record.drain is not None and record.drain.reboot_id is not None
        return record.state is NodeState.DOWN and not is_rebooting and not self.live()

    def note_heartbeat(self, beat: Heartbeat, now: Now) -> None:
        """Notes that the attempts which a heartbeat lists as running have run until now.

        An attempt that is listed as ended keeps the time of the previous heartbeat. Its result,
        which is yet to come, may have no run time, and the machine may have been off for a week.
        """
        for seq in beat.ended if self.seen else ():
            if (assignment := self.assignments.get(seq)) and assignment.last_seen is None:
                self.put(replace(assignment, last_seen=self.seen))
        self.seen, saved = Sighting(now.steady, now.wall, beat.time), self.record.seen
        if saved is None or (beat.running and now.steady - saved.steady >= _SIGHTING_SAVED_EVERY):
            self.record = replace(self.record, seen=self.seen)

    def become(self, state: NodeState, now: Now, message: str | None = None) -> None:
        check_transition(NODE_TRANSITIONS, self.record.state, state)
        self.record = replace(self.record, state=state)
        self.add_event(state, now, message)

    def add_event(
        self, what: str, now: Now, message: str | None = None, by: str | None = None
    ) -> None:
        name = self.record.name
        self.emit(EventRecord(f"node.{what}", name, now.wall, node=name, by=by, message=message))

    def capacity(self) -> Capacity:
        """Returns the node's capacity, which is the same object for as long as it is unchanged."""
        record, known = self.record, self._capacity
        closed = None
        if record.removed:
            closed = "removed"
        elif record.state is not NodeState.UP:
            closed = str(record.state)
        elif record.drain:
            closed = "drained"
        elif not record.checked:
            closed = "starting"
        facts = (record.state, closed, record.offer)
        if known is None or (known.state, known.closed, known.offer) != facts:
            known = self._capacity = self._claims.capacity(record, closed)
        return known

    # Effects.

    def emit(self, effect: Effect) -> None:
        self._effects.append(effect)

    def take_effects(self) -> list[Effect]:
        """Returns the effects since the last call, and the updates for jobs, the oldest first."""
        effects, self._effects = self._effects, []
        if self._charges:
            effects += self._charges.take(self.record.name)
        for job, second in sorted(self._updates, key=lambda key: key[1]):
            effects.append(TellJob(job, self._updates[job, second]))
        self._updates = {}
        return effects

    def flush(self) -> Iterator[Write]:
        """Yields the writes for all that has changed since the last flush."""
        if self.record != self._saved:
            if self.record.seen is not self.seen:
                self.record = replace(self.record, seen=self.seen)
            self._saved = self.record
            yield self.record
        if self._unsaved:
            unsaved, self._unsaved = self._unsaved, {}
            yield SaveAssignments(self.record.name, unsaved)
