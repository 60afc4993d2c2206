"""The commands that reach into a running task: `attach` and `exec`."""

import sys

import click

from hopq.cli.command import command, complete_job, connect


@command("hopq attach 12")
@click.argument("task", shell_complete=complete_job)
def attach(task: str) -> int:
    """Take up the terminal of a task, with its recent output, and exit with its status.

    The task must come from `hopq shell` or --pty. A client that is still attached is sent away.
    Typing Enter ~ . detaches again.
    """
    from hopq.terminal import sessions

    return sessions.take_up(connect(), task)


@command(
    "hopq exec 12_sim_57 -- tail -n 20 progress.log\n"
    "hopq exec 12_sim_57 --shell -- 'ps -o pid,stat,wchan,cmd $HOPQ_PIDS'\n"
    "hopq exec 12_sim_57 --pty -- bash",
    name="exec",
)
@click.argument("task", shell_complete=complete_job)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--shell", is_flag=True, help="Run the command in the node's shell.")
@click.option("--no-stdin", "-n", is_flag=True, help="Do not pass stdin to the command.")
@click.option("--pty", is_flag=True, help="Give the command a terminal.")
def exec_(task: str, words: tuple[str, ...], shell: bool, no_stdin: bool, pty: bool) -> int:
    """Run a command beside a running task, and exit with its status.

    The command runs on the task's node, with the task's user, folder and environment. HOPQ_PIDS
    lists the task's processes. The command ends with the task, or when `hopq exec` is interrupted.
    """
    from hopq.cli.job_options import command_from
    from hopq.client.exec_session import own_stdin
    from hopq.terminal import printing
    from hopq.terminal.process import interrupt_on_termination

    interrupt_on_termination("SIGQUIT")  # so that a raw terminal is restored
    if pty and no_stdin:
        raise click.UsageError("Give --pty or --no-stdin, but not both.")
    client, command_line = connect(), command_from(words, shell)
    if pty:
        result = client.exec(task, command_line, pty=True)
    else:
        stdin, out, err = b"" if no_stdin else own_stdin(), sys.stdout.buffer, sys.stderr.buffer
        result = client.exec(task, command_line, stdin=stdin, stdout=out, stderr=err)
    if result.error:
        printing.err(f"hopq: {'the command was killed: ' if result.signal else ''}{result.error}")
    status = 128 + result.signal if result.signal else result.exit_code or 0
    # A Windows exit code may not fit in this system's, and must not turn into 0.
    return status if sys.platform == "win32" or status < 256 else 1
