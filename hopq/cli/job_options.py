"""The options of `submit`, `run` and `update`. The client checks their values."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from hopq.cli.command import (
    complete_job,
    complete_node,
    complete_partition,
    complete_project,
    complete_reservation,
    pairs,
    together,
)


def amounts(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, int] | None:
    given = pairs(ctx, param, values) or {}
    try:
        return {name: int(amount) for name, amount in given.items()} or None
    except ValueError:
        raise click.BadParameter("write it as NAME=N, with a whole number") from None


def _after(flag: str, when: str) -> Callable[[Any], Any]:
    return click.option(flag, multiple=True, metavar="JOBS", shell_complete=complete_job, help=when)


step_options = together(
    click.option("--cpus", type=int, metavar="N", help="CPUs for each task."),
    click.option(
        "--pin/--no-pin", default=None, help="Keep each task on its own CPUs.  [default: yes]"
    ),
    click.option("--memory", metavar="SIZE", help="Memory for each task, such as 512M or 4G."),
    click.option("--gpus", type=int, metavar="N", help="GPUs for each task."),
    click.option(
        "--resource",
        multiple=True,
        callback=amounts,
        metavar="K=N",
        help="N of a counted resource for each task, such as a licence.",
    ),
    click.option(
        "--partition",
        metavar="NAME",
        shell_complete=complete_partition,
        help="Run in this partition, under its rules.",
    ),
    click.option(
        "--project", metavar="NAME", shell_complete=complete_project, help="Charge this project."
    ),
    click.option(
        "--reservation",
        metavar="NAME",
        shell_complete=complete_reservation,
        help="Run in this advance reservation.",
    ),
    click.option(
        "--preemptible/--no-preemptible",
        default=None,
        help="Use idle room, and be requeued when a task that is not preemptible needs it.",
    ),
    click.option("--priority", type=int, metavar="N", help="Higher goes first.  [default: 0]"),
    click.option("--time-limit", metavar="T", help="Stop a task after this long, such as 15m."),
    click.option(
        "--label",
        multiple=True,
        callback=pairs,
        metavar="K=V",
        help="Run only on nodes with this label.",
    ),
    click.option(
        "--on-node",
        multiple=True,
        metavar="NODES",
        shell_complete=complete_node,
        help="Run only on these nodes, such as n1,gpu[01-04].",
    ),
    click.option(
        "--not-on-node",
        multiple=True,
        metavar="NODES",
        shell_complete=complete_node,
        help="Never run on these nodes.",
    ),
    click.option("--cwd", metavar="DIR", help="Run in this folder instead of the current one."),
    click.option("--env", multiple=True, callback=pairs, metavar="K=V", help="Set a variable."),
    click.option(
        "--clean-env/--no-clean-env",
        default=None,
        help="Start from a login's environment on the node, instead of the current one.",
    ),
    click.option(
        "--scratch/--no-scratch",
        default=None,
        help="Give each task a private folder on its node, as HOPQ_SCRATCH and TMPDIR.",
    ),
    click.option(
        "--output",
        metavar="FILE",
        help="Write output to this file instead of the node's spool. "
        "Takes {job}, {task}, {index}, {attempt} and {node}.",
    ),
    click.option("--error", metavar="FILE", help="The same for stderr.  [default: as --output]"),
    click.option("--grace", metavar="T", help="The time between the stop signal and the kill."),
    click.option("--stop-signal", metavar="SIG", help="The stop signal.  [default: TERM]"),
    click.option(
        "--warn-signal",
        metavar="SIG@T",
        help="Send SIG this long before the time limit, or before a preemption.",
    ),
    click.option(
        "--warn-target",
        type=click.Choice(["all", "command"]),
        help="Send that signal to every process, or only to the command.  [default: all]",
    ),
    click.option(
        "--on-stop", metavar="CMD", help="A shell command to run first when a task is stopped."
    ),
    click.option("--on-stop-timeout", metavar="T", help="How long to wait for --on-stop."),
    click.option(
        "--no-rerun/--rerun",
        default=None,
        help="Start each task at most once, even if its node is lost.",
    ),
    click.option(
        "--on-isolation",
        type=click.Choice(["freeze", "continue"]),
        help="What tasks do on a node that is cut off.  [default: freeze]",
    ),
    click.option("--lost-after", metavar="T", help="How long to wait for a node that is down."),
    click.option("--retries", type=int, metavar="N", help="Run a failed task up to N more times."),
    click.option(
        "--retry-delay",
        metavar="T",
        help="The wait before the first retry, which then doubles.  [default: 1s]",
    ),
    click.option(
        "--max-failures", type=int, metavar="N", help="Stop the step when N tasks have failed."
    ),
    click.option(
        "--tolerate", metavar="N|N%", help="The step succeeds with up to this many failed tasks."
    ),
    click.option(
        "--critical/--no-critical",
        default=None,
        help="A failure beyond those tolerated stops the whole job.",
    ),
    click.option(
        "--straggler-limit",
        metavar="Nx",
        help="Stop a task that has run N times as long as its siblings did, such as 5x.",
    ),
    click.option(
        "--results/--no-results",
        default=None,
        help="Whether a task that waits for others gets HOPQ_RESULTS.  [default: yes]",
    ),
    click.option(
        "--detach-timeout",
        metavar="T",
        help="Cancel an interactive task that has had no client for this long.  [default: 1h]",
    ),
    click.option("--shell", is_flag=True, help="Run the command in the shell."),
)

job_options = together(
    click.option(
        "--file",
        metavar="JOB.toml",
        type=click.Path(readable=False),
        help="Take the job from this file; - is stdin. Other options win over the file's.",
    ),
    click.option("--name", help="The job's name.  [default: the program's]"),
    click.option(
        "--array",
        metavar="RANGE",
        help="A task for each index: 1-200, 0-99:3, 1,5,9-12; %8 runs 8 at a time.",
    ),
    click.option(
        "--each-line",
        metavar="FILE",
        type=click.Path(readable=False),
        help="A task for each line of this file, which it gets as HOPQ_ITEM; - is stdin.",
    ),
    click.option(
        "--stdin",
        "-i",
        is_flag=True,
        default=None,
        help="Give the task the stdin of `hopq run`, or of a later `hopq attach`.",
    ),
    click.option(
        "--pty",
        is_flag=True,
        default=None,
        help="Give the task a terminal, for `hopq run` or a later `hopq attach`.",
    ),
    step_options,
    _after("--after", "Start when these jobs have succeeded."),
    _after("--after-any", "Start when these jobs have ended, well or badly."),
    _after("--after-failure", "Start when these jobs have ended, if any of them failed."),
    _after(
        "--after-each", "Start each task when the task with its index in these jobs has finished."
    ),
    click.option(
        "--once",
        multiple=True,
        metavar="ID:WHAT",
        help="Start once ID, a task or a whole job, has started, ended, succeeded or failed.",
    ),
    click.option(
        "--node-setup",
        metavar="CMD",
        help="A shell command to run on each node before its first task.",
    ),
    click.option(
        "--node-cleanup",
        metavar="CMD",
        help="A shell command to run on each of its nodes at the end.",
    ),
    click.option(
        "--hook-timeout", metavar="T", help="The time limit of --node-setup and --node-cleanup."
    ),
    click.option(
        "--notify",
        multiple=True,
        metavar="WHEN",
        help="Have the site's notify command tell you of: start, end, fail, hold; or none.",
    ),
    click.option(
        "--propagate",
        multiple=True,
        callback=lambda _ctx, _param, values: values or None,  # an empty list would mean none
        metavar="LIMITS",
        help="Which of your soft limits (ulimit) the job gets, or all, or none.  "
        "[default: core,nofile,stack]",
    ),
    click.option("--hold", is_flag=True, default=None, help="Start nothing until `hopq release`."),
    click.option(
        "--begin",
        metavar="WHEN",
        help="Start nothing before then: 02:00, tomorrow, 2031-01-20T18:00, or 2h from now.",
    ),
    click.option("--key", help="Submitting again with the same key returns the same job."),
    click.option(
        "--annotation",
        multiple=True,
        callback=pairs,
        metavar="K=V",
        help="A note to keep with the job, which every user can read.",
    ),
    click.argument("words", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED),
)


def command_from(words: Sequence[str], shell: bool) -> str | list[str]:
    return " ".join(words) if shell else list(words)
