"""Lines short tasks up on their nodes, so that no CPU waits for a round trip.

A backlog takes each CPU as it comes free. So a node has one only while no task that is ahead in the
order could use the node, and gives it back when one turns up.
"""

from collections.abc import Iterator

from actors.market import CPUS, MEMORY, Source
from actors.scheduler.grants import Grants, source_of
from actors.scheduler.order import Order, Rank
from actors.scheduler.queue import DemandQueue, Line, Waiter
from actors.scheduler.reservations import Reservations
from actors.scheduler.stock import Room, Stock
from broker.protocol.ids import HOOK_STEPS


class Backlogs:
    """Runs after the free room has been given out."""

    def __init__(
        self,
        queue: DemandQueue,
        stock: Stock,
        reservations: Reservations,
        order: Order,
        grants: Grants,
    ) -> None:
        self._queue, self._stock, self._reservations = queue, stock, reservations
        self._order, self._grants = order, grants
        self._ahead: dict[Source, tuple[Rank, list[Line]]] = {}
        self._heads: list[tuple[Rank, Line]] | None = None
        self._first: dict[tuple[Line, int], Waiter | None] = {}

    def recalls(self) -> list[tuple[str, Source]]:
        if not self._queue.lines:
            return []
        return [
            (node, source)
            for node in sorted(self._stock.crowded)
            for source in self._stock.rooms[node].capacity.load
            if source.step not in HOOK_STEPS and self._must_yield(source, self._stock.rooms[node])
        ]

    def fill(self) -> None:
        for waiter in sorted(self._queue.flowing.values(), key=lambda w: self._order.of(w.demand)):
            self._fill(waiter)

    def _must_yield(self, source: Source, room: Room) -> bool:
        reservation = self._reservations.by_node.get(room.name)
        if reservation and reservation.waiter.line.priority >= source.priority:
            return reservation.waiter.key != source[:2]
        # Two users' short tasks change places all the time, and a backlog is gone in an instant.
        return any(
            not rival.demand.depth or rival.demand.priority > source.priority
            for rival in self._rivals(source, room)
        )

    def _fill(self, waiter: Waiter) -> None:
        demand, stock, grants = waiter.demand, self._stock, self._grants
        needs, source = demand.needs, source_of(demand)
        draws = stock.draws(demand.owner, waiter.amounts)
        if any(self._reservations.on_pools(draws, demand)):
            return
        left = min([grants.left(waiter), *(stock.left(pool) // n for pool, n in draws.items())])
        nodes = sorted(demand.flowing & stock.reach(waiter.line.shape).nodes)
        for number, node in enumerate(nodes):
            if left <= 0:
                return
            room = stock.rooms[node]
            own = room.capacity.load.get(source, 0) + grants.given(waiter, node)
            slots = own + room.free[CPUS] // needs.cpus
            if needs.memory:
                slots = min(slots, own + room.free[MEMORY] // needs.memory)
            share = -(-left // (len(nodes) - number))
            count = min(slots * (1 + demand.depth) - own, share)
            if count <= 0 or self._reservations.on_node(node, demand):
                continue
            if not any(self._rivals(source, room)):
                grants.line_up(waiter, room, count)
                left -= count

    def _rivals(self, source: Source, room: Room) -> Iterator[Waiter]:
        """The tasks ahead of this step that are left waiting, and that the node would suit."""
        rank, lines = self._lines_ahead(source)
        stock = self._stock
        for line in lines:
            if room.name not in stock.reach(line.shape).nodes:
                continue
            rival = self._first_within(line, room.capacity.offer.memory)
            if rival and rival.key != source[:2] and self._order.of(rival.demand) < rank:
                draws = stock.draws(line.owner, rival.amounts)
                # One that waits for its user's limit waits for that user's backlog too.
                if all(user == source.owner for user, _ in stock.short(draws)):
                    yield rival

    def _lines_ahead(self, source: Source) -> tuple[Rank, list[Line]]:
        if source not in self._ahead:
            order, waiter = self._order, self._queue.get(source.job, source.step)
            if self._heads is None:
                lines = self._queue.lines.values()
                self._heads = [(order.in_line(line, line.head), line) for line in lines]
            place = waiter.demand.order if waiter else 0
            rank = order.rank(source.owner, source.priority, source.job, source.step, place)
            self._ahead[source] = rank, [line for head, line in self._heads if head < rank]
        return self._ahead[source]

    def _first_within(self, line: Line, node_memory: int) -> Waiter | None:
        """The first step of the line that has tasks left, and could ever run on such a node."""
        if (line, node_memory) not in self._first:
            stock, ticket = self._stock, None
            most = min(node_memory, stock.limits(line.owner).get(MEMORY, node_memory))
            if not stock.beyond(stock.draws(line.owner, line.amounts)):
                while ticket := line.find(ticket, lambda memory, _: memory <= most):
                    if self._grants.left(self._queue.at(ticket)):
                        break
            self._first[line, node_memory] = self._queue.at(ticket) if ticket else None
        return self._first[line, node_memory]
