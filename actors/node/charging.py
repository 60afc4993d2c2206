"""Works out for how long an attempt held its room, and on which days.

A result has the time that its keeper measured, which no wall clock affects and which leaves out
freezes. Without that measurement, the attempt is known to have run only until the last heartbeat
that listed it, and is charged until then.

A lost attempt may be reclaimed, and an abandoned attempt may yet report. So an assignment keeps the
seconds that it has been charged, and a later charge covers only the rest.

Times are worked out on the scheduler's steady clock, and become dates last of all.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from actors.model.charges import AddCharge, Figures, Payer, by_day, day_of, month_name
from actors.model.effects import Effect, TellScheduler
from actors.model.messages import Now
from actors.model.records import Assignment, Freeze, Sighting, Spending
from broker.protocol import limits
from broker.protocol.attempts import Result

_MOST_FREEZES = 8  # that an assignment keeps apart


def with_freeze(assignment: Assignment, at: float) -> Assignment:
    """Returns the assignment with a freeze that began `at`, on the steady clock."""
    freezes = list(assignment.freezes or ())
    # Just after a clock has been set, `at` may be far too early.
    at = max(at, (freezes[-1].end if freezes else assignment.launched) or assignment.since)
    if len(freezes) >= _MOST_FREEZES:  # the first two become one, which is as long as both
        (first, first_end), (second, second_end) = freezes[:2]
        freezes[:2] = [Freeze(second - ((first_end or first) - first), second_end)]
    return replace(assignment, frozen=True, freezes=(*freezes, Freeze(at)))


def with_thaw(assignment: Assignment, at: float) -> Assignment:
    """Returns the assignment with the end of its freeze."""
    freezes = tuple(
        Freeze(begin, max(at, begin) if end is None else end)
        for begin, end in assignment.freezes or ()
    )
    return replace(assignment, frozen=False, freezes=freezes or None)


def known_run_time(assignment: Assignment, seen: Sighting) -> float:
    """Returns for how long an attempt had run when it was last seen.

    The node's clock gives that exactly, even if the news came late. But that clock may have been
    set meanwhile, so the time since the launch is the limit.
    """
    if assignment.start is None:
        return 0
    if seen.node_time is None or seen.node_time < assignment.start.started:
        elapsed = seen.steady - assignment.since
    else:
        launched = assignment.launched or assignment.since
        elapsed = min(seen.node_time - assignment.start.started, seen.steady - launched)
    frozen = sum(
        max(min(seen.steady, end or seen.steady) - begin, 0)
        for begin, end in assignment.freezes or ()
    )
    return max(elapsed - frozen, 0)


class Charges:
    """The charges that a node's attempts have run up during one message, summed."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str, str, int], Figures] = {}  # by payer and day

    def __bool__(self) -> bool:
        return bool(self._sums)

    def add_result(
        self, assignment: Assignment, result: Result, seen: Sighting, now: Now, at: float | None
    ) -> None:
        """Charges an attempt that has ended. `at` is the date of its end, if the news is late."""
        if result.measured_run_time is None:
            self.add_estimate(assignment, seen, result.cpu_time or 0)
            return
        seconds = min(max(result.run_time + (result.overtime or 0), 0), limits.SECONDS)
        lead, end = now.wall - now.steady, now.steady
        if at is not None:  # just after either clock has been set, `at` may be far too early
            end = min(max(at - lead, (assignment.launched or 0) + seconds), end)
        self._add(assignment, seconds, result.cpu_time or 0, end, lead)

    def add_estimate(
        self, assignment: Assignment, seen: Sighting, cpu_time: float = 0
    ) -> Assignment:
        """Charges an attempt for the time that it is known to have run.

        Returns the assignment with that charge noted.
        """
        seen = assignment.last_seen or seen
        seconds = known_run_time(assignment, seen)
        end = max(seen.steady, assignment.since)
        self._add(assignment, seconds, cpu_time, end, seen.wall - seen.steady)
        return replace(assignment, charged=max(seconds, assignment.charged or 0))

    def take(self, node: str) -> list[Effect]:
        """Returns the writes of the charges, and the news of them for the projects' budgets."""
        effects: list[Effect] = []
        spent: dict[tuple[str, str], Figures] = defaultdict(Figures)
        for (user, project, partition, day), figures in self._sums.items():
            effects.append(AddCharge(Payer(user, project, partition), node, day, figures))
            if project:
                spent[project, month_name(day)] = spent[project, month_name(day)].plus(figures)
        for (project, month), total in spent.items():
            spending = Spending(project, month, total.cpu_seconds, total.gpu_seconds)
            effects.append(TellScheduler(spending))
        self._sums = {}
        return effects

    def _add(
        self, assignment: Assignment, seconds: float, cpu_time: float, end: float, lead: float
    ) -> None:
        """Charges what is still owed for `seconds` of running, which lasted until `end`.

        `lead` is how far the wall clock is ahead of the steady clock.
        """
        if not assignment.cpus:  # a clean-up holds nothing
            return
        cpu_time = min(max(cpu_time, 0), limits.NUMBER)
        owed, attempts = max(seconds - (assignment.charged or 0), 0), assignment.charged is None
        last_day = day_of(end + lead)
        if not assignment.freezes and day_of(end + lead - seconds) == last_day:
            self._add_to_day(assignment, last_day, attempts, owed, cpu_time)
            return
        days = [*_days_of_running(assignment, seconds, end, lead)] or [(last_day, 0)]
        for day, part in days:
            held = min(part, owed)
            used = cpu_time * part / seconds if seconds else cpu_time
            self._add_to_day(assignment, day, attempts, held, used)
            owed, attempts = owed - held, False

    def _add_to_day(
        self, assignment: Assignment, day: int, attempts: int, held: float, used: float
    ) -> None:
        if not (attempts or held or used):
            return
        key = assignment.owner, assignment.project, assignment.partition, day
        cpus, gpus, memory = assignment.cpus, assignment.gpus, assignment.memory
        figures = Figures(int(attempts), cpus * held, used, gpus * held, float(memory * held))
        earlier = self._sums.get(key)
        self._sums[key] = earlier.plus(figures) if earlier else figures


def _days_of_running(
    assignment: Assignment, seconds: float, end: float, lead: float
) -> Iterator[tuple[int, float]]:
    """Lays `seconds` out backwards from `end`, around the freezes. Yields the last day first."""
    stretches = []
    for frozen, thawed in reversed(assignment.freezes or ()):
        length = min(max(end - thawed, 0), seconds) if thawed else 0
        stretches.append((end - length, end))
        end, seconds = min(frozen, end), seconds - length
    for begin, until in (*stretches, (end - seconds, end)):
        yield from reversed([*by_day(begin + lead, until + lead)])
