"""Each check of a storm catches the bugs that are planted for it."""

import pytest

from tests.simulation.ledger import Broken
from tests.simulation.planted import BUGS
from tests.simulation.storm import Storm

_SEARCHED = 1_000


def first_catch(check, seeds):
    for seed in seeds:
        try:
            Storm(seed).run()
        except Broken as broken:
            if broken.promise == check:
                return seed, str(broken)
    return None, ""


@pytest.mark.parametrize(("plant", "check", "pinned"), BUGS, ids=[bug[0].__name__ for bug in BUGS])
def test_a_planted_bug_is_caught(plant, check, pinned, monkeypatch):
    """By the pinned seed, unless a change to hopq has made that one take another course."""
    plant(monkeypatch)
    seed, report = first_catch(check, [pinned, *range(_SEARCHED)])
    assert report.startswith(f"seed {seed}: {check}: ")


def test_every_promise_has_a_planted_bug():
    assert {check for _, check, _ in BUGS} >= {f"P{number}" for number in range(1, 8)}
