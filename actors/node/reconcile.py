"""Reconciling: compares a heartbeat's attempts with the node's assignments, and judges silence.

A heartbeat is handled in two stages. `compare` tells the jobs what the heartbeat proves about their
attempts. When the jobs have reacted, `answer` tells the worker what it must do to agree with them.
"""

from collections import defaultdict
from dataclasses import replace

from actors.model.demand import Claim, Found
from actors.model.effects import TellScheduler
from actors.model.messages import Now, Silence
from actors.model.records import Assignment, Attempt, ClusterRecord
from actors.model.settings import LivenessSettings
from actors.node.claims import claim_of
from actors.node.dating import date_if_late, delay_of
from actors.node.node import Node
from broker.protocol.node_messages import Answer, Heartbeat, StopAttempts, StopOrder
from broker.protocol.states import NodeState
from broker.protocol.units import format_duration

_MAX_PER_SECOND = 10_000  # more launches or events than any cluster keeps up


def down_after(lease: float) -> float:
    """Returns after how much silence a node's tasks are sure to be frozen.

    That is the lease, and a margin for clocks that drift and for keepers that are slow to freeze.
    """
    return lease + max(1.0, lease / 20)


def numbers_above_any(now: Now) -> tuple[int, int]:
    """Returns an epoch and a sequence number that are higher than any that a worker has seen."""
    return int(now.wall), int(now.wall) * _MAX_PER_SECOND


def begin_session(node: Node, beat: Heartbeat, now: Now) -> None:
    """Handles the first heartbeat of a new worker process with the node's name.

    The node's epoch rises, so that the new worker ignores every launch sent to the old one.
    """
    record = node.record
    same_machine = beat.session.follows(record.session)
    same_boot = same_machine and beat.session.boot == record.session.boot
    listed = {*beat.running, *beat.ended} if same_machine else set()
    why = f"{record.name} rebooted" if same_machine else f"another machine became {record.name}"
    for assignment in list(node.assignments.values()):
        if assignment.seq in listed:
            continue
        if same_boot:  # a keeper records a start before making it, and this attempt has no record
            node.give_back(assignment)
            continue
        if not assignment.lost:  # records are not synced to disk, so it may have run
            node.mark_lost(assignment, why)
        node.drop(assignment)
    node.record = replace(
        record,
        session=beat.session,
        offer=beat.offer,
        pid=beat.pid,
        epoch=record.epoch + 1,
        lease=record.lease if same_boot else 0,
        checked=False,
        removed=False,
    )
    node.add_event("restarted" if same_boot else "rebooted" if same_machine else "replaced", now)


def note_freezes(node: Node, beat: Heartbeat, now: Now) -> None:
    """Tells the jobs which attempts have been frozen or thawed since the last heartbeat.

    An attempt that is no longer frozen because it is being killed has not been thawed.
    """
    ages = dict.fromkeys(beat.frozen, 0.0) | dict(zip(beat.frozen, beat.frozen_for, strict=False))
    for seq in beat.running:
        assignment = node.assignments.get(seq)
        if assignment is None or assignment.frozen == (seq in ages):
            continue
        at = date_if_late(node, beat.time and beat.time - ages.get(seq, 0), now)
        if not assignment.frozen:
            node.mark_frozen(assignment, at, _frozen_since(node, beat, ages[seq], now))
        elif seq not in beat.stopping:
            node.mark_thawed(assignment, at, now.steady)


def _frozen_since(node: Node, beat: Heartbeat, age: float, now: Now) -> float:
    """Returns when a freeze began. If the worker gives no age, it is taken at its earliest."""
    if node.seen and not beat.frozen_for:
        age = now.steady - node.seen.steady
    return now.steady - age - delay_of(node, beat, now)


def compare(node: Node, beat: Heartbeat) -> None:
    """Gives back the attempts that the worker has passed over, and offers lost ones it still has.

    The offer goes to the scheduler actor, which checks that the attempts' licences are still free
    and then asks their jobs to reclaim them.
    """
    listed = {*beat.waiting, *beat.running, *beat.ended}
    found: list[tuple[Attempt, int, Claim | None]] = []
    for assignment in list(node.assignments.values()):
        if assignment.seq not in listed:
            if assignment.lost or assignment.seq <= beat.seq:
                node.give_back(assignment)
        elif assignment.lost and assignment.order is None and assignment.seq not in beat.waiting:
            claim = None if assignment.seq in beat.ended else claim_of(assignment)
            found.append((assignment.attempt, assignment.generation, claim))
    if found:
        node.emit(TellScheduler(Found(node.record.name, found)))


def answer(
    node: Node, beat: Heartbeat, cluster: ClusterRecord, settings: LivenessSettings
) -> Answer | None:
    """Returns what the worker must do to agree with the journal, and grants it a lease.

    Returns None if the worker agrees already, and did not ask for an answer.
    """
    for assignment in list(node.assignments.values()):
        if assignment.lost:  # its job did not take it back
            node.drop(assignment)
    record, placed = node.record, node.assignments
    alive, frozen, waiting = [*beat.waiting, *beat.running], set(beat.frozen), set(beat.waiting)
    stopping, forced = set(beat.stopping), set(beat.forced)
    keep, limits = [], []
    stops: dict[StopOrder | None, list[int]] = defaultdict(list)
    for seq in alive:
        if seq not in placed:
            continue
        assignment = placed[seq]
        if order := assignment.order:
            # A heartbeat does not say which of the orders to a preempted attempt have arrived.
            is_obeyed = seq in (forced if order.force else stopping) and order.stage_limit is None
            if seq in frozen or not is_obeyed:
                stops[order].append(seq)
        elif assignment.recalled and seq in waiting:
            stops[None].append(seq)
        else:
            keep.append(seq)
            if assignment.limit:
                limits.append(assignment.limit)
    # A launch may reach the worker after its heartbeat has left, and the recall may have been lost.
    if on_the_way := [seq for seq, each in placed.items() if seq > beat.seq and each.recalled]:
        stops[None] += on_the_way
    discard = [seq for seq in alive if seq not in placed]
    forget = [seq for seq in beat.ended if seq not in placed]
    resend = [seq for seq in beat.ended if seq in placed]
    resend += [seq for seq in beat.running if seq in placed and placed[seq].start is None]

    same_numbers = (beat.epoch, beat.seq) == (record.epoch, record.seq)
    same_terms = (beat.lease, beat.interval) == (settings.lease, settings.heartbeat)
    has_orders = stops or limits or discard or forget or resend
    if same_numbers and same_terms and not (beat.wants_answer or frozen or has_orders):
        return None
    if settings.lease > record.lease:
        node.record = replace(record, lease=settings.lease)
    return Answer(
        cluster=cluster.id,
        journal_epoch=cluster.epoch,
        session=beat.session,
        heartbeat=beat.number,
        lease=settings.lease,
        interval=settings.heartbeat,
        epoch=record.epoch,
        seq=record.seq,
        keep=tuple(keep),
        discard=tuple(discard),
        resend=tuple(resend),
        forget=tuple(forget),
        stops=tuple(
            StopAttempts(epoch=record.epoch, seqs=tuple(seqs), order=order)
            for order, seqs in stops.items()
        ),
        limits=tuple(limits),
    )


def judge_silence(node: Node, silence: Silence, settings: LivenessSettings, now: Now) -> None:
    """Makes a silent node suspect, then down, and at last gives its attempts up as lost."""
    quiet = f"no heartbeat for {format_duration(silence.seconds)}"
    if node.record.state is NodeState.UP:
        node.become(NodeState.SUSPECT, now, quiet)
    down_for = silence.seconds - down_after(node.record.lease)
    if down_for < 0:
        return
    if node.record.state is NodeState.SUSPECT:
        node.record = replace(node.record, epoch=node.record.epoch + 1)
        node.become(NodeState.DOWN, now, quiet)
    for assignment in node.live():
        if node.record.removed or down_for >= _lost_after(assignment, silence, settings, now):
            node.mark_lost(assignment, f"{node.record.name} is down")


def _lost_after(
    assignment: Assignment, silence: Silence, settings: LivenessSettings, now: Now
) -> float:
    """Returns how long a frozen attempt waits for its node, once the node is down."""
    if assignment.order:  # it is being stopped, so there is no work to save
        return 0
    if assignment.lost_after is not None:
        return assignment.lost_after
    if silence.widespread:  # the network is the likelier cause, and the node will be back
        return settings.max_lost_after
    ran = now.steady - silence.seconds - assignment.since if assignment.start else 0
    return min(ran / 10, settings.max_lost_after)
