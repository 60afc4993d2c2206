"""Measures what size costs: a huge array, a long queue, and a long history."""

import multiprocessing
import re
import shutil
import statistics
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

import hopq
from actors.model.messages import Now
from benchmarks.figures import Figure, ratios
from benchmarks.harness import Bench, BenchCluster, NotDone, wait_until
from benchmarks.scale_rig import Rig, rig_in
from benchmarks.usage import MB
from broker.protocol import limits
from hopq.config.locks import owner

_SLOTS = 8
_SMALL_ARRAY = 10
_TIMED_JOBS = 400
_TASKS_A_JOB = 100


def huge_array(bench: Bench) -> Iterator[Figure]:
    """Times requests on a small array and on a huge one in turn, while 8 of their tasks run."""
    huge = min(max(bench.size(1_000_000), 2 * _SMALL_ARRAY), limits.ARRAY_TASKS)
    repeats = min(bench.size(700), 7)
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with bench.cluster(nodes=1, cpus=_SLOTS) as cluster:
        scheduler = cluster.process("scheduler")
        _handle_array(cluster.client, _SMALL_ARRAY)  # starts the keepers
        before = scheduler.memory_info().rss
        for _ in range(bench.runs):
            run: dict[tuple[str, int], list[float]] = defaultdict(list)
            for tasks in (_SMALL_ARRAY, huge) * repeats:
                for action, taken in _handle_array(cluster.client, tasks).items():
                    run[action, tasks].append(taken)
            for key, samples in run.items():
                times[key].append(statistics.median(samples))
        grown = _peak_memory(scheduler) - before
    for action in dict.fromkeys(action for action, _ in times):
        small, large = times[action, _SMALL_ARRAY], times[action, huge]
        yield Figure(f"{action}, {huge:,} tasks", large, "ms")
        yield Figure(f"{action}, over {_SMALL_ARRAY} tasks", ratios(large, small))
    yield Figure("Growth of the scheduler's memory, at its peak", [grown / MB], "MB")


def many_jobs(bench: Bench) -> Iterator[Figure]:
    """Compares the CPU cost of a job in a short queue and in a long one.

    Two schedulers run in this process with no broker, and take turns to run the timed jobs. A real
    scheduler is then started on the long queue's journal, and its answers are timed.
    """
    many, few = max(bench.size(100_000), 100), max(min(bench.size(10_000), 1_000), 20)
    timed, folder = min(_SLOTS * bench.size(5_000), _TIMED_JOBS), bench.new_folder("long")
    with rig_in(bench.new_folder("short")) as short, rig_in(folder) as long:
        short.submit(few)
        before = psutil.Process().memory_info().rss
        long.submit(many)
        each = (psutil.Process().memory_info().rss - before) / many / 1000
        yield Figure(f"Memory for each of {many:,} queued jobs", [each], "KB")
        for rig in (short, long):
            rig.join(_SLOTS)
        runs = [_run_jobs((short, long), timed) for _ in range(bench.runs)]
        long.leave()
        queued = long.journal.state.live_jobs()
    for part, name in enumerate(
        ("Choosing a job and its node", "Choosing, launching and ending a job")
    ):
        small, large = ([run[at][part] for run in runs] for at in (0, 1))
        yield Figure(f"{name}, CPU with {many:,} queued", large, "µs")
        yield Figure(f"{name}, over {few:,} queued", ratios(large, small))
    with bench.cluster(nodes=0, cpus=1) as cluster:
        yield from _serve_long_queue(cluster, folder, queued)


def restart(bench: Bench) -> Iterator[Figure]:
    """Times a scheduler's start on two large journals and on an empty one, in turn.

    The files are in the page cache, and a large journal's integrity check goes on in the
    background.
    """
    jobs = bench.size(1_000_000 // _TASKS_A_JOB)
    tasks = jobs * _TASKS_A_JOB
    shapes = {"one array": (1, tasks), f"{jobs:,} jobs": (jobs, _TASKS_A_JOB)}
    folders = {name: bench.new_folder("journal") for name in ("empty", *shapes)}
    with ProcessPoolExecutor(len(shapes), multiprocessing.get_context("fork")) as pool:
        for made in [pool.submit(_make_history, folders[n], *each) for n, each in shapes.items()]:
            made.result()
    times: dict[str, list[float]] = defaultdict(list)
    with bench.cluster(nodes=0, cpus=1) as cluster:
        restart_on(cluster, folders["empty"])  # makes the empty journal
        for _ in range(bench.runs):
            for name, folder in folders.items():
                times[name].append(restart_on(cluster, folder))
                last = [job.id for job in cluster.client.jobs(all=True, last=1)]
                if last != ([shapes[name][0]] if name in shapes else []):
                    raise NotDone(f"the scheduler did not start on the journal of {name}")
    yield Figure("Restart, empty journal", times["empty"], "s")
    for name in shapes:
        size = sum(file.stat().st_size for file in folders[name].iterdir())
        title = f"{tasks:,} ended tasks in {name}"
        yield Figure(f"Journal of {title}", [size / MB], "MB")
        yield Figure(f"Restart on {name}, over empty", ratios(times[name], times["empty"]))


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def _peak_memory(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def _handle_array(client: hopq.Client, tasks: int) -> dict[str, float]:
    """Returns the milliseconds of each request on an array that keeps every slot busy."""
    began = time.perf_counter()
    job = client.submit(["sleep", "600"], array=f"1-{tasks}")
    times = {"Submit": 1000 * (time.perf_counter() - began)}
    wait_until(lambda: job.info().counts[hopq.State.RUNNING] == _SLOTS, "the tasks to start")
    times["Show"] = milliseconds(job.info)
    times["Hold"] = milliseconds(partial(client.hold, job.id))
    times["Cancel"] = milliseconds(job.cancel)
    ended = job.wait(timeout=60)
    if (ended.state, ended.counts[hopq.State.HELD]) != (hopq.State.CANCELED, tasks - _SLOTS):
        raise NotDone(f"job {job.id} was not held and canceled: {ended.counts}")
    return times


class _Meter:
    """Measures the CPU time that a rig spends on its jobs: in the scheduler actor, and in all."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._handle = rig.host.system.scheduler.handle
        self.jobs, self._placing, self._in_all = 0, 0.0, 0.0

    def end_jobs(self) -> None:
        with mock.patch.object(self._rig.host.system.scheduler, "handle", self._timed):
            began = time.thread_time()
            ended = self._rig.end_tasks()
            self._in_all += time.thread_time() - began
        if not ended:
            raise NotDone("jobs are queued and slots are free, but nothing was placed")
        self.jobs += ended

    def microseconds(self) -> tuple[float, float]:
        return 1e6 * self._placing / self.jobs, 1e6 * self._in_all / self.jobs

    def _timed(self, message: object, now: Now) -> object:
        began = time.thread_time()
        effects = self._handle(message, now)
        self._placing += time.thread_time() - began
        return effects


def _run_jobs(rigs: Sequence[Rig], jobs: int) -> list[tuple[float, float]]:
    """Runs `jobs` more jobs on each rig in turn, and returns each rig's CPU time for one job.

    The timed jobs are submitted last but have a higher priority, so they are stored as jobs at the
    far end of the queue are.
    """
    for rig in rigs:
        rig.submit(jobs, priority=1)
    meters = [_Meter(rig) for rig in rigs]
    while (behind := min(meters, key=lambda meter: meter.jobs)).jobs < jobs:
        behind.end_jobs()
    return [meter.microseconds() for meter in meters]


def _serve_long_queue(cluster: BenchCluster, journal: Path, queued: list[int]) -> Iterator[Figure]:
    """Starts a real scheduler on the long queue's journal, and times requests to it.

    A request's time is also the longest that it can have delayed other requests.
    """
    client, empty = cluster.client, cluster.process("scheduler").memory_info().rss
    first = restart_on(cluster, journal)
    yield Figure("Restart, until it answers", [first], "s")
    began, waits = time.perf_counter(), []

    def knows_them_all() -> bool:
        waits.append(milliseconds(client.nodes))
        return sum(user.waiting for user in client.shares().users) == len(queued)

    wait_until(knows_them_all, "the jobs to be read", patience=60 + len(queued) / 500)
    yield Figure("Restart, until it places", [first + time.perf_counter() - began], "s")
    yield Figure("The slowest answer meanwhile", [max(waits)], "ms")
    each = (cluster.process("scheduler").memory_info().rss - empty) / len(queued) / 1000
    yield Figure("Memory for each job after that", [each], "KB")
    some, url = queued[-limits.IDS_PER_REQUEST :], client.status().metrics_url or ""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    requests: dict[str, Callable[[], object]] = {
        "A scrape of the metrics": lambda: direct.open(url, timeout=10).read(),
        "Why the last job waits": partial(client.job, queued[-1]),
        "A listing of 250 jobs": partial(client.jobs, last=250),
        f"A hold of {len(some)} jobs": partial(client.hold, *some),
        f"A cancel of {len(some)} jobs": partial(client.cancel, *some),
    }
    for name, request in requests.items():
        yield Figure(name, [milliseconds(request)], "ms")


def _make_history(folder: Path, jobs: int, tasks: int) -> None:
    with rig_in(folder) as rig:
        rig.submit(jobs, tasks)
        rig.join(cpus=1_000)
        ended = sum(iter(rig.end_tasks, 0))
        rig.leave()
        if ended != jobs * tasks or rig.journal.state.live_jobs():
            raise NotDone(f"{ended:,} of {jobs * tasks:,} tasks have ended")


def restart_on(cluster: BenchCluster, journal: Path) -> float:
    """Kills the scheduler. Returns the seconds from starting one on `journal` until it answers."""
    place = cluster.home.journal
    cluster.process("scheduler").kill()
    wait_until(lambda: not owner(place), "the scheduler to end")
    if place.is_symlink():
        place.unlink()
    else:
        shutil.rmtree(place)
    place.symlink_to(journal)
    began = time.perf_counter()
    cluster.local.up()
    return time.perf_counter() - began
