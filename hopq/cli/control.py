"""Commands that act on jobs and tasks: `cancel`, `finish`, `requeue`, `hold` and the rest.

Each calls the method of `Client` that has its name, and prints the outcomes, one for each id.
`check=False` makes the client return a refusal as an outcome instead of raising it.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from hopq.cli.command import (
    CAUSES,
    STATES,
    CommaSeparated,
    cause_option,
    command,
    complete_job,
    connect,
    json_option,
    name_option,
    node_option,
    pairs,
    state_option,
    timeout_option,
    together,
    user_option,
)
from hopq.cli.job_options import amounts, command_from, step_options
from hopq.errors import InvalidInput

if TYPE_CHECKING:
    from broker.protocol.views import Outcome
    from hopq.client.client import Client

Ids = Sequence[str]

_FILTERS = ("state", "node", "cause", "user", "name", "if_state")
# The options that decide which nodes suit a task.
_DECIDE_WHERE = (
    "cpus", "memory", "gpus", "resource", "partition", "reservation", "label", "on_node",
    "not_on_node",
)  # fmt: skip
_MOST_CHECKED = 20  # of an update's ids, because each check takes a request

_targets = together(
    click.argument("ids", metavar="[ID...]", nargs=-1, shell_complete=complete_job),
    click.option("--all", "mine", is_flag=True, help="All of your own jobs that have not ended."),
    state_option,
    node_option,
    cause_option,
    user_option,
    name_option,
    click.option(
        "--if-state",
        type=CommaSeparated(STATES),
        metavar="STATE",
        help="Leave alone a job, or a named task, that is no longer in one of these states.",
    ),
    json_option,
)
_message = click.option("-m", "--message", help="The reason, for `show` and `history` to print.")
_grace = click.option("--grace", metavar="T", help="The time between the stop signal and the kill.")
_wait = together(
    click.option("--wait", is_flag=True, help="Return only when the tasks have ended."),
    timeout_option,
)


@command('hopq cancel 12 13_[4-9] --message "wrong input"\nhopq cancel --name sweep --state queued')
@click.option(
    "-f", "--force", is_flag=True, help="Kill at once: no grace, on_stop or node_cleanup."
)
@click.option("--let-run", is_flag=True, help="Start nothing more, and let running tasks end.")
@together(_grace, _message, _wait, _targets)
def cancel(ids: Ids, as_json: bool, wait: bool, timeout: str | None, **options: Any) -> int:
    """Stop jobs or tasks, and every process of them.

    Each task gets its on_stop command, SIGTERM, a grace period, and then the kill. With ids,
    the filters select among their tasks. Without ids, the filters select whole jobs, except that
    --node and --cause select tasks.
    """
    client = connect()
    outcomes = client.cancel(*ids, check=False, **_expand_all(client, **options))
    status = _report(client, "cancel", "canceled", outcomes, as_json)
    if wait or timeout:
        _wait_for(client, outcomes, timeout)
    return status


@command("hopq finish 12_7")
@together(_grace, _message, _wait, _targets)
def finish(ids: Ids, as_json: bool, wait: bool, timeout: str | None, **options: Any) -> int:
    """Stop jobs or tasks, and count them as finished."""
    client = connect()
    outcomes = client.finish(*ids, check=False, **_expand_all(client, **options))
    status = _report(client, "finish", "finished", outcomes, as_json)
    if wait or timeout:
        _wait_for(client, outcomes, timeout)
    return status


@command(
    "hopq requeue 12 --except-cause canceled\nhopq requeue 12 --cause out_of_memory --memory 8G"
)
@click.option(
    "--except-cause",
    type=click.Choice(CAUSES),
    multiple=True,
    metavar="CAUSE",
    help="Leave out tasks that failed for this cause.",
)
@click.option("--hold", is_flag=True, help="Hold the tasks until `hopq release`.")
@click.option("--cpus", type=int, metavar="N", help="CPUs for each task, from now on.")
@click.option("--memory", metavar="SIZE", help="Memory for each task, from now on.")
@click.option("--gpus", type=int, metavar="N", help="GPUs for each task, from now on.")
@click.option(
    "--resource",
    multiple=True,
    callback=amounts,
    metavar="K=N",
    help="N of a counted resource for each task, from now on.",
)
@click.option("--time-limit", metavar="T", help="A new time limit for the requeued tasks.")
@together(_grace, _message, _targets)
def requeue(ids: Ids, as_json: bool, **options: Any) -> int:
    """Run jobs or tasks again.

    Running tasks are stopped and start again. Failed ones run again, and finished ones do not.
    A task that was canceled while it ran counts as failed; `--except-cause canceled` leaves it out.
    A task that was canceled before it started runs again only when it is named.

    New resources go to the steps that have a requeued task. The tasks of an array share all but
    their time limit, so those that are still waiting get the new resources too.
    """
    client = connect()
    outcomes = client.requeue(*ids, check=False, **_expand_all(client, **options))
    # No node may have as much as the tasks now ask for.
    asks_anew = any(options[name] for name in ("cpus", "memory", "gpus", "resource"))
    return _report(client, "requeue", "requeued", outcomes, as_json, say_state=asks_anew)


@command('hopq hold 12 --message "waiting for the new data"')
@click.option("--admin", is_flag=True, help="A hold that only an administrator can lift.")
@together(_message, _targets)
def hold(ids: Ids, as_json: bool, **options: Any) -> int:
    """Keep queued tasks from starting. Running ones go on."""
    client = connect()
    outcomes = client.hold(*ids, check=False, **_expand_all(client, **options))
    return _report(client, "hold", "held", outcomes, as_json)


@command("hopq release 12\nhopq release --cause launch_failed --node n1")
@together(_message, _targets)
def release(ids: Ids, as_json: bool, **options: Any) -> int:
    """Lift holds, and say what the tasks now wait for."""
    client = connect()
    outcomes = client.release(*ids, check=False, **_expand_all(client, **options))
    return _report(client, "release", "released", outcomes, as_json, say_state=True)


@command("hopq signal USR1 12_7")
@click.option(
    "-s", "--signal", "named", metavar="SIG", help="The signal, if it is not the first argument."
)
@_targets
def signal(named: str | None, ids: Ids, as_json: bool, **options: Any) -> int:
    """Send a signal to every process of running tasks."""
    ids = list(ids)
    if named is None:
        # Ids start with a digit, so any other word is the signal's name.
        named = next((word for word in ids if not word[:1].isdigit()), None)
        if named is None:
            raise InvalidInput(
                "name the signal, as in `hopq signal USR1 12`; give a number with -s"
            )
        ids.remove(named)
    client = connect()
    outcomes = client.signal(named, *ids, check=False, **_expand_all(client, **options))
    return _report(client, "signal", "signaled", outcomes, as_json)


@command(
    "hopq update 12_7 --time-limit 2h\nhopq update 12 --cwd /data --command './fixed.sh --fast'"
)
@step_options
@click.option(
    "--command", "line", metavar="CMD", help="A new command, split into words as a shell would."
)
@click.option(
    "--throttle", type=int, metavar="N", help="Run N of an array's tasks at a time; 0 is no limit."
)
@click.option("--begin", metavar="WHEN", help="Start nothing more before then; 0 is at once.")
@click.option("--rename", metavar="NAME", help="A new name for the job.")
@click.option(
    "--annotation",
    multiple=True,
    callback=pairs,
    metavar="K=V",
    help="Set one of the job's annotations; K= removes it.",
)
@_targets
def update(line: str | None, shell: bool, ids: Ids, as_json: bool, **options: Any) -> int:
    """Change a job's options, for future attempts.

    A new time limit reaches running tasks too, and may be given to single tasks of an array.
    An array's indices and a job's dependencies cannot be changed.
    """
    from hopq.specs.begin import note_for
    from hopq.terminal import printing

    new = line and command_from([line] if shell else _split(line), shell)
    client = connect()
    changes = _expand_all(client, **options)
    where: Any = {name: changes.pop(name) for name in _FILTERS}
    outcomes = client.update(*ids, command=new, where=where, check=False, **changes)
    if note := note_for(options["begin"]):
        printing.err(f"hopq: warning: {note}")
    status = _report(client, "update", "updated", outcomes, as_json)
    if any(options[name] not in (None, (), {}) for name in _DECIDE_WHERE):
        _warn_of_impossible(client, outcomes)
    return status


def _warn_of_impossible(client: "Client", outcomes: "Sequence[Outcome]") -> None:
    """Warns, as a submit would, of the changed jobs that can no longer start anywhere."""
    from broker.protocol.states import Reason
    from broker.protocol.text import printable
    from hopq.terminal import printing

    for each in [each for each in outcomes if each.changed][:_MOST_CHECKED]:
        job = client.progress(each.id).job
        if (why := job.waiting) and why.reason is Reason.IMPOSSIBLE:
            printing.err(printable(f"hopq: warning: job {job.id} will wait, because {why.detail}"))


def _split(line: str) -> list[str]:
    """Splits a command as a shell would. On Windows, backslashes stay as they are."""
    import shlex

    try:
        return shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise InvalidInput(f"--command: {error}") from None


def _expand_all(client: "Client", *, mine: bool, **options: Any) -> dict[str, Any]:
    """Returns the options for the client, in which --all is a filter on the caller's name."""
    if mine and not options["user"]:
        options["user"] = client.user
    return options


def _report(
    client: "Client",
    verb: str,
    past: str,
    outcomes: "Sequence[Outcome]",
    as_json: bool,
    *,
    say_state: bool = False,
) -> int:
    """Prints the outcomes, and returns the exit status: 1 if any id was refused.

    `say_state` adds what the tasks now wait for.
    """
    from broker.protocol.units import counted
    from hopq.terminal import describe, printing

    if as_json:
        printing.as_json(outcomes)
    if not outcomes:
        printing.err(f"hopq: nothing to {verb}")
    for each in outcomes:
        if each.error:
            printing.err(f"hopq: cannot {verb} {each.id}: {each.error}")
        elif not each.changed:
            # The scheduler's note is the rest of a sentence, such as "is not held".
            printing.err(f"hopq: {describe.subject(each.id)} {each.note}")
        elif not as_json:
            tasks = f" ({counted(each.tasks, 'task')})" if each.tasks > 1 else ""
            parts: list[str | None] = [
                f"{each.id} {'is stopping' if each.stopping else past}{tasks}"
            ]
            if say_state:
                now = client.progress(each.id)
                parts += [f"now {describe.counts(now.counts)}", describe.waiting(now.job.waiting)]
            printing.out("; ".join(filter(None, [*parts, each.note])))
    return int(any(each.error for each in outcomes))


def _wait_for(client: "Client", outcomes: "Sequence[Outcome]", timeout: str | None) -> None:
    from hopq.terminal import waiting

    waiting.wait_for(client, [each.id for each in outcomes if not each.error], timeout)


@command("hopq adopt $(cat /run/user/1000/licence.pid)")
@click.argument("pids", metavar="PID...", type=int, nargs=-1, required=True)
def adopt(pids: tuple[int, ...]) -> None:
    """Inside a task: count an outside process as the task's.

    The process and its children are stopped with the task. It must belong to the task's user.
    """
    from hopq.client import adoption

    for pid in pids:
        adoption.adopt(pid)
