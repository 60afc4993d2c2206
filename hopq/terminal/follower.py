"""Streams a job's output, step by step and task by task, and works out its exit status."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from broker.protocol import graph, limits
from broker.protocol.ids import task_id
from broker.protocol.specs import StepSpec
from broker.protocol.states import Cause, HoldKind, Reason, State
from broker.protocol.units import counted
from broker.protocol.views import JobDetails, Progress, TaskInfo
from broker.transport import backoff
from hopq.client import targets
from hopq.client.client import Client
from hopq.terminal import describe, printing
from hopq.terminal.waiting import StragglerReporter

_TIMED_OUT = 124
_STRAGGLER_INTERVAL = 1.0
_MAX_POLL = 0.25
_BEGUN = (State.RUNNING, State.STOPPING, State.FINISHED, State.FAILED)
_WORTH_REPORTING = (Reason.HELD, Reason.IMPOSSIBLE, Reason.NODES_UNAVAILABLE, Reason.BACKOFF)


class CannotRun(Exception):
    """The job would wait for ever, so it is to be canceled."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _WillNotStart(Exception):
    """The task that is being waited for will never start, so the follower moves on."""


class Follower:
    """Prints the output of a job's tasks in order, and reports on stderr what holds them up."""

    def __init__(self, client: Client, job: JobDetails, temporary: bool) -> None:
        self._client = client
        self._job = job.id
        self._temporary = temporary
        self._has_parents = any(
            (job.after, job.after_any, job.after_failure, job.after_each, job.once)
        )
        self._is_workflow = len(job.steps) > 1
        self._has_one_task = sum(job.counts.values()) == 1
        self._last_reported: str | None = None
        self._stragglers = StragglerReporter()
        self._stragglers_checked = time.monotonic()
        # The exit status of the first bad ending of each kind, keyed by (is tolerated, was
        # canceled). The lowest key gives the job's status, so a real failure outranks a canceled
        # task, and both outrank a tolerated failure.
        self._statuses: dict[tuple[bool, bool], int] = {}
        by_name = {step.name: step for step in job.steps}
        # The next step is last. Steps are followed in dependency order, so that the follower never
        # waits for a step while an earlier one is printing.
        ordered = (by_name[name] for name in graph.in_order(job.steps))
        self._steps_left = sorted(ordered, key=lambda step: bool(step.always))[::-1]

    def follow(self) -> int:
        """Streams the job until it has ended, and returns its exit status."""
        while self._steps_left:
            self._follow_step(self._steps_left.pop())
        ended = self._client.wait(self._job, on_progress=self._check_parents)
        if never_ran := ended.counts[State.QUEUED] + ended.counts[State.HELD]:
            printing.err(f"hopq: {counted(never_ran, 'task')} of job {self._job} never ran")
        finished = ended.job.state is State.FINISHED
        blamed = [rank for rank in self._statuses if not (finished and rank[0])]
        return self._statuses[min(blamed)] if blamed else int(not finished)

    def follow_last_steps(self) -> None:
        """Streams the remaining `always` steps, which run even after a cancel."""
        while self._steps_left:
            if (step := self._steps_left.pop()).always:
                self._follow_step(step)

    def _follow_step(self, step: StepSpec) -> None:
        of = task_id(self._job, step.name, None)
        headed = not self._is_workflow
        for task in self._begun(of):
            if not headed:
                printing.err(f"==> {of} <==")
                headed = True
            self._stream(task, step)
            self._record_failure(self._client.task(task), step)

    def _begun(self, of: str) -> Iterator[str]:
        """Yields the id of each task of a step once it has started, unless it never does."""
        blocked = 0
        for listed in self._client.iter_tasks(of):
            if listed.waiting and listed.waiting.reason is Reason.DEPENDENCY_FAILED:
                blocked += 1
                if blocked % limits.PAGE_ROWS != 1:
                    continue
            elif listed.state in _BEGUN or self._await_start(listed.id):
                yield listed.id
                continue
            progress = self._client.progress(of)
            if progress.done or (self._has_parents and _is_stranded(progress)):
                # The rest will not start, and may be millions, so list only those that ran.
                rest = self._client.iter_tasks(of, state=_BEGUN)
                yield from (task.id for task in rest if _index(task) > _index(listed))
                return

    def _await_start(self, name: str) -> bool:
        delays = backoff()
        while True:
            task = self._client.task(name)
            if task.state in _BEGUN or (task.started and not task.hold):
                return True
            if task.state is State.CANCELED:
                printing.err(f"hopq: {name} never ran: {describe.ending(task) or 'canceled'}")
                self._statuses.setdefault((False, True), 1)
                return False
            try:
                self._check_waiting(task)
            except _WillNotStart:
                return False
            time.sleep(min(next(delays) / 5, _MAX_POLL))

    def _stream(self, name: str, step: StepSpec) -> None:
        chunks = self._client.output(
            name,
            follow=True,
            from_first=bool(step.retries or step.preemptible),
            on_note=lambda note: printing.err(f"hopq: {note}"),
            on_wait=lambda: self._check_waiting(self._client.task(name)),
            on_quiet=self._report_stragglers,
        )
        with contextlib.suppress(_WillNotStart):
            for stream, data in chunks:
                printing.write_bytes(sys.stdout if stream == "stdout" else sys.stderr, data)
            self._client.wait(name)

    def _check_waiting(self, task: TaskInfo) -> None:
        """Reports why a task waits, or raises if it will never start."""
        if task.hold and task.hold.kind is HoldKind.SYSTEM:
            status = task.exit_code or 126 if task.hold.cause is Cause.LAUNCH_FAILED else 1
            self._give_up(task, f"{task.hold.message} (on {task.hold.node})", status)
        waiting = task.waiting
        if waiting and waiting.reason is Reason.DEPENDENCY_FAILED:
            raise _WillNotStart
        progress = self._client.progress(
            task_id(self._job, targets.selector(task).step or "", None)
        )
        # The task is read again, because it may have run and ended its step in the meantime.
        if progress.done and not self._client.task(task).state.ended:
            raise _WillNotStart
        if waiting and waiting.reason is Reason.DEPENDENCY:
            self._check_parents(progress)
        self._report_stragglers()
        if waiting is None or waiting.detail == self._last_reported:
            return
        if self._temporary and waiting.reason in (Reason.HELD, Reason.IMPOSSIBLE):
            raise CannotRun(f"{waiting.detail}, and a temporary cluster cannot change that", 1)
        on_other_jobs = (
            self._has_parents and waiting.reason is Reason.DEPENDENCY and not self._last_reported
        )
        if waiting.reason in _WORTH_REPORTING or on_other_jobs:
            if waiting.reason is not Reason.BACKOFF or self._last_reported != task.id:
                printing.err(f"hopq: {task.id} waits: {waiting.detail}")
            # A backoff is reported once for each task, because its text counts down.
            self._last_reported = task.id if waiting.reason is Reason.BACKOFF else waiting.detail

    def _give_up(self, task: TaskInfo, why: str, status: int) -> NoReturn:
        """Gives up on a task that cannot run.

        In a workflow only that task is canceled, so that steps such as `always` ones still run.
        """
        if not self._is_workflow:
            raise CannotRun(why, status)
        printing.err(f"hopq: {task.id} cannot run: {why}")
        self._client.cancel(task, message=why[:1000])
        self._statuses.setdefault((False, False), status)
        raise _WillNotStart

    def _check_parents(self, progress: Progress) -> None:
        """Gives up if a job that this one depends on has failed. This job would stay queued."""
        if self._has_parents and _is_stranded(progress) and (waiting := progress.job.waiting):
            raise CannotRun(f"job {self._job} cannot run: {waiting.detail}", 1)

    def _report_stragglers(self) -> None:
        if (
            not self._has_one_task
            and time.monotonic() > self._stragglers_checked + _STRAGGLER_INTERVAL
        ):
            self._stragglers.report(self._client.progress(self._job))
            self._stragglers_checked = time.monotonic()

    def _record_failure(self, task: TaskInfo, step: StepSpec) -> None:
        """Reports a task that failed, and records its exit status."""
        if task.state is not State.FAILED:
            return
        if not self._has_one_task or task.cause is not Cause.EXIT_CODE:
            printing.err(f"hopq: {task.id} {task.state}: {describe.ending(task)}")
        status = status_of_failure(task.cause, task.exit_code, task.signal)
        self._statuses.setdefault((bool(step.tolerate), task.cause is Cause.CANCELED), status)


def status_of_failure(cause: Cause | None, exit_code: int | None, signal: int | None) -> int:
    """Returns the exit status that stands for a task which has failed in this way."""
    if cause is Cause.TIME_LIMIT:
        return _TIMED_OUT
    status = 128 + signal if signal else exit_code or 1
    # A Windows task's exit code may not fit, and must not turn into 0.
    return status if sys.platform == "win32" or status < 256 else 1


def _is_stranded(progress: Progress) -> bool:
    """Whether nothing of the job is running, and the rest waits on a dependency that failed."""
    job = progress.job
    busy = job.state.ended or job.counts[State.RUNNING] or job.counts[State.STOPPING]
    return not busy and job.waiting is not None and job.waiting.reason is Reason.DEPENDENCY_FAILED


def _index(task: TaskInfo) -> int:
    indices = targets.selector(task).indices
    return indices.at(0) if indices else 0
