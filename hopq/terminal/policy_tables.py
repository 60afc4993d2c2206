"""What `hopq partitions`, `hopq projects` and `hopq reservation` print.

A limit is shown under its key in the settings, which is also how `hopq why` and refusals name it.
"""

from collections.abc import Callable, Iterator, Sequence

from broker.protocol.policy import Limits, PartitionInfo, ProjectInfo, ReservationInfo
from broker.protocol.units import counted, format_duration, format_size
from hopq.client.results import Reserved
from hopq.terminal import describe, node_ranges, printing

_WIDEST_LIST = 50  # characters, in a table
_OVERLAPS_SHOWN = 50


def partition_table(partitions: Sequence[PartitionInfo]) -> None:
    gpus = any(each.gpus_offered or each.gpus for each in partitions)
    rows = (
        (
            each.name + " (default)" * each.default,
            f"{len(each.nodes):,}",
            _out_of(each.cpus, each.cpus_offered),
            *[_out_of(each.gpus, each.gpus_offered)] * gpus,
            f"{each.tasks:,}",
            f"{each.waiting:,}",
            describe.shortened(_open_to(each), _WIDEST_LIST),
            " ".join(_rules(each)) or None,
        )
        for each in partitions
    )
    columns = ["NAME", "NODES", "CPUS", *["GPUS"] * gpus, "RUNNING", "WAITING", "OPEN TO", "RULES"]
    printing.table(columns, rows, "the settings declare no partition, so any job may use any node")


def partition_details(partitions: Sequence[PartitionInfo]) -> None:
    for each in partitions:
        if each is not partitions[0]:
            printing.out("")
        printing.fields(
            [
                ("name", each.name),
                ("default", "yes" if each.default else None),
                ("nodes", node_ranges.compress(each.nodes) or "none"),
                ("labels", describe.pairs(each.labels)),
                ("cpus", f"{each.cpus:,} of {each.cpus_offered:,} in use"),
                ("gpus", f"{each.gpus} of {each.gpus_offered} in use" * bool(each.gpus_offered)),
                ("memory", f"{format_size(each.memory)} in use" if each.memory else None),
                ("tasks", f"{each.tasks:,} running, {each.waiting:,} waiting"),
                ("open to", _open_to(each)),
                ("rules", list(_rules(each))),
            ]
        )


def _open_to(partition: PartitionInfo) -> str:
    if partition.users is None and partition.projects is None:
        return "everyone"
    return _users_and_projects(partition.users or (), partition.projects or ()) or "nobody"


def _users_and_projects(users: Sequence[str], projects: Sequence[str]) -> str:
    return ", ".join([*users, *(f"project {name}" for name in projects)])


def _rules(partition: PartitionInfo) -> Iterator[str]:
    if partition.preemptible:
        yield "preemptible"
    for name in ("default_time", "max_time"):
        if seconds := getattr(partition, name):
            yield f"{name}={format_duration(seconds)}"
    for name in ("max_nodes", "max_priority"):
        if (number := getattr(partition, name)) is not None:
            yield f"{name}={number}"
    yield from _limits("per_user", partition.per_user)
    yield from _limits("total", partition.total)


def _limits(table: str, limits: Limits) -> Iterator[str]:
    for name, most in limits:
        if most is not None:
            yield f"{table}.{name}={format_size(most) if name == 'max_memory' else most}"


def project_table(projects: Sequence[ProjectInfo]) -> None:
    """Prints each amount beside its limit. GPUs and memory get columns only if they matter."""
    gpus = any(
        each.gpus or each.gpu_hours_used or (each.max_gpus, each.gpu_hours) != (None, None)
        for each in projects
    )
    memory = any(each.memory or each.max_memory is not None for each in projects)
    rows = (
        (
            each.name,
            f"{each.weight:g}",
            _out_of(each.tasks, each.max_tasks),
            f"{each.waiting:,}",
            _out_of(each.cpus, each.max_cpus),
            *[_out_of(each.gpus, each.max_gpus)] * gpus,
            *[_out_of(each.memory, each.max_memory, format_size)] * memory,
            _budget(each.cpu_hours_used, each.cpu_hours),
            *[_budget(each.gpu_hours_used, each.gpu_hours)] * gpus,
            describe.shortened(_members(each), _WIDEST_LIST),
        )
        for each in projects
    )
    held = ["RUNNING", "WAITING", "CPUS", *["GPUS"] * gpus, *["MEMORY"] * memory]
    columns = ["NAME", "WEIGHT", *held, "CPU HOURS", *["GPU HOURS"] * gpus, "MEMBERS"]
    printing.table(columns, rows, "the settings declare no project, so a job may name any")


def member_table(projects: Sequence[ProjectInfo]) -> None:
    """Prints the members of each project, in the order in which fair share serves them."""
    rows = [
        (project.name, each.user, f"{each.weight:g}", format_duration(each.usage))
        for project in projects
        for each in sorted(project.members, key=lambda each: each.usage / each.weight)
    ]
    if rows:
        printing.out("")
        printing.table(["PROJECT", "USER", "WEIGHT", "USAGE"], rows, "")


def _members(project: ProjectInfo) -> str:
    return "everyone" if project.users is None else ", ".join(project.users) or "nobody"


def _out_of(used: int, most: int | None, write: Callable[[int], str] = "{:,}".format) -> str:
    return write(used) if most is None else f"{write(used)}/{write(most)}"


def _budget(used: float, budget: float | None) -> str:
    if budget is None:
        return _hours(used)
    return f"{_hours(used)}/{_hours(budget)}" + " (spent)" * (used >= budget)


def _hours(hours: float) -> str:
    """Writes three significant digits or more, but none beyond a ten-thousandth."""
    return f"{hours:,.0f}" if hours >= 100 else f"{round(hours, 4):.3g}"


def reservation_table(reservations: Sequence[ReservationInfo]) -> None:
    rows = (
        (
            each.name,
            "active" if each.active else "coming",
            each.begin,
            each.end,
            "all" if each.nodes is None else node_ranges.compress(each.nodes),
            _purpose(each),
            each.by,
            each.note or "",
        )
        for each in reservations
    )
    columns = ["NAME", "STATE", "BEGIN", "END", "NODES", "FOR", "BY", "NOTE"]
    printing.table(columns, rows, "no reservations")


def new_reservation(made: Reserved) -> None:
    """Prints a reservation that has just been made, and the tasks that may run into it."""
    new, shown = made.reservation, made.overlapping[:_OVERLAPS_SHOWN]
    nodes = "all nodes" if new.nodes is None else node_ranges.compress(new.nodes)
    period = f"from {describe.moment(new.begin)} until {describe.moment(new.end)}"
    printing.out(f"reservation {new.name} keeps {nodes} for {_purpose(new)}, {period}")
    if not shown:
        return
    printing.out(f"{counted(made.overlapping_count, 'task')} may run into it; none is stopped:")
    rows = ((each.task, each.owner, each.node, each.until or "no time limit") for each in shown)
    printing.table(["ID", "OWNER", "NODE", "UNTIL"], rows, "")
    if left_out := made.overlapping_count - len(shown):
        more = counted(left_out, "more task")
        printing.err(f"hopq: {more}; `hopq node show NODE` lists all the tasks on a node")


def _purpose(reservation: ReservationInfo) -> str:
    return _users_and_projects(reservation.users, reservation.projects) or "maintenance"
