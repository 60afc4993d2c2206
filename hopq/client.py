"""The public client. The command line is built on it, so a program can do all that it does."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, Unpack

from broker.protocol import requests as rq
from broker.protocol.attempts import STREAMS, StreamName
from broker.protocol.units import format_duration, parse_duration
from broker.protocol.views import Event, JobDetails, JobInfo, NodeInfo, Outcome, Progress, TaskInfo
from hopq import credentials as credentials_file
from hopq import options, targets
from hopq.connection import Connection, new_id
from hopq.errors import InvalidInput, WaitTimeout
from hopq.home import Home
from hopq.options import CommandLine, Seconds, StepOptions, SubmitOptions
from hopq.output import Chunk, OutputReader
from hopq.targets import Filters, Id, States

if TYPE_CHECKING:
    from hopq.status import Status

_LONG_POLL = 1.0
_WATCHED_POLL = 0.25


class Client:
    """A connection to a cluster, made at the first request and made again when it breaks.

    It uses `credentials` if given, else HOPQ_CREDENTIALS, else the cluster in `home` or HOPQ_HOME.
    A call raises Unreachable when the cluster has not answered for `timeout` seconds.
    """

    def __init__(
        self,
        credentials: str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        timeout: Seconds = 5.0,
    ) -> None:
        found = Home.find(home)
        own = found.credentials("client")
        if home and not credentials and own.exists():
            credentials = own
        path = credentials_file.locate(found, "client", credentials)
        self._local_home = found if path == own and found.layout.exists() else None
        advice = "; `hopq up` starts what is not running" if self._local_home else ""
        self._connection = Connection(credentials_file.read(path), _seconds(timeout), advice)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def user(self) -> str:
        """The name by which the cluster knows this client."""
        return self._connection.whoami().user

    def status(self) -> "Status":
        from hopq.status import find_status

        return find_status(self._connection, self._local_home)

    def submit(self, command: CommandLine, **chosen: Unpack[SubmitOptions]) -> "Job":
        """Returns once the job is stored. A list runs as it is, and a string in the shell."""
        request, job = new_id(), options.checked_job(command, chosen)
        key = job.key or request
        doubt = (
            f"`hopq jobs --all --key {key}` will show which, and submitting with that key is safe."
        )
        reply = self._connection.change(rq.Submit, rq.Submitted, doubt, id=request, job=job)
        return Job(self, reply.job, reply.warnings, reply.repeated)

    def job(self, job: Id) -> JobDetails:
        return self._connection.ask(rq.GetJob, rq.JobReply, job=targets.selector(job).job).job

    def jobs(
        self,
        *,
        all: bool = False,
        state: States = None,
        user: str | None = None,
        name: str | None = None,
        node: str | None = None,
        key: str | None = None,
    ) -> list[JobInfo]:
        """Those that have not ended, unless `all` or `state` asks for others. Oldest first."""
        query = {"owner": user, "name": name, "node": node, "key": key}
        return list(
            targets.list_jobs(self._connection, ended=all, states=targets.states(state), **query)
        )

    def task(self, task: Id) -> TaskInfo:
        tasks = self.iter_tasks(task)
        first = next(tasks)
        if next(tasks, None):
            raise InvalidInput(
                f"{targets.selector(task)} has several tasks; name one, such as {first.id}"
            )
        return first

    def tasks(
        self, of: Id, *, state: States = None, node: str | None = None, cause: str | None = None
    ) -> list[TaskInfo]:
        return list(self.iter_tasks(of, state=state, node=node, cause=cause))

    def iter_tasks(
        self, of: Id, *, state: States = None, node: str | None = None, cause: str | None = None
    ) -> Iterator[TaskInfo]:
        """As `tasks`, a page at a time, for arrays too large to hold."""
        only = {"states": targets.states(state), "node": node, "cause": cause}
        query = {"of": targets.selector(of), "only": only if any(only.values()) else None}
        after: tuple[int, int] | None = (0, 0)
        while after is not None:
            page = self._connection.ask(rq.ListTasks, rq.TaskPage, None, after=after, **query)
            yield from page.tasks
            after = page.next

    def history(self, subject: Id, *, last: int | None = None) -> Iterator[Event]:
        """The events of a job, of tasks, or of a node. `last` keeps to a node's latest few."""
        is_node = isinstance(subject, str) and subject[:1].isalpha()
        query = {"node": subject, "last": last} if is_node else {"of": targets.selector(subject)}
        after: int | None = 0
        while after is not None:
            page = self._connection.ask(rq.GetHistory, rq.EventPage, None, after=after, **query)
            yield from page.events
            after = page.next

    def progress(self, of: Id) -> Progress:
        return self._connection.ask(
            rq.GetProgress, rq.ProgressReply, of=targets.selector(of)
        ).progress

    def wait(
        self,
        of: Id,
        *,
        timeout: Seconds | None = None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> Progress:
        """Until a job, or some of its tasks, has ended, well or not. Raises WaitTimeout."""
        selector, deadline = targets.selector(of), deadline_after(timeout)
        step = _LONG_POLL if selector.is_job and not on_progress else _WATCHED_POLL
        while True:
            wait = max(min(step, deadline - time.monotonic()), 0)
            reply = self._connection.ask(rq.GetProgress, rq.ProgressReply, of=selector, wait=wait)
            if on_progress:
                on_progress(reply.progress)
            if reply.progress.done:
                return reply.progress
            if time.monotonic() >= deadline:
                raise WaitTimeout(
                    f"the time ran out, and {selector} is still {reply.progress.state}"
                )

    def logs(
        self,
        task: Id,
        *,
        follow: bool = False,
        stderr: bool = False,
        attempt: int | None = None,
        on_note: Callable[[str], None] | None = None,
    ) -> Iterator[bytes]:
        """A task's output, in chunks. With its node away: what was kept, and then Unreachable."""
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
    ) -> Iterator[Chunk]:
        """As `logs`, for both streams at once. `on_wait` is called while it has yet to start."""
        name = str(targets.selector(task))
        note, wait = on_note or (lambda _: None), on_wait or (lambda: None)
        return OutputReader(self._connection, name, streams, follow, note, wait).read(attempt)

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
        """Returns once it is recorded.

        Here and below, each id is acted on by itself. If any is refused, Refused is raised
        afterwards, or with `check=False` its Outcome has an `error`.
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
        """Stops them as `cancel` does, but counts them as finished."""
        return targets.act(
            self._connection, rq.Finish, ids, filters, check, grace=grace, message=message
        )

    def requeue(
        self,
        *ids: Id,
        except_cause: States = None,
        grace: Seconds | None = None,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        how = {"except_causes": targets.states(except_cause), "grace": grace, "message": message}
        return targets.act(self._connection, rq.Requeue, ids, filters, check, **how)

    def hold(
        self,
        *ids: Id,
        admin: bool = False,
        message: str | None = None,
        check: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Outcome]:
        return targets.act(
            self._connection, rq.HoldTasks, ids, filters, check, admin=admin, message=message
        )

    def release(
        self, *ids: Id, message: str | None = None, check: bool = True, **filters: Unpack[Filters]
    ) -> list[Outcome]:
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
        where: Filters | None = None,
        check: bool = True,
        **changes: Unpack[StepOptions],
    ) -> list[Outcome]:
        """For attempts to come. A new `time_limit` reaches running tasks too."""
        options.refuse_unknown(changes, StepOptions.__annotations__)
        fields = options.wire_fields({"command": command, **changes}, native=True)
        return targets.act(self._connection, rq.Update, ids, where or {}, check, changes=fields)

    def nodes(self) -> list[NodeInfo]:
        nodes = self._connection.ask(rq.ListNodes, rq.NodeList).nodes
        return sorted(nodes, key=lambda node: (len(node.name), node.name))

    def node(self, name: str) -> NodeInfo:
        return self._connection.ask(rq.ListNodes, rq.NodeList, node=name).nodes[0]

    def node_tasks(self, name: str) -> list[TaskInfo]:
        """The tasks that have an attempt on a node now."""
        return list(self._connection.ask(rq.ListNodes, rq.NodeList, node=name).tasks)

    def drain(self, node: str, note: str, *, requeue: bool = False) -> Outcome:
        """No new work goes there. Running tasks finish, or with `requeue` move elsewhere."""
        return self._administer(rq.Drain, node=node, note=note, requeue=requeue)

    def resume(self, node: str) -> Outcome:
        return self._administer(rq.Resume, node=node)

    def reboot(self, node: str, *, note: str | None = None, requeue: bool = False) -> Outcome:
        """Drains it, runs the site's reboot command, and resumes it when it is back and healthy."""
        return self._administer(rq.RebootNode, node=node, note=note, requeue=requeue)

    def remove_node(self, node: str) -> Outcome:
        return self._administer(rq.RemoveNode, node=node)

    def wait_for_node(self, name: str, *, timeout: Seconds | None = None) -> NodeInfo:
        """Until a reboot is over, or a drained node is empty. Raises WaitTimeout."""
        deadline = deadline_after(timeout)
        while (node := self.node(name)).rebooting or (node.drained and node.placed):
            if time.monotonic() >= deadline:
                raise WaitTimeout(
                    f"{name} is not ready after {format_duration(parse_duration(timeout))}"
                )
            time.sleep(_WATCHED_POLL)
        return node

    def _administer(self, kind: type[rq.Request], **fields: object) -> Outcome:
        doubt = "`hopq node show` will show which."
        return self._connection.change(kind, rq.Done, doubt, **fields).outcomes[0]


@dataclass(frozen=True)
class Job:
    """A job that was just submitted. `repeated`: its key already named it, so nothing is new."""

    client: Client = field(repr=False)
    id: int
    warnings: tuple[str, ...] = ()
    repeated: bool = False

    def wait(self, timeout: Seconds | None = None) -> JobInfo:
        return self.client.wait(self.id, timeout=timeout).job

    def info(self) -> JobDetails:
        return self.client.job(self.id)

    def tasks(self) -> list[TaskInfo]:
        return self.client.tasks(self.id)

    def cancel(self, *, force: bool = False, message: str | None = None) -> Outcome:
        return self.client.cancel(self.id, force=force, message=message)[0]


def deadline_after(timeout: Seconds | None) -> float:
    return float("inf") if timeout is None else time.monotonic() + _seconds(timeout)


def _seconds(timeout: Seconds) -> float:
    try:
        return parse_duration(timeout)
    except ValueError as error:
        raise InvalidInput(str(error), "timeout") from None
