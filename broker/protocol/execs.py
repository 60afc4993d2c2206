"""A command that runs beside a task, for `hopq exec`. The scheduler passes these on unread."""

from broker.protocol.attempts import StreamName
from broker.protocol.base import Model, Number
from broker.protocol.specs import Command


class ExecCall(Model):
    """Starts the command if `session` is new, and asks for its output from `offsets` on."""

    session: str
    command: Command
    offsets: dict[StreamName, Number]


class ExecState(Model):
    data: dict[StreamName, bytes]
    running: bool
    exit_code: int | None = None
    signal: int | None = None
    error: str | None = None
