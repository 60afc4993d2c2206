"""`nodes`, and the `node` commands of an administrator."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hopq.cli.accounts import accounts, issue_options, report_issued
from hopq.cli.command import (
    CommaSeparated,
    Group,
    command,
    connect,
    json_option,
    pairs,
    timeout_option,
    together,
)
from hopq.cli.node_lists import Nodes, nodes_argument
from hopq.errors import InvalidInput, Refused, WaitTimeout

if TYPE_CHECKING:
    from broker.protocol.views import NodeInfo, Outcome
    from hopq.client.client import Client

_RECENT_EVENTS = 10

_nodes = together(nodes_argument(), json_option)
_moving = together(
    click.option("--requeue", is_flag=True, help="Stop running tasks, and run them elsewhere."),
    click.option("--wait", is_flag=True, help="Wait until the nodes are empty, or have rebooted."),
    timeout_option,
)


@command("hopq nodes --state down,drained\nhopq nodes 'n[1-8]' --label rack=a")
@nodes_argument(required=False)
@click.option(
    "--state",
    type=CommaSeparated(["up", "suspect", "down", "drained"]),
    help="Only those in these states.",
)
@click.option(
    "--label", multiple=True, callback=pairs, metavar="K=V", help="Only those with this label."
)
@json_option
def nodes(
    chosen: Nodes, state: list[str] | None, label: dict[str, str] | None, as_json: bool
) -> None:
    """List the nodes."""
    from hopq.terminal import printing, tables

    names = set(chosen.names)
    found = [
        each
        for each in connect().nodes()
        if (not names or each.name in names)
        and (not state or each.state in state or (each.drained and "drained" in state))
        and (label or {}).items() <= each.labels.items()
    ]
    if as_json:
        printing.as_json(found)
    else:
        tables.node_table(found)


@click.group(cls=Group, example="hopq node drain n1 'gpu[01-04]' --note \"replace the disks\"")
def node() -> None:
    """Add, drain, resume, reboot, remove or show nodes.

    Each command takes names, lists and ranges: n1 n2, n1,n2 or 'n[01-08,12]'.
    """


@node.command(example="hopq node add n3 --out n3.toml\nhopq node add 'n[4-9]' --out '{node}.toml'")
@together(nodes_argument(), issue_options)
def add(chosen: Nodes, out: Path, as_json: bool, **options: Any) -> int:
    """Make each node's account, and write its credentials file.

    In --out, {node} stands for the node's name.
    """
    from hopq.terminal import printing

    if len(chosen.names) > 1 and "{node}" not in str(out):
        raise InvalidInput("each node needs its own file; put {node} in the name", "out")
    book, issued, status = accounts(), [], 0
    for name in chosen.names:
        try:
            issued.append(book.add_node(name, Path(str(out).replace("{node}", name)), **options))
        except Refused as error:
            if not chosen.goes_on_after(error):
                raise
            printing.err(f"hopq: cannot add {name}: {error}")
            status = 1
        else:
            if not (as_json and chosen.is_list):
                report_issued(issued[-1], "give it to `hopq worker --credentials`", as_json)
    if as_json and chosen.is_list:
        printing.as_json(issued)
    return status


@node.command(example="hopq node drain 'n[1-4]' --note \"replace the disks\" --requeue --wait")
@click.option(
    "--note", required=True, help="The reason. It is recorded with your name and the time."
)
@together(_moving, _nodes)
def drain(
    chosen: Nodes, note: str, requeue: bool, wait: bool, timeout: str | None, as_json: bool
) -> int:
    """Give nodes no new work, until they are resumed."""
    client = connect()
    outcomes = _close(chosen, lambda name, move: client.drain(name, note, requeue=move), requeue)
    status = _report(chosen, outcomes, "drain", "drained", as_json)
    if wait or timeout:
        _wait_for(client, outcomes, timeout)
    return status


@node.command(example="hopq node resume n1 n2")
@_nodes
def resume(chosen: Nodes, as_json: bool) -> int:
    """Let drained nodes take work again."""
    return _report(chosen, chosen.each(connect().resume), "resume", "resumed", as_json)


@node.command(example="hopq node reboot n1 --wait")
@click.option("--note", help="The reason.")
@together(_moving, _nodes)
def reboot(
    chosen: Nodes, note: str | None, requeue: bool, wait: bool, timeout: str | None, as_json: bool
) -> int:
    """Drain nodes, reboot each when it is empty, and resume it once it is healthy.

    A node is rebooted by the `reboot` command in the settings.
    """
    client = connect()
    outcomes = _close(
        chosen, lambda name, move: client.reboot(name, note=note, requeue=move), requeue
    )
    status = _report(chosen, outcomes, "reboot", "will reboot when it is empty", as_json)
    after = _wait_for(client, outcomes, timeout) if wait or timeout else []
    if stuck := [f"{each.name} stays drained: {each.note}" for each in after if each.drained]:
        raise Refused("\n".join(stuck))
    return status


@node.command(example="hopq node remove n1")
@_nodes
def remove(chosen: Nodes, as_json: bool) -> int:
    """Take nodes out of the cluster.

    A node's worker kills its tasks and exits, and the tasks run again elsewhere. An account from
    `node add` is revoked. Without such an account, a new worker can join under the same name.
    """
    from hopq.terminal import printing

    outcomes = chosen.each(accounts().remove_node)
    status = _report(chosen, outcomes, "remove", "removed", as_json)
    for note in dict.fromkeys(each.note for each in outcomes if each.changed and each.note):
        printing.err(f"hopq: {note}")
    return status


@node.command("show", example="hopq node show n1")
@_nodes
def show_node(chosen: Nodes, as_json: bool) -> int:
    """Show nodes, each with its tasks and its recent history."""
    from hopq.terminal import printing, tables

    client, shown, status = connect(), list[dict[str, Any]](), 0
    for name in chosen.names:
        try:
            info, tasks = client.node(name), client.node_tasks(name)
        except Refused as error:
            if not chosen.goes_on_after(error):
                raise
            printing.err(f"hopq: {error}")
            status = 1
            continue
        events = list(client.history(name, last=_RECENT_EVENTS))
        if not as_json:
            if shown:
                printing.out("")
            tables.node_details(info)
            if tasks:
                printing.out("")
                tables.task_table(tasks, "", partial(client.top, node=name))
            printing.out("")
            tables.event_table(events)
        more = {
            "tasks": [task.model_dump(mode="json") for task in tasks],
            "history": [event.model_dump(mode="json") for event in events],
        }
        shown.append(info.model_dump(mode="json") | more)
    if as_json:
        print(json.dumps(shown if chosen.is_list else shown[0], indent=2))
    return status


def _close(
    chosen: Nodes, close: "Callable[[str, bool], Outcome]", requeue: bool
) -> "list[Outcome]":
    """Closes the nodes to new work. `close` takes a name, and whether to requeue the node's tasks.

    All are closed before any task is requeued, or a task could move to the next node in the list.
    """
    if not (requeue and len(chosen.names) > 1):
        return chosen.each(lambda name: close(name, requeue))
    first = {each.id: each for each in chosen.each(lambda name: close(name, False))}

    def empty(name: str) -> "Outcome":
        is_done = first[name].error or (first[name].changed and not first[name].tasks)
        return first[name] if is_done else close(name, True)

    return chosen.each(empty)


def _wait_for(client: "Client", outcomes: "list[Outcome]", timeout: str | None) -> "list[NodeInfo]":
    """Waits for each node that was not refused. The timeout is for all of them together."""
    from hopq.client.timeouts import deadline_after

    deadline, found = deadline_after(timeout), []
    for name in (each.id for each in outcomes if not each.error):
        left = max(deadline - time.monotonic(), 0) if timeout else None
        try:
            found.append(client.wait_for_node(name, timeout=left))
        except WaitTimeout:
            raise WaitTimeout(f"{name} is not ready after {timeout}") from None
    return found


def _report(chosen: Nodes, outcomes: "list[Outcome]", verb: str, past: str, as_json: bool) -> int:
    """Prints the outcomes, and returns the exit status: 1 if any node was refused."""
    from broker.protocol.units import counted
    from hopq.terminal import printing

    if as_json:
        printing.as_json(outcomes if chosen.is_list else outcomes[0])
    for each in outcomes:
        if each.error:
            printing.err(f"hopq: cannot {verb} {each.id}: {each.error}")
        elif each.changed and not as_json:
            tasks = f"; {counted(each.tasks, 'task')} on it" if each.tasks else ""
            printing.out(f"{each.id} {past}{tasks}")
        elif not as_json:
            printing.err(f"hopq: node {each.id} {each.note}")
    return int(any(each.error for each in outcomes))
