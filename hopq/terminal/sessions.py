"""Stays with an interactive task for a command: says why it waits and how it ended."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from broker.protocol.states import Cause, HoldKind, Reason, State
from broker.protocol.views import JobDetails, TaskInfo
from hopq.client import targets
from hopq.client.attaching import AttachResult
from hopq.client.client import Client
from hopq.errors import Forbidden, HopqError, Refused, Unsupported
from hopq.terminal import describe, printing
from hopq.terminal.follower import CannotRun, Follower, status_of_failure

_WORTH_REPORTING = 0.5  # a shorter wait is not reported
_RECORDED_WITHIN = 3.0  # how long a command waits for the scheduler to hear of the task's end


class _Terminated(BaseException):
    """A signal has told the command to end. Unlike Ctrl-C, it leaves the session alive."""


class SessionFollower(Follower):
    """Follows a job whose one task is interactive, for `ForegroundJob`."""

    def __init__(self, client: Client, job: JobDetails, temporary: bool, greets: bool) -> None:
        super().__init__(client, job, temporary)
        self._session = _Session(client, job, greets, can_detach=not temporary)

    def follow(self) -> int:
        try:
            return self._session.run(self._watch_wait, is_patient=True)
        except Unsupported as error:
            raise CannotRun(str(error), 1) from None

    def _watch_wait(self, task: TaskInfo) -> None:
        waiting, hold = task.waiting, task.hold
        if hold and hold.kind is HoldKind.SYSTEM:
            self._check_waiting(task)
        elif waiting and waiting.reason is Reason.DEPENDENCY_FAILED:
            raise CannotRun(f"job {self._job} cannot run: {waiting.detail}", 1)
        elif waiting and self._temporary and waiting.reason in (Reason.HELD, Reason.IMPOSSIBLE):
            self._check_waiting(task)
        self._session.report_wait(task, "; Ctrl-C cancels it")


def take_up(client: Client, name: str) -> int:
    """Attaches to a task that was submitted earlier, and returns the command's exit status."""
    task = client.task(name)
    if task.state.ended:
        how = f" ({ending})" if (ending := describe.ending(task)) else ""
        raise Refused(f"{task.id} has ended{how}; `hopq logs {task.id}` shows its output")
    of = targets.selector(task)
    job = client.job(of.job, step=of.step)
    if not job.steps:  # only those who may attach are shown them
        raise Forbidden(f"{task.id} belongs to {job.owner}")
    session = _Session(client, job, greets=False, task=task.id)
    return session.run(session.report_wait, is_patient=False)


class _Session:
    def __init__(
        self,
        client: Client,
        job: JobDetails,
        greets: bool,
        can_detach: bool = True,
        task: str | None = None,
    ) -> None:
        self._client = client
        self._job, self._step = job.id, job.steps[0]
        self._task = task or self._step.task_id(job.id, 0)
        self._greets = greets
        self._can_detach = can_detach and bool(self._step.pty)
        self._reported: Reason | None = None
        self._quiet_until = time.monotonic() + _WORTH_REPORTING
        self._handlers = contextlib.ExitStack()

    def run(self, on_wait: Callable[[TaskInfo], None], is_patient: bool) -> int:
        """Stays with the task until it ends or is detached, and returns the exit status."""
        try:
            with self._handlers:
                result = self._client.attach(
                    self._task,
                    patient=is_patient,
                    on_wait=on_wait,
                    on_start=self._begin,
                    on_note=lambda note: printing.err(f"hopq: {note}"),
                )
        except _Terminated as termination:
            with contextlib.suppress(OSError):  # the terminal may have been closed
                self._report_detached("this client was told to end")
            return 128 + int(termination.args[0])
        if result.detached and not self._can_detach:
            raise CannotRun("a temporary cluster ends with its client", 1)
        if result.detached:
            self._report_detached(result.detached)
            return 0
        return self._report_end(result)

    def report_wait(self, task: TaskInfo, advice: str = "") -> None:
        """Says why the task waits, once for each reason, since the details keep changing."""
        if time.monotonic() < self._quiet_until:
            return
        if (waiting := task.waiting) and waiting.reason is not self._reported:
            self._reported = waiting.reason
            forecast = f"; {text}" if (text := describe.forecast(waiting)) else ""
            printing.err(f"hopq: {task.id} waits: {waiting.detail}{forecast}{advice}")

    def _begin(self, task: TaskInfo) -> None:
        if self._greets or self._reported:
            way_out = "; Enter ~ . detaches" * (self._can_detach and os.isatty(0))
            printing.err(f"hopq: {task.id} runs on {task.node}{way_out}")
        for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK") if self._can_detach else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:
                self._handlers.callback(signal.signal, number, signal.signal(number, _terminate))

    def _report_detached(self, why: str) -> None:
        timeout = describe.duration(self._step.detach_timeout)
        self._say_last(
            f"{why}. {self._task} runs on, for {timeout} if it has no client; "
            f"`hopq attach {self._task}` takes it up, and `hopq cancel {self._task}` ends it"
        )

    def _report_end(self, result: AttachResult) -> int:
        if result.attempt is None:
            stop = self._client.task(result.task).stop or self._client.job(self._job).stop
            printing.err(f"hopq: {result.task} never ran: {describe.stop(stop) or 'its job ended'}")
            return 1
        task = self._as_recorded(result)
        if task and task.state is State.FINISHED:  # also after `hopq finish`
            return 0
        if task and not task.state.ended:
            self._say_last(f"{task.id} was requeued; `hopq attach {task.id}` takes it up")
            return 1
        if result.cause not in (None, Cause.EXIT_CODE):
            how = f"{task.state}: {describe.ending(task)}" if task else f"ended: {result.cause}"
            self._say_last(f"{result.task} {how}")
        if result.cause is None and task is None:
            return 0
        return status_of_failure(result.cause, result.exit_code, result.signal)

    def _say_last(self, message: str) -> None:
        after_prompt = "\n" if self._step.pty and os.isatty(2) else ""
        printing.err(f"{after_prompt}hopq: {message}")

    def _as_recorded(self, result: AttachResult) -> TaskInfo | None:
        """Returns the task once the scheduler knows that the attempt is over, if that is soon."""
        deadline = time.monotonic() + _RECORDED_WITHIN
        with contextlib.suppress(HopqError):
            while time.monotonic() < deadline:
                task = self._client.task(result.task)
                is_on_node = task.state in (State.RUNNING, State.STOPPING)
                if not is_on_node or task.attempt != result.attempt:
                    return task
                time.sleep(0.02)
        return None


def _terminate(number: int, _frame: object) -> NoReturn:
    raise _Terminated(number)
