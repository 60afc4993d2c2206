"""`srun` outside a job that is running: with --jobid, or in the shell of `salloc`.

It runs `srun` again on the job's node, through `Client.exec`, and that one runs the step.
"""

import os
import sys
from collections.abc import Sequence

from broker.protocol.states import State
from broker.protocol.views import TaskInfo
from hopq.client.client import Client
from hopq.client.exec_session import own_stdin
from hopq.errors import InvalidInput, NotFound
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import site, variables
from hopq.slurm.notation import ids
from hopq.slurm.options.getopt import GivenOption
from hopq.slurm.options.job_arguments import JobArguments
from hopq.slurm.steps import relay
from hopq.slurm.steps.caller import Caller
from hopq.slurm.steps.ranks import complain
from hopq.specs.options import without_job_variables
from hopq.terminal.process import interrupt_on_termination


def run_in_job(
    job: str, args: JobArguments, typed: Sequence[GivenOption], command: Sequence[str]
) -> int:
    """Runs a step in a job of this user's, and returns srun's exit status."""
    has_terminal = "pty" in args
    if not has_terminal:
        relay.prepare_input(relay.wants_input(args.text("input")))
    options = [str(each) for each in typed if each.name != "pty" or has_terminal]
    words = [str(site.folder() / "srun"), *options, "--", *command]
    env = Caller(os.getcwd(), without_job_variables(variables.as_started())).packed()
    interrupt_on_termination("SIGQUIT")  # so that the step ends, and a raw terminal is restored
    with Client() as client:
        task = _running_task(client, job).id
        if has_terminal:
            done = client.exec(task, words, env=env, as_task=True, pty=True)
        else:
            out, err = sys.stdout.buffer, sys.stderr.buffer
            done = client.exec(
                task, words, env=env, as_task=True, stdin=own_stdin(), stdout=out, stderr=err
            )
    if done.error:
        complain(f"the step in job {job} {'was killed' if done.signal else 'failed'}: {done.error}")
    return 128 + done.signal if done.signal else done.exit_code or 0


def _running_task(client: Client, job: str) -> TaskInfo:
    """Returns the task that a Slurm job id names, provided that it can take a step."""
    unknown = f"Unable to confirm allocation for job {quoted(job)}: Invalid job id specified"
    if not (named := ids.parse(job)) or named.step:
        raise SlurmError(unknown)
    try:
        owner = client.job(named.job, steps=False).owner
        task = client.task(named.target)
    except (NotFound, InvalidInput) as error:
        raise SlurmError(f"{unknown}: {error}") from None
    refusal = f"Unable to create step for job {job}"
    if owner != client.user:  # even for an administrator, whose variables the owner could read
        raise SlurmError(f"{refusal}: Access/permission denied")
    if task.state in (State.QUEUED, State.HELD):
        raise SlurmError(f"{refusal}: Job is pending execution")
    if task.state is not State.RUNNING:
        raise SlurmError(f"Slurm job {job} has expired")
    return task
