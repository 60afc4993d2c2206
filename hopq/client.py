"""The public client. The command line is built on it, so a program can do all that it does."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, Unpack

from broker.protocol import requests as rq
from broker.protocol.views import JobDetails, JobInfo, Outcome, TaskInfo
from hopq import credentials as credentials_file
from hopq.connection import Connection, new_id
from hopq.home import Home
from hopq.inspecting import Inspecting
from hopq.options import Seconds, SubmitOptions
from hopq.querying import deadline_after as deadline_after
from hopq.querying import seconds_of
from hopq.steering import Steering
from hopq.workflow import Work, checked_job, doubts

if TYPE_CHECKING:
    from hopq.status import Status


class Client(Inspecting, Steering):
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
        self._connection = Connection(credentials_file.read(path), seconds_of(timeout), advice)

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

    def submit(self, command: Work, **chosen: Unpack[SubmitOptions]) -> "Job":
        """Returns once the job is stored. A list of words runs as it is, and a string in the shell.

        A list of `Step`s is a workflow, and the options are then defaults for its steps.
        """
        request, job = new_id(), checked_job(command, chosen)
        key = job.key or request
        doubt = (
            f"`hopq jobs --all --key {key}` will show which, and submitting with that key is safe."
        )
        reply = self._connection.change(rq.Submit, rq.Submitted, doubt, id=request, job=job)
        return Job(self, reply.job, (*doubts(job), *reply.warnings), reply.repeated)

    def submit_file(self, path: str | os.PathLike[str], **chosen: Unpack[SubmitOptions]) -> "Job":
        """Submits a job file. The options win over the file's own."""
        from hopq import job_file

        return self.submit(job_file.load(path, chosen))

    def check_file(
        self, path: str | os.PathLike[str], **chosen: Unpack[SubmitOptions]
    ) -> tuple[str, ...]:
        from hopq import job_file

        return self.check(job_file.load(path, chosen))

    def check(self, command: Work, **chosen: Unpack[SubmitOptions]) -> tuple[str, ...]:
        """Raises what `submit` would raise, and returns its warnings. Nothing is submitted."""
        job = checked_job(command, chosen)
        self._connection.whoami()  # a cluster that is away is found before a large job is sent
        return (*doubts(job), *self._connection.ask(rq.CheckJob, rq.Checked, job=job).warnings)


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
