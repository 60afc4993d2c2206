"""Whether something may start, from a running count of how its upstream has fared."""

from actors.records import Verdict
from broker.protocol.graph import Join


class Gate:
    __slots__ = ("_tally",)

    def __init__(self) -> None:
        self._tally: dict[tuple[Join, Verdict], int] = {}

    def add(self, join: Join, verdict: Verdict, count: int = 1) -> None:
        self._tally[join, verdict] = self.count(join, verdict) + count

    def change(self, join: Join, old: Verdict, new: Verdict) -> None:
        self.add(join, old, -1)
        self.add(join, new)

    def count(self, join: Join, verdict: Verdict) -> int:
        return self._tally.get((join, verdict), 0)

    @property
    def is_waiting(self) -> bool:
        """Something upstream is not over."""
        return any(n for (_, verdict), n in self._tally.items() if verdict is Verdict.PENDING)

    @property
    def verdict(self) -> Verdict:
        """PASSED means open. `after_each` holds back single tasks, and has no say here."""
        if not self._tally:
            return Verdict.PASSED
        for verdict in (Verdict.FAILED, Verdict.SKIPPED):
            if self.count(Join.AFTER, verdict):
                return verdict
        if self.count(Join.FAILURE, Verdict.PENDING):
            return Verdict.PENDING
        watched = sum(self.count(Join.FAILURE, verdict) for verdict in Verdict)
        if watched and not self.count(Join.FAILURE, Verdict.FAILED):
            return Verdict.SKIPPED
        if self.count(Join.AFTER, Verdict.PENDING) or self.count(Join.ANY, Verdict.PENDING):
            return Verdict.PENDING
        return Verdict.PASSED
