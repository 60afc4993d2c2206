"""One pass of the scheduler actor: what it gives out, and how much work that takes."""

import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.model.demand import Demand, Needs
from actors.model.effects import TellJob
from actors.model.messages import Grant, Now, Place
from actors.model.records import Assignment, Attempt, ClusterRecord, NodeRecord
from actors.model.settings import SchedulerSettings
from actors.node.node import Node
from actors.scheduler.actor import SchedulerActor
from actors.scheduler.placement import filters
from broker.protocol.node_messages import Offer
from broker.protocol.specs import JobSpec

NOW = Now(1000.0, 1000.0)


class Cluster:
    """A scheduler actor whose grants are taken up as jobs and nodes would."""

    def __init__(self, offers, partitions=None, projects=None, **scheduling):
        tables = {"partitions": partitions or {}, "projects": projects or {}}
        settings = SchedulerSettings.model_validate({"scheduling": scheduling, **tables})
        self.actor = SchedulerActor(ClusterRecord("c"), settings, ())
        self.demands, self.nodes, self._seq = {}, {}, 0
        for number, offer in enumerate(offers):
            node = Node(NodeRecord(f"n{number}", None, offer, 1, checked=True))
            self.nodes[node.record.name] = node
            self.actor.handle(node.capacity(), NOW)

    def want(self, job, needs, count=1, **more):
        self.demands[job] = Demand(job, "", needs, count, **more)
        self.actor.handle(self.demands[job], NOW)

    def place(self):
        tells = [each for each in self.actor.handle(Place(), NOW) if isinstance(each, TellJob)]
        grants = [(tell.job, tell.message) for tell in tells if isinstance(tell.message, Grant)]
        for job, grant in grants:
            demand, node = self.demands[job], self.nodes[grant.node]
            needs, terms = demand.needs, {"owner": demand.owner, "priority": demand.priority}
            terms |= {"time_limit": demand.time_limit, "project": demand.project}
            for _ in range(grant.count):
                self._seq += 1
                attempt = Attempt(job, "", self._seq, 1, "")
                more = {"gpus": needs.gpus, "resources": dict(needs.resources), **terms}
                more["partition"] = needs.partition
                node.put(Assignment(self._seq, attempt, needs.cpus, needs.memory, **more))
            self.want(job, needs, demand.count - grant.count, **terms)
            self.actor.handle(node.capacity(), NOW)
        return [job for job, grant in grants for _ in range(grant.count)]

    def drain(self, name):
        self.actor.handle(replace(self.nodes[name].capacity(), closed="drained"), NOW)

    def why(self, job):
        return self.actor.explain(self.demands[job], NOW, full=True)

    def reason_in_metrics(self, job):
        placer = self.actor.placer
        return placer.waiting_reason(placer.queue.get(job, "").kind, NOW)

    def end_one(self, name):
        node = self.nodes[name]
        node.drop(node.live()[0])
        self.actor.handle(node.capacity(), NOW)


OFFERS = st.builds(
    Offer, cpus=st.integers(1, 8), memory=st.integers(4, 16), gpus=st.sampled_from([0, 2])
)
WANTS = st.fixed_dictionaries(
    {
        "needs": st.builds(
            Needs,
            cpus=st.sampled_from([1, 1, 1, 3]),
            memory=st.integers(0, 12),
            gpus=st.sampled_from([0, 0, 0, 1]),
            resources=st.sampled_from([(), (), (), (("l", 1),), (("l", 2),)]),
            **dict.fromkeys(("labels", "on_node", "not_on_node", "new_options"), st.just(())),
            grace=st.just(0),
            in_workflow=st.just(False),
            **dict.fromkeys(("partition", "reservation"), st.just("")),
        ),
        "count": st.integers(1, 3),
        "owner": st.sampled_from("aab"),
        "priority": st.sampled_from([0, 0, 0, 1]),
        "time_limit": st.sampled_from([None, 10, 20, 30]),
    }
)


@given(
    st.lists(OFFERS, min_size=1, max_size=3),
    st.lists(st.lists(WANTS, min_size=3, max_size=15), min_size=1, max_size=3),
    st.sampled_from([{}, {"max_memory": 14}, {"max_cpus": 5}]),
    st.sampled_from([0, 10]),
)
def test_passes_give_out_all_that_they_may_and_no_more(offers, waves, limits, reserve_after):
    cluster = Cluster(offers, resources={"l": 2}, reserve_after=reserve_after, **limits)
    placer = cluster.actor.placer
    nodes, pools, reservations = placer.capacity.nodes, placer.pools, placer.reservations
    for wave in waves:
        for want in wave:
            cluster.want(len(cluster.demands) + 1, **want)
        while cluster.place():
            pass
        assert all(min(node.free.values()) >= 0 for node in nodes.values())
        assert sum(n.capacity().used.get("l", 0) for n in cluster.nodes.values()) <= 2
        for demand in (each for each in cluster.demands.values() if each.count):
            amounts = demand.needs.amounts
            draws = pools.draws(demand.tenant, amounts)
            assert all(pools.left(pool) >= 0 for pool in draws)
            if not pools.short(draws) and not reservations.blocking_pools(
                draws, demand, NOW.steady
            ):
                for name, node in nodes.items():
                    assert not (
                        all(node.free.get(each, n) >= n for each, n in amounts)
                        and reservations.allows_on_node(name, demand, amounts, NOW.steady)
                    )
        for name, node in cluster.nodes.items():
            if node.live():
                cluster.end_one(name)


def calls_in(action):
    calls = Counter()
    sys.setprofile(lambda frame, event, arg: calls.update([event]))
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls["call"]


@pytest.mark.parametrize(
    "kind",
    [
        lambda n: {"needs": Needs(2, 0)},
        lambda n: {"needs": Needs(1, 60_000 - n)},
        lambda n: {"needs": Needs(1, 40_000 + n * 7919 % 10_000)},
        lambda n: {"needs": Needs(2, 0), "time_limit": 100_000 - n},
    ],
    ids=["equal", "falling memory", "mixed memory", "time limits"],
)
def test_the_work_of_a_pass_does_not_follow_the_length_of_the_queue(kind):
    def work(jobs):
        cluster = Cluster([Offer(cpus=5, memory=100_000)] * 4)
        for job in range(1, jobs + 1):
            cluster.want(job, **kind(job))
        while cluster.actor.needs_pass:  # the first search of a branch works out its summary
            cluster.place()
        cluster.end_one("n0")
        return calls_in(lambda: placed.extend(cluster.place()))

    placed = []
    assert work(10_000) < 1.5 * work(1_000)
    assert len(placed) == 2


def test_nodes_that_differ_only_in_memory_are_judged_together(monkeypatch):
    looks, real = [], filters.why_unsuitable
    monkeypatch.setattr(
        filters, "why_unsuitable", lambda needs, node: looks.append(node) or real(needs, node)
    )
    cluster = Cluster([Offer(cpus=4 + n % 2, memory=1000 + n) for n in range(100)])
    cluster.want(1, Needs(5, 1097, not_on_node=("n99",)), count=2)
    assert cluster.place() == [1]
    assert cluster.nodes["n97"].live()
    # There is one look at each of the two classes, and one at the node that the task names.
    assert [(node.name, node.cpus) for node in looks] == [("", 4), ("", 5), ("n99", 5)]


@pytest.mark.parametrize(("nodes", "each"), [(2, 8 + 8 * 32), (128, 8 + 8 * 8), (1_100, 8 + 8)])
def test_backlogs_shrink_as_the_cluster_grows(nodes, each):
    cluster = Cluster([Offer(cpus=8, memory=0)] * nodes)
    cluster.want(1, Needs(1, 0), 10**6, backlog_nodes=frozenset(cluster.nodes), backlog_depth=32)
    granted = Counter()
    for tell in cluster.actor.handle(Place(), NOW):
        if isinstance(tell.message, Grant):
            granted[tell.message.node] += tell.message.count
    assert granted == dict.fromkeys(cluster.nodes, each)


def test_a_new_suitability_rule_is_obeyed_explained_counted_and_warned_of(monkeypatch):
    def with_new_rule(needs, node, real=filters.why_unsuitable):
        yield from real(needs, node)
        if node.gpus and not needs.gpus:
            yield "kept for tasks with GPUs"

    monkeypatch.setattr(filters, "why_unsuitable", with_new_rule)
    cluster = Cluster([Offer(cpus=2, memory=1, gpus=1)])
    cluster.want(1, Needs(1, 0))
    cluster.want(2, Needs(1, 0, gpus=1))
    assert cluster.place() == [2]
    assert cluster.why(1).detail == "no node can run it: n0 kept for tasks with GPUs"
    assert cluster.why(1).reason == cluster.reason_in_metrics(1) == "impossible"
    spec = JobSpec.model_validate({"steps": [{"command": "true", "cpus": 1}]})
    (warning,) = cluster.actor.placer.warnings(spec, "ann", NOW)
    assert "n0 kept for tasks with GPUs" in warning


def test_a_new_availability_filter_is_obeyed_explained_and_counted(monkeypatch):
    def in_maintenance(shape, nodes, table):
        yield filters.Rejection("unavailable", "in maintenance", nodes & {"n0"})

    extended = (in_maintenance, *filters.AVAILABILITY_FILTERS)
    monkeypatch.setattr(filters, "AVAILABILITY_FILTERS", extended)
    cluster = Cluster([Offer(cpus=1, memory=1)] * 2)
    cluster.want(1, Needs(1, 0, on_node=("n0",)))
    cluster.want(2, Needs(1, 0), count=2)
    assert cluster.place() == [2]
    assert "n0 in maintenance" in cluster.why(1).detail
    assert cluster.why(1).reason == cluster.reason_in_metrics(1) == "nodes_unavailable"


def test_a_drained_node_that_still_runs_node_setup_counts_as_unavailable_in_metrics():
    cluster = Cluster([Offer(cpus=1, memory=1)])
    cluster.want(1, Needs(1, 0), preparing=frozenset({"n0"}))
    assert cluster.why(1).reason == cluster.reason_in_metrics(1) == "resources"
    cluster.drain("n0")
    assert cluster.why(1).reason == cluster.reason_in_metrics(1) == "nodes_unavailable"


def test_a_last_resort_is_not_said_to_be_merely_busy_with_node_setup():
    cluster, n0 = Cluster([Offer(cpus=1, memory=1)] * 2), frozenset({"n0"})
    cluster.want(1, Needs(1, 0), preparing=n0, last_resort=n0)
    (exclusion,) = cluster.why(1).exclusions
    assert (exclusion.kind, exclusion.nodes) == ("unavailable", ("n0",))


SOME_NODES = st.frozensets(st.sampled_from(["n0", "n1", "n2", "n9"]), max_size=2)


@given(
    st.lists(OFFERS, min_size=3, max_size=3),
    st.tuples(st.integers(1, 4), st.integers(0, 12)),
    st.fixed_dictionaries(dict.fromkeys(("on_node", "not_on_node"), SOME_NODES.map(tuple))),
    st.fixed_dictionaries(dict.fromkeys(("excluded", "preparing", "last_resort"), SOME_NODES)),
    SOME_NODES,
)
def test_a_pass_uses_exactly_the_nodes_that_why_does_not_exclude(
    offers, size, named, learnt, drained
):
    cluster = Cluster(offers)
    for name in drained & cluster.nodes.keys():
        cluster.drain(name)
    cluster.want(1, Needs(*size, **named), count=100, **learnt)
    excluded = {node for exclusion in cluster.why(1).exclusions for node in exclusion.nodes}
    cluster.place()
    used = {name for name, node in cluster.nodes.items() if node.live()}
    assert used == cluster.nodes.keys() - excluded
