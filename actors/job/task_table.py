"""The status of every task of a step, stored as runs of equal neighbours."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from actors.records import Status
from broker.protocol.states import State


class TaskTable:
    """Tasks are known here by their position in the step's array, from 0."""

    def __init__(self, size: int, runs: Iterable[tuple[int, Status]] | None = None) -> None:
        self.size = size
        stored = [(0, Status())] if runs is None else list(runs)
        self._starts = [start for start, _ in stored]
        self._statuses = [status for _, status in stored]
        self._changes: dict[int, Status | None] = dict(stored) if runs is None else {}
        self._none_ready_before = 0
        self.counts = dict.fromkeys(State, 0)
        self.ready = 0  # queued, with no attempt that may be alive
        self.ready_failed_on: Counter[str] = Counter()
        self.placed: dict[int, Status] = {}  # those with an attempt that may be alive
        for span, status in self.runs(range(size)):
            self._count(span, status, 1)

    def __getitem__(self, position: int) -> Status:
        return self._statuses[bisect_right(self._starts, position) - 1]

    def runs(self, span: range) -> Iterator[tuple[range, Status]]:
        starts = self._starts
        at, low = bisect_right(starts, span.start) - 1, span.start
        while low < span.stop:
            high = min(starts[at + 1] if at + 1 < len(starts) else self.size, span.stop)
            yield range(low, high), self._statuses[at]
            at, low = at + 1, high

    def first_ready(self, count: int) -> list[range]:
        found: list[range] = []
        count = min(count, self.ready)
        for span, status in self.runs(range(self._none_ready_before, self.size)):
            if not count:
                break
            if status.state is State.QUEUED and status.node is None:
                found.append(span[:count])
                count -= len(found[-1])
        if found:
            self._none_ready_before = found[0].start
        return found

    def rewrite(self, span: range, change: Callable[[range, Status], Status]) -> int:
        """Puts each run in `span` through `change`, and returns how many tasks that altered."""
        altered = 0
        fresh: list[tuple[int, Status]] = []
        for part, old in self.runs(span):
            new = change(part, old)
            if new is not old:
                altered += len(part)
                self._count(part, old, -1)
                self._count(part, new, 1)
            fresh.append((part.start, new))
        if altered:
            if span.stop < self.size:
                fresh.append((span.stop, self[span.stop]))
            self._splice(span, fresh)
        return altered

    def take_changes(self) -> dict[int, Status | None]:
        changes, self._changes = self._changes, {}
        return changes

    def _splice(self, span: range, fresh: list[tuple[int, Status]]) -> None:
        low, high = bisect_left(self._starts, span.start), bisect_right(self._starts, span.stop)
        old = dict(zip(self._starts[low:high], self._statuses[low:high], strict=True))
        previous = self._statuses[low - 1] if low else None
        kept: dict[int, Status] = {}
        for start, status in fresh:
            if status != previous:
                kept[start] = previous = status
                if old.pop(start, None) is not status:
                    self._changes[start] = status
        self._changes.update(dict.fromkeys(old))
        self._starts[low:high] = kept.keys()
        self._statuses[low:high] = kept.values()

    def _count(self, span: range, status: Status, sign: int) -> None:
        self.counts[status.state] += sign * len(span)
        if status.node is not None:
            for position in span:
                if sign > 0:
                    self.placed[position] = status
                else:
                    del self.placed[position]
        elif status.state is State.QUEUED:
            self.ready += sign * len(span)
            self._none_ready_before = min(self._none_ready_before, span.start)
            if status.failed_on:
                self.ready_failed_on[status.failed_on] += sign * len(span)
