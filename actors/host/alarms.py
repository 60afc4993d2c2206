"""When each actor has asked to be woken."""

import heapq

from broker.protocol.addresses import Address


class Alarms:
    def __init__(self) -> None:
        self._earliest: dict[Address, float] = {}
        self._heap: list[tuple[float, Address]] = []
        self._snoozed: set[Address] = set()

    @property
    def next(self) -> float:
        return self._heap[0][0] if self._heap else float("inf")

    def set(self, address: Address, at: float) -> None:
        if at < self._earliest.get(address, float("inf")) and address not in self._snoozed:
            self._earliest[address] = at
            heapq.heappush(self._heap, (at, address))

    def snooze(self, address: Address, until: float) -> None:
        """After a failed wake, which the rebuilt actor asks for again at once."""
        self._snoozed.add(address)
        self._earliest[address] = until
        heapq.heappush(self._heap, (until, address))

    def take(self, now: float) -> list[Address]:
        due = []
        while self.next <= now:
            at, address = heapq.heappop(self._heap)
            if self._earliest.get(address) == at:
                del self._earliest[address]
                self._snoozed.discard(address)
                due.append(address)
        return due
