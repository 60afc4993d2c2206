"""The cluster's time, made from the two clocks of whichever machine runs the scheduler.

The *wall clock* gives dates. It may leap either way, when it is set or when a suspended machine
wakes. The *steady clock* measures durations, such as the delay before a retry, and never leaps
while the scheduler runs. A machine's own steady clock starts anywhere. So the journal keeps a
reading of both clocks, and the next scheduler goes on from there: a stored time on the steady clock
means the same after a restart, and on another host.

Only the wall clock can say how long no scheduler ran, and it may be wrong. Purging cannot be
undone, so it goes by *counted time*: the steady clock, to which one outage adds at most a tenth of
the time for which history is kept.
"""

from itertools import dropwhile

from actors.model.messages import Now
from actors.model.records import ClockRecord

_LEAP = 1.0  # seconds; a smaller change in the distance between the clocks is noise
_SHARE_FOR_AN_OUTAGE = 0.1
_MAX_LEAPS = 100  # that are remembered apart
_REMEMBER_AT_LEAST = 86_400.0  # seconds; replies are kept this long, however short `keep` is


class ClusterClock:
    """Turns the machine's readings into the cluster's. `keep` is how long history is kept."""

    def __init__(self, stored: ClockRecord | None, machine: Now, keep: float) -> None:
        self.keep = keep
        self._must_save = stored is None  # the journal has no reading, or one from before a leap
        self._saved = stored = stored or ClockRecord(machine.wall, machine.wall)
        outage = max(machine.wall - stored.wall, 0)
        self._shift = (stored.steady - stored.wall) + (
            max(machine.wall, stored.wall) - machine.steady
        )
        self._uncounted = stored.uncounted + max(outage - keep * _SHARE_FOR_AN_OUTAGE, 0)
        # The wall clock's *lead* is how far it is ahead of counted time. `_leaps` has the counted
        # time of each recent leap forward, with the lead before it. Both rise along the list.
        self._lead = stored.wall - (stored.steady - stored.uncounted)
        self._leaps = list(stored.leaps)

    def read(self, machine: Now) -> Now:
        """Returns the cluster's time, and notes whether the wall clock has leapt."""
        now = Now(machine.steady + self._shift, machine.wall)
        counted = now.steady - self._uncounted
        lead = now.wall - counted
        if abs(lead - self._lead) > _LEAP:
            leaps = [*self._leaps, (counted, self._lead)]
            if len(leaps) > _MAX_LEAPS:  # the last two become one, which can only delay a purge
                leaps[-2:] = [(counted, leaps[-2][1])]
            self._leaps = [(at, before) for at, before in leaps if before < lead - _LEAP]
            self._lead, self._must_save = lead, True
        return now

    def on_machine(self, steady: float) -> float:
        """Returns what the machine's steady clock will read at this time."""
        return steady - self._shift

    def surely_ago(self, seconds: float, now: Now) -> float:
        """Returns a date such that whatever has an earlier date is at least this old.

        That is the earliest date that the wall clock can have shown in the last `seconds` of
        counted time, or before it if the clock has been set back.
        """
        then = now.steady - self._uncounted - seconds
        leads = (before for at, before in self._leaps if at > then)
        return min(then + next(leads, self._lead), now.wall - seconds)

    def unsaved(self, now: Now, older_than: float) -> ClockRecord | None:
        """Returns a record to store, if the stored one is that old or from before a leap."""
        if not self._must_save and now.steady - self._saved.steady < older_than:
            return None
        forgotten = now.steady - self._uncounted - max(self.keep, _REMEMBER_AT_LEAST)
        leaps = dropwhile(lambda leap: leap[0] <= forgotten, self._leaps)
        return ClockRecord(now.steady, now.wall, self._uncounted, tuple(leaps))

    def saved(self, record: ClockRecord) -> None:
        self._saved, self._leaps, self._must_save = record, list(record.leaps), False
