"""What becomes of the victim of a preemption. The tests play the part of placement."""

import pytest

from actors.model.effects import TellNode
from actors.model.messages import Preempt
from actors.model.settings import SchedulingSettings
from broker.protocol import requests as rq
from broker.snapshots import LinkStatus
from tests.simulation.test_set_aside import Site
from tests.simulation.world import SETTINGS

CAP = 20
PURPOSE = "to make room for job 99 of alice"


class Victim(Site):
    """One node, which runs the one task of a preemptible job."""

    def __init__(self, *traits, seconds=1000, **options):
        scheduling = SchedulingSettings(preempt_grace=CAP)
        super().__init__(1, 1, SETTINGS.model_copy(update={"scheduling": scheduling}))
        self.id = self.submit(seconds, *traits, **{"preemptible": True, **options})
        self.task_id = f"{self.id}_0"
        self.world.run(2)

    @property
    def first(self):
        return self.ran[self.task_id][0]

    @property
    def assignments(self):
        return self.world.host.system.node("n1").assignments

    def preempt(self, *seqs):
        message = Preempt(seqs or tuple(self.assignments), (99, ""), "alice")
        self.world.host.tell(TellNode("n1", message), self.world.clock())
        self.asked = self.world.now

    def signals(self):
        """Runs until the first attempt is gone. Returns its signals and its end, in seconds."""
        assert self.world.run(500, until=lambda: self.first.dead)
        seen = [*self.first.signals, ("end", self.first.died)]
        self.world.run(2)
        return [(name, round(at - self.asked)) for name, at in seen]

    def attempt(self, number=1):
        return self.world.ask(rq.ListTasks, of=self.task_id, attempt=number).tasks[0]

    def events(self):
        events = self.world.ask(rq.GetHistory, of=self.task_id).events
        return [(each.kind, each.cause, each.message) for each in events]

    def assert_runs_again_at_no_cost(self, attempt=2):
        task = self.task(self.task_id)
        assert (task.state, task.attempt, task.stop) == ("running", attempt, None)
        assert (task.failures, task.losses, task.launch_failures) == (0, 0, 0)


def test_a_victim_is_warned_stopped_and_requeued_and_every_record_says_for_whom():
    victim = Victim("stubborn", warn_signal="USR1@10s", grace=5)
    victim.preempt()
    (assignment,) = victim.assignments.values()
    assert assignment.preempted_for == (99, "")
    stopping = victim.task(victim.task_id)
    assert (stopping.state, stopping.stop.preempted_for) == ("stopping", 99)
    assert victim.signals() == [("USR1", 0), ("TERM", 10), ("end", 15)]
    victim.assert_runs_again_at_no_cost()
    assert [each for each in victim.events() if each[1]] == [
        ("task.stopping", "preempted", PURPOSE),
        ("task.queued", "preempted", PURPOSE),
    ]
    assert (victim.attempt().cause, victim.attempt().stop.message) == ("preempted", PURPOSE)
    drawn = victim.world.ask(rq.GetTimeline, since=0).attempts
    assert [each.cause for each in drawn] == [None, "preempted"]


@pytest.mark.parametrize("code", [0, 1])
def test_a_task_that_exits_on_its_warning_runs_again_however_often(code):
    victim = Victim("checkpoints", code=code, warn_signal="USR1@10s", max_failures=1)
    for attempt in range(2, 10):
        victim.preempt()
        victim.world.run(3)
        victim.assert_runs_again_at_no_cost(attempt)
    assert (victim.attempt().cause, victim.attempt().exit_code) == ("preempted", code)
    assert not {"job.node_avoided", "task.held"} & {kind for kind, *_ in victim.events()}
    assert not victim.node("n1").drained
    metrics = victim.world.host.metrics.snapshot(LinkStatus(), victim.world.clock())
    assert metrics.requeues == {"preempted": 8}


@pytest.mark.parametrize(
    ("code", "retries", "fate"),
    [(0, 0, ("finished", 0)), (1, 0, ("failed", 1)), (1, 1, ("queued", 1))],
)
def test_a_task_that_ended_before_the_order_arrived_keeps_its_own_result(code, retries, fate):
    victim = Victim(seconds=3, code=code, retries=retries, retry_delay=100)
    victim.hold_back(victim.nodes[0], "stop_attempts", "answer")
    victim.preempt()
    assert victim.signals() == [("end", 1)]
    task = victim.task(victim.task_id)
    assert (task.state, task.failures) == fate
    assert (victim.attempt().cause, victim.attempt().stop) == ("exit_code" if code else None, None)


def test_each_stage_is_capped_and_repeats_change_nothing():
    victim = Victim("stubborn", warn_signal="USR1@1h", grace=3600)
    victim.preempt()
    victim.world.run(5)
    asked, (seq,) = victim.asked, victim.assignments
    victim.preempt(seq, seq + 7)
    victim.asked = asked
    assert victim.signals() == [("USR1", 0), ("TERM", CAP), ("end", 2 * CAP)]
    assert [kind for kind, *_ in victim.events()].count("task.stopping") == 1


def test_a_task_that_is_not_preemptible_is_left_alone():
    victim = Victim(preemptible=False)
    victim.preempt()
    victim.world.run(10)
    victim.assert_runs_again_at_no_cost(attempt=1)


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_task_that_is_being_canceled_keeps_its_fate_but_not_its_long_grace(is_lost):
    victim = Victim("stubborn", warn_signal="USR1@10s")
    victim.do(rq.Cancel, victim.id, grace=3600)
    victim.world.run(5)
    if is_lost:
        victim.hold_back(victim.nodes[0], "stop_attempts")
    victim.preempt()
    term, (_, end) = victim.signals()
    assert term == ("TERM", -5)
    assert CAP <= end <= CAP + is_lost
    assert (victim.state(victim.id), victim.attempt().cause) == ("canceled", "canceled")
    hurry = f"each stage may now take 20s at most, {PURPOSE}"
    assert ("task.stopping", None, hurry) in victim.events()


def test_a_task_that_is_past_its_time_limit_fails_but_does_not_keep_its_long_grace():
    victim = Victim("stubborn", time_limit=1, grace=3600)
    victim.preempt()
    assert victim.signals() == [("TERM", -1), ("end", CAP)]
    assert victim.task(victim.task_id).cause == "time_limit"


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_later_cancel_cuts_the_warning_short_and_cannot_lengthen_the_grace(is_lost):
    victim = Victim("stubborn", warn_signal="USR1@15s")
    victim.preempt()
    victim.world.run(3)
    if is_lost:
        victim.hold_back(victim.nodes[0], "cancel_job")
    victim.do(rq.Cancel, victim.id, grace=3600)
    _, (_, term), (_, end) = victim.signals()
    assert 3 <= term <= 3 + is_lost
    assert end == pytest.approx(term + CAP, abs=1)  # both are rounded
    assert (victim.state(victim.id), victim.attempt().cause) == ("canceled", "canceled")


def test_the_time_limit_cuts_the_warning_short_and_the_task_still_runs_again():
    victim = Victim("stubborn", warn_signal="USR1@15s", time_limit=20)
    victim.preempt()
    victim.do(rq.Update, victim.task_id, changes={"time_limit": 7})
    assert victim.signals() == [("USR1", 0), ("TERM", 5), ("end", 7)]
    assert victim.attempt().cause == "preempted"
    victim.assert_runs_again_at_no_cost()


def test_a_lost_order_is_repeated_and_restarts_do_not_begin_the_warning_anew():
    victim = Victim("stubborn", warn_signal="USR1@15s")
    victim.hold_back(victim.nodes[0], "stop_attempts")
    victim.preempt()
    victim.restart()
    victim.world.run(3)
    victim.nodes[0].kill_worker()
    victim.nodes[0].start_worker()
    (_, warned), (_, term), _ = victim.signals()
    assert warned <= 2
    assert term == warned + 15
    victim.assert_runs_again_at_no_cost()


def test_a_job_that_lets_its_last_tasks_run_gives_way_and_ends():
    victim = Victim()
    victim.do(rq.Cancel, victim.id, let_run=True)
    victim.preempt()
    assert victim.signals() == [("TERM", 0), ("end", 0)]
    assert (victim.state(victim.id), victim.task(victim.task_id).state) == ("canceled", "queued")


def test_a_hold_on_the_job_applies_and_its_event_says_that_the_task_was_preempted():
    victim = Victim()
    victim.do(rq.HoldTasks, victim.id)
    victim.preempt()
    victim.signals()
    assert ("task.held", "preempted", f"user hold; {PURPOSE}") in victim.events()


def test_a_victim_that_is_lost_with_its_node_counts_no_loss():
    victim = Victim("stubborn", warn_signal="USR1@15s")
    victim.preempt()
    victim.nodes[0].power_off()
    victim.world.run(30)
    task = victim.task(victim.task_id)
    assert (task.state, task.losses, victim.attempt().cause) == ("queued", 0, "preempted")


def test_a_job_that_cannot_be_read_gives_way_and_is_requeued_once_it_can():
    victim = Victim()
    mend = victim.spoil("specs", "job", "spec", victim.id)
    victim.restart()
    victim.preempt()
    assert victim.signals() == [("TERM", 0), ("end", 0)]
    mend()
    victim.restart()
    victim.world.run(3)
    victim.assert_runs_again_at_no_cost()
    assert victim.attempt().cause == "preempted"
