"""What the scheduler needs of a journal, whichever database holds it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from actors.model.charges import Figures, Payer
from actors.model.effects import Write
from actors.model.journal_health import Space
from actors.model.messages import Now
from actors.model.parked import Parked
from actors.model.records import (
    AdvanceReservation,
    Assignment,
    AttemptRecord,
    ClockRecord,
    ClusterRecord,
    EventRecord,
    JobRecord,
    NodeRecord,
    Notice,
    Spending,
    StepRecord,
    UsageRecord,
)
from actors.model.sizes import Holdings
from actors.model.task import TaskStatus
from actors.model.work import JobWork, OpenRequest
from broker.protocol.conditions import Condition
from broker.protocol.ids import JobId, Selector
from broker.protocol.requests import ListJobs, Refuse
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.usage import Grouping

GROUP_ORDER: tuple[Grouping, ...] = ("user", "project", "partition", "node", "month", "day")
GroupKey = tuple[str, ...]  # a group's names, in that order


class JournalUnusable(Exception):
    """The journal is damaged, too new or cannot be opened, so the scheduler must not go on.

    `how` is the fault alone, without the file's name or the advice that the message adds.
    """

    def __init__(self, message: str, how: str | None = None) -> None:
        super().__init__(message)
        self.how = how or message


class NotStored(Exception):
    """A commit failed, most likely on a full disk, and changed nothing."""


class NotRead(Exception):
    """A read failed, and may succeed later. Only `storage.verify` can tell if it is damage."""


class BadRecord(Refuse):
    """A stored record is missing or invalid. A request that needs it is refused.

    `what` names the record in words that a user knows, such as "the job's definition".
    """

    def __init__(self, what: str) -> None:
        super().__init__("unreadable", f"{what} cannot be read from the journal")


class StoredEvent(NamedTuple):
    """An event with its number. The numbers order all the events of the cluster."""

    seq: int
    event: EventRecord


class AttemptSums(NamedTuple):
    """What some ended attempts of one step used."""

    attempts: int
    tasks: int
    succeeded: int
    out_of_memory: int
    out_of_time: int
    run_time: float
    longest_run: float
    cpu_time: float
    most_cpus: float | None  # that one attempt kept busy on average; None if none was measured
    peak_memory: int
    peak_byte_seconds: float  # the sum of each attempt's peak times its run time


class Viewer(NamedTuple):
    """A user who may see only their own charges, and those of these projects."""

    user: str
    projects: frozenset[str]


class ChargeQuery(NamedTuple):
    """Which charges to sum, and how to group them. A filter that is None keeps everything."""

    days: range
    by: tuple[Grouping, ...]  # in the order of `GROUP_ORDER`
    user: str | None = None
    project: str | None = None
    partition: str | None = None
    viewer: Viewer | None = None

    def includes(self, payer: Payer) -> bool:
        viewer = self.viewer
        return (
            self.user in (None, payer.user)
            and self.project in (None, payer.project)
            and self.partition in (None, payer.partition)
            and (viewer is None or payer.user == viewer.user or payer.project in viewer.projects)
        )


class ClusterTotals(NamedTuple):
    """The CPU-seconds and GPU-seconds of the whole cluster in a period."""

    cpu_charged: float = 0
    gpu_charged: float = 0
    cpu_running: float = 0  # held so far by attempts that have yet to be charged
    gpu_running: float = 0
    cpu_offered: float = 0
    cpu_down: float = 0
    gpu_offered: float = 0


class StateReader(Protocol):
    """Reads committed records by their keys.

    Unless a method can return None, the job, step or item that it is asked for must exist. Every
    read, here and in the other parts, may raise NotRead or BadRecord.
    """

    def cluster(self) -> ClusterRecord: ...

    def clock(self) -> ClockRecord | None:
        """Returns the last stored reading of the clocks. A new journal has none."""

    def usage(self) -> list[UsageRecord]: ...

    def reservations(self) -> list[AdvanceReservation]: ...

    def spending(self, projects: Iterable[str]) -> list[Spending]:
        """Returns these projects' totals for each month in which they were charged."""

    def holdings(self, user: str) -> Holdings:
        """Returns the totals of a user's jobs that have not ended, without going through them."""

    def live_jobs(self) -> list[JobId]:
        """Returns the ids of the jobs that have not ended, in ascending order."""

    def job(self, job: JobId) -> JobRecord | None:
        """Returns a job's record. If that is invalid, what is left of it has `unreadable` set."""

    def parked(self, job: JobId) -> list[Parked]:
        """Returns the messages that came for a job while it was set aside, the oldest first."""

    def has_job(self, job: JobId) -> bool: ...

    def stored_size(self, job: JobId, most: int) -> tuple[int, int]:
        """Returns the bytes of a job's spec, and its runs and dependents, counted up to `most`."""

    def work(self, job: JobId) -> JobWork | None: ...

    def jobs_with_work(self) -> list[JobId]:
        """Returns the jobs with unfinished work or parked messages, even if they have ended."""

    def open_requests(self) -> list[OpenRequest]:
        """Returns the requests that have not been answered, the oldest first."""

    def job_with_key(self, owner: str, key: str) -> JobId | None:
        """Returns the job that `owner` submitted with this idempotency key."""

    def spec(self, job: JobId) -> JobSpec:
        """Returns the job's spec without its environment and items, which are read separately."""

    def step_specs(self, job: JobId) -> Mapping[str, StepSpec]:
        """Returns the steps of `spec`, by name and in the same order."""

    def keep_spec(self, job: JobId, spec: JobSpec) -> None:
        """Takes the job's stored spec as another reader has parsed it, to save parsing it again."""

    def steps(self, job: JobId, names: Sequence[str]) -> dict[str, StepRecord]:
        """Returns these steps' records. Like `runs`, it makes up those that were never stored.

        A large job's steps are not stored until they change, so that one commit can accept it.
        """

    def old_options(self, job: JobId, step: str, version: int) -> dict[str, object]:
        """Returns the options of this version of a step that have changed since, as in JSON."""

    def runs(self, job: JobId, step: str, start: int = 0) -> Iterable[tuple[int, TaskStatus]]:
        """Returns each run's first position and status, from the run that contains `start`."""

    def item(self, job: JobId, step: str, index: int) -> str:
        """Returns one of the lines that a step's array was made from. The first has index 1."""

    def environment(self, job: JobId) -> dict[str, str] | None: ...

    def dependents(self, job: JobId) -> dict[JobId, bool]:
        """Returns the jobs that depend on `job`, and whether each does so index by index."""

    def watchers(self, job: JobId) -> dict[JobId, list[Condition]]:
        """Returns the jobs that depend on `job` through `once`, each with its conditions."""

    def node_names(self) -> list[str]: ...

    def node(self, name: str) -> tuple[NodeRecord, list[Assignment]] | None:
        """Returns a node's record, and its assignments in the order in which they were made."""

    def readable_assignments(self, node: str) -> list[Assignment]:
        """Returns what can still be read of the assignments of a node that is set aside."""

    def notices(self, limit: int) -> list[tuple[int, Notice]]:
        """Returns the oldest unsent notices, each with the number that `DropNotice` takes."""

    def reply(self, user: str, request: str) -> bytes | None:
        """Returns the encoded reply that was saved for a request, so that a repeat gets it too."""


class StateStore(StateReader, Protocol):
    """Commits the actors' writes, and reads their records back."""

    def commit(self, writes: Sequence[Write]) -> None:
        """Stores all the writes durably, or raises NotStored and stores none of them.

        On a full disk it draws on the reserve, unless the writes include a new job.
        """


class History(Protocol):
    """Searches the jobs, attempts and events that have not been purged.

    Events are always returned in the order of their numbers, and `after` and `before` are such
    numbers. `limit` keeps the first events, or with `latest` the last ones.
    """

    def job_ids(self, query: ListJobs, limit: int) -> list[JobId]:
        """Returns the oldest jobs that match, or with `query.last` the newest, in order."""

    def jobs_that_ran(self, owner: str | None, since: float, limit: int) -> list[JobId]:
        """Returns the newest jobs that have had an attempt, and did not end before `since`."""

    def attempt_sums(self, job: JobId, step: str, limit: int) -> dict[int, AttemptSums]:
        """Sums a step's first ended attempts, apart for each version of its options."""

    def name_and_owner(self, job: JobId) -> tuple[str, str] | tuple[None, None]: ...

    def attempts(self, job: JobId, step: str, first: int, last: int) -> list[AttemptRecord]:
        """Returns the attempts of the indices `first` to `last`, by index and then by number.

        An attempt has a record once it is known to have started, or to have failed to start.
        """

    def attempts_after(
        self, job: JobId, step: str, after: tuple[int, int], last: int, limit: int
    ) -> list[AttemptRecord]:
        """Returns the attempts that follow an index and a number, as far as the index `last`."""

    def attempts_numbered(
        self, job: JobId, step: str, indices: Sequence[int], number: int
    ) -> list[AttemptRecord]:
        """Returns the attempt with this number of each index that has had such an attempt."""

    def attempts_ended(
        self, job: JobId, step: str, indices: range, number: int, since: float, limit: int
    ) -> list[AttemptRecord]:
        """Returns the first attempts, by index, with this number that ended `since` or later."""

    def attempts_running(self, nodes: Sequence[str], limit: int) -> list[AttemptRecord]:
        """Returns the attempts that are running on these nodes, or on any if none is given."""

    def attempts_since(self, since: float, node: str | None, limit: int) -> list[AttemptRecord]:
        """Returns the attempts that ended `since` or later, on `node` or any, the latest first."""

    def count_since(self, since: float, node: str, limit: int) -> int:
        """Returns how many attempts `attempts_since` would return, without reading them."""

    def nodes_since(self, since: float) -> list[str]:
        """Returns the nodes with an attempt that is running, or that ended `since` or later."""

    def events(self, after: int, limit: int) -> list[StoredEvent]: ...

    def job_events(
        self, of: Selector, after: int, limit: int, latest: bool = False, before: int | None = None
    ) -> list[StoredEvent]:
        """Returns the events of the job as a whole, and those that may concern the selected tasks.

        Only the lowest and highest index are compared, so the caller must filter further.
        """

    def node_events(
        self, node: str, after: int, limit: int, latest: bool = False, before: int | None = None
    ) -> list[StoredEvent]:
        """Returns the events of a node's history."""

    def latest_event(self) -> int:
        """Returns the highest number given to an event, even if that event has been purged."""

    def published(self) -> int:
        """Returns the number up to which all events are recorded as having reached the broker."""


class Accounting(Protocol):
    """Sums the daily totals of `actors.model.charges`, which are never purged."""

    def charges(
        self, query: ChargeQuery, after: GroupKey | None, limit: int
    ) -> list[tuple[GroupKey, Figures]]:
        """Returns the first groups that follow `after`, in the order of their keys."""

    def cluster_totals(self, days: range, now: Now) -> ClusterTotals:
        """Returns what was held and offered on these days, up to `now`."""


class Maintenance(Protocol):
    """Makes the changes that no actor asks for. Each is atomic, and may raise NotStored."""

    def check_space(self) -> Space:
        """Refills the reserve as far as the disk has room, and returns how the disk stands."""

    def purge(self, ended_before: float, asked_before: float) -> bool:
        """Deletes one small slice of old history, and returns whether there may be more.

        Jobs that ended before `ended_before` go, and so do nodes' events from before then. Saved
        replies go if their request came before `asked_before`. The space that they took returns to
        the file system.
        """

    def skip_ahead(self, events: int, generations: int) -> None:
        """Raises the counters of a restored backup above any value that the cluster has seen.

        The next event gets a number above `events`, and every job's generation and revision rise
        to at least `generations`. The backup's unpublished events and unsent notices are never
        sent, since they are stale.
        """


class JournalReader(Protocol):
    """The parts of a journal that change nothing."""

    @property
    def state(self) -> StateReader: ...

    @property
    def history(self) -> History: ...

    @property
    def accounting(self) -> Accounting: ...


class Journal(JournalReader, Protocol):
    """A whole journal, as `storage.open_journal` returns it."""

    @property
    def state(self) -> StateStore: ...

    @property
    def maintenance(self) -> Maintenance: ...
