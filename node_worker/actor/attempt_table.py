"""The attempts on a node: which wait, which run, and what has not yet been reported of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from broker.protocol.attempts import Result, Start
from broker.protocol.ids import CLEANUP_STEP
from broker.protocol.node_messages import Launch, LaunchItem, Offer, Report
from node_worker.actor.attempt import LocalAttempt, LocalPhase
from node_worker.actor.capacity import FreeCapacity
from node_worker.actor.effects import StartProcesses

# The scheduler sends a backlog when it expects a CPU to come free soon. An attempt that has waited
# this long is given back, since another node may have room for it.
_MAX_WAIT = 2.0
_MAX_REPORT_DELAY = 0.1
_RESULTS_PER_REPORT = 200
_SRUN_STEPS_PER_REPORT = 2_000


class _Unstarted(NamedTuple):
    """What is needed to start an attempt, and since when it has waited."""

    launch: Launch
    item: LaunchItem
    since: float


class AttemptTable:
    """Holds a node's attempts by `seq`, and makes every change of their phase.

    `all` has every attempt that was accepted, until it is given back or forgotten. Each is also in
    exactly one of these, unless it has ended:

    - `unready`: WAITING for its step's HOPQ_RESULTS to be fetched
    - `waiting`: WAITING for room. This is the backlog, in the order in which it will start.
    - `running`: RUNNING. These, and only these, are subtracted from the free capacity.
    """

    def __init__(
        self, offer: Offer, gpus: Sequence[str], recovered: Iterable[LocalAttempt]
    ) -> None:
        self.all = {attempt.seq: attempt for attempt in recovered}
        self.unready: dict[int, _Unstarted] = {}
        self.waiting: dict[int, _Unstarted] = {}
        self.running = {s: each for s, each in self.all.items() if each.phase is LocalPhase.RUNNING}
        self._has_gpus = bool(gpus)
        self._free = FreeCapacity(offer, gpus)
        for attempt in self.running.values():
            self._free.take(attempt)
        # The contents of the next report, and when the oldest of them happened.
        self._started: dict[int, Start] = {}
        self._ended: list[Result] = []
        self._returned: list[int] = []
        self._unreported_since: float | None = None

    def find(self, seqs: Iterable[int]) -> list[LocalAttempt]:
        """Returns the attempts with these numbers, leaving out any that the table does not have."""
        return [self.all[seq] for seq in seqs if seq in self.all]

    def unstarted(self) -> list[int]:
        return [*self.waiting, *self.unready]

    def next_tick(self) -> float:
        """Returns when `give_back_stale` or `take_reports` will next have something to do."""
        if self._unreported_since is None:
            return self._stale_at()
        # A report may wait while a backlog keeps the CPUs busy, until half of that backlog is used.
        may_wait = len(self.waiting) > len(self._ended) and not self._returned
        return min(self._stale_at(), self._unreported_since + _MAX_REPORT_DELAY * may_wait)

    # Waiting.

    def accept(
        self, launch: Launch, item: LaunchItem, results: str | None, ready: bool, now: float
    ) -> None:
        """Adds an attempt. `results` names its HOPQ_RESULTS, and `ready` says that it is whole."""
        step = launch.step
        self.all[item.seq] = LocalAttempt(
            item.seq,
            item.task,
            item.attempt,
            launch.job,
            launch.generation,
            step.cpus or 0,
            step.memory or 0,
            is_cleanup=step.name == CLEANUP_STEP,
            always=bool(step.always),
            resources=step.resource or {},
            results=results,
            limit_revision=launch.revision,
        )
        if ready:
            self._add_to_backlog(_Unstarted(launch, item, now))
        else:
            self.unready[item.seq] = _Unstarted(launch, item, now)

    def results_arrived(self, name: str, now: float) -> None:
        for seq in [seq for seq in self.unready if self.all[seq].results == name]:
            self._add_to_backlog(self.unready.pop(seq)._replace(since=now))

    def set_waiting_limit(self, seq: int, time_limit: float) -> None:
        """Changes the time limit with which an unstarted attempt will start."""
        entries = self.waiting if seq in self.waiting else self.unready
        item = entries[seq].item.model_copy(update={"time_limit": time_limit})
        entries[seq] = entries[seq]._replace(item=item)

    def give_back(self, seq: int, now: float) -> None:
        """Returns to the scheduler an attempt that has started no process, and now never will."""
        self.waiting.pop(seq, None)
        self.unready.pop(seq, None)
        if attempt := self.running.pop(seq, None):
            self._free.put_back(attempt)
        self.all.pop(seq, None)
        self._returned.append(seq)
        self._report_soon(now)

    def give_back_stale(self, now: float) -> None:
        if now >= self._stale_at():
            stale = [seq for seq, entry in self.waiting.items() if now >= entry.since + _MAX_WAIT]
            for seq in stale:
                self.give_back(seq, now)

    def _add_to_backlog(self, entry: _Unstarted) -> None:
        if entry.launch.step.cpus:
            self.waiting[entry.item.seq] = entry
        else:  # an attempt that needs no CPU goes first, since it need not wait for one
            self.waiting = {entry.item.seq: entry} | self.waiting

    def _stale_at(self) -> float:
        first = next(iter(self.waiting.values()), None)
        return first.since + _MAX_WAIT if first else float("inf")

    # Running.

    def start_what_fits(self, lease: float) -> list[StartProcesses]:
        """Starts attempts from the front of the backlog, until one does not fit."""
        starts = []
        for seq, (launch, item, _) in self.waiting.items():
            attempt, gpus = self.all[seq], launch.step.gpus or 0
            if not self._free.fits(attempt, gpus):
                break
            if gpus:
                attempt.gpus = self._free.free_gpus()[:gpus]
            self._free.take(attempt)
            attempt.phase, self.running[seq] = LocalPhase.RUNNING, attempt
            devices = attempt.gpus if self._has_gpus else None
            starts.append(StartProcesses(launch, item, lease, devices))
        for start in starts:
            del self.waiting[start.item.seq]
        return starts

    def started(self, start: Start, now: float) -> None:
        if attempt := self.running.get(start.seq):
            attempt.start = self._started[start.seq] = start
            self._report_soon(now)

    def ended(self, result: Result, now: float) -> None:
        attempt = self.running.pop(result.seq)
        self._free.put_back(attempt)
        attempt.phase, attempt.result, attempt.frozen = LocalPhase.ENDED, result, False
        self._started.pop(result.seq, None)  # a result includes its start
        self._ended.append(result)
        self._report_soon(now)

    def forget(self, seqs: Iterable[int]) -> list[int]:
        """Removes those of these attempts that have ended, and returns their numbers."""
        ended = [attempt.seq for attempt in self.find(seqs) if attempt.result]
        for seq in ended:
            del self.all[seq]
        return ended

    # Reporting.

    def take_reports(self, cluster: str, now: float) -> list[Report]:
        """Returns reports of all that is unreported, or none if it may wait longer."""
        if self._unreported_since is None or now < self.next_tick():
            return []
        reports = _reports(cluster, list(self._started.values()), self._ended, self._returned)
        self._started, self._ended, self._returned, self._unreported_since = {}, [], [], None
        return reports

    def repeat_reports(self, cluster: str, seqs: Iterable[int]) -> list[Report]:
        """Returns the starts and results of these attempts again.

        Each job gets its own reports, so that a report which trips a bug holds up no other job.
        """
        by_job: dict[int, list[LocalAttempt]] = defaultdict(list)
        for attempt in self.find(seqs):
            by_job[attempt.job].append(attempt)
        reports = []
        for group in by_job.values():
            started = [attempt.start for attempt in group if attempt.start and not attempt.result]
            ended = [attempt.result for attempt in group if attempt.result]
            reports += _reports(cluster, started, ended, [])
        return reports

    def _report_soon(self, now: float) -> None:
        if self._unreported_since is None:
            self._unreported_since = now


def _reports(
    cluster: str, started: list[Start], ended: list[Result], returned: list[int]
) -> list[Report]:
    most_steps = max((len(each.srun_steps) for each in ended if each.srun_steps), default=1)
    size = min(_RESULTS_PER_REPORT, _SRUN_STEPS_PER_REPORT // most_steps)
    return [
        Report(
            cluster=cluster,
            started=tuple(started[at : at + size]),
            ended=tuple(ended[at : at + size]),
            returned=tuple(returned[at : at + size]),
        )
        for at in range(0, max(len(started), len(ended), len(returned)), size)
    ]
