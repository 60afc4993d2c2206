"""Decides where tasks run: filter the nodes, rank them, and never give out more than they have."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from actors.market import Capacity, Demand, Needs, StepKey
from broker.protocol.units import counted, format_size


class Decision(NamedTuple):
    demand: Demand
    node: str
    tasks: int


def misfit(needs: Needs, node: Capacity) -> str | None:
    """Why this node could never run such a task, as in "2 nodes ..."."""
    if (needs.on_node and node.node not in needs.on_node) or node.node in needs.not_on_node:
        return "ruled out by --on-node or --not-on-node"
    for key, value in needs.labels:
        if node.offer.labels.get(key) != value:
            return f"without the label {key}={value}"
    if needs.cpus > node.offer.cpus:
        return f"with fewer than {counted(needs.cpus, 'CPU')}"
    if needs.memory > node.offer.memory:
        return f"with less than {format_size(needs.memory)} of memory"
    return None


def _how_many(needs: Needs, cpus: int, memory: int) -> int:
    by_cpus = cpus // needs.cpus
    return max(min(by_cpus, memory // needs.memory) if needs.memory else by_cpus, 0)


class DemandQueue:
    """The steps that want nodes: a line for each kind of need, each in order of submission."""

    def __init__(self) -> None:
        self._demands: dict[StepKey, Demand] = {}
        self._lines: dict[Needs, list[StepKey]] = {}
        self.backlogged: dict[StepKey, Demand] = {}
        self.with_bars: dict[StepKey, Demand] = {}

    def update(self, demand: Demand) -> None:
        key = (demand.job, demand.step)
        old = self._demands.get(key)
        if old and (not demand.count or old.needs != demand.needs):
            self._remove(key)
            old = None
        self.backlogged.pop(key, None)
        self.with_bars.pop(key, None)
        if demand.count:
            self._demands[key] = demand
            if not old:
                insort(self._lines.setdefault(demand.needs, []), key)
            if demand.flowing:
                self.backlogged[key] = demand
            if demand.barred:
                self.with_bars[key] = demand

    def withdraw(self, job: int) -> None:
        for line in list(self._lines.values()):
            for key in line[bisect_left(line, (job, "")) : bisect_left(line, (job + 1, ""))]:
                self._remove(key)

    def heads(self) -> list[Demand]:
        return [self._demands[line[0]] for line in self._lines.values()]

    def in_order(self, exhausted: set[Needs]) -> Iterator[Demand]:
        """Oldest first. A line is left as soon as the caller adds its needs to `exhausted`."""
        heap = [(line[0], 0, line) for line in self._lines.values()]
        heapq.heapify(heap)
        while heap:
            key, at, line = heapq.heappop(heap)
            demand = self._demands[key]
            yield demand
            if demand.needs not in exhausted and at + 1 < len(line):
                heapq.heappush(heap, (line[at + 1], at + 1, line))

    def _remove(self, key: StepKey) -> None:
        needs = self._demands.pop(key).needs
        self.backlogged.pop(key, None)
        self.with_bars.pop(key, None)
        line = self._lines[needs]
        del line[bisect_left(line, key)]
        if not line:
            del self._lines[needs]


@dataclass(slots=True)
class _Room:
    capacity: Capacity
    cpus: int
    memory: int


class Pass:
    """One round of placement, on a scratch copy of what the nodes have free."""

    def __init__(self, queue: DemandQueue, nodes: Mapping[str, Capacity]) -> None:
        self._queue = queue
        self._open = {
            name: _Room(n, n.offer.cpus - n.used_cpus, n.offer.memory - n.used_memory)
            for name, n in nodes.items()
            if n.closed is None
        }
        self._given: dict[StepKey, dict[str, int]] = {}
        self._demands: dict[StepKey, Demand] = {}

    def run(self) -> list[Decision]:
        free = [room for room in self._open.values() if room.cpus > 0]
        exhausted: set[Needs] = set()
        unmet: list[Demand] = []
        for demand in self._queue.in_order(exhausted):
            needs = demand.needs
            fitting = [
                room
                for room in free
                if _how_many(needs, room.cpus, room.memory) and not misfit(needs, room.capacity)
            ]
            if not fitting:
                exhausted.add(needs)
            if self._spread(demand, fitting) < demand.count:
                unmet.append(demand)
        for _, demand in sorted(self._queue.backlogged.items()):
            self._backlog(demand, unmet)
        return [
            Decision(self._demands[key], node, count)
            for key, nodes in self._given.items()
            for node, count in nodes.items()
        ]

    def _usable(self, demand: Demand, node: str) -> bool:
        if node in demand.barred or node in demand.preparing:
            return False
        return node not in demand.avoided or all(
            name in demand.avoided or name in demand.barred or misfit(demand.needs, room.capacity)
            for name, room in self._open.items()
        )

    def _spread(self, demand: Demand, rooms: list[_Room]) -> int:
        """Gives each task the best node: one that suits it, then the one with most CPUs free."""

        def rank(room: _Room) -> tuple[bool, bool, int, str]:
            node = room.capacity.node
            return node in demand.shunned, node not in demand.prepared, -room.cpus, node

        heap = [rank(room) for room in rooms if self._usable(demand, room.capacity.node)]
        heapq.heapify(heap)
        placed = 0
        while heap and placed < demand.count:
            room = self._open[heapq.heappop(heap)[-1]]
            self._give(demand, room, 1)
            placed += 1
            if _how_many(demand.needs, room.cpus, room.memory):
                heapq.heappush(heap, rank(room))
        return placed

    def _backlog(self, demand: Demand, unmet: list[Demand]) -> None:
        """Lines short tasks up behind the step's own, so that no CPU waits for a round trip."""
        key, needs = (demand.job, demand.step), demand.needs
        given = self._given.get(key, {})
        left = demand.count - sum(given.values())
        rooms = [self._open[node] for node in sorted(demand.flowing) if node in self._open]
        for number, room in enumerate(rooms):
            node = room.capacity.node
            if misfit(needs, room.capacity) or not self._usable(demand, node):
                continue
            if any(o.job < demand.job and self._wants(o, room) for o in unmet):
                continue  # a backlog would keep the node full for ever, and the older job out
            own = room.capacity.load.get(key, 0) + given.get(node, 0)
            slots = _how_many(needs, room.cpus + own * needs.cpus, room.memory + own * needs.memory)
            share = -(-left // (len(rooms) - number))
            count = min(slots * (1 + demand.depth) - own, share)
            if count > 0:
                self._give(demand, room, count)
                left -= count

    def _wants(self, demand: Demand, room: _Room) -> bool:
        return not misfit(demand.needs, room.capacity) and self._usable(demand, room.capacity.node)

    def _give(self, demand: Demand, room: _Room, count: int) -> None:
        key, node = (demand.job, demand.step), room.capacity.node
        room.cpus -= count * demand.needs.cpus
        room.memory -= count * demand.needs.memory
        self._demands[key] = demand
        given = self._given.setdefault(key, {})
        given[node] = given.get(node, 0) + count
