"""The commands of a shared cluster: `partitions`, `projects` and `reservation`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hopq.cli.command import (
    Group,
    command,
    complete_node,
    complete_partition,
    complete_project,
    complete_reservation,
    connect,
    json_option,
)
from hopq.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from broker.protocol.policy import PartitionInfo, ProjectInfo

_Named = TypeVar("_Named", "PartitionInfo", "ProjectInfo")
# The flags of the arguments of `Client.add_reservation` that have another name there.
_FLAGS = {"duration": "for", "users": "user", "projects": "project"}


@command("hopq partitions\nhopq partitions debug")
@click.argument("names", metavar="[NAME...]", nargs=-1, shell_complete=complete_partition)
@json_option
def partitions(names: tuple[str, ...], as_json: bool) -> None:
    """List the partitions, with their limits and their use now.

    Name some partitions to see all their nodes and users.
    """
    from hopq.terminal import policy_tables, printing

    found = _chosen(connect().partitions(), names, "partition")
    if as_json:
        printing.as_json(found)
    elif names:
        policy_tables.partition_details(found)
    else:
        policy_tables.partition_table(found)


@command("hopq projects\nhopq projects vision")
@click.argument("names", metavar="[NAME...]", nargs=-1, shell_complete=complete_project)
@json_option
def projects(names: tuple[str, ...], as_json: bool) -> None:
    """List the projects, with their limits, their budgets and their use now.

    A budget is for a calendar month, in UTC. Name some projects to see each member's usage.
    """
    from hopq.terminal import policy_tables, printing

    found = _chosen(connect().projects(), names, "project")
    if as_json:
        printing.as_json(found)
        return
    policy_tables.project_table(found)
    if names:
        policy_tables.member_table(found)


def _chosen(every: list[_Named], names: Sequence[str], noun: str) -> list[_Named]:
    """Returns those with these names, or all of them if no name is given. Raises NotFound."""
    by_name = {each.name: each for each in every}
    for name in names:
        if name not in by_name:
            raise NotFound(f"there is no {noun} {name}")
    return [by_name[name] for name in dict.fromkeys(names)] or every


@click.group(cls=Group, example="hopq reservation add upgrade --nodes all --begin 18:00 --for 2h")
def reservation() -> None:
    """Add, list or remove maintenance windows and other advance reservations."""


@reservation.command(
    "add",
    example="hopq reservation add upgrade --nodes all --begin 2031-01-20T08:00 --for 4h\n"
    "hopq reservation add course --nodes 'n[1-4]' --begin tomorrow --for 1d --project teaching",
)
@click.argument("name")
@click.option(
    "--nodes",
    required=True,
    multiple=True,
    metavar="NODES|all",
    shell_complete=complete_node,
    help="The nodes, such as n1,gpu[01-04]. `all` also covers those that join later.",
)
@click.option(
    "--begin",
    required=True,
    metavar="WHEN",
    help="When it begins: now, 02:00, tomorrow, 2031-01-20T18:00, or 2h from now.",
)
@click.option("--for", "duration", required=True, metavar="T", help="How long it lasts.")
@click.option("--user", "users", multiple=True, metavar="NAME", help="A user who may run in it.")
@click.option(
    "--project",
    "projects",
    multiple=True,
    metavar="NAME",
    shell_complete=complete_project,
    help="A project whose jobs may run in it.",
)
@click.option("--note", help="The reason, which every user can read.")
@json_option
def add_reservation(name: str, as_json: bool, **terms: Any) -> None:
    """Reserve nodes for some users and projects, or with neither for maintenance.

    Other tasks start on those nodes only if they will have ended by then. No running task is
    stopped, and those that may run into the reservation are listed. Jobs enter a reservation with
    --reservation NAME.
    """
    from hopq.specs.begin import note_for
    from hopq.terminal import policy_tables, printing

    try:
        made = connect().add_reservation(name, **terms)
    except InvalidInput as error:
        if error.option == "name":
            raise InvalidInput(f"NAME: {error.reason}") from None
        raise InvalidInput(error.reason, _FLAGS.get(error.option or "", error.option)) from None
    if note := note_for(terms["begin"], made.reservation.begin.timestamp()):
        printing.err(f"hopq: {note}")
    if as_json:
        import json

        fields = made.model_dump(mode="json")
        print(json.dumps(fields.pop("reservation") | fields, indent=2))
    else:
        policy_tables.new_reservation(made)


@reservation.command("list", example="hopq reservation list")
@json_option
def list_reservations(as_json: bool) -> None:
    """List the reservations that have not ended, the earliest first."""
    from hopq.terminal import policy_tables, printing

    found = connect().reservations()
    if as_json:
        printing.as_json(found)
    else:
        policy_tables.reservation_table(found)


@reservation.command("remove", example="hopq reservation remove upgrade")
@click.argument("name", shell_complete=complete_reservation)
@json_option
def remove_reservation(name: str, as_json: bool) -> None:
    """Remove a reservation. The tasks that are running in it go on."""
    from hopq.terminal import printing

    try:
        outcome = connect().remove_reservation(name)
    except InvalidInput as error:
        raise InvalidInput(f"NAME: {error.reason}") from None
    if as_json:
        printing.as_json(outcome)
        return
    printing.out(f"reservation {outcome.id} removed")
    if outcome.note:
        printing.err(f"hopq: {outcome.note}")
