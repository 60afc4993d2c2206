"""`submit` and `run`."""

import json
from typing import Any

import click

from hopq.cli.command import command, connect, json_option
from hopq.cli.job_options import command_from, job_options
from hopq.errors import NoCluster

# What follows the program's name is its own, with or without "--".
_STOP_AT_COMMAND = {"allow_interspersed_args": False}


@command(
    "hopq submit --array 1-200%8 --output 'out/{index}.txt' -- ./simulate --fast",
    context_settings=dict(_STOP_AT_COMMAND),
)
@job_options
@json_option
def submit(words: tuple[str, ...], shell: bool, as_json: bool, **options: Any) -> None:
    """Submit a job, and print its id.

    It runs in the current folder with the current environment, plus HOPQ_JOB_ID, HOPQ_TASK_ID,
    HOPQ_INDEX, HOPQ_ATTEMPT, HOPQ_NODE and HOPQ_CPUS. No shell is involved, unless --shell.
    """
    from hopq.cli import show
    from hopq.workflow import checked_job

    spec = checked_job(command_from(words, shell), options)
    job = connect().submit(spec)
    for warning in job.warnings:
        show.tell(f"hopq: warning: {warning}")
    if job.repeated:
        show.tell(f"hopq: that key already names job {job.id}, so nothing new was submitted")
    print(json.dumps({"id": job.id, "repeated": job.repeated}) if as_json else job.id)


@command("hopq run --cpus 2 -- make -j2", context_settings=dict(_STOP_AT_COMMAND))
@job_options
@click.pass_context
def run(ctx: click.Context, /, words: tuple[str, ...], shell: bool, **options: Any) -> int:
    """Run a job, stream its output, and exit with its status.

    Ctrl-C cancels it, and a second Ctrl-C forces that. With no cluster set up, it uses a
    temporary one.
    """
    from hopq.cli.attached import Attached, interrupt_on_termination
    from hopq.workflow import checked_job

    spec = checked_job(command_from(words, shell), options)
    interrupt_on_termination()
    temporary = False
    try:
        client = connect()
    except NoCluster:
        from hopq.local.temporary import temporary_cluster

        client, temporary = ctx.with_resource(temporary_cluster(options["cpus"])), True
    return Attached(client, temporary).run(spec)


COMMANDS = [submit, run]
