"""Measures what the samples in heartbeats cost the scheduler, and what listing them costs.

The scheduler's host and the workers' actors run in this process with no broker, on a made-up clock.
"""

import gc
import time
from collections import deque
from collections.abc import Callable, Iterator

from actors.journal.storage import in_memory
from actors.model.messages import Now
from actors.model.settings import RebootPlan, SchedulerSettings
from actors.runtime.host import Identity, SchedulerHost
from actors.runtime.intake import Intake
from benchmarks.figures import Figure, ratios
from benchmarks.harness import Bench, NotDone
from broker.protocol import addresses, codec
from broker.protocol import requests as rq
from broker.protocol.addresses import Address
from broker.protocol.attempts import Start
from broker.protocol.node_messages import Heartbeat, Offer, Report, Session, ToWorker
from broker.protocol.samples import Sample
from broker.transport import Delivery
from node_worker.actor.effects import StartProcesses
from node_worker.actor.messages import HealthChecked, Tick, UsageSampled, WorkerMessage
from node_worker.actor.worker import WorkerActor

_SLOTS = 32
_USER = "user"
_SAMPLE = Sample(cpu_time=12_345.67, cpus=0.98, memory=3 * 2**30, peak_memory=4 * 2**30)
_HEARTBEAT = 2.0


def samples(bench: Bench) -> Iterator[Figure]:
    nodes = bench.size(1_000)
    fleet = _BusyFleet(nodes)
    plain, sampled, listing = [], [], []
    for _ in range(3 * bench.runs):
        plain.append(fleet.heartbeats(with_samples=False) / nodes * 1e6)
        sampled.append(fleet.heartbeats(with_samples=True) / nodes * 1e6)
    for _ in range(bench.runs):
        listing.append(fleet.list_running() / (nodes * _SLOTS) * 1e6)
    yield Figure("A heartbeat without samples", plain, "µs")
    yield Figure("A heartbeat with samples", sampled, "µs")
    yield Figure("With samples, over without", ratios(sampled, plain))
    yield Figure("Listing the running tasks, for each", listing, "µs")


class _BusyFleet:
    """A scheduler whose nodes have a running task in every slot. It is the host's outlet too."""

    def __init__(self, nodes: int) -> None:
        self._now = 1_000.0
        self._intake = Intake()
        self._published: deque[tuple[Address, bytes]] = deque()
        self._reply = b""
        self._host = SchedulerHost(
            in_memory("cluster"),
            self,
            SchedulerSettings(),
            RebootPlan(),
            Identity("run", 1, [_USER]),
            lambda _: None,
            self._clock(),
        )
        offer = Offer(cpus=_SLOTS, memory=2**38)
        self._workers = {
            f"n{n}": WorkerActor(Session(spool=f"s{n}", boot="b", number=1), offer, 1, None, ())
            for n in range(nodes)
        }
        for name in self._workers:
            self._tell(name, HealthChecked(None))
        job = {"steps": [{"command": ["work"], "array": f"1-{nodes * _SLOTS}"}]}
        self._request(rq.Submit.model_validate({"id": "submit", "job": job}))
        for _ in range(10):
            self.heartbeats(with_samples=False)
        if any(len(each.attempts.running) < _SLOTS for each in self._workers.values()):
            raise NotDone("some slots have no task")

    def heartbeats(self, with_samples: bool) -> float:
        """Has every node send a heartbeat, and returns the scheduler's CPU time for them."""
        self._now += _HEARTBEAT
        for name, worker in self._workers.items():
            for seq in worker.attempts.running:
                self._tell(name, UsageSampled(seq, self._now if with_samples else 0, _SAMPLE))
            self._tell(name, Tick())
        seconds = self._process()
        self._host.tick(self._clock())
        self._deliver()
        return seconds

    def list_running(self) -> float:
        """Fetches every page of the running tasks, and returns the scheduler's CPU time."""
        seconds, found = 0.0, 0
        after: tuple[str, int] | None = "", 0
        while after:
            self._request(rq.ListRunning(id="list", reply_to="me", after=after))
            seconds += self._process()
            self._deliver()
            page: rq.RunningPage = codec.decode(self._reply, rq.RunningPage)
            found, after = found + sum(bool(task.usage) for task in page.tasks), page.next
        if found != len(self._workers) * _SLOTS:
            raise NotDone("the listing lacks the figures of some tasks")
        return seconds

    def publish(
        self,
        address: Address,
        body: bytes,
        *,
        ttl: float | None = None,
        confirmed: Callable[[], None] | None = None,
    ) -> None:
        self._published.append((address, body))

    def ack(self, delivery: Delivery) -> None:
        """Does nothing, since no broker waits for it."""

    def dead_letter(self, delivery: Delivery, reason: str) -> None:
        raise NotDone(f"the scheduler refused a message: {reason}")

    def _clock(self) -> Now:
        return Now(self._now, self._now)

    def _request(self, request: rq.Request) -> None:
        self._intake.add(Delivery(addresses.SCHEDULER, codec.encode(request), _USER))

    def _process(self) -> float:
        gc.disable()  # a collection would walk the workers' objects too
        try:
            began = time.process_time()
            while self._intake:
                self._host.process(self._intake.next_batch(), self._clock())
            return time.process_time() - began
        finally:
            gc.enable()

    def _deliver(self) -> None:
        while self._published:
            address, body = self._published.popleft()
            kind, name = addresses.split(address)
            if kind == "worker":
                self._tell(name, codec.decode(body, ToWorker))
            elif kind == "client":
                self._reply = body
            elif kind == "probe":
                self._intake.add(Delivery(address, body, _USER))

    def _tell(self, name: str, message: WorkerMessage) -> None:
        for effect in self._workers[name].handle(message, self._now):
            if isinstance(effect, StartProcesses):
                item = effect.item
                start = Start(seq=item.seq, task=item.task, attempt=item.attempt, started=self._now)
                self._tell(name, start)
            elif isinstance(effect, Heartbeat):
                beat = effect.model_copy(update={"time": self._now})
                self._intake.add(Delivery(addresses.heartbeat(name), codec.encode(beat), name))
            elif isinstance(effect, Report):
                self._intake.add(Delivery(addresses.node(name), codec.encode(effect), name))
