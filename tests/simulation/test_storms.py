"""The promises hold under lost, repeated and reordered messages, and the checks can tell."""

import logging

import pytest

from actors.node import reconcile
from node_worker.actor import WorkerActor
from node_worker.holdings import Holdings
from node_worker.keeper.custody import Custody
from node_worker.lease import Lease
from tests.simulation.storm import Storm


@pytest.mark.parametrize("seed", [*range(200), 825])
def test_the_promises_hold(seed, caplog):
    Storm(seed).run()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_one_seed_fixes_the_run():
    first, second = (Storm(7).run().world for _ in range(2))
    assert first.published == second.published


def takes_a_launch_twice(patch):
    real = WorkerActor._launch

    def launch(self, message, now):
        seen, self._seq = self._seq, min(self._seq, message.attempts[0].seq - 1)
        if not any(item.seq in self.holdings.all for item in message.attempts):
            real(self, message, now)
        self._seq = max(seen, self._seq)

    patch.setattr(WorkerActor, "_launch", launch)


def never_freezes(patch):
    patch.setattr(Custody, "_freeze_time", lambda self: float("inf"))


def declares_down_before_the_lease_ends(patch):
    patch.setattr(reconcile, "down_after", lambda lease: lease / 2)


def thaws_what_was_replaced(patch):
    patch.setattr(WorkerActor, "_discard", lambda *_: None)
    real = WorkerActor._renew
    patch.setattr(WorkerActor, "_renew", lambda self, thaw: real(self, self.holdings.running))


def never_repeats_a_report(patch):
    patch.setattr(Holdings, "repeat_news", lambda *_: [])


def starts_its_whole_backlog(patch):
    patch.setattr(Holdings, "_occupy", lambda *_: None)


def grants_itself_a_lease(patch):
    real = Lease.next_heartbeat

    def heartbeat(self, now):
        self.extend(number := real(self, now), now)
        return number

    patch.setattr(Lease, "next_heartbeat", heartbeat)
    tick = WorkerActor._tick
    patch.setattr(WorkerActor, "_tick", lambda self, now: (tick(self, now), self._renew(())))


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        (takes_a_launch_twice, "started twice|let it go"),
        (never_freezes, "let it go|at once"),
        (declares_down_before_the_lease_ends, "let it go|at once"),
        (thaws_what_was_replaced, "let it go|at once"),
        (grants_itself_a_lease, "let it go|at once"),
        (never_repeats_a_report, "never ended"),
        (starts_its_whole_backlog, "over-committed"),
    ],
)
def test_a_planted_bug_is_caught(bug, symptom, monkeypatch):
    bug(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(400):
            Storm(seed).run()
