"""A command that runs beside a task, for `hopq exec`. The scheduler passes these on unread.

The client calls again and again. A call says how far each stream has got, so it may be repeated.
"""

from typing import Annotated

from pydantic import Field

from broker.protocol.attempts import StreamName
from broker.protocol.base import Model, Number
from broker.protocol.specs import Command

SILENCE = 15.0  # with no call for this many seconds the client is gone, and its command is killed
STDIN_BYTES = 2**18  # in one call, and on the way to the command


class ExecCall(Model):
    """Starts the command if `session` is new, and asks for its output from `offsets` on."""

    session: Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,64}$")]
    command: Command
    offsets: dict[StreamName, Number]
    stdin: Annotated[bytes, Field(max_length=STDIN_BYTES)] = b""
    stdin_offset: Number = 0
    stdin_open: bool = False  # more may follow `stdin`
    kill: bool = False


class ExecState(Model):
    data: dict[StreamName, bytes]
    running: bool  # if not, `data` is the last of the output
    stdin_offset: Number = 0  # how much has been accepted
    exit_code: int | None = None
    signal: int | None = None
    error: str | None = None  # why it did not start, or was killed
