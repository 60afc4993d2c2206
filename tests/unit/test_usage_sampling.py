"""The keeper's samples, its history of them, and its log of the steps of `srun`."""

import select
import socket
import threading
from itertools import pairwise

import pytest

from broker.protocol import samples
from broker.protocol.attempts import SrunStepFacts
from hopq.slurm.steps.accounting import StepAccount
from hopq.slurm.steps.ranks import Outcome
from node_worker.keeper.account import OWN
from node_worker.keeper.live_usage import has_room
from node_worker.keeper.srun_log import SrunLog
from node_worker.keeper.task_socket import TaskSocket
from node_worker.keeper.usage_sampler import UsageSampler


def test_the_history_covers_a_long_run_in_a_bounded_space_and_keeps_a_spike():
    sampler, day, spike = UsageSampler(1, 0), 86_400, 1_001
    for now in range(1, day, 2):
        sampler.sample(now, min(now, day / 2) * 3, 900 if now == spike else 100, 900)
        if now % 997 == 0:
            assert len(sampler.history()) <= 240
    points = sampler.history()
    assert 120 <= len(points) <= 240
    assert points[-1][0] == day - 1
    lengths = [later[0] - earlier[0] for earlier, later in pairwise(points[:-1])]
    assert max(lengths) == min(lengths)
    assert {cpus for end, cpus, _ in points if end <= day / 2} == {3}
    assert points[-1][1] == 0
    ((end, _, _),) = (point for point in points if point[2] == 900)
    assert end - lengths[0] < spike <= end


@pytest.mark.parametrize(
    ("measured", "told"),
    [
        ([10, 2, 14, 16], [10, 10, 14, 16]),  # a child was missed as its parent reaped it
        ([10, 2, 4, 6, 8], [10, 10, 10, 12, 14]),  # a child took its time with it
    ],
)
def test_cpu_time_never_falls_and_is_not_counted_twice(measured, told):
    sampler = UsageSampler(1, 0)
    lines = [sampler.sample(2 * n + 1, cpu_time, 0, 0) for n, cpu_time in enumerate(measured)]
    assert [line["cpu_time"] for line in lines] == told


def test_samples_leave_room_in_the_socket_of_a_worker_that_reads_nothing():
    keeper, worker = socket.socketpair()
    with keeper, worker:
        keeper.setblocking(False)
        while has_room(keeper):
            keeper.send(b"s" * 150)
        assert keeper.send(b"r" * 50_000) == 50_000


def test_a_heartbeats_text_gives_each_attempt_its_own_sample():
    text = samples.pack({112: samples.Sample(1.5, 2, 4096, 8192), 12: samples.Sample(9, 1, 0, 0)})
    assert dict(samples.unpack(text, 112)) == {
        "cpu_time": 1.5,
        "cpus": 2,
        "memory": 4096,
        "peak_memory": 8192,
    }
    assert (samples.unpack(text, 12).cpu_time, samples.unpack(text, 2)) == (9, None)
    for malformed in ("1:", "1:1:2:3", "1:nan:1:1:1", "1:-1:1:1:1", "1:1:1:x:1", "1:1:1:1:1e99"):
        assert samples.unpack(malformed, 1) is None


def start(pid, number, name="work"):
    return {"op": "srun", "pid": pid, "number": number, "name": name, "cpus": 2, "ranks": 2}


def end(pid, **changes):
    used = {"exit_code": 0, "signal": 0, "cpu_time": 1.0, "peak_memory": 50}
    return {"op": "srun", "pid": pid, **used, **changes}


def test_a_log_keeps_the_first_steps_and_the_latest():
    log = SrunLog()
    for number in range(1_000):
        log.note(start(7, number), number)
        log.note(end(7), number + 0.5)
    assert [step["number"] for step in log.finish(1_000)] == [*range(50), *range(950, 1_000)]


def test_a_step_whose_srun_is_killed_keeps_what_was_measured():
    log = SrunLog()
    log.note(start(7, 0), 10)
    log.note(start(8, 0, "a\x1b[2J\udcff" + "b" * 500), 10)
    log.measure(lambda pid: [(1.5, 300), (2.5, 100)], 12)
    assert log.steps()[0]["memory"] == 400
    log.measure({8: []}.get, 14)
    killed, last = map(SrunStepFacts.model_validate, log.finish(20))
    assert (killed.ended, killed.exit_code, killed.cpu_time) == (14, None, 4)
    assert (killed.memory, killed.peak_memory) == (None, 300)
    assert (last.number, last.ended, last.name) == (1, 20, "a?[2J?" + "b" * 58)


@pytest.mark.parametrize(
    "line",
    [
        {"op": "srun"},
        start([], 1),
        start(8, -1),
        start(8, 10**30),
        start(8, 1, None),
        end(7, cpu_time=float("nan")),
        end(7, signal="9"),
        end(9),
    ],
)
def test_a_malformed_line_changes_nothing(line):
    log = SrunLog()
    log.note(start(7, 0), 10)
    before = repr(log.steps())
    log.note(line, 11)
    assert repr(log.steps()) == before


class _Loop(dict):
    """The part of a keeper's loop that a task's socket uses. The real one takes over signals."""

    watch, forget = dict.__setitem__, dict.__delitem__


def test_a_step_with_the_longest_name_is_recorded_through_another_users_socket(tmp_path):
    log, loop, path = SrunLog(), _Loop(), str(tmp_path / "keeper")
    listening = TaskSocket(path, OWN, loop, None, lambda line: log.note(line, 1))

    def run_a_step():
        account = StepAccount({"HOPQ_KEEPER": path})
        account.begin(7, "\N{ROCKET}" * 500, 2, 2)
        account.end(Outcome(3, 0, 1.5, 100))

    srun = threading.Thread(target=run_a_step)
    srun.start()
    while srun.is_alive():
        for ready in select.select(list(loop), [], [], 0.01)[0]:
            loop[ready]()
    listening.close()
    (step,) = log.steps()
    assert (step["number"], step["name"], step["exit_code"]) == (7, "\N{ROCKET}" * 64, 3)
