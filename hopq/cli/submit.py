"""The commands that start jobs: `submit`, `run` and `shell`."""

import json
import os
import socket
from typing import TYPE_CHECKING, Any

import click

from hopq.cli.command import command, connect, json_option
from hopq.cli.job_options import command_from, job_options
from hopq.errors import NoCluster, Unreachable

if TYPE_CHECKING:
    from broker.protocol.specs import JobSpec

# Words after the program's name are its arguments, with or without "--".
_STOP_AT_COMMAND = {"allow_interspersed_args": False}
# A shell is one task, which has a terminal and starts once.
_NOT_FOR_A_SHELL = (
    "file", "words", "shell", "stdin", "pty", "array", "each_line", "after_each", "output", "error",
    "retries", "retry_delay", "max_failures", "tolerate", "critical", "straggler_limit",
)  # fmt: skip


@command(
    "hopq submit --array 1-200%8 --output 'out/{index}.txt' -- ./simulate --fast\n"
    "hopq submit --each-line inputs.txt --retries 2 --shell './convert \"$HOPQ_ITEM\"'\n"
    "hopq submit --file regression.toml --check",
    context_settings=dict(_STOP_AT_COMMAND),
)
@job_options
@click.option("--check", is_flag=True, help="Say what is wrong with the job, and submit nothing.")
@json_option
def submit(check: bool, as_json: bool, **options: Any) -> None:
    """Submit a job, and print its id.

    It runs in the current folder with the current environment, plus HOPQ_JOB_ID, HOPQ_TASK_ID,
    HOPQ_INDEX, HOPQ_ITEM, HOPQ_ATTEMPT, HOPQ_NODE and HOPQ_CPUS. No shell is involved
    without --shell.
    """
    from hopq.terminal import printing

    spec = _spec(**options)
    if check:
        _check(spec, as_json)
        return
    job = connect().submit(spec)
    for warning in job.warnings:
        printing.err(f"hopq: warning: {warning}")
    if job.repeated:
        printing.err(f"hopq: that key already names job {job.id}, so nothing new was submitted")
    print(json.dumps({"id": job.id, "repeated": job.repeated}) if as_json else job.id)


@command(
    "hopq run --cpus 2 -- make -j2\nhopq run --file regression.toml\n"
    "tar c . | hopq run -i -- gzip > all.tar.gz",
    context_settings=dict(_STOP_AT_COMMAND),
)
@job_options
@click.pass_context
def run(ctx: click.Context, /, **options: Any) -> int:
    """Run a job, stream its output, and exit with its status.

    Ctrl-C cancels it, and a second Ctrl-C forces that. With no cluster set up, it runs on
    this machine, in a temporary cluster. It reads stdin only with -i or --pty.
    """
    return _run_in_foreground(ctx, _spec(**options))


@command("hopq shell --gpus 1 --time-limit 2h", context_settings={"allow_extra_args": True})
@job_options
@click.pass_context
def shell(ctx: click.Context, /, **options: Any) -> int:
    """Open your shell on a node, and exit with its status.

    Typing Enter ~ . detaches. The shell then lives on for the detach timeout, as it does if this
    command is killed, and `hopq attach` takes it up.
    """
    from hopq.specs.workflow import shell_job

    if ctx.args:
        raise click.UsageError("For a command of your own, use `hopq run --pty -- COMMAND`.")
    return _run_in_foreground(ctx, shell_job(options), greets=True)


shell.params = [each for each in shell.params if each.name not in _NOT_FOR_A_SHELL]


def _run_in_foreground(ctx: click.Context, spec: "JobSpec", greets: bool = False) -> int:
    from hopq.terminal import printing
    from hopq.terminal.foreground import ForegroundJob
    from hopq.terminal.process import interrupt_on_termination

    interrupt_on_termination()
    temporary = False
    try:
        client = connect()
    except NoCluster:
        from hopq.local.temporary import temporary_cluster
        from node_worker.machine.resources import detect_cpus

        here = f"this machine ({socket.gethostname()})"
        printing.err(f"hopq: no cluster is set up, so the job runs on {here}, as the node n1")
        cpus = max(detect_cpus(), *(step.cpus or 1 for step in spec.steps))
        client, temporary = ctx.with_resource(temporary_cluster(cpus)), True
    return ForegroundJob(client, temporary, greets=greets).run(spec)


def _spec(file: str | None, words: tuple[str, ...], shell: bool, **options: Any) -> "JobSpec":
    if file is not None:
        from hopq.specs import job_file

        if words or shell:
            raise click.UsageError("Give a command or --file, but not both.")
        return job_file.load(file, options)
    from hopq.specs.workflow import checked_job

    if not words:
        raise click.UsageError("Missing argument: give a command after --, or --file JOB.toml.")
    if words[0].endswith(".toml") and os.path.isfile(words[0]) and len(words) == 1:
        raise click.UsageError(f"To submit a job file, write --file {words[0]}")
    return checked_job(command_from(words, shell), options)


def _check(spec: "JobSpec", as_json: bool) -> None:
    from broker.protocol.units import counted
    from hopq.specs.workflow import count_tasks, local_warnings
    from hopq.terminal import printing

    try:
        warnings, asked = connect().check(spec), True
    except NoCluster:
        warnings, asked = tuple(local_warnings(spec)), False
    except Unreachable as error:
        away = str(error).partition("\n")[0]
        rest = "The job is well formed, but the scheduler could not check it."
        raise Unreachable(error.part, f"{away}\n{rest}") from None
    for warning in warnings:
        printing.err(f"hopq: warning: {warning}")
    steps, tasks = len(spec.steps), count_tasks(spec)
    if not asked:
        printing.err("hopq: no cluster is set up, so nodes, limits and other jobs were not checked")
    if as_json:
        print(json.dumps({"steps": steps, "tasks": tasks, "warnings": warnings, "cluster": asked}))
    else:
        printing.out(
            f"valid: {counted(steps, 'step')}, {counted(tasks, 'task')}; nothing was submitted"
        )
