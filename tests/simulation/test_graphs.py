"""No dependency is broken in random workflows under faults, and the checks can tell."""

import logging

import pytest

from actors.job.flow import Flow
from actors.job.gate import Gate
from actors.job.step import Step
from actors.records import Verdict
from broker.protocol.graph import Join
from tests.simulation.graphs import GraphStorm


@pytest.mark.parametrize("seed", [*range(60), 87])
def test_random_workflows_run_as_their_graphs_say(seed, caplog):
    GraphStorm(seed).run()
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


def takes_after_for_after_any(patch):
    real = Gate.add
    patch.setattr(
        Gate,
        "add",
        lambda self, join, *rest: real(self, Join.ANY if join == "after" else join, *rest),
    )


def frees_a_whole_array_for_one_task(patch):
    real = Step.unblock

    def unblock(self, finished):
        blocked = any(status.awaits for _, status in self.table.runs(self.everything))
        real(self, [range(2**31)] * blocked)

    patch.setattr(Step, "unblock", unblock)


def never_revives(patch):
    real = Flow._verdict

    def verdict(self, step):
        return step.verdict if step.verdict is Verdict.FAILED else real(self, step)

    patch.setattr(Flow, "_verdict", verdict)


def tolerates_nothing(patch):
    patch.setattr(Step, "tolerance", 0)


@pytest.mark.parametrize(
    ("bug", "symptom"),
    [
        (takes_after_for_after_any, "had failed|before job"),
        (frees_a_whole_array_for_one_task, "had succeeded"),
        (never_revives, "did not revive|still failed|for no reason|still alive"),
        (tolerates_nothing, "is queued, not|is not finished"),
    ],
)
def test_a_planted_bug_is_caught(bug, symptom, monkeypatch):
    bug(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(100):
            GraphStorm(seed).run()
