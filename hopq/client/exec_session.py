"""The client's side of `exec`, which runs a command beside a task, on a stream if it can."""

import contextlib
import io
import json
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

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
_OTHER_FIELDS_BYTES = 4096  # of a request, beside its command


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
        self,
        connection: SchedulerConnection,
        command: str | Sequence[str],
        stdin: bytes | BinaryIO,
        env: Mapping[str, str],
        as_task: bool,
    ) -> None:
        self._connection = connection
        self._command = _checked_command(command)
        check_input(stdin)
        self._stdin = stdin
        if not all(isinstance(text, str) for pair in env.items() for text in pair):
            raise InvalidInput("the names and values of variables must be strings", "env")
        # The part of the request that only a stream can carry.
        self._extras = {"env": dict(env), "as_task": as_task} if env or as_task else {}

    def run(self, task: TaskInfo, stdout: BinaryIO | None, stderr: BinaryIO | None) -> ExecResult:
        """Runs the command to its end. Output for which no stream is given is in the result."""
        _check_running(task)
        captured = {name: io.BytesIO() for name in STREAMS}
        sinks: dict[StreamName, BinaryIO] = {
            "stdout": stdout or captured["stdout"],
            "stderr": stderr or captured["stderr"],
        }
        try:
            state = self._run_on_stream(task, sinks)
        except Unsupported:
            if self._extras:
                raise
            from hopq.client.polled_exec import PolledExec

            state = PolledExec(self._connection, self._command).run(task, self._stdin, sinks)
        return _result(task, state, *(captured[name].getvalue() for name in STREAMS))

    def run_on_terminal(self, task: TaskInfo) -> ExecResult:
        """Runs the command to its end on a terminal, which is joined to this process's own."""
        from broker.streams.stream import StreamEnded
        from hopq.client.terminal_session import TerminalSession
        from hopq.specs.submitter import terminal_kind

        _check_running(task)
        session, request = TerminalSession(), self._request() | {"term": terminal_kind()}
        try:
            state = _final_state(session.run(self._connection, task, request))
        except (StreamEnded, ValidationError) as error:
            if session.has_begun:
                raise Refused(f"the session beside {task.id} is over: {error}") from None
            state = ExecState(data={}, running=False, error=str(error))
        return _result(task, state, b"", b"")

    def _request(self) -> dict[str, object]:
        from broker.streams.stream import RECORD_BYTES

        words = self._command
        command = from_wire(words) if isinstance(words, str) else list(map(from_wire, words))
        request: dict[str, object] = {"kind": "exec", "command": command, **self._extras}
        if len(json.dumps(request)) > RECORD_BYTES - _OTHER_FIELDS_BYTES:
            raise Unsupported("the command and its variables are too long for a stream")
        return request

    def _run_on_stream(self, task: TaskInfo, sinks: Mapping[StreamName, BinaryIO]) -> ExecState:
        """Returns the command's last state. If it raises Unsupported, nothing has been started."""
        from broker.streams.stream import StreamEnded
        from hopq.client.streams import Ticket

        request = self._request()
        with Ticket(self._connection, task, give_up_after=_GIVE_UP_AFTER) as ticket:
            try:
                return _final_state(transfer(ticket.open(request), self._stdin, sinks))
            except (StreamEnded, ValidationError) as error:
                if ticket.failure:
                    raise ticket.failure from None
                return ExecState(data={}, running=False, error=str(error))


def _check_running(task: TaskInfo) -> None:
    if task.state not in (State.RUNNING, State.STOPPING):
        raise Refused(f"{task.id} is {task.state}, and exec needs a running task")


def _final_state(exit_fields: dict[str, Any]) -> ExecState:
    return ExecState.model_validate(exit_fields | {"data": {}, "running": False})


def _result(task: TaskInfo, state: ExecState, stdout: bytes, stderr: bytes) -> ExecResult:
    error = state.error and printable(state.error)
    if state.exit_code is None and state.signal is None:
        raise Refused(f"cannot run the command beside {task.id}: {error}")
    return ExecResult(state.exit_code, state.signal, error, stdout, stderr)


def own_stdin() -> bytes | BinaryIO:
    """Returns this process's stdin, unbuffered: Python cannot exit during a buffered read."""
    return b"" if sys.stdin is None else open(sys.stdin.fileno(), "rb", 0, closefd=False)


def check_input(stdin: object) -> None:
    is_stream = hasattr(stdin, "read") and not isinstance(stdin, io.TextIOBase)
    if not (is_stream or isinstance(stdin, bytes)):
        raise InvalidInput("give bytes, or a file that is open in binary mode", "stdin")


def transfer(
    stream: "Stream", stdin: bytes | BinaryIO, sinks: Mapping[StreamName, BinaryIO]
) -> dict[str, Any]:
    """Sends the input, writes the output, and returns the EXIT record. Raises StreamEnded."""
    from broker.streams.stream import Channel

    by_channel: dict[int, BinaryIO] = {
        Channel.DATA: sinks["stdout"],
        Channel.STDERR: sinks["stderr"],
    }
    threading.Thread(target=send_input, args=(stdin, stream), daemon=True).start()
    while (record := next(stream)).channel != Channel.EXIT:
        if sink := by_channel.get(record.channel):
            sink.write(record.data)
            sink.flush()
    return record.fields()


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
