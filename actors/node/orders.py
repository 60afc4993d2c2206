"""Turns what jobs and the scheduler actor ask of a node into messages to its worker.

A launch, a stop, a recall and a time limit are stored with the assignment. If the message is lost,
reconciling repairs that. A signal is sent once.
"""

from collections import defaultdict
from dataclasses import replace

from actors.model.demand import Recall, needs_of
from actors.model.effects import TellJob
from actors.model.messages import Assign, Halt, Now, Preempt, Preempted, SendSignal, SetTimeLimit
from actors.model.records import Assignment, Attempt
from actors.model.settings import SchedulerSettings
from actors.node.node import Node
from broker.protocol.ids import JobId
from broker.protocol.node_messages import (
    Launch,
    LaunchItem,
    LimitAttempts,
    SignalAttempts,
    StopAttempts,
    StopOrder,
)
from broker.protocol.states import NodeState, StopKind
from broker.protocol.upstream import Results

# A worker has no use for these options, which grow with the job and would travel in every launch.
_NOT_FOR_WORKERS = dict.fromkeys(
    ("array", "items", "after", "after_any", "after_failure", "after_each")
)


def launch(node: Node, assign: Assign, settings: SchedulerSettings, now: Now) -> None:
    """Numbers the attempts, stores their assignments, and sends them to the worker."""
    record, step = node.record, assign.step
    if record.state is NodeState.DOWN or record.removed:  # only a clean-up is assigned to those
        why = f"{record.name} {'was removed' if record.removed else 'is down'}"
        for attempt, _ in assign.attempts:
            node.refuse(attempt, why)
        return
    items, needs = [], needs_of(step)
    resources = dict(needs.resources) or None
    for seq, (attempt, time_limit) in enumerate(assign.attempts, record.seq + 1):
        node.put(
            Assignment(
                seq,
                attempt,
                needs.cpus,
                needs.memory,
                step.lost_after,
                assign.generation,
                launched=now.steady,
                owner=assign.owner,
                gpus=needs.gpus,
                resources=resources,
                priority=step.priority or 0,
                time_limit=time_limit or step.time_limit,
                grace=needs.grace,
                project=step.project or "",
                partition=step.partition or "",
                reservation=step.reservation or "",
                preemptible=bool(step.preemptible),
                detach_timeout=step.detach_timeout if step.is_interactive else None,
            )
        )
        items.append(
            LaunchItem(
                seq=seq,
                task=attempt.task,
                index=attempt.array_index,
                attempt=attempt.number,
                time_limit=time_limit,
            )
        )
    node.record = replace(record, seq=record.seq + len(items))
    node.send(
        Launch(
            epoch=record.epoch,
            job=assign.attempts[0][0].job,
            generation=assign.generation,
            revision=assign.revision,
            owner=assign.owner,
            step=step.model_copy(update=_NOT_FOR_WORKERS),
            tasks=len(step.indices),
            umask=assign.umask,
            soft_limits=assign.soft_limits,
            results=None if assign.results is None else Results(version=assign.results),
            kill_timeout=settings.stop.kill_timeout,
            abandon_after=settings.liveness.abandon_after,
            attempts=tuple(items),
        )
    )


def halt(node: Node, message: Halt) -> None:
    """Stores a stop order or a recall, and sends it unless the job's broadcast carries it."""
    order = message.order
    assignments = [a for a in node.find(message.attempts) if order or a.start is None]
    for assignment in assignments:
        node.put(replace(assignment, order=_replacing(assignment.order, order), recalled=True))
    if assignments and not message.broadcast:
        seqs = tuple(assignment.seq for assignment in assignments)
        node.send(StopAttempts(epoch=node.record.epoch, seqs=seqs, order=order))


def _replacing(old: StopOrder | None, new: StopOrder | None) -> StopOrder | None:
    """Returns the order that is in force after `new`. A limit that a preemption has set stays."""
    if old and new and old.stage_limit is not None:
        return new.model_copy(update={"stage_limit": old.stage_limit})
    return new or old


def preempt(node: Node, message: Preempt, settings: SchedulerSettings) -> None:
    """Orders attempts to give way, and tells their jobs.

    An attempt that is already being stopped keeps its order, with a limit on each stage. The node
    does not wait for the jobs to agree, so even a job that cannot be read gives its room up.
    """
    limit = {"stage_limit": settings.scheduling.preempt_grace}
    usual = StopOrder(kind=StopKind.REQUEUE, preempted=True)
    by_order: dict[StopOrder, list[int]] = defaultdict(list)
    by_job: dict[JobId, list[Attempt]] = defaultdict(list)
    for seq in message.seqs:
        victim = node.assignments.get(seq)
        if victim is None or victim.lost or victim.preempted_for or not victim.preemptible:
            continue
        order = (victim.order or usual).model_copy(update=limit)
        node.put(replace(victim, order=order, recalled=True, preempted_for=message.for_step))
        by_order[order].append(seq)
        by_job[victim.attempt.job].append(victim.attempt)
    for order, seqs in by_order.items():
        node.send(StopAttempts(epoch=node.record.epoch, seqs=tuple(seqs), order=order))
    for job, attempts in by_job.items():
        node.emit(TellJob(job, Preempted(attempts, message.for_step[0], message.for_owner)))


def recall_backlog(node: Node, message: Recall) -> None:
    unstarted = [a for a in node.live() if a.start is None and a.attempt[:2] in message.steps]
    chosen = unstarted[-message.most :] if message.most else unstarted
    node.recall([assignment for assignment in chosen if not assignment.recalled])


def send_signal(node: Node, message: SendSignal) -> None:
    seqs = tuple(assignment.seq for assignment in node.find(message.attempts))
    epoch = node.record.epoch
    node.send(SignalAttempts(epoch=epoch, id=message.id, seqs=seqs, signal=message.signal))


def set_time_limit(node: Node, message: SetTimeLimit) -> None:
    assignments = node.find(message.attempts)
    limit = LimitAttempts(
        epoch=node.record.epoch,
        seqs=tuple(assignment.seq for assignment in assignments),
        time_limit=message.time_limit,
        revision=message.revision,
    )
    node.send(limit)
    for assignment in assignments:
        own = limit.model_copy(update={"seqs": (assignment.seq,)})
        node.put(replace(assignment, limit=own, time_limit=message.time_limit))
