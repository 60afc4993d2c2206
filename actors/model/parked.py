"""The messages that are stored for a job that has been set aside, until it can be read again.

The names of the fields, here and in those messages, are the stored format.
"""

from dataclasses import dataclass

from actors.model.messages import AddDependent, AttemptUpdates, ParentUpdate, Preempted, Restored
from broker.protocol.conditions import Condition
from broker.protocol.ids import JobId

# The messages that nobody would send a second time.
Parkable = AttemptUpdates | ParentUpdate | Restored | AddDependent | Preempted


@dataclass(frozen=True, slots=True)
class Parked:
    """One stored message for `job`. Exactly one of the other fields is set."""

    job: JobId
    updates: AttemptUpdates | None = None
    parent: ParentUpdate | None = None
    restored: Restored | None = None
    dependent: tuple[JobId, bool, tuple[str, ...]] | None = None  # an `AddDependent`
    preempted: Preempted | None = None

    @classmethod
    def of(cls, job: JobId, message: Parkable) -> "Parked":
        match message:
            case AttemptUpdates():
                return cls(job, updates=message)
            case ParentUpdate():
                return cls(job, parent=message)
            case Restored():
                return cls(job, restored=message)
            case Preempted():
                return cls(job, preempted=message)
            case AddDependent(dependent, by_index, conditions):
                return cls(job, dependent=(dependent, by_index, tuple(map(str, conditions))))

    @property
    def message(self) -> Parkable:
        if self.dependent:
            job, by_index, conditions = self.dependent
            return AddDependent(job, by_index, tuple(map(Condition.parse, conditions)))
        message = self.updates or self.parent or self.restored or self.preempted
        assert message is not None
        return message
