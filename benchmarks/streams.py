"""Compares a stream with bare AMQP on the same RabbitMQ, and looks for the cost of idle sessions.

The bare side is two processes with py-amqp, exclusive queues and transient messages. Its round trip
is a message and the other process's answer. Run as a script, this module is that other process.
"""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import amqp

from benchmarks import usage
from benchmarks.figures import Figure, ratios
from benchmarks.harness import ROOT, Bench, BenchCluster, NotDone, wait_until
from broker import topology
from broker.protocol.views import TaskInfo
from broker.rabbitmq.blocking import new_connection
from broker.streams.stream import READ_BYTES, Channel, Stream
from hopq.client.streams import Ticket
from hopq.config import credentials

DATA_BYTES = 120 * 2**10  # of a bare message, which then fills one frame of AMQP
_KEYSTROKES = 300
_TYPING_PAUSE = 0.005
_IDLE_SESSIONS = 16
_NEAR, _FAR = "client.bench.near", "client.bench.far"


class _Bare:
    """One side of the bare exchange. It uses the scheduler's account, which may use any key."""

    def __init__(self, account: Path, own: str, other: str) -> None:
        self._endpoint, self._other = credentials.read(account), other
        self._connection = new_connection(self._endpoint, 10)
        self._connection.connect()
        self._channel = channel = self._connection.channel()
        self._arrived: list[amqp.Message] = []
        queue = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(queue, topology.REPLIES, own)
        channel.basic_consume(queue, no_ack=True, callback=self._arrived.append)

    def send(self, body: bytes) -> None:
        message = amqp.Message(body, user_id=self._endpoint.user)
        self._channel.basic_publish(message, topology.REPLIES, self._other)

    def receive(self) -> bytes:
        while not self._arrived:
            self._connection.drain_events()
        return bytes(self._arrived.pop(0).body)

    def close(self) -> None:
        self._connection.close()


def beside_bare_amqp(bench: Bench) -> Iterator[Figure]:
    if bench.broker != "rabbitmq":
        raise NotDone("streams are compared with bare AMQP, which needs RabbitMQ")
    messages, keystrokes = bench.size(2_000), bench.size(_KEYSTROKES)
    size = messages * DATA_BYTES
    with bench.cluster(1, 1) as cluster, _bare_pair(cluster) as bare:
        job = cluster.client.submit(["sleep", "3600"])
        wait_until(lambda: cluster.client.task(job).state == "running", "the task to start")
        task = cluster.client.task(job)
        with Ticket(cluster.client._connection, task) as ticket:
            cat = ticket.open({"kind": "exec", "command": ["cat"]})
            probes: dict[str, Callable[[], float]] = {
                "trip": lambda: _median_ms(lambda: (bare.send(b"k"), bare.receive()), keystrokes),
                "echo": lambda: _median_ms(
                    lambda: (cat.send(Channel.DATA, b"k"), next(cat)), keystrokes
                ),
                "bare": lambda: _rate(size, lambda: _bare_transfer(bare, messages)),
                "down": lambda: _rate(size, lambda: _download(ticket, size)),
                "up": lambda: _rate(size, lambda: _upload(ticket, size)),
            }
            runs = [
                {name: probe() for name, probe in probes.items()} for _ in range(bench.runs + 1)
            ]
        got = {name: [run[name] for run in runs[1:]] for name in probes}  # the first is a warm-up
        yield Figure("A bare round trip", got["trip"], "ms")
        yield Figure("A keystroke's echo", got["echo"], "ms")
        yield Figure("The echo over the bare round trip", ratios(got["echo"], got["trip"]))
        yield Figure("A bare publisher and consumer", got["bare"], "MB/s")
        for name, way in (("down", "from"), ("up", "to")):
            yield Figure(f"A stream {way} a task", got[name], "MB/s")
            yield Figure(f"A stream {way} a task, over bare AMQP", ratios(got[name], got["bare"]))
        yield from _idle_cost(bench, cluster, task)


def _idle_cost(bench: Bench, cluster: BenchCluster, task: TaskInfo) -> Iterator[Figure]:
    seconds, scheduler = 10 * min(bench.scale, 1), [cluster.process("scheduler")]

    def busy() -> float:
        before = usage.cpu_seconds(scheduler)
        time.sleep(seconds)
        return usage.cpu_seconds(scheduler) - before

    without, beside, requests = [], [], []
    account = cluster.home.credentials("scheduler")
    with contextlib.closing(new_connection(credentials.read(account), 10)) as connection:
        connection.connect()
        channel = connection.channel()
        copies = channel.queue_declare(exclusive=True, auto_delete=False).queue
        channel.queue_bind(copies, topology.REQUESTS, "#")
        for _ in range(bench.runs):
            without.append(busy())
            with contextlib.ExitStack() as sessions:
                for _ in range(_IDLE_SESSIONS):
                    ticket = sessions.enter_context(Ticket(cluster.client._connection, task))
                    next(ticket.open({"kind": "watch"}))
                channel.queue_purge(copies)
                beside.append(busy())
                requests.append(channel.queue_purge(copies))
    yield Figure(f"Requests from {_IDLE_SESSIONS} idle sessions in {seconds:g} s", requests)
    yield Figure("The scheduler's CPU with them, over that without", ratios(beside, without))


@contextlib.contextmanager
def _bare_pair(cluster: BenchCluster) -> Iterator[_Bare]:
    account = cluster.home.credentials("scheduler")
    with (
        contextlib.closing(_Bare(account, _NEAR, _FAR)) as near,
        subprocess.Popen([sys.executable, "-m", __name__, account], cwd=ROOT) as far,
    ):
        try:
            near.receive()
            yield near
        finally:
            far.kill()


def _answer(account: Path) -> None:
    """Echoes each short message, and only consumes the long ones."""
    far = _Bare(account, _FAR, _NEAR)
    far.send(b"ready")
    while True:
        if len(body := far.receive()) < DATA_BYTES:
            far.send(body)


def _median_ms(round_trip: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        time.sleep(_TYPING_PAUSE)
        began = time.perf_counter()
        round_trip()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def _rate(size: int, transfer: Callable[[], None]) -> float:
    began = time.perf_counter()
    transfer()
    return size / usage.MB / (time.perf_counter() - began)


def _bare_transfer(bare: _Bare, messages: int) -> None:
    body = bytes(DATA_BYTES)
    for _ in range(messages):
        bare.send(body)
    bare.send(b"end")
    bare.receive()


def _output(stream: Stream) -> Iterator[bytes]:
    while (record := next(stream)).channel != Channel.EXIT:
        yield record.data


def _download(ticket: Ticket, size: int) -> None:
    command = ["dd", "if=/dev/zero", "bs=64K", f"count={size}", "iflag=count_bytes", "status=none"]
    if sum(map(len, _output(ticket.open({"kind": "exec", "command": command})))) != size:
        raise NotDone("the stream did not bring every byte")


def _upload(ticket: Ticket, size: int) -> None:
    stream, piece = ticket.open({"kind": "exec", "command": ["wc", "-c"]}), bytes(READ_BYTES)
    for sent in range(0, size, READ_BYTES):
        stream.send(Channel.DATA, piece[: size - sent])
    stream.send(Channel.END_OF_DATA)
    if int(b"".join(_output(stream))) != size:
        raise NotDone("the stream did not deliver every byte")


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
