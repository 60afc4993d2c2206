"""`hopq top`: the running tasks, with their present use."""

import sys
from typing import Any

import click

from hopq.cli.command import command, complete_job, connect, json_option, node_option, user_option

_ORDERS = ("cpu", "memory", "idle", "time", "id", "user", "node")


@command("hopq top\nhopq top 12 --sort memory\nhopq top --user alice --once")
@click.argument("ids", metavar="[ID]...", nargs=-1, shell_complete=complete_job)
@user_option
@node_option
@click.option(
    "--sort",
    "order",
    type=click.Choice(_ORDERS),
    default="cpu",
    metavar="KEY",
    help=f"Sort by one of {', '.join(_ORDERS)}. idle puts first the tasks that leave the most of "
    "their CPUs unused.  [default: cpu]",
)
@click.option("--once", is_flag=True, help="Print every task once, also on a terminal.")
@json_option
def top(ids: tuple[str, ...], order: str, once: bool, as_json: bool, **filters: Any) -> None:
    """List running tasks, with what they use against what they asked for.

    On a terminal the list is refreshed until you press Ctrl-C.
    """
    from hopq.terminal import printing, top

    client = connect()

    def fetch() -> top.Tasks:
        return top.in_order(client.top(*ids, **filters), order)

    if as_json:
        printing.as_json(fetch())
    elif once or not top.can_redraw(sys.stdout):
        top.print_once(fetch())
    else:
        top.keep_refreshing(fetch)
