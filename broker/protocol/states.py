"""The states, causes and reasons that users see. Their values are part of the wire protocol."""

from enum import StrEnum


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
    PREEMPTED = "preempted"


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
