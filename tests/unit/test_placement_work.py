"""Waiting work that cannot run costs nothing, and no pass or answer costs more than a slice."""

import random
from dataclasses import replace

import pytest

from actors.model.demand import Needs, Ran
from actors.model.effects import SetTimer
from actors.model.messages import NowhereLeft, Place, TimerFired
from actors.scheduler import step_tree
from actors.scheduler.placement import grants, summaries, walk
from actors.scheduler.placement.pass_caches import RoomBounds
from broker.protocol.node_messages import Offer
from broker.protocol.specs import JobSpec
from tests.unit.test_placement import NOW, Cluster, calls_in

BUSY = [f"n{number}" for number in range(1, 13)]
FEW, MANY = 400, 4_000


def some_busy_nodes(n):
    """Returns a different list for each n. The first few lists name every node between them."""
    return tuple(name for bit, name in enumerate(BUSY) if (n * 1_237 % 4_096) >> bit & 1)


def mixed(n):
    kinds = [each for each in WAITING.values() if each is not mixed]
    return kinds[n % len(kinds)](n) | {"priority": n}


# What the nth waiting step asks for. None of these can start on `nearly_full`.
WAITING = {
    "priorities": lambda n: {"needs": Needs(2, 0), "priority": n},
    "memory": lambda n: {"needs": Needs(1, 60_000 + n), "priority": n},
    "time limits": lambda n: {"needs": Needs(2, n), "time_limit": 100_000 - n},
    "too large": lambda n: {"needs": Needs(5 + n, 0)},
    "labels": lambda n: {"needs": Needs(1, 0, labels=(("rack", str(n)),))},
    "node lists": lambda n: {"needs": Needs(1, 0, on_node=some_busy_nodes(n))},
    "unknown nodes": lambda n: {"needs": Needs(2, 0, not_on_node=(f"x{n}",))},
    "exclusions": lambda n: {"needs": Needs(1, 0), "excluded": frozenset({"n0", f"x{n}"})},
    "licences": lambda n: {"needs": Needs(1, 0, resources=(("l", n),))},
    "unknown licences": lambda n: {"needs": Needs(1, 0, resources=((f"l{n}", 1),))},
    "families": lambda n: {"needs": Needs(2, 0), "family": f"f{n}", "priority": n},
    "user limit": lambda n: {"needs": Needs(1, n), "priority": n, "owner": "limited"},
    "mixed": mixed,
}


def settle(cluster):
    """Runs passes until none is due, and returns the jobs that were granted, in order."""
    placed = []
    while cluster.actor.needs_pass:
        placed += cluster.place()
    return placed


def nearly_full():
    """Returns a cluster whose only room is one CPU of n0, with all licences and one limit used."""
    cluster = Cluster(
        [Offer(cpus=4, memory=100_000)] * 13,
        resources={"l": MANY},
        users={"limited": {"max_tasks": 1}},
    )
    first = Needs(3, 50_000, on_node=("n0",), resources=(("l", MANY),))
    cluster.want(10**6, first, owner="limited")
    cluster.want(10**6 + 1, Needs(4, 0, on_node=tuple(BUSY)), len(BUSY))
    settle(cluster)
    return cluster


def behind(kind, steps):
    cluster = nearly_full()
    for job in range(1, steps + 1):
        cluster.want(job, **{"owner": "heavy"} | WAITING[kind](job))
    return cluster


@pytest.mark.parametrize("kind", WAITING)
def test_steps_that_cannot_run_cost_another_job_nothing(kind):
    def work(steps):
        cluster = behind(kind, steps)
        cluster.actor.handle(Ran("other", "short", "n1", 0.01), NOW)  # so backlogs are tried too
        assert not settle(cluster)

        def another_job():
            cluster.want(10**7, Needs(1, 0), owner="other", priority=-2)
            cluster.want(10**7 + 1, Needs(1, 0), owner="other", priority=-3)
            assert cluster.place() == [10**7]
            cluster.place()
            assert not cluster.actor.needs_pass
            assert "is ahead" in cluster.why(10**7 + 1).detail or kind in NO_RIVAL

        return calls_in(another_job)

    assert work(MANY) < 1.5 * work(FEW)


NO_RIVAL = {"too large", "labels", "licences", "unknown licences", "user limit"}


@pytest.mark.parametrize("kind", ["priorities", "labels", "exclusions", "mixed"])
def test_a_change_that_concerns_every_step_is_spread_over_passes(kind, monkeypatch):
    monkeypatch.setattr(walk, "_LOOKS", 100)

    def most_work(steps):
        cluster, work = behind(kind, steps), []
        cluster.drain("n12")
        work.append(calls_in(lambda: cluster.why(1)))
        while cluster.actor.needs_pass:
            work.append(calls_in(cluster.place))
        return max(work)

    assert most_work(MANY) < 1.5 * most_work(FEW)


def test_a_pass_that_leaves_work_undone_asks_for_the_next_and_keeps_the_upkeep():
    cluster = behind("labels", MANY)
    assert SetTimer(NOW.steady) in cluster.actor.handle(Place(), NOW)
    assert cluster.actor.handle(TimerFired(), NOW) == [SetTimer(NOW.steady + 10)]
    settle(cluster)
    assert cluster.actor.handle(Place(), NOW) == []


@pytest.mark.parametrize("wanted", [Needs(3, 0), Needs(1, 0, resources=(("l", MANY),))])
def test_room_that_comes_free_during_a_sweep_goes_to_the_first_in_the_order(wanted):
    cluster = behind("labels", MANY)
    first, last, small = MANY + 1, MANY + 2, MANY + 3
    cluster.want(first, wanted, owner="heavy", priority=1)
    cluster.want(last, wanted, owner="heavy", priority=-1)
    assert not cluster.place()
    assert cluster.actor.needs_pass
    cluster.end_one("n0")
    cluster.want(small, Needs(1, 0), owner="other", priority=-2)
    assert settle(cluster) == [small, first]  # `small` takes the CPU that was free all along


def test_a_sweep_ends_though_no_summary_helps_and_tasks_keep_ending(monkeypatch):
    monkeypatch.setattr(RoomBounds, "may_fit", lambda *_: True)
    monkeypatch.setattr(walk, "_LOOKS", 50)
    cluster = behind("priorities", FEW)
    cluster.want(10**7, Needs(1, 0), owner="other", priority=-1)
    for passes in range(1, FEW):
        cluster.actor.handle(cluster.nodes["n0"].capacity(), NOW)
        if cluster.place() == [10**7]:
            assert passes > 2
            return
    pytest.fail("the last step never had its turn")


def test_many_steps_that_fit_are_granted_in_order_over_several_passes():
    cluster, steps = Cluster([Offer(cpus=600, memory=0)]), range(1, 701)
    for job in steps:
        cluster.want(job, Needs(1, 0), priority=job)
    placed = cluster.place()
    assert len(placed) == grants._MOST_STEPS
    assert placed + settle(cluster) == list(reversed(steps))[:600]


def test_a_step_behind_many_that_are_alike_still_gets_a_reservation():
    cluster = Cluster([Offer(cpus=4, memory=0)] * 2, reserve_after=0)
    cluster.want(1, Needs(3, 0), 2)
    settle(cluster)
    for job in range(2, FEW):
        cluster.want(job, Needs(4, 0, on_node=("n0",)), priority=job)
    cluster.want(FEW, Needs(4, 0, on_node=("n1",)))
    cluster.want(FEW + 1, Needs(1, 0), 2)
    assert not settle(cluster)
    assert cluster.actor.placer.reservations.by_node["n1"].step.key == (FEW, "")


def test_every_step_with_no_node_left_is_found_a_few_at_a_time():
    cluster, found = Cluster([Offer(cpus=1, memory=0)] * 2), set()
    for job in range(1, FEW):
        cluster.want(job, Needs(1, 0), excluded=frozenset({"n0"}))
    settle(cluster)
    cluster.actor.handle(replace(cluster.nodes["n1"].capacity(), removed=True, closed="x"), NOW)
    while cluster.actor.needs_pass:
        effects = cluster.actor.handle(Place(), NOW)
        told = {e.job for e in effects if isinstance(getattr(e, "message", None), NowhereLeft)}
        assert len(told) <= 200
        found |= told
    assert found == {job for job, demand in cluster.demands.items() if demand.count}


def test_warnings_judge_only_so_many_distinct_needs_and_say_so():
    def work(count):
        steps = [
            {"name": f"s{n}", "command": "x", "cpus": 1, "label": {"k": f"{count}-{n}"}}
            for n in range(count)
        ]
        placer = nearly_full().actor.placer
        said = placer.warnings(JobSpec.model_validate({"steps": steps}), "ann", NOW)
        assert f"the last {count - 1000:,} steps went unchecked" in said[-1]
        return placer.filter_cache._suitable.cache_info().misses

    assert work(3_000) == work(1_500)


def test_a_listing_surveys_the_nodes_for_only_so_many_steps():
    cluster = behind("labels", FEW)
    listed = [cluster.actor.explain(cluster.demands[job], NOW) for job in range(1, FEW + 1)]
    assert {each.reason for each in listed} == {"impossible"}
    assert "without the label rack=1" in listed[0].detail
    assert listed[-1].advice == f"`hopq why {FEW}` gives the details"
    assert f"without the label rack={FEW}" in cluster.why(FEW).detail


def history(seed):
    """Returns what is granted and reserved while random steps come and go."""
    dice, seen = random.Random(seed), []
    pick = dice.choice
    offers = [Offer(cpus=pick([2, 5, 8]), memory=pick([6, 16]), gpus=pick([0, 2])) for _ in "123"]
    limits = pick([{}, {"max_memory": 14}, {"max_cpus": 5}])
    cluster = Cluster(offers, resources={"l": 2}, reserve_after=pick([0, 10]), **limits)
    for _ in range(5):
        for _ in range(25):
            needs = Needs(
                pick([1, 1, 2, 3]),
                pick([0, dice.randrange(18)]),
                on_node=pick([(), (), ("n0",), ("n1", "n2")]),
                gpus=pick([0, 0, 0, 1]),
                resources=pick([(), (), (), (("l", 1),), (("l", 2),)]),
            )
            terms = {"owner": pick("aab"), "priority": pick([0, 0, 1, 2])}
            cluster.want(len(cluster.demands) + 1, needs, time_limit=pick([None, 10, 30]), **terms)
        seen.append((settle(cluster), sorted(cluster.actor.placer.reservations.by_step)))
        for name, node in cluster.nodes.items():
            for _ in node.live()[::2]:
                cluster.end_one(name)
    return seen


@pytest.mark.parametrize("most_bounds", [1, 16])
def test_skipping_by_summaries_decides_as_a_look_at_every_step_does(most_bounds, monkeypatch):
    seeds = range(25)
    with monkeypatch.context() as patch:
        patch.setattr(RoomBounds, "may_fit", lambda *_: True)
        expected = list(map(history, seeds))
    monkeypatch.setattr(step_tree, "_WIDTH", 2)
    monkeypatch.setattr(summaries, "_MOST_BOUNDS", most_bounds)
    assert list(map(history, seeds)) == expected


def test_a_tree_keeps_its_steps_in_order(monkeypatch):
    class Step:
        def __init__(self, entry):
            self.entry = entry

    def steps_in(branch):
        return branch.steps or [step for child in branch.children for step in steps_in(child)]

    monkeypatch.setattr(step_tree, "_WIDTH", 2)
    pick, steps = random.Random(1).randrange, {50: Step(50)}
    tree = step_tree.StepTree(steps[50])
    for _ in range(3000):
        if (entry := pick(100)) not in steps:
            tree.add(steps.setdefault(entry, Step(entry)))
        elif len(steps) > 1:
            tree.remove(steps.pop(entry))
        assert [step.entry for step in steps_in(tree.root)] == sorted(steps)
        assert tree.first.entry == min(steps)


@pytest.mark.parametrize("own_nodes", [False, True])
@pytest.mark.parametrize("at_limit", [False, True])
def test_the_work_of_a_pass_does_not_follow_the_number_of_partitions_or_projects(
    own_nodes, at_limit
):
    """Every project and every partition has work waiting, whenever one task ends."""

    def work(count):
        names, limits = [f"p{n}" for n in range(count)], {"max_cpus": 10**6}
        partition = {"per_user": limits, "total": limits} | ({} if own_nodes else {"labels": {}})
        project = {"cpu_hours": 10**6, "max_tasks": 150 // count if at_limit else 10**6}
        offers = [
            Offer(cpus=1, memory=0, labels={"partition": names[n % count]}) for n in range(300)
        ]
        cluster = Cluster(offers, dict.fromkeys(names, partition), dict.fromkeys(names, project))
        for job in range(1, 1_501):
            name = names[job % count]
            cluster.want(job, Needs(1, 0, partition=name), owner="ann", project=name)
        settle(cluster)
        busy = [name for name, node in cluster.nodes.items() if node.live()][:20]

        def replace_tasks():
            for name in busy:
                cluster.end_one(name)
                assert len(cluster.place()) == 1

        return calls_in(replace_tasks)

    assert work(150) < 1.5 * work(2)
