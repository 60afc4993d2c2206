"""Advance reservations as `sinfo -T` and `scontrol show reservation` print them."""

from collections.abc import Iterator, Sequence

from broker.protocol.policy import ReservationInfo
from broker.protocol.text import printable
from broker.protocol.views import NodeInfo
from hopq.slurm.listing import node_records
from hopq.slurm.listing.scontrol_show import Lines
from hopq.slurm.notation import hostlist
from hopq.slurm.notation.display import NULL, duration, moment

NONE = "No reservations in the system\n"


def table(
    reservations: Sequence[ReservationInfo], nodes: Sequence[NodeInfo], with_heading: bool
) -> Iterator[str]:
    """Yields the lines of `sinfo -T`."""
    rows = [
        (
            printable(each.name),
            _state(each),
            moment(each.begin),
            moment(each.end),
            _duration(each),
            hostlist.compress(_node_names(each, nodes)),
        )
        for each in reservations
    ]
    titles = ("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST")
    width = max(len(row[0]) for row in (titles, *rows))
    for name, state, start, end, span, names in [titles] * with_heading + rows:
        yield f"{name:{width}}  {state:>8}  {start:>19}  {end:>19}  {span:>11}  {names}\n"


def paragraph(each: ReservationInfo, nodes: Sequence[NodeInfo]) -> Lines:
    names = dict.fromkeys(_node_names(each, nodes))
    cpus = sum(node.cpus for node in nodes if node.name in names)
    flags = {"MAINT": each.maintenance, "SPEC_NODES": True, "ALL_NODES": each.nodes is None}
    return [
        {
            "ReservationName": each.name,
            "StartTime": moment(each.begin),
            "EndTime": moment(each.end),
            "Duration": _duration(each),
        },
        {
            "Nodes": hostlist.compress(names) or NULL,
            "NodeCnt": len(names),
            "CoreCnt": cpus,
            "Features": NULL,
            "PartitionName": NULL,
            "Flags": ",".join(flag for flag, is_set in flags.items() if is_set),
        },
        {"TRES": f"cpu={cpus}"},
        {
            "Users": ",".join(each.users) or NULL,
            "Groups": NULL,
            "Accounts": ",".join(each.projects) or NULL,
            "Licenses": NULL,
            "State": _state(each),
        },
        {"Comment": each.note},
    ]


def _node_names(each: ReservationInfo, nodes: Sequence[NodeInfo]) -> list[str]:
    names = [node.name for node in nodes] if each.nodes is None else each.nodes
    return sorted(names, key=node_records.name_sort_key)


def _state(each: ReservationInfo) -> str:
    return "ACTIVE" if each.active else "INACTIVE"


def _duration(each: ReservationInfo) -> str:
    return duration(round((each.end - each.begin).total_seconds()))
