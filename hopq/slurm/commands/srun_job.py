"""`srun` outside a job: submits a job, streams its output, and exits with its status.

The job calls `srun` again, which is then inside a job and runs the ranks as a step.
"""

import os
import shlex
import threading
import time
from collections.abc import Sequence

from broker.protocol.states import Cause, State
from hopq.client.client import Client
from hopq.errors import HopqError, InvalidInput, Refused
from hopq.slurm.mapping import site
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.options.job_arguments import JobArguments
from hopq.slurm.steps import relay
from hopq.slurm.submit.script import BatchScript
from hopq.slurm.submit.submission import Submission
from hopq.terminal.foreground import ForegroundJob
from hopq.terminal.process import interrupt_on_termination

_OF_THE_STEP = """
    output error input label unbuffered kill-on-bad-exit open-mode wait cpu-bind exact pty
"""
_OUT_OF_MEMORY = 253
_POLL = 0.1
# Release 0.1.0 gives a task no stdin. There the job reads a FIFO, which `_feed` fills.
_READ = "command -p mkfifo -m 600 {fifo} && exec <{fifo} && command -p rm {fifo} || exit"
_FEED = 'until [ -p "$0" ] && [ -O "$0" ]; do command -p sleep 0.02; done; command -p cat >"$0"'


def submit_and_stream(args: JobArguments, command: Sequence[str]) -> int:
    has_input = "pty" not in args and relay.wants_input(args.text("input"))
    if "pty" not in args:
        relay.prepare_input(has_input)
    step = [str(site.folder() / "srun")]
    step += (str(args[name]) for name in _OF_THE_STEP.split() if name in args)
    lines = [f'set -- {shlex.join(step)} -- "$@"']
    name = os.path.basename(command[0]) or "srun"
    with Client() as client:
        fifo, interactive = "", {"pty": True} if "pty" in args else {}
        if has_input and _has_old_daemons(client):
            fifo = f"/tmp/hopq-slurm.{os.urandom(12).hex()}"
            lines.insert(0, _READ.format(fifo=fifo))
        elif has_input:
            interactive = {"stdin": True}
        script = BatchScript("\n".join(lines), is_inline=True)  # a second shell drops variables
        submission = Submission("srun", args, script, command, name, interactive)
        if "test-only" in args:
            submission.report_test(client)
            return 0
        jobs: list[int] = []

        def on_submit(job: int) -> None:
            jobs.append(job)
            if fifo:
                threading.Thread(target=_feed, args=(job, fifo), daemon=True).start()

        spec = submission.spec(client)
        interrupt_on_termination()
        try:
            status = ForegroundJob(client, temporary=False, on_submit=on_submit).run(spec)
        except (InvalidInput, Refused) as error:
            raise error if jobs else submission.explained(error) from None
        if status and jobs and client.task(jobs[0]).cause is Cause.OUT_OF_MEMORY:
            return _OUT_OF_MEMORY
        return status


def _has_old_daemons(client: Client) -> bool:
    """Returns whether the scheduler or a worker is of release 0.1.0."""
    releases = {node.release for node in client.nodes()}
    return bool(releases & {None, "0.1.0"}) or Policy(client).is_unsupported


def _feed(job: int, fifo: str) -> None:
    """Copies srun's stdin into the job's FIFO, once the job runs."""
    with Client() as client, open(0, "rb", buffering=0, closefd=False) as stdin:
        try:
            while not (progress := client.progress(job)).counts[State.RUNNING]:
                if progress.done:
                    return
                time.sleep(_POLL)
            done = client.exec(job, ["/bin/sh", "-c", _FEED, fifo], stdin=stdin)
            problem = done.error
        except HopqError as error:
            problem = str(error)
        # Without the cancel, the command would mistake truncated input for complete input.
        if problem and _still_runs(client, job):
            client.cancel(job, message=f"its input was cut off: {problem}"[:1000], check=False)


def _still_runs(client: Client, job: int) -> bool:
    try:
        client.wait(job, timeout=5)
    except HopqError:
        return True
    return False
