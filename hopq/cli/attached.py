"""Stays with a job from its submit to its end, for `run`."""

import contextlib
import signal
import sys
from collections.abc import Iterator

from broker.protocol.specs import JobSpec
from broker.protocol.states import Cause, HoldKind, Reason, State
from broker.protocol.views import TaskInfo
from hopq.cli import show, words
from hopq.client import Client
from hopq.errors import Unreachable

_INTERRUPTED = 130
_TIMED_OUT = 124
_WORTH_TELLING = (Reason.HELD, Reason.IMPOSSIBLE, Reason.NODES_UNAVAILABLE)


class _CannotRun(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def interrupt_on_termination() -> None:
    """Being told to end, or losing the terminal, cancels the job as Ctrl-C does."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """A submit that was cut off half-way could leave a job that nobody knows of."""
    caught: list[int] = []
    every = signal.valid_signals()  # on Windows, signal.Signals holds console events as well
    numbers = [n for n in every if signal.getsignal(n) is signal.default_int_handler]
    for number in numbers:
        signal.signal(number, lambda received, _: caught.append(received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
    if caught:
        raise KeyboardInterrupt


class Attached:
    def __init__(self, client: Client, temporary: bool) -> None:
        self._client = client
        self._temporary = temporary
        self._job: int | None = None
        self._told: str | None = None

    def run(self, spec: JobSpec) -> int:
        try:
            with _interrupts_deferred():
                job = self._client.submit(spec)
                self._job = job.id
            for warning in job.warnings:
                if not warning.startswith("it will wait"):  # that is told as it happens
                    show.tell(f"hopq: warning: {warning}")
            return self._follow()
        except _CannotRun as error:
            show.tell(f"hopq: {error}")
            self._cancel(str(error)[:1000])
            return error.status
        except KeyboardInterrupt:
            self._cancel("interrupted", announce=True)
            return _INTERRUPTED
        except BrokenPipeError:
            self._cancel("nothing reads its output any more")
            raise
        except Unreachable as error:
            if self._job is None or error.part == "node":
                raise
            hint = f"Job {self._job} goes on; `hopq logs -f {self._job}` follows it again."
            raise Unreachable(error.part, f"{error}\n{hint}") from None

    def _follow(self) -> int:
        """An array's output comes task by task, in order. Its status is the first bad one's."""
        assert self._job is not None
        status, is_array = 0, sum(self._client.progress(self._job).counts.values()) > 1
        for listed in self._client.iter_tasks(self._job):
            self._stream(listed.id)
            self._client.wait(listed.id)
            of_task = self._status_of(self._client.task(listed.id), is_array)
            status = status or of_task
        ended = self._client.wait(self._job).job
        return status or int(ended.state is not State.FINISHED)

    def _stream(self, task: str) -> None:
        chunks = self._client.output(
            task,
            follow=True,
            on_note=lambda note: show.tell(f"hopq: {note}"),
            on_wait=lambda: self._check_waiting(task),
        )
        for name, data in chunks:
            show.write_bytes(sys.stdout if name == "stdout" else sys.stderr, data)

    def _check_waiting(self, name: str) -> None:
        task = self._client.task(name)
        if task.hold and task.hold.kind is HoldKind.SYSTEM:
            failed = task.exit_code or 126 if task.hold.cause is Cause.LAUNCH_FAILED else 1
            raise _CannotRun(f"{task.hold.message} (on {task.hold.node})", failed)
        waiting = task.waiting
        if waiting and waiting.reason in _WORTH_TELLING and waiting.detail != self._told:
            if self._temporary and waiting.reason is not Reason.NODES_UNAVAILABLE:
                raise _CannotRun(f"{waiting.detail}, and a temporary cluster cannot change that", 1)
            self._told = waiting.detail
            show.tell(f"hopq: {name} waits: {waiting.detail}")

    def _cancel(self, why: str, announce: bool = False) -> None:
        if self._job is None:
            return
        try:
            self._client.cancel(self._job, message=why)
            if announce:
                with contextlib.suppress(OSError):
                    show.tell(f"hopq: canceling job {self._job}; Ctrl-C again forces it")
            self._client.wait(self._job)
        except KeyboardInterrupt:
            self._client.cancel(self._job, force=True, message=why)
            self._client.wait(self._job)
        except Unreachable as error:
            away = str(error).partition("\n")[0]
            hint = f"Job {self._job} may still be running; `hopq cancel {self._job}` stops it."
            raise Unreachable(error.part, f"{away}\n{hint}") from None

    @staticmethod
    def _status_of(task: TaskInfo, is_array: bool) -> int:
        if task.state is State.FINISHED:
            return 0
        if is_array or task.cause is not Cause.EXIT_CODE:
            show.tell(f"hopq: {task.id} {task.state}: {words.ending(task) or 'it never ran'}")
        if task.cause is Cause.TIME_LIMIT:
            return _TIMED_OUT
        status = 128 + task.signal if task.signal else task.exit_code or 1
        # A Windows task's exit code may not fit in this system's, and must not turn into 0.
        return status if sys.platform == "win32" or status < 256 else 1
