"""The client's side of `exec`, which runs a command beside a task, on a stream if it can."""

import contextlib
import io
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from pydantic import ValidationError

from broker.protocol.attempts import STREAMS, StreamName
from broker.protocol.execs import ExecState
from broker.protocol.states import State
from broker.protocol.text import check_os_text, from_wire, printable, to_wire
from broker.protocol.views import TaskInfo
from hopq.client.connection import SchedulerConnection
from hopq.errors import InvalidInput, Refused, Unsupported

if TYPE_CHECKING:  # every command imports this module, and few need streams
    from broker.streams.stream import Stream

_GIVE_UP_AFTER = 300.0  # without the broker or the node


@dataclass(frozen=True)
class ExecResult:
    """How the command of `Client.exec` ended, and what it printed."""

    exit_code: int | None  # as a shell would give it, so 127 if the program is missing
    signal: int | None
    error: str | None  # why the command did not start, or why it was killed
    stdout: bytes  # empty if the output was written to a stream
    stderr: bytes


class ExecSession:
    """One run of one command beside a task. Making a session only checks its arguments."""

    def __init__(
        self, connection: SchedulerConnection, command: str | Sequence[str], stdin: bytes | BinaryIO
    ) -> None:
        self._connection = connection
        self._command = _checked_command(command)
        is_stream = hasattr(stdin, "read") and not isinstance(stdin, io.TextIOBase)
        if not (is_stream or isinstance(stdin, bytes)):
            raise InvalidInput("give bytes, or a file that is open in binary mode", "stdin")
        self._stdin = stdin

    def run(self, task: TaskInfo, stdout: BinaryIO | None, stderr: BinaryIO | None) -> ExecResult:
        """Runs the command to its end. Output for which no stream is given is in the result."""
        if task.state not in (State.RUNNING, State.STOPPING):
            raise Refused(f"{task.id} is {task.state}, and exec needs a running task")
        captured = {name: io.BytesIO() for name in STREAMS}
        sinks: dict[StreamName, BinaryIO] = {
            "stdout": stdout or captured["stdout"],
            "stderr": stderr or captured["stderr"],
        }
        try:
            state = self._run_on_stream(task, sinks)
        except Unsupported:
            from hopq.client.polled_exec import PolledExec

            state = PolledExec(self._connection, self._command).run(task, self._stdin, sinks)
        error = state.error and printable(state.error)
        if state.exit_code is None and state.signal is None:
            raise Refused(f"cannot run the command beside {task.id}: {error}")
        output = (captured[name].getvalue() for name in STREAMS)
        return ExecResult(state.exit_code, state.signal, error, *output)

    def _run_on_stream(self, task: TaskInfo, sinks: Mapping[StreamName, BinaryIO]) -> ExecState:
        """Returns the command's last state. If it raises Unsupported, nothing has been started."""
        from broker.streams.stream import RECORD_BYTES, Channel, StreamEnded
        from hopq.client.streams import Ticket

        words = self._command
        command = from_wire(words) if isinstance(words, str) else list(map(from_wire, words))
        request = {"kind": "exec", "command": command}
        if len(json.dumps(request)) > RECORD_BYTES:
            raise Unsupported("the command is too long for a stream")
        by_channel: dict[int, BinaryIO] = {
            Channel.DATA: sinks["stdout"],
            Channel.STDERR: sinks["stderr"],
        }
        with Ticket(self._connection, task, give_up_after=_GIVE_UP_AFTER) as ticket:
            try:
                stream = ticket.open(request)
                threading.Thread(target=send_input, args=(self._stdin, stream), daemon=True).start()
                while (record := next(stream)).channel != Channel.EXIT:
                    if sink := by_channel.get(record.channel):
                        sink.write(record.data)
                        sink.flush()
                return ExecState.model_validate(record.fields() | {"data": {}, "running": False})
            except (StreamEnded, ValidationError) as error:
                if ticket.failure:
                    raise ticket.failure from None
                return ExecState(data={}, running=False, error=str(error))


def send_input(source: bytes | BinaryIO, stream: "Stream") -> None:
    """Sends all of `source` and then its end, or as much as the stream takes before it ends."""
    from broker.streams.stream import READ_BYTES, Channel, StreamEnded

    file = io.BytesIO(source) if isinstance(source, bytes) else source
    read = getattr(file, "read1", file.read)
    with contextlib.suppress(StreamEnded):
        with contextlib.suppress(OSError, ValueError):  # an error ends the input
            while data := read(READ_BYTES):
                stream.send(Channel.DATA, bytes(data))
        stream.send(Channel.END_OF_DATA)


def _checked_command(command: str | Sequence[str]) -> str | list[str]:
    try:
        words = to_wire(command) if isinstance(command, str) else list(map(to_wire, command))
        check_os_text("".join(words))
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"the command cannot be run: {error}", "command") from None
    if not (words if isinstance(words, str) else "".join(words[:1])).strip():
        raise InvalidInput("the command is empty", "command")
    return words
