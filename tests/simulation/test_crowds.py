"""Over random nodes, users and requests, nothing is over-committed and nothing starves."""

import logging

import pytest

from actors.model.demand import GPUS
from actors.scheduler import step_tree
from actors.scheduler.fair_share import FairShare
from actors.scheduler.placement import filters, grants, walk
from actors.scheduler.placement.pass_caches import RoomBounds
from actors.scheduler.placement.reservations import Reservations
from actors.scheduler.pools import Pools
from tests.simulation.crowd import Crowd


@pytest.mark.parametrize("seed", range(40))
def test_nothing_is_over_committed_and_nothing_starves(seed, caplog):
    Crowd(seed).run()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("seed", range(4))
def test_the_same_holds_when_every_pass_is_cut_short(seed, caplog, monkeypatch):
    monkeypatch.setattr(step_tree, "_WIDTH", 2)
    monkeypatch.setattr(grants, "_MOST_STEPS", 2)
    monkeypatch.setattr(walk, "_LOOKS", 0)
    monkeypatch.setattr(walk, "_LOOKS_FOR_EACH_MEMBER", 2)
    test_nothing_is_over_committed_and_nothing_starves(seed, caplog)


def reserves_nothing(patch):
    patch.setattr(Reservations, "make", lambda *_, **__: False)


def knows_no_fair_share(patch):
    patch.setattr(FairShare, "weighted_usage", lambda *_: 0)


def counts_no_licences(patch):
    real = Pools.draws
    patch.setattr(Pools, "draws", lambda *args: {p: n for p, n in real(*args).items() if p[0].user})


def knows_no_limits(patch):
    real = Pools.draws
    patch.setattr(
        Pools, "draws", lambda *args: {p: n for p, n in real(*args).items() if not p[0].user}
    )


def counts_only_cpus(patch):
    patch.setattr(filters, "why_no_room", lambda *_: [])
    patch.setattr(RoomBounds, "may_fit", lambda *_: True)


def leaves_the_last_gpu_unused(patch):
    real = RoomBounds._with_free
    patch.setattr(RoomBounds, "_with_free", lambda self, k, n: real(self, k, n + (k == GPUS)))


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        (reserves_nothing, "starves"),
        (knows_no_fair_share, "starves"),
        (counts_no_licences, "licences are over-committed"),
        (knows_no_limits, "is over their"),
        (counts_only_cpus, "was sent too much"),
        (leaves_the_last_gpu_unused, "idles"),
    ],
)
def test_a_planted_bug_is_caught(bug, symptom, monkeypatch):
    bug(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(50):
            Crowd(seed).run()
