"""States, and the tables of the legal moves between them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar


class State(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELED = "canceled"

    @property
    def ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset({State.FINISHED, State.FAILED, State.CANCELED})


class NodeState(StrEnum):
    UP = "up"
    SUSPECT = "suspect"
    DOWN = "down"


class Cause(StrEnum):
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    CANCELED = "canceled"
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    NODE_LOST = "node_lost"
    LAUNCH_FAILED = "launch_failed"


class HoldKind(StrEnum):
    USER = "user"
    ADMIN = "admin"
    SYSTEM = "system"


class Reason(StrEnum):
    """Why a task is not running."""

    RESOURCES = "resources"
    PRIORITY = "priority"
    DEPENDENCY = "dependency"
    DEPENDENCY_FAILED = "dependency_failed"
    HELD = "held"
    THROTTLE = "throttle"
    USER_LIMIT = "user_limit"
    BACKOFF = "backoff"
    NODES_UNAVAILABLE = "nodes_unavailable"
    IMPOSSIBLE = "impossible"


class StopKind(StrEnum):
    CANCEL = "cancel"
    FINISH = "finish"
    REQUEUE = "requeue"


class Change(StrEnum):
    """What happened to a job or a task. `task.failed` and the like are its events."""

    STARTED = "started"
    HELD = "held"
    RELEASED = "released"
    STOPPING = "stopping"
    QUEUED = "queued"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELED = "canceled"


class NodeChange(StrEnum):
    UP = "up"
    SUSPECT = "suspect"
    DOWN = "down"


TASK_MOVES: Mapping[State, Mapping[Change, State]] = {
    State.QUEUED: {
        Change.STARTED: State.RUNNING,
        Change.HELD: State.HELD,
        Change.STOPPING: State.STOPPING,  # it is on its way to a node, and may have started
        Change.QUEUED: State.QUEUED,  # it was on its way to a node that was lost
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.HELD: {
        Change.RELEASED: State.QUEUED,
        Change.STARTED: State.RUNNING,  # the launch was ahead of the hold
        Change.HELD: State.HELD,
        Change.STOPPING: State.STOPPING,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.RUNNING: {
        Change.STOPPING: State.STOPPING,
        Change.QUEUED: State.QUEUED,
        Change.HELD: State.HELD,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
    },
    State.STOPPING: {
        Change.STOPPING: State.STOPPING,  # a stronger request replaces a weaker one
        Change.QUEUED: State.QUEUED,
        Change.HELD: State.HELD,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.FINISHED: {},
    State.FAILED: {Change.QUEUED: State.QUEUED, Change.HELD: State.HELD},
    State.CANCELED: {Change.QUEUED: State.QUEUED, Change.HELD: State.HELD},
}

JOB_MOVES: Mapping[State, Mapping[Change, State]] = {
    State.QUEUED: {
        Change.STARTED: State.RUNNING,
        Change.HELD: State.HELD,
        Change.STOPPING: State.STOPPING,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.HELD: {
        Change.QUEUED: State.QUEUED,
        Change.STARTED: State.RUNNING,
        Change.STOPPING: State.STOPPING,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.RUNNING: {
        Change.QUEUED: State.QUEUED,
        Change.HELD: State.HELD,
        Change.STOPPING: State.STOPPING,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.STOPPING: {
        Change.QUEUED: State.QUEUED,
        Change.FINISHED: State.FINISHED,
        Change.FAILED: State.FAILED,
        Change.CANCELED: State.CANCELED,
    },
    State.FINISHED: {Change.QUEUED: State.QUEUED},
    State.FAILED: {Change.QUEUED: State.QUEUED},
    State.CANCELED: {Change.QUEUED: State.QUEUED},
}

NODE_MOVES: Mapping[NodeState, Mapping[NodeChange, NodeState]] = {
    NodeState.UP: {NodeChange.SUSPECT: NodeState.SUSPECT},
    NodeState.SUSPECT: {NodeChange.UP: NodeState.UP, NodeChange.DOWN: NodeState.DOWN},
    NodeState.DOWN: {NodeChange.UP: NodeState.UP},
}

S = TypeVar("S", bound=StrEnum)
C = TypeVar("C", bound=StrEnum)


class IllegalMove(Exception):
    """An actor tried a move that its table does not have, which is a bug."""


def move(table: Mapping[S, Mapping[C, S]], state: S, change: C) -> S:
    try:
        return table[state][change]
    except KeyError:
        raise IllegalMove(f"'{change}' cannot happen in state '{state}'") from None
