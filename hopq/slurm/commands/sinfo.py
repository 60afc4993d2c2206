"""sinfo: lists partitions and nodes, with similar nodes on one line."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from broker.protocol.policy import PartitionInfo
from broker.protocol.states import NodeState
from broker.protocol.views import NodeInfo
from hopq.client.client import Client
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing import node_records as nodes
from hopq.slurm.listing import reservations
from hopq.slurm.listing.columns import Column, FormatFields, OutputField, heading, line
from hopq.slurm.mapping import partitions, site
from hopq.slurm.mapping.partitions import Partition
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.notation import hostlist
from hopq.slurm.notation.display import NULL, moment, short_duration, unix_ids
from hopq.slurm.options.arguments import Arguments, CommandSyntax

SYNTAX = CommandSyntax(
    "sinfo [OPTIONS]",
    """clusters,cluster,M= dead,d exact,e format,o= Format,O= list-reasons,R long,l Node,N
    nodes,n= noheader,h partition,p= reservation,T responding,r sort,S= states,state,t=
    summarize,s""",
    ignored="all,a federation future,F hide local noconvert",
    refused={
        "iterate,i=": "use watch",
        "json?": "use `hopq nodes --json`",
        "yaml?": "use `hopq nodes --json`",
    },
    variables={
        "SLURM_CLUSTERS": "clusters",
        "SINFO_FORMAT": "default",
        "SINFO_PARTITION": "partition",
        "SINFO_SORT": "sort",
    },
)

# The default formats, by the options that select them. {P} and {N} become the widths of the longest
# partition name and node name.
_LAYOUTS = {
    ("list-reasons", "long"): "%20E %12U %19H %6t %N",
    ("list-reasons",): "%20E %9u %19H %N",
    ("summarize",): "%{P}P %.5a %.10l %.16F %N",
    ("Node", "long"): "%{N}N %.6D %.{P}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("Node",): "%{N}N %.6D %.{P}P %6t",
    ("long",): "%{P}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    (): "%{P}P %.5a %.10l %.6D %.6t %N",
}
_NO_SUCH_STATES = """unknown future perfctrs cloud completing comp powering_down
    powered_down power_down powering_up fail planned"""


class NodeGroup(NamedTuple):
    """The nodes that share one line of the listing."""

    partition: Partition
    nodes: list[NodeInfo]
    cluster: str


# Partitions that differ in one of these get lines of their own.
_OF_PARTITIONS: set[OutputField[NodeGroup]] = set()
# Nodes that differ in one of these get lines of their own.
_OF_NODES: set[OutputField[NodeGroup]] = set()
_RANGED: set[OutputField[NodeGroup]] = set()  # the same with --exact; otherwise shown as `4+`


def _of_partition(title: str, read: Callable[[Partition], object]) -> OutputField[NodeGroup]:
    _OF_PARTITIONS.add(field := OutputField[NodeGroup](title, lambda each: read(each.partition)))
    return field


def _time(
    title: str, read: Callable[[Partition], float | None], none: str
) -> OutputField[NodeGroup]:
    field = OutputField[NodeGroup](
        title,
        lambda each: short_duration(seconds) if (seconds := read(each.partition)) else none,
        sort_key=lambda each: read(each.partition) or math.inf,
        is_whole=True,
    )
    _OF_PARTITIONS.add(field)
    return field


def _of_node(title: str, read: Callable[[NodeInfo], object]) -> OutputField[NodeGroup]:
    field = OutputField[NodeGroup](
        title, lambda each: str(read(each.nodes[0])) if each.nodes else "n/a"
    )
    _OF_NODES.add(field)
    return field


def _ranged(
    title: str, read: Callable[[NodeInfo], int], suffix: str = ""
) -> OutputField[NodeGroup]:
    def least(each: NodeGroup) -> int:
        return min(map(read, each.nodes), default=0)

    def text(each: NodeGroup) -> str:
        return f"{least(each)}{'+' * (len(set(map(read, each.nodes))) > 1)}{suffix}"

    _RANGED.add(field := OutputField(title, text, sort_key=least))
    return field


def _always(title: str, text: object) -> OutputField[NodeGroup]:
    return OutputField(title, lambda _: text)


def _node_counts(each: NodeGroup) -> list[int]:
    busy = sum(nodes.use(node) in ("mixed", "allocated") for node in each.nodes)
    idle = sum(nodes.use(node) == "idle" and nodes.is_usable(node) for node in each.nodes)
    return [busy, idle, len(each.nodes) - busy - idle, len(each.nodes)]


def _cpu_counts(each: NodeGroup) -> list[int]:
    busy, total = (sum(getattr(n, key) for n in each.nodes) for key in ("cpus_allocated", "cpus"))
    idle = sum(node.cpus - node.cpus_allocated for node in each.nodes if nodes.is_usable(node))
    return [busy, idle, total - busy - idle, total]


def _slashed(counts: Sequence[int]) -> str:
    return "/".join(map(str, counts))


def _drainer(node: NodeInfo) -> str:
    return f"{node.drained_by}({unix_ids(node.drained_by).uid})" if node.drained_by else "Unknown"


def _names_sort_key(each: NodeGroup) -> list[tuple[str, int, str]]:
    return [nodes.name_sort_key(node.name) for node in each.nodes]


_TABLE: dict[str, OutputField[NodeGroup]] = {
    "%a available": _always("AVAIL", "up"),
    "%b features_act": _of_node("ACTIVE_FEATURES", nodes.features),
    "%c cpus": _ranged("CPUS", lambda node: node.cpus),
    "%d disk": _always("TMP_DISK", 0),
    "%e freemem": _ranged("FREE_MEM", lambda n: nodes.mebibytes(n.memory - n.memory_allocated)),
    "%f features": _of_node("AVAIL_FEATURES", nodes.features),
    "%g groups": _always("GROUPS", "all"),
    "%h oversubscribe": _always("OVERSUBSCRIBE", "NO"),
    "%l time": _time("TIMELIMIT", lambda each: each.max_time, "infinite"),
    "%m memory": _ranged("MEMORY", lambda node: nodes.mebibytes(node.memory)),
    "%n nodehost": _of_node("HOSTNAMES", lambda node: node.name),
    "%o nodeaddr": _of_node("NODE_ADDR", lambda node: node.name),
    "%p prioritytier": _always("PRIO_TIER", 1),
    "%r root": _always("ROOT", "no"),
    "%s size": _always("JOB_SIZE", 1),
    "%t statecompact": _of_node("STATE", lambda n: nodes.STATES[nodes.state(n)] + nodes.mark(n)),
    "%u user": _of_node("USER", lambda node: node.drained_by or "Unknown"),
    "%v version": _of_node("VERSION", lambda node: node.release or NULL),
    "%w weight": _always("WEIGHT", 1),
    "%z socketcorethread": _ranged("S:C:T", lambda node: node.cpus, ":1:1"),
    "%A nodeai": OutputField("NODES(A/I)", lambda each: _slashed(_node_counts(each)[:2])),
    "%B maxcpuspernode": _always("MAX_CPUS_PER_NODE", "UNLIMITED"),
    "%C cpusstate": OutputField("CPUS(A/I/O/T)", lambda each: _slashed(_cpu_counts(each))),
    "%D nodes": OutputField("NODES", lambda each: len(each.nodes)),
    "%E reason": _of_node("REASON", lambda node: nodes.reason(node) or "none"),
    "%F nodeaiot": OutputField("NODES(A/I/O/T)", lambda each: _slashed(_node_counts(each))),
    "%G gres": _of_node("GRES", nodes.gres),
    "%H timestamp": _of_node("TIMESTAMP", lambda node: moment(node.drained_at)),
    "%I priorityjobfactor": _always("PRIO_JOB_FACTOR", 1),
    "%L defaulttime": _time("DEFAULTTIME", lambda each: each.default_time, "n/a"),
    "%M preemptmode": _of_partition("PREEMPT_MODE", lambda each: each.preempt_mode),
    "%N nodelist": OutputField(
        "NODELIST",
        lambda each: hostlist.compress(n.name for n in each.nodes),
        sort_key=_names_sort_key,
    ),
    "%O cpusload": _always("CPU_LOAD", "N/A"),
    "%P partition": _of_partition("PARTITION", lambda each: each.name + "*" * each.is_default),
    "%R partitionname": _of_partition("PARTITION", lambda each: each.name),
    "%S allocnodes": _always("ALLOCNODES", "all"),
    "%T statelong": _of_node("STATE", lambda node: nodes.state(node) + nodes.mark(node)),
    "%U userlong": _of_node("USER", _drainer),
    "%V cluster": OutputField("CLUSTER", lambda each: each.cluster),
    "%X sockets": _ranged("SOCKETS", lambda node: node.cpus),
    "%Y cores": _always("CORES", 1),
    "%Z threads": _always("THREADS", 1),
    "allocmem": _of_node("ALLOCMEM", lambda node: nodes.mebibytes(node.memory_allocated)),
    "gresused": _of_node("GRES_USED", lambda node: nodes.gres(node, in_use=True)),
    "statecomplete": _of_node("STATE", lambda n: "+".join([nodes.use(n), *nodes.flags(n)]).lower()),
}
FIELDS = FormatFields("node", _TABLE)


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    args.refuse_operands()
    settings = args.load_site()
    with Client() as client:
        policy = Policy(client)
        every = nodes.with_reservations(client.nodes(), policy.reservations)
        if "reservation" not in args:
            sys.stdout.writelines(listing(args, settings, every, policy.partitions))
        elif policy.reservations:
            sys.stdout.writelines(
                reservations.table(policy.reservations, every, "noheader" not in args)
            )
        else:
            sys.stdout.write(reservations.NONE)
    return 0


def listing(
    args: Arguments,
    settings: site.SiteSettings,
    every: Sequence[NodeInfo],
    declared: Sequence[PartitionInfo] = (),
) -> Iterator[str]:
    wanted = args.items("partition")
    known = partitions.every(settings, every, declared).values()
    shown = [each for each in known if not wanted or each.name in wanted]
    chosen = nodes.in_order(filter(_filter(args), every))
    columns = _columns(args, shown, chosen)
    lines = _lines(args, columns, shown, chosen, settings.cluster_name)
    FIELDS.order((args.value("sort") or ("N" if "Node" in args else "")).replace("#P", ""))(lines)
    if "noheader" not in args:
        yield f"{time.ctime()}\n" * ("long" in args)
        yield f"CLUSTER: {settings.cluster_name}\n" * ("clusters" in args)
        yield heading(columns)
    yield from (line(columns, each) for each in lines)


def _filter(args: Arguments) -> Callable[[NodeInfo], bool]:
    names = set(hostlist.expand(args.value("nodes") or ""))
    usual = ["down", "drain"] if "list-reasons" in args else ["all"]
    states = [word.lower().split("&") for word in args.items("states") or usual]
    known = {"all", "no_respond", "reboot", *nodes.STATES, *nodes.STATES.values()}
    known.update(_NO_SUCH_STATES.split())
    for word in (word for words in states for word in words if word not in known):
        raise SlurmError(f"Bad state string: {quoted(word)}")

    def is_chosen(node: NodeInfo) -> bool:
        is_up, use, state = node.state is NodeState.UP, nodes.use(node), nodes.state(node)
        flags = {"drain": node.drained, "no_respond": not is_up, "reboot": node.rebooting}
        flags |= dict.fromkeys(("reserved", "resv"), isinstance(node, nodes.ReservedNode))
        flags["maint"] = nodes.in_maintenance(node)
        has = {"all", use, state, nodes.STATES[use], nodes.STATES[state]}
        has |= {flag for flag, is_set in flags.items() if is_set}
        answers = "dead" not in args if is_up else "responding" not in args
        return answers and (not names or node.name in names) and any(map(has.issuperset, states))

    return is_chosen


def _columns(
    args: Arguments, shown: Sequence[Partition], chosen: Sequence[NodeInfo]
) -> list[Column[NodeGroup]]:
    if (named := args.value("Format")) is not None:
        return FIELDS.named(named)
    if (lettered := args.value("format")) is not None:
        return FIELDS.lettered(lettered)
    options = next(each for each in _LAYOUTS if all(name in args for name in each))
    widths = {
        "P": max([len("PARTITION"), *(len(each.name) + each.is_default for each in shown)]),
        "N": max([len("NODELIST") + 1, *(len(node.name) for node in chosen)]),
    }
    own = None if options else args.value("default")
    return FIELDS.lettered(own or _LAYOUTS[options].format(**widths))


def _lines(
    args: Arguments,
    columns: Sequence[Column[NodeGroup]],
    shown: Sequence[Partition],
    chosen: Sequence[NodeInfo],
    cluster: str,
) -> list[NodeGroup]:
    """Groups the nodes into lines. Nodes share a line unless a printed column tells them apart."""
    printed = [column.field for column in columns]
    of_partitions = [field for field in printed if field in _OF_PARTITIONS]
    names_partitions = any(field.title == "PARTITION" for field in of_partitions)
    telling = _OF_NODES | _RANGED if "exact" in args else _OF_NODES
    splitting = [field for field in printed if field in telling]
    lines: dict[object, NodeGroup] = {}
    seen: set[object] = set()
    by_state = sorted(chosen, key=lambda node: [*nodes.STATES].index(nodes.state(node)))
    for partition in shown:
        members = [node for node in by_state if partition.has(node)]
        if "Node" in args:
            lines |= {(partition.name, n.name): NodeGroup(partition, [n], cluster) for n in members}
            continue
        empty = NodeGroup(partition, [], cluster)
        if names_partitions and not members:
            lines[partition.name] = empty
        kind = tuple(field.read(empty) for field in of_partitions)
        for node in (node for node in members if (kind, node.name) not in seen):
            seen.add((kind, node.name))
            alone = NodeGroup(partition, [node], cluster)
            key = kind, *(field.read(alone) for field in splitting)
            lines.setdefault(key, NodeGroup(partition, [], cluster)).nodes.append(node)
    return [each._replace(nodes=nodes.in_order(each.nodes)) for each in lines.values()]
