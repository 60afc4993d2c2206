"""After every step, each node's charges equal what its ended attempts really ran."""

from collections import Counter, defaultdict
from math import isclose

from actors.journal.interface import ChargeQuery
from actors.model.charges import AddCharge
from actors.model.effects import SaveAssignments
from actors.model.records import AttemptRecord
from broker.protocol.attempts import Result
from broker.protocol.ids import CLEANUP_STEP
from tests.simulation.promises.check import Check

_DRIFT = 0.021  # of any machine's clock
_NOISE = 0.02  # seconds, for the messages on their way


class ChargesAreTrue(Check):
    name = "charges"

    def __init__(self, storm):
        super().__init__(storm)
        self._attempts, self._cpu_seconds = Counter(), Counter()  # as charged, by node
        # By node and attempt that is over, the least and the most CPU-seconds that it may cost.
        self._owed = defaultdict(dict)
        self._unjudged = set()  # the nodes that this step's commits have charged, or should have
        self._stalled = set()  # the processes whose keepers have been kept from noticing something
        self._flushing = set()  # the processes whose output has waited for a mount after their end

    def stepped(self):
        for machine in self.faults.machines:
            if machine.keepers_wait:
                self._stalled.update(each.process for each in machine.keepers.values())
            if machine.mount_hangs:
                processes = [each.process for each in machine.keepers.values() if not each.gone]
                self._flushing.update(each for each in processes if each and each.dead)
        # The verdict waits until now, so that a broken promise is reported ahead of its charge.
        nodes, self._unjudged = sorted(self._unjudged), set()
        for node in nodes:
            owed, charged = self._owed[node], self._cpu_seconds[node]
            counted = f"{node} has charged {self._attempts[node]} attempts, of {len(owed)}"
            self.require(self._attempts[node] == len(owed), counted, node)
            least, most = (sum(bounds[side] for bounds in owed.values()) for side in (0, 1))
            what = f"{node} has charged {charged:.3f} CPU-seconds, not {least:.3f} to {most:.3f}"
            self.require(least <= charged <= most, what, node)

    def committed(self, writes):
        for write in writes:
            if isinstance(write, AddCharge):
                self._attempts[write.node] += write.figures.attempts
                self._cpu_seconds[write.node] += write.figures.cpu_seconds
                self._unjudged.add(write.node)
            elif isinstance(write, AttemptRecord) and isinstance(write.facts, Result):
                self._note_end(write.node, write.attempt, write.facts.measured_run_time is not None)
                self._unjudged.add(write.node)
            elif isinstance(write, SaveAssignments):
                for each in write.assignments.values():
                    if each and each.abandoned and each.start:
                        self._note_end(write.node, each.attempt, is_measured=False)
                        self._unjudged.add(write.node)

    def at_the_end(self):
        """Each of the journal's tables has all that was charged."""
        for by in (("user",), ("node",), ("user", "node")):
            query = ChargeQuery(range(-(10**5), 10**5), by)
            rows = [each for _, each in self.world.journal.accounting.charges(query, None, 1_000)]
            is_right = sum(row.attempts for row in rows) == self._attempts.total() and isclose(
                sum(row.cpu_seconds for row in rows), self._cpu_seconds.total()
            )
            self.require(is_right, f"the report by {by} does not add up")

    def _note_end(self, node, attempt, is_measured):
        """An attempt whose keeper measured nothing is charged no more than it was seen to run."""
        if attempt.step == CLEANUP_STEP:
            return
        least = most = 0
        for process in self.ledger.processes.get(attempt.task, ()):
            if (process.attempt, process.node) == (attempt.number, node):
                has_begun = process.keeper.lifecycle.has_started
                shortest = self._ran(process) if is_measured and has_begun else 0
                least = process.cpus * max(shortest * (1 - _DRIFT) - _NOISE, 0)
                most = process.cpus * (self._held(process, is_measured) * (1 + _DRIFT) + _NOISE)
        self._owed[node][attempt] = least, most

    def _ran(self, process):
        return process.ran + (self.world.now - process.since if process.runs else 0)

    def _held(self, process, is_measured):
        """A process also holds its room while it cannot be killed, or its end goes unnoticed.

        Heartbeats list an attempt until its output is closed, and only its result says that the
        process had ended before.
        """
        is_unnoticed = process in self._stalled or (process in self._flushing and not is_measured)
        if process.unkillable or is_unnoticed:
            return (process.keeper.ended or self.world.now) - process.started
        return self._ran(process)
