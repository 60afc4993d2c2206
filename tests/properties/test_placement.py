"""Placement's short cuts give the same answers as the plain, slow way."""

import itertools
import random

import pytest

from actors.model.demand import Capacity, Claim, Demand, Needs, offered
from actors.model.messages import Now
from actors.model.settings import SchedulerSettings
from actors.scheduler.placement import victims
from actors.scheduler.placement.lineup import Lineup
from actors.scheduler.placement.walk import SearchBudget, Walk
from actors.scheduler.placer import Placer
from broker.protocol.node_messages import Offer
from broker.protocol.states import NodeState

USERS = ("ann", "bob", "cy", "dee")
OFFER = Offer(cpus=1_000, memory=2**40)


def frees_enough(chosen, lacking):
    return all(sum(each.frees.get(key, 0) for each in chosen) >= n for key, n in lacking.items())


def some_candidates(rng, count, most):
    def frees():
        return {key: rng.randint(0, most) for key in ("cpus", "memory", "licence")}

    return [victims.Candidate(rng.randint(0, 30), frees(), task) for task in range(count)]


def test_the_victims_lose_as_little_as_any_set_that_frees_enough():
    for seed in range(1_500):
        rng = random.Random(seed)
        keys = rng.sample(["cpus", "memory", "licence"], rng.randint(1, 3))
        lacking = {key: rng.randint(1, 8) for key in keys}
        candidates = some_candidates(rng, rng.randint(0, 7), 4)
        sizes = range(len(candidates) + 1)
        subsets = (each for n in sizes for each in itertools.combinations(candidates, n))
        enough = (each for each in subsets if frees_enough(each, lacking))
        best = min(((sum(c.loss for c in each), len(each)) for each in enough), default=None)
        chosen = victims.choose(lacking, candidates)
        assert best == (chosen and (sum(c.loss for c in chosen), len(chosen))), seed
        assert chosen is None or frees_enough(chosen, lacking), seed


def test_a_search_that_is_cut_short_still_frees_enough_and_spares_whom_it_can():
    for seed in range(100):
        rng = random.Random(seed)
        lacking = {"cpus": rng.randint(50, 200), "memory": rng.randint(50, 200)}
        chosen = victims.choose(lacking, some_candidates(rng, 60, 20))
        assert frees_enough(chosen, lacking), seed
        without_one = itertools.combinations(chosen, len(chosen) - 1)
        assert not any(frees_enough(each, lacking) for each in without_one), seed


class EveryStep:
    def may_want(self, member, summary):
        return True

    def wants(self, step, bound):
        return True


def holding(node, demands):
    """Returns the announcement of a node that runs one task of each of these steps."""
    claims = [Claim(each.source, each.needs.amounts, each.max_duration) for each in demands]
    used, held, load = dict.fromkeys(offered(OFFER), 0), {}, {}
    for claim in claims:
        load[claim.source] = load.get(claim.source, 0) + 1
        for name, amount in claim.amounts:
            used[name] = used.get(name, 0) + amount
            held[claim.source.tenant, name] = held.get((claim.source.tenant, name), 0) + amount
    return Capacity(node, NodeState.UP, None, OFFER, used, held, load, dict(enumerate(claims)))


def test_a_walk_through_the_lineup_meets_the_steps_as_a_sort_would():
    for seed in range(30):
        compare_walks_with_sorts(seed)


def test_a_lineup_that_does_not_follow_use_is_caught(monkeypatch):
    monkeypatch.setattr(Lineup, "note_use", lambda *_: None)
    with pytest.raises(AssertionError):
        test_a_walk_through_the_lineup_meets_the_steps_as_a_sort_would()


def compare_walks_with_sorts(seed):
    rng, time = random.Random(seed), 100.0
    pick = rng.choice
    settings = SchedulerSettings.model_validate(
        {
            "scheduling": {
                "half_life": pick([5, 100, 86_400]),
                "reserve_after": 10,
                "users": {user: {"weight": pick([1, 2])} for user in USERS},
            },
            "projects": {name: {"weight": pick([1, 3])} for name in "pqr"},
        }
    )
    placer = Placer(settings, (), (), ())
    steps = [(job, pick(USERS), pick(["", "p", "q", "r"])) for job in range(1, pick([6, 20]))]

    def some_demand():
        job, user, project = pick(steps)
        count, priority = pick([0, 1, 1, 5]), pick([0, 0, 0, 0, 1])
        return Demand(job, "", Needs(pick([1, 4]), 0), count, user, priority, project=project)

    placer.update_node("n1", holding("n1", []), Now(time, time))
    for _ in range(150):
        time += pick([0, 0.1, 3, 20])
        now = Now(time, time)
        if pick([True, False]):
            placer.update_demand(some_demand(), now)
        elif node := pick(["n1", "n2", None]):
            placer.update_node(
                node, holding(node, [some_demand() for _ in range(pick([0, 2]))]), now
            )
        context = placer._context(now)
        context.lineup.refresh(context.order)
        walk = Walk(context, EveryStep(), SearchBudget(context))
        waiting = [step for tree in placer.queue.by_member.values() for step in tree]
        in_order = sorted(waiting, key=lambda step: context.order.of(step.demand))
        some = pick([1, len(waiting)])  # most passes look only at the head of the order
        met = itertools.islice(iter(walk.next, None), some)
        assert [step.key for step in met] == [step.key for step in in_order[:some]], seed
