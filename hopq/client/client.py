"""The public client. The command line is built on it, so a program can do what a command can."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, BinaryIO, Self, Unpack

from broker.protocol import limits
from broker.protocol import requests as rq
from broker.protocol.attempts import STREAMS, StreamName
from broker.protocol.events import Announcement
from broker.protocol.overview import Overview
from broker.protocol.policy import PartitionInfo, ProjectInfo, ReservationInfo
from broker.protocol.reloads import ReloadReport
from broker.protocol.usage import Efficiency, Grouping, Usage
from broker.protocol.views import (
    Event,
    JobDetails,
    JobInfo,
    NodeInfo,
    Outcome,
    Progress,
    RunningTask,
    TaskInfo,
    TaskRange,
    UsageHistory,
)
from hopq.client import event_reader, listings, targets, waits
from hopq.client.connection import SchedulerConnection, new_id
from hopq.client.exec_session import ExecResult, ExecSession
from hopq.client.output import Chunk, OutputFetcher
from hopq.client.results import Reserved, Shares, Timeline
from hopq.client.submit_pipeline import SubmitPipeline
from hopq.client.targets import Filters, States
from hopq.client.timeouts import seconds_of
from hopq.config import credentials as credentials_file
from hopq.errors import HopqError, InvalidInput
from hopq.specs import period, reservation
from hopq.specs.begin import delay_of
from hopq.specs.options import (
    CommandLine,
    Id,
    Seconds,
    SubmitOptions,
    UpdateOptions,
    refuse_unknown,
    wire_fields,
)
from hopq.specs.workflow import Work, checked_job, local_warnings, shell_job, with_begin_fixed

if TYPE_CHECKING:
    from hopq.client.attaching import AttachResult
    from hopq.client.forwarding import Forward
    from hopq.client.status import Status

_SEE_RESERVATIONS = "`hopq reservation list` will show which."


class Client:
    """Submits, inspects and controls the jobs and nodes of one cluster.

    The cluster is the one that the file `credentials` names. Without that argument, it is the
    cluster in `home`, else the one that HOPQ_CREDENTIALS names, else the one in HOPQ_HOME.

    The client connects at its first request, and again whenever the connection breaks. A call
    raises Unreachable when the cluster has not answered for `timeout` seconds. Threads may share a
    client, but they take turns, so a thread that waits or follows should have its own.

    An id may be a number, a string such as "12_[3-9]", or an object that has an `id`.
    """

    def __init__(
        self,
        credentials: str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        timeout: Seconds = 5.0,
    ) -> None:
        found, path = credentials_file.locate_for_client(credentials, home)
        self._local_home = found if found.is_local_client(path) else None
        advice = "; `hopq up` starts what is not running" if self._local_home else ""
        self._connection = SchedulerConnection(
            credentials_file.read(path), seconds_of(timeout), advice
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection. A later call opens it again."""
        self._connection.close()

    # The cluster

    @property
    def user(self) -> str:
        """The name by which the cluster knows this client's user."""
        return self._connection.whoami().user

    @property
    def is_admin(self) -> bool:
        """Whether the user is an administrator, who may act on nodes and on anyone's jobs."""
        return self._connection.whoami().admin

    def now(self) -> datetime:
        """Returns the time on the scheduler's clock, which says when a job's `begin` has come."""
        self._connection.ensure_reachable(afresh=True)
        return datetime.fromtimestamp(self._connection.scheduler_time(), UTC)

    def status(self) -> "Status":
        """Returns which of the broker, the scheduler and the workers are up, even if none is."""
        from hopq.client.status import find_status

        return find_status(self._connection, self._local_home)

    def reload(self, *, check: bool = False) -> ReloadReport:
        """Applies the scheduler's settings file to it and to the workers in its HOPQ_HOME.

        With `check` it only says what would change. A mistake in the file, such as a misspelt
        user, raises InvalidInput and changes nothing. Only an administrator may call this.
        """
        targets.require_upgrade(self._connection, "reload its settings")
        if check:
            return self._connection.ask(rq.Reload, rq.Reloaded, check=True).report
        in_doubt = "`hopq reload --check` will show which."
        return self._connection.change(rq.Reload, rq.Reloaded, in_doubt).report

    def shares(self) -> Shares:
        """Returns what each user has used and is using, and the cluster's counted resources."""
        return listings.shares(self._connection)

    def partitions(self) -> list[PartitionInfo]:
        """Returns the partitions that the settings declare, with their limits and their use now."""
        targets.require_upgrade(self._connection, "list partitions")
        pages = self._connection.pages(rq.ListPartitions, rq.PartitionPage)
        return [each for page in pages for each in page.partitions]

    def projects(self) -> list[ProjectInfo]:
        """Returns the projects that the settings declare, with their limits and their use now."""
        targets.require_upgrade(self._connection, "list projects")
        pages = self._connection.pages(rq.ListProjects, rq.ProjectPage)
        return [each for page in pages for each in page.projects]

    def usage(
        self,
        *,
        since: period.Bound | None = None,
        until: period.Bound | None = None,
        by: Grouping | Sequence[Grouping] = "user",
        user: str | None = None,
        project: str | None = None,
        partition: str | None = None,
    ) -> Usage:
        """Returns what was charged in a period, with a row for each group.

        The period is this month by default, and is widened to whole days in UTC. Its bounds are
        moments, or text such as "2031-01" or "30d". Only administrators see the usage of other
        users, outside their own projects.
        """
        targets.require_upgrade(self._connection, "report usage")
        keys = targets.as_list(by)
        first, *rest = self._connection.pages(
            rq.GetUsage,
            rq.UsagePage,
            since=period.timestamp("since", since, self.now),
            until=period.timestamp("until", until, self.now, is_end=True),
            by=keys,
            user=user,
            project=project,
            partition=partition,
        )
        rows = [row for page in (first, *rest) for row in page.usage.rows]
        rows.sort(key=lambda row: [getattr(row, key) for key in keys])
        return first.usage.model_copy(update={"rows": tuple(rows)})

    def efficiency(
        self,
        *jobs: Id,
        since: period.Bound | None = None,
        user: str | None = None,
        limit: int | None = None,
    ) -> Efficiency:
        """Returns the steps that wasted most, each with the options to ask for next time.

        It covers the jobs that are named, or else those of the last week. Only administrators see
        the jobs of other users.
        """
        targets.require_upgrade(self._connection, "report efficiency")
        selectors = [targets.selector(job) for job in jobs]
        for part in (each for each in selectors if not each.is_job):
            raise InvalidInput(f"{part} is a part of a job; name the whole job, {part.job}")
        reply = self._connection.ask(
            rq.GetEfficiency,
            rq.EfficiencyReply,
            jobs=[each.job for each in selectors],
            since=period.timestamp("since", since, self.now),
            user=user,
            limit=(limits.PAGE_ROWS if jobs else 20) if limit is None else limit,
        )
        return reply.efficiency

    # Advance reservations

    def reservations(self) -> list[ReservationInfo]:
        """Returns the advance reservations that have not ended, the earliest first."""
        targets.require_upgrade(self._connection, "list reservations")
        pages = self._connection.pages(rq.ListReservations, rq.ReservationPage)
        return [each for page in pages for each in page.reservations]

    def add_reservation(
        self,
        name: str,
        *,
        nodes: Sequence[str] | str,
        begin: datetime | Seconds,
        duration: Seconds,
        users: Sequence[str] | str = (),
        projects: Sequence[str] | str = (),
        note: str | None = None,
    ) -> Reserved:
        """Reserves nodes, or "all", for some users and projects, or with neither for maintenance.

        `begin` is as for `submit`. No running task is stopped. The result lists those that may
        still be running when the reservation begins.
        """
        targets.require_upgrade(self._connection, "make reservations")
        fields = reservation.fields(nodes, begin, users, projects, self.now().timestamp())
        reply = self._connection.change(
            rq.AddReservation,
            rq.Reserved,
            _SEE_RESERVATIONS,
            name=name,
            duration=duration,
            note=note,
            **fields,
        )
        return Reserved(**{key: getattr(reply, key) for key in Reserved.model_fields})

    def remove_reservation(self, name: str) -> Outcome:
        """Removes an advance reservation. The tasks that run in it go on."""
        targets.require_upgrade(self._connection, "remove reservations")
        reply = self._connection.change(rq.RemoveReservation, rq.Done, _SEE_RESERVATIONS, name=name)
        return reply.outcomes[0]

    # Submitting

    def submit(self, command: Work, **chosen: Unpack[SubmitOptions]) -> "Job":
        """Submits a job, and returns once the job is stored.

        A list of words runs as it is, and a string runs in the shell. A list of `Step`s is a
        workflow, and the options are then defaults for its steps. The options are those of
        `hopq submit`, with `_` for `-`.
        """
        request_id, job = new_id(), checked_job(command, chosen)
        job = with_begin_fixed(job, lambda: self.now().timestamp())
        in_doubt = (
            f"`hopq jobs --all --key {job.key or request_id}` will show which, "
            "and submitting with that key is safe."
        )
        reply = self._connection.change(rq.Submit, rq.Submitted, in_doubt, id=request_id, job=job)
        return self._new_job(reply, local_warnings(job))

    def submit_many(
        self, jobs: Iterable[Work | tuple[Work, SubmitOptions]], **shared: Unpack[SubmitOptions]
    ) -> list["Job"]:
        """Submits each entry as a job of its own, and returns once all are stored.

        An entry is what `submit` takes, or a pair of that and its own options, which override
        `shared`. This is faster than a loop, because it does not wait for each reply in turn.

        The first error ends the sending. The error's `submitted` has each job that was stored, by
        the index of its entry.
        """
        if isinstance(jobs, str | bytes):
            raise InvalidInput("give a list of commands, not one string", "jobs")
        if shared.get("key"):
            raise InvalidInput("a key names one job, so give each job its own", "key")
        pipeline = SubmitPipeline(self._connection)

        def stored() -> dict[int, Job]:
            return {at: self._new_job(reply, warnings) for at, reply, warnings in pipeline.stored()}

        try:
            pipeline.run(jobs, shared)
        except HopqError as error:
            error.submitted = stored()
            raise
        return list(stored().values())

    def submit_file(self, path: str | os.PathLike[str], **chosen: Unpack[SubmitOptions]) -> "Job":
        """Submits a job file. The options given here override the file's."""
        from hopq.specs import job_file

        return self.submit(job_file.load(path, chosen))

    def submit_shell(self, **chosen: Unpack[SubmitOptions]) -> "Job":
        """Submits the user's shell with a terminal, as `hopq shell` does. `attach` takes it up."""
        return self.submit(shell_job(chosen))

    def check(self, command: Work, **chosen: Unpack[SubmitOptions]) -> tuple[str, ...]:
        """Returns the warnings that `submit` would give, or raises its error. Submits nothing."""
        job = checked_job(command, chosen)
        self._connection.whoami()  # finds out that the cluster is down before a large job is sent
        job = with_begin_fixed(job, self._connection.scheduler_time)
        reply = self._connection.ask(rq.CheckJob, rq.Checked, job=job)
        return (*local_warnings(job), *reply.warnings)

    def check_file(
        self, path: str | os.PathLike[str], **chosen: Unpack[SubmitOptions]
    ) -> tuple[str, ...]:
        """Does what `check` does, for a job file."""
        from hopq.specs import job_file

        return self.check(job_file.load(path, chosen))

    # Looking at jobs and tasks

    def job(self, job: Id, *, step: str | None = None, steps: bool = True) -> JobDetails:
        """Returns a job with all its steps, with only `step`, or with none if `steps` is False."""
        return listings.job(self._connection, job, step, steps)

    def jobs(
        self,
        *,
        all: bool = False,
        state: States = None,
        user: str | None = None,
        name: str | None = None,
        node: str | None = None,
        key: str | None = None,
        partition: str | None = None,
        project: str | None = None,
        name_has: str | None = None,
        before: int | None = None,
        last: int | None = None,
    ) -> list[JobInfo]:
        """Returns the jobs that match every filter, oldest first.

        Jobs that have ended are left out, unless `all` or `state` asks for them. `name_has` matches
        part of a name, in any case. To page backwards, `last` returns only that many of the newest
        jobs, and `before` only the jobs with a lower id. `partition` and `project` match the jobs
        whose steps all have that one.
        """
        if partition is not None or project is not None:
            targets.require_upgrade(self._connection, "list jobs by partition or project")
        return targets.list_jobs(
            self._connection,
            ended=all,
            states=targets.as_list(state),
            owner=user,
            name=name,
            node=node,
            key=key,
            partition=partition,
            project=project,
            name_has=name_has,
            before=before,
            last=last,
        )

    def task(self, task: Id, *, attempt: int | None = None) -> TaskInfo:
        """Returns one task. The id of a job will do if the job has only one task.

        With `attempt`, it describes that attempt: its outcome, node, use and options.
        """
        return listings.task(self._connection, task, attempt)

    def tasks(
        self, of: Id, *, state: States = None, node: str | None = None, cause: str | None = None
    ) -> list[TaskInfo]:
        """Returns the tasks that `of` names and that match every filter."""
        return list(self.iter_tasks(of, state=state, node=node, cause=cause))

    def iter_tasks(
        self, of: Id, *, state: States = None, node: str | None = None, cause: str | None = None
    ) -> Iterator[TaskInfo]:
        """Yields what `tasks` returns, a page at a time, for arrays too large to hold in memory."""
        yield from listings.tasks(self._connection, of, targets.task_filter(state, node, cause))

    def top(self, *ids: Id, user: str | None = None, node: str | None = None) -> list[RunningTask]:
        """Returns the running tasks that match every filter, with what each asked for and uses.

        A task's `usage` is None for its first seconds, and whenever its figures are not current.
        """
        return list(listings.running(self._connection, ids, user, node))

    def usage_history(self, task: Id) -> UsageHistory:
        """Returns what one running task has used since it started, fetched from its node."""
        return listings.usage_history(self._connection, task)

    def attempts(self, of: Id) -> Iterator[TaskInfo]:
        """Yields every attempt of these tasks that has ended, task by task, the earliest first."""
        targets.require_upgrade(self._connection, "list earlier attempts")
        selector = targets.selector(of)
        for page in self._connection.pages(rq.ListAttempts, rq.AttemptPage, of=selector):
            yield from page.attempts

    def ranges(self, of: Id) -> list[TaskRange]:
        """Returns the states of tasks, with consecutive tasks in the same state as one range."""
        pages = self._connection.pages(rq.ListRanges, rq.RangePage, of=targets.selector(of))
        return [each for page in pages for each in page.ranges]

    def overview(
        self,
        *ids: Id,
        user: str | None = None,
        name: str | None = None,
        state: States = None,
        all: bool = False,
        since: datetime | float | None = None,
        brief: bool = False,
        forecast: bool = False,
    ) -> Iterator[Overview]:
        """Yields many jobs with their tasks, in few requests. A large job comes in several parts.

        Jobs that have ended are left out by default. `all` includes them, and `since` includes the
        jobs and tasks that have ended since that time. `state` filters tasks, not jobs. An id that
        names nothing is ignored.

        `brief` applies if no id is given and `state` asks only for tasks that have not ended. Of
        an array whose tasks alternate between states thousands of times, it leaves out all but the
        first waiting tasks. The step's `unlisted` counts them.

        With `forecast`, the reason of a waiting task has a `start` if time limits allow one.
        """
        yield from listings.overview(
            self._connection,
            ids,
            owner=user,
            name=name,
            states=targets.as_list(state),
            since=listings.as_timestamp(since),
            ended=all or since is not None,
            brief=brief,
            forecast=forecast,
        )

    def timeline(
        self,
        since: datetime | timedelta | float,
        limit: int = limits.PAGE_ROWS,
        *,
        nodes: Sequence[str] = (),
    ) -> Timeline:
        """Returns up to `limit` attempts that are running, or that have ended since `since`.

        `since` is a time, a span back from now, or seconds since 1970. `nodes` chooses up to 100
        nodes, which share the limit fairly.
        """
        return listings.timeline(self._connection, since, limit, nodes)

    def history(
        self, subject: Id, *, last: int | None = None, before: int | None = None
    ) -> Iterator[Event]:
        """Yields the events of a job, of some tasks, or of the node that `subject` names.

        To page backwards, `last` yields only that many of the latest events, and `before` only the
        events with a lower `seq`.
        """
        return listings.history(self._connection, subject, last, before)

    def events(
        self,
        *,
        since: int | None = None,
        last: int | None = None,
        follow: bool = False,
        kind: str | Sequence[str] = (),
        job: Id | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> Iterator[Announcement]:
        """Yields the cluster's events in order: the stored ones, or with `follow` the new ones.

        `since` starts after the event with that number, and `last` that many events before the
        end. `kind` takes patterns such as "task.*". `on_note` is called with a sentence for the
        user when events are missing, or when following has to wait out an outage.
        """
        return event_reader.read(
            self._connection,
            since=since,
            last=last,
            follow=follow,
            kinds=[kind] if isinstance(kind, str) else kind,
            job=None if job is None else targets.selector(job).job,
            on_note=on_note or _ignore,
        )

    def progress(self, of: Id) -> Progress:
        """Returns how far a job, or some of its tasks, has come."""
        reply = self._connection.ask(rq.GetProgress, rq.ProgressReply, of=targets.selector(of))
        return reply.progress

    def wait(
        self,
        of: Id,
        *,
        timeout: Seconds | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Waits until a job, or some of its tasks, has ended, whether or not it succeeded.

        `on_progress` is called a few times a second. Raises WaitTimeout if `timeout` runs out.
        """
        return waits.for_tasks(self._connection, targets.selector(of), timeout, on_progress)

    # A task's output, and commands beside it

    def logs(
        self,
        task: Id,
        *,
        follow: bool = False,
        stderr: bool = False,
        attempt: int | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> Iterator[bytes]:
        """Yields a task's stdout, or its stderr, in chunks. The latest attempt is the default.

        With `follow`, it waits for the task to start, and goes on until the task ends. `on_note` is
        called with a sentence for the user, for example when the task starts another attempt.

        If the node is unreachable, this yields the last lines that were stored with the result,
        and then raises Unreachable.
        """
        streams: Sequence[StreamName] = ["stderr" if stderr else "stdout"]
        chunks = self.output(task, streams=streams, follow=follow, attempt=attempt, on_note=on_note)
        return (data for _, data in chunks)

    def output(
        self,
        task: Id,
        *,
        streams: Sequence[StreamName] = STREAMS,
        follow: bool = False,
        attempt: int | None = None,
        on_note: Callable[[str], None] | None = None,
        on_wait: Callable[[], None] | None = None,
        on_quiet: Callable[[], None] | None = None,
        offsets: Mapping[StreamName, int] | None = None,
        from_first: bool = False,
    ) -> Iterator[Chunk]:
        """Does what `logs` does for both streams at once, and yields (stream, bytes) pairs.

        `on_wait` is called repeatedly while the task has not started, and `on_quiet` while it runs
        and prints nothing. `offsets` gives the bytes to skip in each stream of the first attempt
        that is read. With `from_first`, following starts at attempt 1 instead of the latest.
        """
        fetcher = OutputFetcher(
            self._connection,
            str(targets.selector(task)),
            streams,
            follow=follow,
            on_note=on_note or _ignore,
            on_wait=on_wait or _ignore,
            on_quiet=on_quiet or _ignore,
        )
        return fetcher.read(attempt, offsets or {}, from_first and follow)

    def exec(
        self,
        task: Id,
        command: str | Sequence[str],
        *,
        stdin: bytes | BinaryIO = b"",
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
        pty: bool = False,
        env: Mapping[str, str] | None = None,
        as_task: bool = False,
    ) -> ExecResult:
        """Runs a command beside a running task: on its node, in its folder and environment.

        A string runs in the shell. Output is written to `stdout` and `stderr` as it arrives. The
        output of a stream that is not given is returned in the result.

        With `pty` the command gets a terminal, which is joined to this process's stdin and stdout.
        `env` adds variables. With `as_task` the command counts as part of the task, on Linux: it
        adds to the task's usage, is held to its memory limit, and gets its signals.
        """
        session = ExecSession(self._connection, command, stdin, env or {}, as_task)
        if not pty:
            return session.run(self.task(task), stdout, stderr)
        if stdin or stdout or stderr:
            raise InvalidInput("a terminal uses this process's own stdin and stdout", "pty")
        return session.run_on_terminal(self.task(task))

    def attach(
        self,
        task: Id,
        *,
        stdin: bytes | BinaryIO | None = None,
        stdout: BinaryIO | None = None,
        stderr: BinaryIO | None = None,
        patient: bool = False,
        on_wait: Callable[[TaskInfo], None] | None = None,
        on_start: Callable[[TaskInfo], None] | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> "AttachResult":
        """Becomes the client of a task that was submitted with `pty` or `stdin`, until it ends.

        A task's terminal is joined to this process's own. For a task with `stdin`, the three
        streams may be given, and are this process's by default.

        It calls `on_wait` repeatedly until the task starts, and then `on_start`. `on_note` is
        called with a sentence for the user, possibly on another thread. A session that has begun
        waits out any outage. With `patient`, so does the time before it.
        """
        from hopq.client.attaching import Attacher

        attacher = Attacher(self._connection, task, patient, on_note or _ignore)
        return attacher.run(stdin, stdout, stderr, on_wait or _ignore, on_start or _ignore)

    def forward(
        self,
        task: Id,
        port: int,
        *,
        local_port: int | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> "Forward":
        """Makes a port on this machine's loopback lead to `port` on the loopback of a task's node.

        It returns once the task is running. Threads then carry the connections, until the task ends
        or the result is closed. `local_port` is `port` by default, and 0 picks a free one.
        `on_note` is told why the task waits, and why connections fail or stall.
        """
        from hopq.client.forwarding import Forward

        return Forward(self._connection, task, port, local_port, on_note or _ignore)

    # Acting on jobs and tasks

    def cancel(
        self,
        *ids: Id,
        force: bool = False,
        grace: Seconds | None = None,
        let_run: bool = False,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        """Cancels jobs or tasks. Returns once the request is stored, not once they have stopped.

        Running tasks get `grace`, or else their own grace period, to end. `force` kills them at
        once, and `let_run` lets them end by themselves. `message` is recorded in the history.

        This method and the six that follow take ids, `Filters` or both, and act on each id
        separately. If any id is refused, they raise Refused after acting on the others. With
        `check=False`, that id's Outcome has an `error` instead.
        """
        how = {"force": force, "grace": grace, "let_run": let_run, "message": message}
        return targets.act(self._connection, rq.Cancel, ids, filters, check, **how)

    def finish(
        self,
        *ids: Id,
        grace: Seconds | None = None,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        """Stops jobs or tasks as `cancel` does, but records them as finished."""
        how = {"grace": grace, "message": message}
        return targets.act(self._connection, rq.Finish, ids, filters, check, **how)

    def requeue(
        self,
        *ids: Id,
        except_cause: States = None,
        hold: bool = False,
        cpus: int | None = None,
        memory: str | int | None = None,
        gpus: int | None = None,
        resource: Mapping[str, int] | None = None,
        time_limit: Seconds | None = None,
        grace: Seconds | None = None,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        """Runs failed tasks again, and stops and restarts running ones.

        Tasks that ended with a cause in `except_cause` are left alone. With `hold`, the requeued
        tasks are held.

        `cpus`, `memory`, `gpus`, `resource` and `time_limit` are what the tasks get this time. All
        but the time limit also go to any tasks of the same array that are still waiting.
        """
        amounts = {"cpus": cpus, "memory": memory, "gpus": gpus, "resource": resource}
        changes = wire_fields({**amounts, "time_limit": time_limit}, native=True)
        if changes:
            targets.require_upgrade(self._connection, "requeue tasks with new resources")
        how: dict[str, Any] = {
            "except_causes": targets.as_list(except_cause),
            "grace": grace,
            "message": message,
        }
        how |= {"hold": hold, "changes": changes or None}
        return targets.act(self._connection, rq.Requeue, ids, filters, check, **how)

    def hold(
        self,
        *ids: Id,
        admin: bool = False,
        for_owner: bool = False,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        """Keeps tasks from starting until they are released. Running tasks go on.

        Only an administrator can lift a hold that was placed with `admin`, or on another user's
        job. With `for_owner`, an administrator places a hold that the job's owner can lift.
        """
        how = {"admin": admin, "for_owner": for_owner, "message": message}
        return targets.act(self._connection, rq.HoldTasks, ids, filters, check, **how)

    def release(
        self, *ids: Id, message: str | None = None, check: bool = True, **filters: Unpack[Filters]
    ) -> list[Outcome]:
        """Lifts the holds on jobs or tasks."""
        return targets.act(self._connection, rq.Release, ids, filters, check, message=message)

    def signal(
        self, signal: str | int, *ids: Id, check: bool = True, **filters: Unpack[Filters]
    ) -> list[Outcome]:
        """Sends a signal to every process of the running tasks."""
        return targets.act(self._connection, rq.Signal, ids, filters, check, signal=signal)

    def update(
        self,
        *ids: Id,
        command: CommandLine | None = None,
        throttle: int | None = None,
        begin: datetime | Seconds | None = None,
        rename: str | None = None,
        annotation: Mapping[str, str] | None = None,
        where: Filters | None = None,
        check: bool = True,
        **changes: Unpack[UpdateOptions],
    ) -> list[Outcome]:
        """Changes the command or the options of future attempts. `where` holds the filters.

        A new `time_limit` also applies to the attempts that are running. `throttle` is how
        many of an array's tasks may run at once, and 0 removes that limit.

        `begin`, `rename` and `annotation` are for a whole job. `begin` is as for `submit`, and a
        time that has passed lets the tasks start at once. `annotation` adds to the job's
        annotations, and an empty value removes one.
        """
        refuse_unknown(changes, UpdateOptions.__annotations__)
        newer = {"throttle": throttle, "begin": begin, "rename": rename, "annotation": annotation}
        fields = wire_fields({"command": command, **newer, **changes}, native=True)
        if named := [name for name in newer if name in fields]:
            targets.require_upgrade(self._connection, f"take {named[0]} in an update")
        if (delay := delay_of(begin)) is not None:
            fields["begin"] = self.now().timestamp() + delay
        return targets.act(self._connection, rq.Update, ids, where or {}, check, changes=fields)

    # Nodes

    def nodes(self) -> list[NodeInfo]:
        """Returns every node. Shorter names come first, so that n9 comes before n10."""
        return sorted(self._connection.nodes(), key=lambda node: (len(node.name), node.name))

    def node(self, name: str) -> NodeInfo:
        """Returns one node, or raises NotFound."""
        return self._connection.ask(rq.ListNodes, rq.NodeList, node=name, tasks=False).nodes[0]

    def node_tasks(self, name: str) -> list[TaskInfo]:
        """Returns the tasks that have an attempt on the node now."""
        pages = self._connection.pages(rq.ListNodes, rq.NodeList, node=name, after=0)
        return [task for page in pages for task in page.tasks]

    def wait_for_node(self, name: str, *, timeout: Seconds | None = None) -> NodeInfo:
        """Waits until a node's reboot is over, or a drained node is empty. Raises WaitTimeout."""
        return waits.for_node(lambda: self.node(name), timeout)

    def drain(self, node: str, note: str, *, requeue: bool = False) -> Outcome:
        """Keeps new work off a node. Its running tasks finish, or with `requeue` run elsewhere."""
        return self._change_node(rq.Drain, node=node, note=note, requeue=requeue)

    def resume(self, node: str) -> Outcome:
        """Lets a drained node take work again."""
        return self._change_node(rq.Resume, node=node)

    def reboot(self, node: str, *, note: str | None = None, requeue: bool = False) -> Outcome:
        """Drains a node, runs the site's reboot command, and resumes the node once it is healthy.

        It returns as soon as the request is stored. `wait_for_node` waits for the rest.
        """
        return self._change_node(rq.RebootNode, node=node, note=note, requeue=requeue)

    def remove_node(self, node: str) -> Outcome:
        """Removes a node from the cluster. `Accounts.remove_node` also revokes its account."""
        return self._change_node(rq.RemoveNode, node=node)

    def _change_node(self, kind: type[rq.Request], **fields: object) -> Outcome:
        in_doubt = "`hopq node show` will show which."
        return self._connection.change(kind, rq.Done, in_doubt, **fields).outcomes[0]

    def _new_job(self, reply: rq.Submitted, warnings: Iterable[str]) -> "Job":
        return Job(self, reply.job, (*warnings, *reply.warnings), reply.repeated)


@dataclass(frozen=True)
class Job:
    """A job that was just submitted, with shortcuts to the client's methods."""

    client: Client = field(repr=False)
    id: int
    warnings: tuple[str, ...] = ()
    repeated: bool = False  # a job with this key existed already, so no new job was made

    def wait(self, timeout: Seconds | None = None) -> JobInfo:
        """Waits until the job has ended, whether or not it succeeded. Raises WaitTimeout."""
        return self.client.wait(self.id, timeout=timeout).job

    def info(self) -> JobDetails:
        return self.client.job(self.id)

    def tasks(self) -> list[TaskInfo]:
        return self.client.tasks(self.id)

    def cancel(self, *, force: bool = False, message: str | None = None) -> Outcome:
        return self.client.cancel(self.id, force=force, message=message)[0]


def _ignore(*_: object) -> None:
    """Stands in for a callback that the caller did not give."""
