"""Turns partitions, constraints and lists of nodes into hopq's labels and nodes."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from broker.protocol.states import NodeState
from broker.protocol.views import NodeInfo
from hopq.slurm.errors import quoted
from hopq.slurm.notation import hostlist
from hopq.slurm.notation.display import MIB
from hopq.slurm.options.job_arguments import JobArguments, rejected, unsupported
from hopq.slurm.options.layout import ONE_NODE, RankLayout
from hopq.slurm.submit.partition_choice import PartitionChoice

_GPU_LABEL = "gpu"
_NO_SUCH_NODE = "Requested node configuration is not available"


class NodeSelection:
    """Where a job may run, and the CPUs and memory that it takes there.

    The constructor narrows the candidate nodes option by option. It states a restriction as labels
    where it can, because labels also match nodes that join later. Otherwise it *pins* the job to
    the names of the remaining candidates. `reserved` has the nodes of the job's reservation.
    """

    def __init__(
        self,
        args: JobArguments,
        layout: RankLayout,
        choice: PartitionChoice,
        nodes: Sequence[NodeInfo],
        reserved: Sequence[str] | None,
    ) -> None:
        self._args = args
        self._all = nodes
        self._candidates = list(nodes)
        self._is_pinned = False
        self.labels: dict[str, str] = {}
        self.cpus = layout.cpus
        self.mebibytes = layout.mebibytes(args)
        self.choice = choice
        self.ignored: list[str] = []  # what was asked for and has no effect
        self._enter_partitions(choice)
        awaits_nodes = not self._candidates  # with no node yet, the job waits for one to join
        if reserved is not None and not awaits_nodes:
            self._keep_to_reservation(set(reserved))
        self._meet_constraint()
        self._choose_gpu_type(layout.gpu_type)
        self.excluded = self._names("exclude", hostlist.expand(args.text("exclude")))
        self._candidates = [node for node in self._candidates if node.name not in self.excluded]
        self._keep_to_list()
        if not awaits_nodes:
            self._check_fit(layout)
        self._take_whole_node()
        self.has_room = any(self._is_free(node, layout.gpus) for node in self._candidates)

    @property
    def nodes(self) -> list[str] | None:
        """The names to which the job is pinned, or None if labels are enough."""
        return [node.name for node in self._candidates] if self._is_pinned else None

    def _enter_partitions(self, choice: PartitionChoice) -> None:
        chosen = choice.partitions
        if declared := choice.declared:  # the scheduler keeps the job there, and needs no labels
            self._candidates = list(filter(declared.has, self._candidates))
        elif len(chosen) == 1:
            self._require(dict(chosen[0].labels))
        elif chosen and all(each.labels for each in chosen):
            self._pin(lambda node: any(each.has(node) for each in chosen))
        if choice.ignored:
            self.ignored.append(f"--partition={','.join(choice.ignored)}")

    def _keep_to_reservation(self, names: set[str]) -> None:
        self._candidates = [node for node in self._candidates if node.name in names]
        if not self._candidates:
            raise rejected(f"{_NO_SUCH_NODE}: no node of that reservation is in that partition")

    def _meet_constraint(self) -> None:
        """Applies --constraint. A feature is a label's value, its name, or `name=value`."""
        text = self._args.text("constraint")
        features = [word for word in re.split(r"\*1\b|[][&|,()\s]", text) if word]
        labels = {(name, value) for node in self._all for name, value in node.labels.items()}
        meanings = {f: {(k, v) for k, v in labels if f in (k, v, f"{k}={v}")} for f in features}
        if unknown := [feature for feature in features if not meanings[feature]]:
            if "*" in unknown[0]:
                raise unsupported(f"--constraint={text}", ONE_NODE)
            raise rejected(
                f"Invalid feature specification: no node has the label {quoted(unknown[0])}"
            )
        if "|" not in text and all(len(each) == 1 for each in meanings.values()):
            for each in meanings.values():
                self._require(dict(each))
        else:
            self._pin(
                lambda node: _satisfies(
                    text, lambda f: not meanings[f].isdisjoint(node.labels.items())
                )
            )

    def _choose_gpu_type(self, kind: str) -> None:
        if kind and any(_GPU_LABEL in node.labels for node in self._all):
            self._require({_GPU_LABEL: kind})
        elif kind:
            self.ignored.append(f"the type of GPU ({kind})")

    def _keep_to_list(self) -> None:
        option = "nodefile" if "nodefile" in self._args else "nodelist"
        text = self._args.text(option)
        if option == "nodefile" or "/" in text:
            with open(text, encoding="utf-8-sig", errors="replace") as file:
                text = file.read(MIB)
        names = self._names(option, hostlist.expand(text))
        # Without --nodes=1, Slurm would give the job all of the listed nodes.
        if len(names) > 1 and self._args.text("nodes") != "1":
            raise unsupported(f"--{option} with several nodes", "add --nodes=1 for any one of them")
        if names:
            self._pin(lambda node: node.name in names)

    def _check_fit(self, layout: RankLayout) -> None:
        """Refuses a job that no candidate could ever hold, as Slurm does."""
        needs: dict[str, Callable[[NodeInfo], bool]] = {
            "is in that partition and meets those constraints": lambda _: True,
            f"that suits it has {layout.gpus} GPUs": lambda node: node.gpus >= layout.gpus,
            f"that suits it has {self.cpus} CPUs" + f", and {ONE_NODE}" * (layout.ranks > 1): (
                lambda node: node.cpus >= self.cpus
            ),
            f"that suits it has {self.mebibytes}M of memory": (
                lambda node: node.memory >= (self.mebibytes or 0) * MIB
            ),
        }
        for what, has in needs.items():
            self._candidates = list(filter(has, self._candidates))
            if not self._candidates:
                raise rejected(f"{_NO_SUCH_NODE}: no node {what}")

    def _take_whole_node(self) -> None:
        """Applies --exclusive and --mem=0, by asking for all of a node's CPUs or memory."""
        args = self._args
        if args.text("exclusive") not in ("", "exclusive", "1", "yes"):
            raise unsupported(args.written("exclusive"), "a bare --exclusive takes a whole node")
        if not self._candidates and ("exclusive" in args or self.mebibytes == 0):
            raise rejected(f"{_NO_SUCH_NODE}: there is no node yet to take the whole of")
        if "exclusive" in args:
            sizes = Counter(node.cpus for node in self._candidates)
            self.cpus = max(sizes, key=lambda size: (sizes[size], -size))
            self._pin(lambda node: node.cpus == self.cpus)
            if "mem-per-cpu" in args and self.mebibytes:
                self.mebibytes = 0  # with every CPU of the node, it gets all of the memory
        if self.mebibytes == 0:
            self.mebibytes = min(node.memory for node in self._candidates) // MIB

    def _is_free(self, node: NodeInfo, gpus: int) -> bool:
        return (
            node.state is NodeState.UP
            and not node.drained
            and node.cpus - node.cpus_allocated >= self.cpus
            and node.gpus - node.gpus_allocated >= gpus
            and node.memory - node.memory_allocated >= (self.mebibytes or 0) * MIB
        )

    def _require(self, labels: dict[str, str]) -> None:
        for name, value in labels.items():
            if self.labels.setdefault(name, value) != value:
                raise rejected(f"{_NO_SUCH_NODE}: a node's label {name} has only one value")
        self._candidates = [
            node for node in self._candidates if labels.items() <= node.labels.items()
        ]

    def _pin(self, suits: Callable[[NodeInfo], bool]) -> None:
        self._candidates, self._is_pinned = list(filter(suits, self._candidates)), True
        if not self._candidates:
            raise rejected(
                f"{_NO_SUCH_NODE}: no node is in that partition and meets those constraints"
            )

    def _names(self, option: str, names: list[str]) -> list[str]:
        if unknown := set(names).difference(node.name for node in self._all):
            raise rejected(f"Invalid node name specified: {quoted(min(unknown))} in --{option}")
        return list(dict.fromkeys(names))


def _satisfies(constraint: str, has: Callable[[str], bool]) -> bool:
    """Evaluates a constraint. As in Slurm, `&` and `|` apply from left to right."""
    outer: list[tuple[bool, str]] = []
    value, operator = True, "&"
    for word in re.findall(r"[][&|,()]|[^][&|,()\s]+", re.sub(r"\*1\b", "", constraint)):
        if word in ("&", "|", ","):
            operator = word
        elif word in ("(", "["):
            outer.append((value, operator))
            value, operator = True, "&"
        else:
            if word not in (")", "]"):
                operand = has(word)
            elif outer:
                operand, (value, operator) = value, outer.pop()
            else:
                break
            value = (value or operand) if operator == "|" else (value and operand)
    else:
        if not outer:
            return value
    raise rejected("Invalid feature specification: its brackets do not match")
