"""`forward`, which makes a local port lead to a port on a task's node."""

import re

import click

from hopq.cli.command import command, complete_job, connect
from hopq.errors import InvalidInput


@command("hopq forward 12 8888\nhopq forward 12_sim_57 16006:6006")
@click.argument("task", shell_complete=complete_job)
@click.argument("ports", metavar="[LOCAL:]PORT")
def forward(task: str, ports: str) -> None:
    """Make a port on this machine lead to a port on a task's node.

    Connections to LOCAL on this machine's loopback reach PORT on the node's loopback. LOCAL is PORT
    by default, and 0 picks a free port. The command waits until the task runs, prints the local
    address, and ends with the task or on Ctrl-C.
    """
    from hopq.terminal import printing
    from hopq.terminal.process import interrupt_on_termination

    local, remote = _parse(ports)
    interrupt_on_termination()
    with connect().forward(
        task, remote, local_port=local, on_note=lambda note: printing.err(f"hopq: {note}")
    ) as port:
        printing.err(f"hopq: forwarding to port {remote} on {port.task.node}; Ctrl-C ends this")
        click.echo(f"127.0.0.1:{port.port}")
        port.wait()
        printing.err(f"hopq: {port.task.id} has ended")


def _parse(ports: str) -> tuple[int, int]:
    """Returns the local port and the node's port."""
    if found := re.fullmatch("(?:([0-9]{1,5}):)?([0-9]{1,5})", ports):
        local, remote = int(found[1] or found[2]), int(found[2])
        if local < 2**16 and 0 < remote < 2**16:
            return local, remote
    raise InvalidInput(
        f"{ports[:60]!r} is not PORT or LOCAL:PORT; a port is a number from 1 to 65535"
    )
