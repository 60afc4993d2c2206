"""The options of `submit`, `run` and `update`. The client checks their values."""

from collections.abc import Sequence

import click

from hopq.cli.command import complete_node, pairs, together

step_options = together(
    click.option("--cpus", type=int, metavar="N", help="CPUs for each task."),
    click.option("--memory", metavar="SIZE", help="Memory for each task, such as 512M or 4G."),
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
        help="Run only on these nodes.",
    ),
    click.option(
        "--not-on-node",
        multiple=True,
        metavar="NODES",
        shell_complete=complete_node,
        help="Never run on these nodes.",
    ),
    click.option("--cwd", metavar="DIR", help="Run in this folder, and not the current one."),
    click.option("--env", multiple=True, callback=pairs, metavar="K=V", help="Set a variable."),
    click.option(
        "--output",
        metavar="FILE",
        help="Write output there, and not to the spool. "
        "Takes {job}, {task}, {index}, {attempt} and {node}.",
    ),
    click.option("--error", metavar="FILE", help="The same for stderr.  [default: as --output]"),
    click.option("--grace", metavar="T", help="The time between the stop signal and the kill."),
    click.option("--stop-signal", metavar="SIG", help="The stop signal.  [default: TERM]"),
    click.option(
        "--warn-signal", metavar="SIG@T", help="Send SIG this long before the time limit."
    ),
    click.option(
        "--on-stop", metavar="CMD", help="A shell command to run first when a task is stopped."
    ),
    click.option("--on-stop-timeout", metavar="T", help="How long that command is waited for."),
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
    click.option("--shell", is_flag=True, help="Run the command in the shell."),
)

job_options = together(
    click.option("--name", help="The job's name.  [default: the program's]"),
    click.option(
        "--array",
        metavar="RANGE",
        help="A task for each index: 1-200, 0-99:3, 1,5,9-12; %8 runs 8 at a time.",
    ),
    step_options,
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
    click.option("--hook-timeout", metavar="T", help="The time limit of those two commands."),
    click.option("--hold", is_flag=True, default=None, help="Start nothing until `hopq release`."),
    click.option("--key", help="Submitting again with the same key returns the same job."),
    click.argument(
        "words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED
    ),
)


def command_from(words: Sequence[str], shell: bool) -> str | list[str]:
    return " ".join(words) if shell else list(words)
