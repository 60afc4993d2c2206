"""Remembers between passes which nodes the suitability and availability filters allow.

The answers depend only on a step's shape and on the `NodeTable`, and not on what is running. Every
cached answer holds for the current table, because any change to the table drops them all.
"""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from actors.model.demand import Capacity, Needs
from actors.model.settings import SchedulerSettings
from actors.scheduler.calendar import Calendar
from actors.scheduler.placement import filters
from actors.scheduler.placement.filters import NodeTable, NodeTraits
from actors.scheduler.placement.node_masks import NodeMask, NodesByAmount
from actors.scheduler.queue import PendingStep, Shape, without_size

_MOST_ANSWERS = 4_096  # to each question


class NodeSet(NamedTuple):
    """Some nodes, and the memory of the largest of them."""

    names: frozenset[str]
    most_memory: int  # -1 if there is no node
    mask: NodeMask


class FilterCache:
    """Answers which nodes a step may use.

    Steps of any memory share an answer. So a caller compares its step's memory with the answer's
    `most_memory`, or asks `is_eligible` about one node.
    """

    def __init__(self, settings: SchedulerSettings, calendar: Calendar) -> None:
        self.table = NodeTable(settings, calendar)
        self._calendar = calendar
        self.version = 0  # it rises with each `forget`
        # Every node of the table, under its class. No class is empty.
        self._classes: dict[NodeTraits, set[str]] = {}
        cached = lru_cache(_MOST_ANSWERS)
        self._suitable = cached(self._find_suitable)
        self._eligible = cached(self._find_eligible)
        self._soon_eligible = cached(self._find_soon_eligible)
        self._excluded = cached(self._find_memories_excluded_everywhere)
        self._node_set = cached(self._make_node_set)  # so that equal sets are stored once
        self._by_deadline = cached(self._sort_by_deadline)

    def update_node(self, name: str, old: Capacity | None, new: Capacity | None) -> None:
        """Follows a node's announcement. Most change only its claims, and cost nothing here."""
        if old and new and (old.closed, old.offer) == (new.closed, new.offer):
            return
        if traits := self.table.traits.get(name):
            self._classes[_class_of(traits)].remove(name)
            if not self._classes[_class_of(traits)]:
                del self._classes[_class_of(traits)]
        self.table.update(name, new)
        if traits := self.table.traits.get(name):
            self._classes.setdefault(_class_of(traits), set()).add(name)
        self.forget()

    def forget(self) -> None:
        """Drops every answer, because the table, its calendar or a barrier has changed."""
        caches = self._suitable, self._eligible, self._soon_eligible, self._excluded
        for cache in (*caches, self._node_set, self._by_deadline):
            cache.cache_clear()
        for derived in ("bits", "by_memory"):
            vars(self).pop(derived, None)
        self.version += 1

    @cached_property
    def bits(self) -> dict[str, NodeMask]:
        """Each node's bit in the masks of this version of the table."""
        return {name: 1 << number for number, name in enumerate(self.table.traits)}

    @cached_property
    def by_memory(self) -> NodesByAmount:
        return NodesByAmount((self.table.traits[n].memory, bit) for n, bit in self.bits.items())

    def mask_of(self, names: Iterable[str]) -> NodeMask:
        """Returns the mask of those of these distinct names that are in the table."""
        return sum(filter(None, map(self.bits.get, names)))

    def suitable(self, needs: Needs) -> NodeSet:
        """Returns the nodes, open or not, that suit these needs in everything but memory."""
        return self._suitable(without_size(needs))

    def eligible(self, shape: Shape) -> NodeSet:
        """Returns the suitable nodes that pass the availability filters."""
        return self._eligible(shape)

    def soon_eligible(self, shape: Shape) -> NodeSet:
        """Returns the eligible nodes, and those refused for a reason that will pass by itself."""
        return self._soon_eligible(shape)

    def is_eligible(self, step: PendingStep, node: str) -> bool:
        """Says whether the node could run this step, with its size, once it has room."""
        return (
            node in self._eligible(step.queue.shape).names
            and step.entry.memory <= self.table.traits[node].memory
            and self.has_time_for(step, node)
        )

    def has_time_for(self, step: PendingStep, node: str) -> bool:
        """Says whether a task of the step would be gone before any advance reservation there."""
        return not self._calendar.coming or bool(
            self.bits[node] & self.with_time(step.queue.shape.needs, step.entry.max_duration)
        )

    def with_time(self, needs: Needs, max_duration: float) -> NodeMask:
        """Returns the nodes on which `filters.in_the_way` finds nothing for such a task now."""
        if not self._calendar.coming:
            return -1
        gone_by = self._calendar.gone_by(needs.time_needed(max_duration))
        return self._by_deadline(needs.reservation).at_least(gone_by)

    def nodes_for(self, step: PendingStep) -> NodeMask:
        """Returns the nodes for which `is_eligible` holds."""
        shape, entry = step.queue.shape, step.entry
        large_enough = self._eligible(shape).mask & self.by_memory.at_least(entry.memory)
        return large_enough & self.with_time(shape.needs, entry.max_duration)

    def is_excluded_everywhere(self, step: PendingStep) -> bool:
        """Says whether the step has suitable nodes, and is excluded from all of them."""
        return step.entry.memory in self._excluded(step.queue.shape)

    def _find_suitable(self, needs: Needs) -> NodeSet:
        """Judges each class of nodes once, and singly only the nodes that the needs name."""
        names: set[str] = set()
        if not needs.on_node:
            for traits, members in self._classes.items():
                if filters.suits(needs, traits):
                    names |= members
        for name in self.table.traits.keys() & (*needs.on_node, *needs.not_on_node):
            if filters.suits(needs, self.table.traits[name]):
                names.add(name)
            else:
                names.discard(name)
        return self._node_set(frozenset(names))

    def _find_eligible(self, shape: Shape) -> NodeSet:
        eligible, _ = filters.apply_availability(shape, self._suitable_for(shape), self.table)
        return self._node_set(eligible)

    def _find_soon_eligible(self, shape: Shape) -> NodeSet:
        names, rejections = filters.apply_availability(shape, self._suitable_for(shape), self.table)
        busy = [each.nodes for each in rejections if each.kind == "busy"]
        return self._node_set(names.union(*busy) if busy else names)

    def _find_memories_excluded_everywhere(self, shape: Shape) -> range:
        """Returns the amounts of memory that only the shape's excluded nodes have."""
        suitable = self._suitable_for(shape)
        allowed = self._node_set(suitable - shape.excluded)
        return range(allowed.most_memory + 1, self._node_set(suitable).most_memory + 1)

    def _suitable_for(self, shape: Shape) -> frozenset[str]:
        names = self.suitable(shape.needs).names
        if memory := shape.needs.memory:  # see `shape_of`
            return frozenset(name for name in names if memory <= self.table.traits[name].memory)
        return names

    def _sort_by_deadline(self, own: str) -> NodesByAmount:
        return NodesByAmount((self._calendar.deadline(n, own), bit) for n, bit in self.bits.items())

    def _make_node_set(self, names: frozenset[str]) -> NodeSet:
        traits = self.table.traits
        most_memory = max((traits[name].memory for name in names), default=-1)
        return NodeSet(names, most_memory, self.mask_of(names))


def _class_of(node: NodeTraits) -> NodeTraits:
    """Returns a node's class. Memory is left out because it differs a little on most machines."""
    return node._replace(name="", memory=0)
