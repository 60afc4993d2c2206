"""What queries and metrics may see of the actors that are in memory."""

from collections.abc import Iterator
from typing import Protocol

from actors.job.actor import JobActor
from actors.job.job import Job
from actors.model.journal_health import JournalHealth
from actors.model.records import JobRecord
from actors.model.settings import SchedulerSettings
from actors.node.node import Node
from actors.scheduler.actor import SchedulerActor
from broker.protocol.ids import JobId


class LiveActors(Protocol):
    """A read-only view of the actors, which the runtime provides.

    Use it only between commits, when the actors hold exactly what the journal does. The objects
    that it returns are the actors' own: do not change them, or keep them past the next message.
    """

    @property
    def settings(self) -> SchedulerSettings: ...

    @property
    def scheduler(self) -> SchedulerActor: ...

    @property
    def health(self) -> JournalHealth: ...

    @property
    def unread(self) -> int:
        """The number of live jobs that the scheduler has yet to read after a start or a reload."""

    def nodes(self) -> Iterator[Node]:
        """Yields every node, except those that have been removed and are down."""

    def node(self, name: str) -> Node | None:
        """Returns any node that has ever joined, which is loaded if it is not in memory."""

    def is_live(self, job: JobId) -> bool:
        """Says whether the job still has work, without loading it."""

    def is_being_updated(self, record: JobRecord) -> bool:
        """Says whether work in slices has yet to reach the job, which gets no node until then."""

    def prepare(self, job: JobId) -> bool:
        """Says whether `look_at` would be quick. If not, the job is loaded in the background."""

    def is_resting(self, job: JobId) -> bool:
        """Says whether the job only waits, and has been dropped from memory meanwhile.

        Such a job has nothing on a node, and the scheduler actor holds all of its demands.
        """

    def live_job(self, job: JobId) -> JobActor | None:
        """Returns the actor of a live job, which is loaded if it is resting."""

    def look_at(self, job: JobId) -> Job | None:
        """Returns any job that the journal still has, which is loaded if it is not in memory.

        Raises SetAside if the job cannot be read.
        """
