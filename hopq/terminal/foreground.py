"""Submits a job and stays with it until it ends, for `hopq run` and `srun`."""

import contextlib
import signal
from collections.abc import Callable, Iterator

from broker.protocol.specs import JobSpec
from broker.protocol.views import JobDetails
from hopq.client.client import Client
from hopq.errors import Unreachable
from hopq.terminal import printing
from hopq.terminal.follower import CannotRun, Follower
from hopq.terminal.process import INTERRUPTED


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Delays Ctrl-C until the block ends. An interrupted submit could leave an unknown job."""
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


class ForegroundJob:
    """A job that behaves like a foreground process: its output streams, and Ctrl-C cancels it.

    `temporary` says that the cluster exists only for this job, so nobody can release it or add
    nodes. With `greets`, an interactive task begins with a line that says where it runs.
    """

    def __init__(
        self,
        client: Client,
        temporary: bool,
        on_submit: Callable[[int], None] = lambda _: None,
        greets: bool = False,
    ) -> None:
        self._greets = greets
        self._on_submit = on_submit
        self._client = client
        self._temporary = temporary
        self._job: int | None = None
        self._follower: Follower | None = None

    def run(self, spec: JobSpec) -> int:
        """Submits the job, follows it to its end, and returns the exit status for the command."""
        try:
            with interrupts_deferred():
                job = self._client.submit(spec)
                self._job = job.id
                self._on_submit(job.id)
                # The job is read back, because the site's defaults apply to it, and its key may
                # name an earlier job.
                self._follower = self._follower_for(job.info())
            for warning in job.warnings:
                if not warning.startswith("it will wait"):  # the follower reports waits itself
                    printing.err(f"hopq: warning: {warning}")
            return self._follower.follow()
        except CannotRun as error:
            printing.err(f"hopq: {error}")
            self._cancel(str(error)[:1000])
            return error.status
        except KeyboardInterrupt:
            self._cancel("interrupted", announce=True)
            return INTERRUPTED
        except BrokenPipeError:
            self._cancel("nothing reads its output any more", stream=False)
            raise
        except Unreachable as error:
            if self._job is None or error.part == "node":
                raise
            hint = f"Job {self._job} goes on; `hopq logs -f {self._job}` follows it again."
            raise Unreachable(error.part, f"{error}\n{hint}") from None

    def _follower_for(self, job: JobDetails) -> Follower:
        if not job.steps[0].is_interactive:
            return Follower(self._client, job, self._temporary)
        from hopq.terminal.sessions import SessionFollower

        return SessionFollower(self._client, job, self._temporary, self._greets)

    def _cancel(self, why: str, announce: bool = False, stream: bool = True) -> None:
        """Cancels the job, and waits until it has ended. A second Ctrl-C forces the cancel."""
        if self._job is None or self._follower is None:
            return
        try:
            self._client.cancel(self._job, message=why)
            with contextlib.suppress(OSError):
                if announce:
                    printing.err(f"hopq: canceling job {self._job}; Ctrl-C again forces it")
                if stream:
                    self._follower.follow_last_steps()
            self._client.wait(self._job)
        except (KeyboardInterrupt, CannotRun):
            self._client.cancel(self._job, force=True, message=why)
            self._client.wait(self._job)
        except Unreachable as error:
            away = str(error).partition("\n")[0]
            hint = f"Job {self._job} may still be running; `hopq cancel {self._job}` stops it."
            raise Unreachable(error.part, f"{away}\n{hint}") from None
