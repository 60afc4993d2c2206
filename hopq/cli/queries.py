"""Commands that only read: `jobs`, `tasks`, `show`, `why` and others."""

from typing import Any

import click

from hopq.cli.command import (
    cause_option,
    command,
    complete_partition,
    complete_project,
    connect,
    id_argument,
    json_option,
    name_option,
    node_option,
    state_option,
    user_option,
)


@command("hopq jobs --all --state failed")
@click.option("-a", "--all", is_flag=True, help="Include jobs that have ended.")
@state_option
@user_option
@name_option
@node_option
@click.option("--partition", shell_complete=complete_partition, help="Only jobs in this partition.")
@click.option("--project", shell_complete=complete_project, help="Only this project's jobs.")
@click.option("--key", help="Only the job that was submitted with this key.")
@json_option
def jobs(as_json: bool, **filters: Any) -> None:
    """List jobs that have not ended."""
    from hopq.terminal import printing, tables

    found = connect().jobs(**filters)
    if as_json:
        printing.as_json(found)
    else:
        hint = "" if filters["all"] or filters["state"] else "; --all lists those that have ended"
        tables.job_table(found, f"no jobs{hint}")


@command("hopq tasks 12 --state failed")
@id_argument
@state_option
@node_option
@cause_option
@json_option
def tasks(target: str, as_json: bool, **filters: Any) -> None:
    """List a job's tasks, and point out stragglers."""
    from hopq.terminal import printing, tables

    client = connect()
    found = client.iter_tasks(target, **filters)
    if as_json:
        printing.as_json(found)
    else:
        tables.task_table(found, "no tasks match", lambda: client.top(target))


@command("hopq show 12\nhopq show 12_sim_7", "show")
@id_argument
@click.option("-a", "--all", "every_step", is_flag=True, help="List every step of a large job.")
@click.option("--attempt", type=int, metavar="N", help="Show how this attempt of a task went.")
@json_option
def show_one(target: str, every_step: bool, attempt: int | None, as_json: bool) -> None:
    """Show the details of one job, one step or one task."""
    from hopq.client import targets
    from hopq.errors import Refused
    from hopq.terminal import details, printing

    chosen, client = targets.selector(target), connect()
    if chosen.is_job and attempt is None:
        job = client.job(target)
        if as_json:
            printing.as_json(job)
        else:
            try:
                task = client.task(target) if sum(job.counts.values()) == 1 else None
            except Refused as error:  # the job's summary may be all that can be read
                task = None
                printing.err(f"hopq: the job's task is not shown, because {error}")
            details.of_job(job, task, every_step)
        return
    counts = client.progress(target).counts if chosen.indices is None and attempt is None else {}
    task = client.task(target, attempt=attempt) if sum(counts.values()) <= 1 else None
    if as_json and task:
        printing.as_json(task)
        return
    job = client.job(target, step=chosen.step)
    if as_json:
        printing.as_json(job)
    elif task:
        details.of_task(job, job.steps[0], task)
    else:
        details.of_step(job, job.steps[0], counts)


@command("hopq why 12_7\nhopq why 12_sim")
@id_argument
@json_option
def why(target: str, as_json: bool) -> None:
    """Say why a job, a step or a task is not running, and what would help."""
    from hopq.terminal.why import explain

    explain(connect(), target, as_json)


@command("hopq shares")
@json_option
def shares(as_json: bool) -> None:
    """List each user's recent usage, and the resources counted across the cluster.

    Among tasks of equal priority, the user with the least usage for their weight goes first.
    """
    from hopq.terminal import printing, tables

    found = connect().shares()
    if as_json:
        printing.as_json(found)
    else:
        tables.share_tables(found)


@command("hopq history 12_7\nhopq history n1")
@click.argument("subject", metavar="ID|NODE")
@json_option
def history(subject: str, as_json: bool) -> None:
    """List everything that happened to a job, a task or a node."""
    from hopq.terminal import printing, tables

    events = connect().history(subject)
    if as_json:
        printing.as_json(events)
    else:
        tables.event_table(events)
