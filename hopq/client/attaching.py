"""Does what `Client.attach` describes: waits for an interactive task, and stays with it."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, TypeVar

from pydantic import ValidationError

from broker.protocol import requests as rq
from broker.protocol.attempts import STREAMS, StreamName
from broker.protocol.base import Model
from broker.protocol.states import Cause, State
from broker.protocol.text import printable
from broker.protocol.views import TaskInfo
from broker.streams.stream import Channel, StreamEnded
from broker.transport import backoff
from hopq.client import exec_session, listings, targets
from hopq.client.connection import SchedulerConnection
from hopq.client.output import OutputFetcher
from hopq.client.streams import Ticket
from hopq.errors import Forbidden, InvalidInput, Refused, Unreachable, Unsupported
from hopq.specs.options import Id

T = TypeVar("T")

_ON_A_NODE = (State.RUNNING, State.STOPPING)
_REQUEST = {"kind": "attach"}
_LONGEST_POLL = 0.25
_REPORTED_WITHIN = 15.0  # how long the scheduler may take to hear that an attempt has ended


@dataclass(frozen=True)
class AttachResult:
    """How the session of `Client.attach` ended."""

    task: str
    attempt: int | None = None  # None if the task never started
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None  # None if the command exited with 0, or is still running
    detached: str | None = None  # if the task goes on without this client, why


class _Exit(Model):
    """The EXIT record of a keeper's attachment."""

    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None
    dismissed: str | None = None


class Attacher:
    """Joins this process to an interactive task, from the wait for its start until its end."""

    def __init__(
        self,
        connection: SchedulerConnection,
        task: Id,
        is_patient: bool,
        on_note: Callable[[str], None],
    ) -> None:
        self._connection, self._task = connection, task
        self._is_patient = is_patient
        self._note = on_note
        self._has_begun = False  # whether the node has accepted this client
        self._is_in_trouble = False

    def run(
        self,
        stdin: bytes | BinaryIO | None,
        stdout: BinaryIO | None,
        stderr: BinaryIO | None,
        on_wait: Callable[[TaskInfo], None],
        on_start: Callable[[TaskInfo], None],
    ) -> AttachResult:
        has_terminal = self._patiently(self._has_terminal)
        if has_terminal and not (stdin is stdout is stderr is None):
            raise InvalidInput("a terminal uses this process's own stdin and stdout")
        exec_session.check_input(b"" if stdin is None else stdin)
        sinks: dict[StreamName, BinaryIO] = {
            "stdout": stdout or _own_output("stdout"),
            "stderr": stderr or _own_output("stderr"),
        }
        task = self._patiently(partial(self._await_start, on_wait))
        if not (task.state in _ON_A_NODE or (task.state.ended and task.attempt)):
            return AttachResult(task.id, cause=Cause.CANCELED)
        on_start(task)
        join = self._join_terminal if has_terminal else partial(self._join_pipes, stdin, sinks)
        try:
            end = self._patiently(partial(self._join, join, task))
            return self._result(task, has_terminal, end)
        except (StreamEnded, ValidationError) as error:
            why = printable(str(error))
        ended = self._patiently(partial(self._await_end, task, why))
        if not self._has_begun and ended.started:
            self._read_spool(ended, has_terminal, sinks)
        elif self._has_begun and not has_terminal and ended.cause in (None, Cause.EXIT_CODE):
            raise Refused(f"{task.id} has ended, but the last of its output was lost: {why}")
        return AttachResult(ended.id, ended.attempt, ended.exit_code, ended.signal, ended.cause)

    def _patiently(self, call: Callable[[], T]) -> T:
        """Repeats `call` through an outage, if this client is patient."""
        while True:
            try:
                result = call()
            except Unreachable as error:
                if not self._is_patient:
                    raise
                if not self._is_in_trouble:
                    self._report_trouble(str(error).partition("\n")[0])
                time.sleep(_LONGEST_POLL)
            else:
                self._is_in_trouble = False
                return result

    def _report_trouble(self, trouble: str | None) -> None:
        self._is_in_trouble = trouble is not None
        self._note(f"{trouble}; waiting for it" if trouble else "the session has resumed")

    def _look(self, attempt: int | None = None) -> TaskInfo:
        return listings.task(self._connection, self._task, attempt)

    def _has_terminal(self) -> bool:
        task = self._look()
        self._connection.ask(rq.FindOutput, rq.OutputPlace, of=task.id)  # it refuses a stranger
        of = targets.selector(task)
        step = listings.job(self._connection, of.job, of.step, True).steps[0]
        if not step.is_interactive:
            raise Refused(
                f"{task.id} has no terminal; `hopq logs -f {task.id}` follows its output, "
                f"and `hopq exec {task.id} --pty -- bash` opens a shell beside it"
            )
        return bool(step.pty)

    def _await_start(self, on_wait: Callable[[TaskInfo], None]) -> TaskInfo:
        """Returns the task once it has started or ended, or its job has ended without it."""
        delays = backoff()
        while (task := self._look()).state in (State.QUEUED, State.HELD):
            of = targets.selector(task)
            if self._connection.ask(rq.GetProgress, rq.ProgressReply, of=of).progress.done:
                return self._look()  # it may have run meanwhile
            on_wait(task)
            time.sleep(min(next(delays) / 5, _LONGEST_POLL))
        return task

    def _join(self, join: Callable[[TaskInfo], dict[str, Any]], task: TaskInfo) -> _Exit:
        """Stays with the attempt until the node's last word. Raises StreamEnded without that."""
        now = self._look() if self._is_in_trouble else task
        if now.state not in _ON_A_NODE or now.attempt != task.attempt:
            raise StreamEnded("it has ended")
        try:
            return _Exit.model_validate(join(task))
        except (Forbidden, Unsupported):
            raise
        except Refused as error:  # the attempt may just have ended
            raise StreamEnded(str(error)) from None

    def _join_terminal(self, task: TaskInfo) -> dict[str, Any]:
        from hopq.client.terminal_session import TerminalSession

        session = TerminalSession()
        try:
            return session.run(self._connection, task, _REQUEST)
        except StreamEnded:
            if session.has_escaped:
                return {"dismissed": "you have detached"}
            raise
        finally:
            self._has_begun = session.has_begun

    def _join_pipes(
        self, stdin: bytes | BinaryIO | None, sinks: Mapping[StreamName, BinaryIO], task: TaskInfo
    ) -> dict[str, Any]:
        with Ticket(self._connection, task, self._report_trouble) as ticket:
            stream = ticket.open(_REQUEST)
            if (first := next(stream)).channel != Channel.READY:
                return first.fields()
            self._has_begun = True
            source = exec_session.own_stdin() if stdin is None else stdin
            return exec_session.transfer(stream, source, sinks)

    def _result(self, task: TaskInfo, has_terminal: bool, end: _Exit) -> AttachResult:
        detached = end.dismissed and printable(end.dismissed)
        if detached and not (self._has_begun or has_terminal):
            raise Refused(f"cannot attach to {task.id}: {detached}")
        return AttachResult(task.id, task.attempt, end.exit_code, end.signal, end.cause, detached)

    def _await_end(self, task: TaskInfo, why: str) -> TaskInfo:
        """Returns the facts of an attempt whose stream has ended, or was refused, for `why`."""
        delays, deadline = backoff(), time.monotonic() + _REPORTED_WITHIN
        while (now := self._look()).state in _ON_A_NODE and now.attempt == task.attempt:
            if time.monotonic() > deadline:
                raise Refused(f"cannot attach to {task.id}: {why}")
            time.sleep(min(next(delays) / 5, _LONGEST_POLL))
        return now if now.state.ended and now.attempt == task.attempt else self._look(task.attempt)

    def _read_spool(
        self, task: TaskInfo, has_terminal: bool, sinks: Mapping[StreamName, BinaryIO]
    ) -> None:
        """Passes on the output of an attempt that ended before this client could reach it."""
        files = {"stdout": task.stdout_file, "stderr": task.stderr_file}
        fetcher = OutputFetcher(
            self._connection,
            task.id,
            [name for name in STREAMS if not files[name]],
            follow=False,
            on_note=self._note,
            on_wait=lambda: None,
            on_quiet=lambda: None,
        )
        chunks = fetcher.read(task.attempt, {}, from_first=False)
        if has_terminal:
            from hopq.client.terminal_session import show_recording

            show_recording(data for _, data in chunks)
            return
        for name, data in chunks:
            sinks[name].write(data)
            sinks[name].flush()


def _own_output(name: StreamName) -> BinaryIO:
    found: BinaryIO | None = getattr(getattr(sys, name), "buffer", None)
    if found is None:  # as in a notebook
        raise InvalidInput(f"sys.{name} takes no bytes here, so give a binary file", name)
    return found
