"""Times placement with few partitions and projects, and with many. It needs no broker."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from actors.model.demand import Demand, Needs
from actors.model.effects import TellJob
from actors.model.messages import Grant, Now, Place
from actors.model.records import Assignment, Attempt, ClusterRecord, NodeRecord
from actors.model.settings import SchedulerSettings
from actors.node.node import Node
from actors.scheduler.actor import SchedulerActor
from benchmarks.figures import Figure, ratios
from benchmarks.harness import Bench, NotDone
from broker.protocol.ids import JobId, TaskId
from broker.protocol.node_messages import Offer, Session

_LIMITS = {"max_cpus": 10**6}


class _FullCluster:
    """A scheduler actor whose one-CPU nodes are all busy, with work waiting for every tenant."""

    def __init__(self, partitions: int, projects: int, nodes: int, jobs: int) -> None:
        rules = {"per_user": _LIMITS, "total": _LIMITS}
        tables = {
            "partitions": {f"p{n}": rules for n in range(partitions)},
            "projects": {f"p{n}": {"cpu_hours": 10**6, **_LIMITS} for n in range(projects)},
        }
        self._actor = SchedulerActor(
            ClusterRecord("c"), SchedulerSettings.model_validate(tables), ()
        )
        self._ticks, self._nodes = count(), dict[str, Node]()
        for n in range(nodes):
            offer = Offer(cpus=1, memory=0, labels={"partition": f"p{n % partitions}"})
            record = NodeRecord(
                f"n{n}", Session(spool="", boot="", number=0), offer, 0, checked=True
            )
            node = self._nodes[record.name] = Node(record)
            self._actor.handle(node.capacity(), self._now())
        self._random = random.Random(0)
        pick = self._random.randrange
        for job in range(1, jobs + 1):
            needs, project = Needs(1, 0, partition=f"p{pick(partitions)}"), f"p{pick(projects)}"
            demand = Demand(JobId(job), "", needs, 1, owner="alice", project=project)
            self._actor.handle(demand, self._now())
        while self._actor.needs_pass:
            self._place()

    def microseconds_a_task(self) -> float:
        """Ends each node's task in turn, and returns the CPU time that replacing one took."""
        nodes = self._random.sample(list(self._nodes.values()), len(self._nodes))
        began = time.process_time()
        for node in nodes:
            node.drop(node.live()[0])
            self._actor.handle(node.capacity(), self._now())
            while self._actor.needs_pass and not node.live():
                self._place()
            if not node.live():
                raise NotDone(f"{node.record.name} was left idle")
        return (time.process_time() - began) / len(self._nodes) * 1e6

    def _place(self) -> None:
        for tell in self._actor.handle(Place(), self._now()):
            if isinstance(tell, TellJob) and isinstance(tell.message, Grant):
                demand, node = (
                    self._actor.placer.queue.demands(tell.job)[""],
                    self._nodes[tell.message.node],
                )
                attempt, (user, project, partition) = (
                    Attempt(tell.job, "", 0, 1, TaskId("")),
                    demand.tenant,
                )
                node.put(
                    Assignment(
                        tell.job, attempt, 1, 0, owner=user, project=project, partition=partition
                    )
                )
                self._actor.handle(replace(demand, count=0), self._now())
                self._actor.handle(node.capacity(), self._now())

    def _now(self) -> Now:
        seconds = next(self._ticks) / 10_000
        return Now(seconds, seconds)


def many_tenants(bench: Bench) -> Iterator[Figure]:
    nodes, jobs, many = bench.size(1_000), bench.size(20_000), bench.size(500)
    cases = {
        "One of each": (1, 1),
        "Many partitions": (many, 1),
        "Many projects": (1, many),
        "Many of both": (many, many),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(bench.runs):
        for name, counts in cases.items():
            times[name].append(_FullCluster(*counts, nodes, jobs).microseconds_a_task())
    first, *others = cases
    yield Figure(f"{first}, CPU a task", times[first], "µs")
    for name in others:
        yield Figure(f"{name}, over one of each", ratios(times[name], times[first]))
