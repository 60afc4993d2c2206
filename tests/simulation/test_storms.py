"""The promises hold in storms, and each check catches a bug that is planted for it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.ledger import Broken
from tests.simulation.planted import BUGS
from tests.simulation.storm import Storm

# Each of these has shown a bug in hopq. test_regressions.py stages them too, since seeds drift.
ONCE_FAILED = [66]
_SEARCHED = 1_000


@pytest.mark.parametrize("seed", sorted({*range(300), *ONCE_FAILED}))
def test_the_promises_hold(seed):
    Storm(seed).run()


def digest(seeds):
    published = [Storm(seed).run().world.published for seed in seeds]
    return hashlib.sha256(repr(published).encode()).hexdigest()


def test_one_seed_fixes_the_run_in_any_process():
    script = "from tests.simulation.test_storms import digest; print(digest(range(8)))"
    other = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
    )
    assert other.stdout.strip() == digest(range(8)), other.stderr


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
