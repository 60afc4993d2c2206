"""The legal transitions of tasks, jobs and nodes. `docs/states.md` is drawn from these tables.

Promise P2, that two attempts of a task never run at once, can be read from `TASK_TRANSITIONS`:

- An attempt is made only by `DISPATCH`, and only in the phase `Ready`.
- A task leaves the phases in which an attempt may be alive only by `EXIT`, `FAIL_LAUNCH`, `RETURN`
  or `LOSE`. Those four triggers come from the node actor, when it knows that the attempt is gone or
  frozen. No user's request and no timer of a job can do it.
- `RECLAIM` makes no new attempt. It takes the lost one back, if no other has been dispatched.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import TypeVar

from actors.model.task import (
    Abandoned,
    Blocked,
    Deferred,
    Dispatched,
    Ended,
    Phase,
    Ready,
    Running,
    Stopping,
)
from broker.protocol.states import NodeState, State


class IllegalTransition(Exception):
    """An actor tried a transition that its table does not have, which is a bug."""


class Trigger(StrEnum):
    """What makes a task's status change."""

    # The scheduler's decisions.
    DISPATCH = auto()  # the task has been granted a node
    RECLAIM = auto()  # a node has come back with the attempt that was given up as lost

    # What the node actor has learnt about the attempt.
    START = auto()
    EXIT = auto()  # it ran, and has ended
    FAIL_LAUNCH = auto()  # the node could not start it
    RETURN = auto()  # it never started, and never will
    LOSE = auto()  # it is gone or frozen, and left no result
    ABANDON = auto()  # it is under a forced stop, and its node cannot be reached

    # Requests, from a user or from hopq itself.
    STOP = auto()  # a cancel, a finish, or the requeue of a task that is on a node
    REQUEUE = auto()  # of a task that has ended
    HOLD = auto()
    RELEASE = auto()
    AMEND = auto()  # its time limit changes

    # What the task waits for.
    DEFER = auto()  # its job is to begin later
    WAKE = auto()  # the time that it was deferred to has come
    UNBLOCK = auto()  # an upstream task with its index has finished


# For each phase and trigger, the phases that may follow. A trigger that `Abandoned` lacks applies
# to the phase that the abandoned task will enter next; see `check_task_transition`.
TASK_TRANSITIONS: Mapping[type[Phase], Mapping[Trigger, tuple[type[Phase], ...]]] = {
    Blocked: {
        Trigger.UNBLOCK: (Blocked, Deferred, Ready),
        Trigger.RELEASE: (Blocked, Deferred, Ready),
        Trigger.RECLAIM: (Dispatched,),
        Trigger.STOP: (Ended,),
        Trigger.HOLD: (Blocked,),
        Trigger.DEFER: (Blocked,),
        Trigger.WAKE: (Blocked,),
        Trigger.AMEND: (Blocked,),
    },
    Deferred: {
        Trigger.WAKE: (Ready,),
        Trigger.HOLD: (Blocked,),
        Trigger.STOP: (Ended,),
        Trigger.AMEND: (Deferred,),
    },
    Ready: {
        Trigger.DISPATCH: (Dispatched,),
        Trigger.RECLAIM: (Dispatched,),
        Trigger.HOLD: (Blocked,),
        Trigger.DEFER: (Deferred,),
        Trigger.STOP: (Ended,),
        Trigger.AMEND: (Ready,),
    },
    Dispatched: {
        Trigger.START: (Running,),
        Trigger.FAIL_LAUNCH: (Blocked, Ready),
        Trigger.RETURN: (Blocked, Ready),
        Trigger.LOSE: (Blocked, Ready, Ended),
        Trigger.STOP: (Stopping,),
        Trigger.HOLD: (Dispatched,),
        Trigger.RELEASE: (Dispatched,),
        Trigger.AMEND: (Dispatched,),
    },
    Running: {
        Trigger.EXIT: (Blocked, Deferred, Ready, Ended),
        Trigger.FAIL_LAUNCH: (Blocked, Ready),
        Trigger.LOSE: (Blocked, Ready, Ended),
        Trigger.STOP: (Stopping,),
        Trigger.RELEASE: (Running,),
        Trigger.AMEND: (Running,),
    },
    Stopping: {
        Trigger.EXIT: (Blocked, Deferred, Ready, Ended),  # it may have failed before a preemption
        Trigger.FAIL_LAUNCH: (Blocked, Ready, Ended),
        Trigger.RETURN: (Blocked, Ready, Ended),
        Trigger.LOSE: (Blocked, Ready, Ended),
        Trigger.ABANDON: (Abandoned,),
        Trigger.STOP: (Stopping,),
        Trigger.HOLD: (Stopping,),
        Trigger.RELEASE: (Stopping,),
        Trigger.AMEND: (Stopping,),
    },
    Abandoned: {
        Trigger.EXIT: (Blocked, Ready, Ended),
        Trigger.FAIL_LAUNCH: (Blocked, Ready, Ended),
        Trigger.RETURN: (Blocked, Ready, Ended),
        Trigger.LOSE: (Blocked, Ready, Ended),
    },
    Ended: {
        Trigger.REQUEUE: (Blocked, Ready),
        Trigger.UNBLOCK: (Ended,),
        Trigger.AMEND: (Ended,),
    },
}


def check_task_transition(old: Phase, trigger: Trigger, new: Phase) -> None:
    """Raises IllegalTransition unless `trigger` may take a task from `old` to `new`."""
    if isinstance(old, Abandoned) and isinstance(new, Abandoned):
        old, new = old.then, new.then
    if type(new) not in TASK_TRANSITIONS[type(old)].get(trigger, ()):
        raise IllegalTransition(f"'{trigger}' cannot take a task from {old} to {new}")
    if trigger is Trigger.REQUEUE and isinstance(old, Ended) and old.state is State.FINISHED:
        raise IllegalTransition("a task that has finished never runs again")


_ENDS = State.FINISHED, State.FAILED, State.CANCELED

# For each state, the states that may follow.
JOB_TRANSITIONS: Mapping[State, tuple[State, ...]] = {
    State.QUEUED: (State.RUNNING, State.HELD, State.STOPPING, *_ENDS),
    State.HELD: (State.QUEUED, State.RUNNING, State.STOPPING, *_ENDS),
    State.RUNNING: (State.QUEUED, State.HELD, State.STOPPING, *_ENDS),
    State.STOPPING: (State.QUEUED, *_ENDS),
    State.FINISHED: (State.QUEUED,),
    State.FAILED: (State.QUEUED,),
    State.CANCELED: (State.QUEUED,),
}

NODE_TRANSITIONS: Mapping[NodeState, tuple[NodeState, ...]] = {
    NodeState.UP: (NodeState.SUSPECT,),
    NodeState.SUSPECT: (NodeState.UP, NodeState.DOWN),
    NodeState.DOWN: (NodeState.UP,),
}

_State = TypeVar("_State", State, NodeState)


def check_transition(table: Mapping[_State, tuple[_State, ...]], old: _State, new: _State) -> None:
    """Raises IllegalTransition unless a job or a node may go from `old` to `new`."""
    if new not in table[old]:
        raise IllegalTransition(f"'{new}' cannot follow '{old}'")


def event_name(state: State) -> str:
    """Returns the word for entering `state` in an event's kind, as in `job.started`."""
    return "started" if state is State.RUNNING else state.value
