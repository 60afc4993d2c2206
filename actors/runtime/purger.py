"""Keeps room in the journal: watches its disk, and deletes old history a slice at a time."""

import logging

from actors.journal.interface import Maintenance, NotStored
from actors.model.journal_health import JournalHealth
from actors.model.messages import Now
from actors.runtime.clock import ClusterClock

log = logging.getLogger("hopq.scheduler")

_INTERVAL = 60.0
_INTERVAL_WHILE_BEHIND = 0.05
_KEEP_REPLIES = 86_400.0  # for how long a repeated request gets its first reply


class Purger:
    """Purges what ended more than `clock.keep` seconds ago, even if the wall clock has leapt."""

    def __init__(
        self, maintenance: Maintenance, clock: ClusterClock, health: JournalHealth
    ) -> None:
        self._maintenance = maintenance
        self._clock = clock
        self._health = health
        self.next_due = 0.0  # on the steady clock

    def check_space(self) -> None:
        was_full = self._health.space.is_full
        self._health.measured(space := self._maintenance.check_space())
        if space.is_full and not was_full:
            log.error("the journal's disk is full, so submits are refused until it has room")
            self.next_due = 0
        elif was_full and not space.is_full:
            log.info("the journal's disk has room again")

    def purge(self, now: Now) -> None:
        ago, keep = self._clock.surely_ago, self._clock.keep
        try:
            has_more = self._maintenance.purge(ago(keep, now), ago(_KEEP_REPLIES, now))
        except NotStored:
            has_more = False
        interval = _INTERVAL_WHILE_BEHIND if has_more else min(_INTERVAL, keep)
        self.next_due = now.steady + interval
