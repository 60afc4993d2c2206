"""`scontrol create reservation` and `scontrol delete reservation`."""

import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from itertools import count
from typing import TypeVar

from broker.protocol.text import printable
from hopq.client.client import Client
from hopq.client.results import Reserved
from hopq.errors import Forbidden, InvalidInput, NotFound, Refused
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import partitions
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.mapping.refusals import DENIED, INVALID_PARTITION, in_slurms_words
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import hostlist, values
from hopq.slurm.notation.display import moment, user_named

T = TypeVar("T")

# An abbreviation means the first key that it fits.
KEYS = (
    "ReservationName", "StartTime", "EndTime", "Duration", "Nodes", "PartitionName", "Users",
    "Accounts", "Flags", "Comment",
)  # fmt: skip
# Every reservation here behaves as if it had the flags after the first.
_FLAGS = ("maintenance", "ignore_jobs", "spec_nodes", "all_nodes")
_UNLIMITED = 365 * 86_400  # Slurm, too, takes an unlimited duration to be a year
_OVERLAPS_NAMED = 10


def create(client: Client, site: SiteSettings, given: Mapping[str, str]) -> None:
    """Makes a reservation. `given` has a value for some of `KEYS`, lower-cased."""
    policy = Policy(client)
    now = datetime.fromtimestamp(client.now().timestamp())  # by the scheduler's clock
    begin, seconds = _period(given, now)
    users, accounts = _holders(given)
    projects = [policy.project_of(account) for account in accounts]
    name = given.get("reservationname") or _free_name(policy, [*projects, *users, "root"][0])
    try:
        made = client.add_reservation(
            name,
            nodes=_nodes(client, site, policy, given),
            begin=begin,
            duration=seconds,
            users=users,
            projects=projects,
            note=given.get("comment") or None,
        )
    except (InvalidInput, Refused) as error:
        why = f"{DENIED}: {error}" if isinstance(error, Forbidden) else in_slurms_words(str(error))
        raise _not_created(why) from None
    print(f"Reservation created: {printable(name)}", flush=True)
    _warn_of_overlaps(made)


def delete(client: Client, name: str) -> None:
    try:
        why = client.remove_reservation(name).error
    except NotFound as error:
        why = in_slurms_words(str(error))
    except Forbidden as error:
        why = f"{DENIED}: {error}"
    if why:
        raise SlurmError(f"delete_reservation {name}: {why}", bare=True)


def _period(given: Mapping[str, str], now: datetime) -> tuple[datetime, float]:
    """Returns the start, and the duration in seconds."""
    begin = _read(given, "StartTime", lambda text: values.moment(text, now))
    end = _read(given, "EndTime", lambda text: values.moment(text, now))
    minutes = _read(given, "Duration", values.minutes)
    if begin is None:
        raise _incomplete("A start time must be given")
    if end is not None and minutes is not None:
        raise _incomplete("EndTime and Duration exclude one another")
    if end is not None:
        seconds = end.timestamp() - begin.timestamp()
    elif minutes is not None:
        seconds = 60 * minutes or (0 if given["duration"][0].isdigit() else _UNLIMITED)
    else:
        raise _incomplete("An end time or duration must be given")
    if seconds <= 0:
        raise _incomplete("The end must come after the start")
    return begin, seconds


def _holders(given: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Returns the users and accounts that may use the nodes. A maintenance window has none.

    Slurm wants a user even for a maintenance window, so by custom that user is root.
    """
    users, accounts = (_read(given, key, _names) or [] for key in ("Users", "Accounts"))
    users = [user_named(word) for word in users]
    is_maintenance = "maintenance" in (_read(given, "Flags", _flags) or ())
    if is_maintenance and {*users, *accounts} <= {"root"}:
        return [], []
    if not (users or accounts):
        raise _incomplete("Either Users or Accounts, or Flags=maint, must be specified")
    if is_maintenance:
        _warn("nobody can use a maintenance window, so this is a reservation for those named")
    return users, accounts


def _nodes(
    client: Client, site: SiteSettings, policy: Policy, given: Mapping[str, str]
) -> list[str] | str:
    text, partition = given.get("nodes", ""), given.get("partitionname")
    if not (text or partition):
        raise _incomplete("Nodes or PartitionName must be given")
    names = [] if text.upper() == "ALL" else hostlist.expand(text)
    if not names and not partition:
        return "all"
    nodes = client.nodes()
    if partition:
        known = partitions.every(site, nodes, policy.partitions)
        if partition not in known:
            raise _not_created(f"{INVALID_PARTITION}: {quoted(partition)}")
        nodes = list(filter(known[partition].has, nodes))
    if unknown := set(names).difference(node.name for node in nodes):
        raise _not_created(f"Invalid node name specified: {quoted(min(unknown))}")
    if not nodes:
        raise _not_created("Requested node configuration is not available: there is no node")
    return names or [node.name for node in nodes]


def _free_name(policy: Policy, holder: str) -> str:
    taken = {each.name for each in policy.reservations}
    return next(name for number in count(1) if (name := f"{holder}_{number}") not in taken)


def _warn_of_overlaps(made: Reserved) -> None:
    for each in made.overlapping[:_OVERLAPS_NAMED]:
        until = f"may run until {moment(each.until)}" if each.until else "has no time limit"
        _warn(f"job {each.task} of {each.owner} on {each.node} {until}, and will not be stopped")
    if (more := made.overlapping_count - _OVERLAPS_NAMED) > 0:
        _warn(f"{more:,} more jobs may run into the reservation")


def _names(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if any(name.startswith("-") for name in names):
        raise ValueError("name those who may use it, and not those who may not")
    return names


def _flags(text: str) -> set[str]:
    found = set()
    for word in filter(None, text.lower().split(",")):
        if not (fitting := [flag for flag in _FLAGS if flag.startswith(word)]):
            raise ValueError(f"hopq has only {', '.join(_FLAGS).upper()}")
        found.add(fitting[0])
    return found


def _read(given: Mapping[str, str], key: str, form: Callable[[str], T]) -> T | None:
    text = given.get(key.lower())
    try:
        return None if text is None else form(text)
    except ValueError as error:
        raise _incomplete(f"Invalid {key} value {quoted(text or '')}: {error}") from None


def _warn(text: str) -> None:
    print(f"scontrol: warning: {printable(text)}", file=sys.stderr)


def _incomplete(why: str) -> SlurmError:
    return SlurmError(f"{why}.  No reservation created.")


def _not_created(why: str) -> SlurmError:
    return SlurmError(f"Error creating the reservation: {why}", bare=True)
