"""The advance reservations, which keep nodes for certain users, or for maintenance, at set dates.

A task must be gone from a node before any reservation of that node begins, other than the one that
the task runs in. Everything here is on the wall clock, so the dates hold when that clock is set.
"""

import math
from collections.abc import Iterable, Iterator
from heapq import merge
from operator import attrgetter

from actors.model.effects import SaveReservation
from actors.model.records import AdvanceReservation

# A task starts this many seconds after its grant at the latest, even from a node's backlog.
LAUNCH_MARGIN = 2.0
# An ended reservation is not deleted at once, because the clock may be wrong and be set back.
_ENDED_KEPT = 100

_by_begin = attrgetter("begin", "name")


class Calendar:
    """The reservations, as they stand at `date`. Only `advance` moves that date."""

    def __init__(self, stored: Iterable[AdvanceReservation]) -> None:
        self.stored = {each.name: each for each in stored}
        self.date = -math.inf
        # These three hold all and only the reservations that have not ended, the earliest first.
        self.coming: dict[str, AdvanceReservation] = {}
        self._on_all: list[AdvanceReservation] = []
        self._on_node: dict[str, list[AdvanceReservation]] = {}
        # No reservation begins or ends within this span of dates, which contains `date`.
        self._unchanged_from = self.next_change = -math.inf

    def replace(self, stored: Iterable[AdvanceReservation]) -> bool:
        """Goes back to the journal's reservations, and says whether they differ."""
        old, self.stored = self.stored, {each.name: each for each in stored}
        if self.stored != old:
            self._index()
        return self.stored != old

    def advance(self, date: float) -> bool:
        """Moves to another date, and says whether that passed a reservation's begin or end."""
        self.date = date
        if self._unchanged_from <= date < self.next_change:
            return False
        self._index()
        return True

    def add(self, reservation: AdvanceReservation) -> list[SaveReservation]:
        """Stores a reservation, in place of any of that name, and forgets the oldest ended ones."""
        ended = [each for each in self.stored.values() if each.name not in self.coming]
        ended.sort(key=attrgetter("end"), reverse=True)
        writes = [SaveReservation(each.name, None) for each in ended[_ENDED_KEPT:]]
        for write in writes:
            del self.stored[write.name]
        self.stored[reservation.name] = reservation
        self._index()
        return [*writes, SaveReservation(reservation.name, reservation)]

    def remove(self, name: str) -> SaveReservation:
        del self.stored[name]
        self._index()
        return SaveReservation(name, None)

    def gone_by(self, max_duration: float) -> float:
        """Returns the date by which a task that is granted now will have left its node."""
        return self.date + LAUNCH_MARGIN + max_duration

    def to_avoid(self, node: str, own: str) -> Iterator[AdvanceReservation]:
        """Yields the node's reservations other than `own`, the earliest first."""
        both = merge(self._on_all, self._on_node.get(node, ()), key=_by_begin)
        return (each for each in both if each.name != own)

    def deadline(self, node: str, own: str) -> float:
        """Returns the date by which a task in the reservation `own` must be gone from the node."""
        return next((each.begin for each in self.to_avoid(node, own)), math.inf)

    def _index(self) -> None:
        date, in_order = self.date, sorted(self.stored.values(), key=_by_begin)
        self.coming = {each.name: each for each in in_order if each.end > date}
        self._on_all = [each for each in self.coming.values() if each.nodes is None]
        self._on_node = {}
        for each in self.coming.values():
            for node in each.nodes or ():
                self._on_node.setdefault(node, []).append(each)
        dates = [at for each in in_order for at in (each.begin, each.end)]
        self._unchanged_from = max((at for at in dates if at <= date), default=-math.inf)
        self.next_change = min((at for at in dates if at > date), default=math.inf)
