"""On a shared cluster, limits and windows hold, and preemption neither starves nor thrashes."""

import logging
import re
from dataclasses import replace

import pytest

from actors.job import preemption as victims_job
from actors.job import step
from actors.model import policy
from actors.model.messages import Halt
from actors.node import orders
from actors.node.actor import NodeActor
from actors.scheduler import placer, step_tree
from actors.scheduler.barriers import Barriers
from actors.scheduler.budgets import Budgets
from actors.scheduler.calendar import Calendar
from actors.scheduler.placement import filters, grants, victims, walk
from actors.scheduler.placement.preemption import Preemption
from actors.scheduler.pools import Pools
from broker.protocol.node_messages import StopOrder
from broker.protocol.states import StopKind
from tests.simulation.shared import FULL_DISK, SharedCluster


def run(seed, caplog):
    tally = SharedCluster(seed).run()
    errors = {each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR}
    assert not [each for each in errors if FULL_DISK not in each]
    return tally


@pytest.mark.parametrize("seed", range(10))
def test_the_rules_of_a_shared_cluster_hold(seed, caplog):
    assert run(seed, caplog)["start"]


def cut_passes_short(patch):
    patch.setattr(step_tree, "_WIDTH", 2)
    patch.setattr(grants, "_MOST_STEPS", 2)
    patch.setattr(walk, "_LOOKS", 0)
    patch.setattr(walk, "_LOOKS_FOR_EACH_MEMBER", 2)


@pytest.mark.parametrize("seed", range(2))
def test_the_same_holds_when_every_pass_is_cut_short(seed, caplog, monkeypatch):
    cut_passes_short(monkeypatch)
    run(seed, caplog)


def _without_pools(patch, is_forgotten):
    real = Pools.draws
    patch.setattr(
        Pools,
        "draws",
        lambda *args: {p: n for p, n in real(*args).items() if not is_forgotten(p[0])},
    )


def knows_no_project_limits(patch):
    _without_pools(patch, lambda scope: scope.project)


def knows_no_partition_limits(patch):
    _without_pools(patch, lambda scope: scope.partition)


def puts_every_node_in_every_partition(patch):
    patch.setattr(filters.NodeTable, "_find_partitions", lambda *_: None)


def enters_a_reservation_early(patch):
    patch.setattr(Barriers, "_reservation", lambda *_: None)


def allows_any_time_limit(patch):
    patch.setattr(policy, "time_breach", lambda *_: None)


def charges_nothing_while_tasks_run(patch):
    patch.setattr(Budgets, "update_node", lambda *_: None)


def stops_tasks_for_a_budget(patch):
    spent, review, heartbeat = set(), Budgets.review, NodeActor._apply_heartbeat

    def noting(budgets, *args, **how):
        spent.update(project for project, _ in budgets.spent)
        return review(budgets, *args, **how)

    def stopping(actor, node, *args):
        heartbeat(actor, node, *args)
        attempts = [each.attempt for each in node.live() if each.project in spent]
        orders.halt(node, Halt(attempts, StopOrder(kind=StopKind.REQUEUE), False))

    patch.setattr(Budgets, "review", noting)
    patch.setattr(NodeActor, "_apply_heartbeat", stopping)


def forgets_the_time_to_stop(patch):
    patch.setattr(Calendar, "gone_by", lambda self, duration: self.date + duration - 4)


def sleeps_through_the_end_of_a_window(patch):
    patch.setattr(placer.Placer, "_timers", lambda _: [])


def takes_every_task_for_preemptible(patch):
    real = orders.Assignment
    patch.setattr(orders, "Assignment", lambda *a, **k: replace(real(*a, **k), preemptible=True))


def preempts_at_once(patch):
    real = Preemption._carry_out
    patch.setattr(Preemption, "_carry_out", lambda s, step, p: real(s, step, p._replace(ripe_at=0)))


def lets_preemptible_tasks_preempt(patch):
    patch.setattr(step, "effective_priority", lambda priority, _: priority)


def stops_every_candidate(patch):
    real = victims.choose
    patch.setattr(victims, "choose", lambda lacking, all_: real(lacking, all_) and all_)
    patch.setattr(Preemption, "_is_left_over", lambda *_: False)


def keeps_no_room(patch):
    def forget(context, _):
        for earmark in context.earmarks:
            context.earmarks.remove(*earmark)

    patch.setattr(placer, "keep_room", forget)


def never_preempts(patch):
    patch.setattr(Preemption, "run", lambda _: [])


def polls_for_ripe_victims(patch):
    real = Preemption._carry_out
    patch.setattr(Preemption, "_carry_out", lambda s, *args: (real(s, *args), s._ask_for_pass(0)))


def does_not_requeue_a_victim(patch):
    patch.setattr(victims_job, "give_way", lambda *_: None)


# Each bug has the first seed that is known to catch it. If that seed takes another course after a
# change, the test goes on to the following seeds.
PLANTED = [
    (knows_no_project_limits, r"exceeds \w+ of .*project='\w", 3),
    (knows_no_partition_limits, r"exceeds \w+ of .*partition='\w", 0),
    (puts_every_node_in_every_partition, "outside its partition", 0),
    (enters_a_reservation_early, "outside its reservation", 2),
    (allows_any_time_limit, "outlasts max_time", 6),
    (charges_nothing_while_tasks_run, "beyond its project's", 0),
    (stops_tasks_for_a_budget, "stopped for no reason", 0),
    (forgets_the_time_to_stop, "runs into the window", 2),
    (sleeps_through_the_end_of_a_window, "idles", 2),
    (takes_every_task_for_preemptible, "is not preemptible", 1),
    (preempts_at_once, "too soon", 0),
    (lets_preemptible_tasks_preempt, "gave way to a preemptible", 0),
    (stops_every_candidate, "needless victim", 1),
    (keeps_no_room, "did not get", 12),
    (never_preempts, "could preempt", 0),
    (polls_for_ripe_victims, "passes spin", 0),
    (does_not_requeue_a_victim, "cut short", 0),
]


@pytest.mark.parametrize(("bug", "symptom", "first_seed"), PLANTED)
def test_a_planted_bug_is_caught(bug, symptom, first_seed, monkeypatch):
    bug(monkeypatch)
    for seed in range(first_seed, first_seed + 100):
        try:
            SharedCluster(seed).run()
        except AssertionError as error:
            if re.search(symptom, str(error)):
                return
    pytest.fail(f"no seed said {symptom!r}")
