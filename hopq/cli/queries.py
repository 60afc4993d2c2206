"""Commands that look and change nothing: `jobs`, `tasks`, `show`, `why` and `history`."""

from typing import Any

import click

from hopq.cli.command import (
    cause_option,
    command,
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
@click.option("--key", help="Only the job that was submitted with this key.")
@json_option
def jobs(as_json: bool, **filters: Any) -> None:
    """List jobs that have not ended."""
    from hopq.cli import reports, show

    found = connect().jobs(**filters)
    if as_json:
        show.as_json(found)
    else:
        hint = "" if filters["all"] or filters["state"] else "; --all lists those that have ended"
        reports.job_table(found, f"no jobs{hint}")


@command("hopq tasks 12 --state failed")
@id_argument
@state_option
@node_option
@cause_option
@json_option
def tasks(target: str, as_json: bool, **filters: Any) -> None:
    """List a job's tasks."""
    from hopq.cli import reports, show

    found = connect().iter_tasks(target, **filters)
    if as_json:
        show.as_json(found)
    else:
        reports.task_table(found, "no tasks match")


@command("hopq show 12_7", "show")
@id_argument
@json_option
def show_one(target: str, as_json: bool) -> None:
    """Show all about one job or one task."""
    from hopq import targets
    from hopq.cli import reports, show

    is_job, client = targets.selector(target).is_job, connect()
    if as_json:
        show.as_json(client.job(target) if is_job else client.task(target))
        return
    job = client.job(target)
    one = not is_job or sum(job.counts.values()) == 1
    reports.details(job, client.task(target) if one else None, about_job=is_job)


@command("hopq why 12_7")
@id_argument
@json_option
def why(target: str, as_json: bool) -> None:
    """Say why a job or a task is not running, and what would help."""
    from hopq import targets
    from hopq.cli import reports

    is_job, client = targets.selector(target).is_job, connect()
    job = client.progress(target).job
    reports.why(job if is_job else client.task(target), job, as_json)


@command("hopq history 12_7\nhopq history n1")
@click.argument("subject", metavar="ID|NODE")
@json_option
def history(subject: str, as_json: bool) -> None:
    """List all that happened to a job, a task or a node."""
    from hopq.cli import reports, show

    events = connect().history(subject)
    if as_json:
        show.as_json(events)
    else:
        reports.event_table(events)


COMMANDS = [jobs, tasks, show_one, why, history]
