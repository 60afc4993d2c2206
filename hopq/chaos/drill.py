"""One drill, from an empty folder to its report. A warden runs this, and clears up after it."""

import contextlib
import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from broker.protocol.units import counted, format_duration
from hopq.chaos import plan, report
from hopq.chaos.cluster import PATIENCE, Cluster
from hopq.chaos.evidence import Call, Evidence, Sample, now, read_ledger
from hopq.chaos.faults import Saboteur
from hopq.chaos.plan import Kind, Planned, Request
from hopq.chaos.table import Process
from hopq.chaos.user import GaveUp, User
from hopq.errors import HopqError, Refused

assert sys.platform != "win32"

_PULSE = 0.1
_BETWEEN_OUTAGES = 6.0  # so that work moves, also when the drill is behind its schedule
_MOST_SAMPLES = 2000


class Drill:
    def __init__(self, cluster: Cluster, request: Request) -> None:
        self._cluster, self._request = cluster, request
        self._evidence = Evidence(began=now())
        self._saboteur = Saboteur(cluster, self._evidence, self._say)
        self._over = threading.Event()
        self._wedged = threading.Event()
        self._births: dict[Process, float] = {}

    def run(self) -> report.Report:
        cluster, request, evidence = self._cluster, self._request, self._evidence
        cluster.prepare()
        wanted = request.kinds or tuple(Kind)
        unusable = {kind: why for kind, why in cluster.unusable.items() if kind in wanted}
        kinds = [kind for kind in wanted if kind not in unusable]
        if not kinds and request.count != 0:
            raise Refused(f"{wanted[0]} cannot be used here: {unusable[wanted[0]]}")
        faults = plan.schedule(request, kinds)
        _tell(f"Seed {request.seed}: starting RabbitMQ and {counted(request.nodes, 'node')}")
        cluster.start()
        evidence.began = now()
        _tell(f"{counted(len(faults), 'fault')} in {format_duration(request.duration)}")
        watchers = [_spawn(self._feel_pulse), _spawn(self._watch_processes)]
        self._exercise(faults)
        self._over.set()
        for thread in watchers:
            thread.join()
        evidence.ended = now()
        evidence.attempts = read_ledger(cluster.work / "ledger")
        for name in ("scheduler", *cluster.names):
            if count := cluster.home.log(name).read_bytes().count(b"Traceback (most recent"):
                evidence.warnings.append(f"the log of {name} has {counted(count, 'traceback')}")
        return report.build(request, evidence, unusable)

    def _exercise(self, faults: list[Planned]) -> None:
        cluster, request, evidence = self._cluster, self._request, self._evidence
        user = User(cluster.client(), cluster.work, evidence, request.seed, 2 * request.nodes + 2)
        calm = threading.Event()
        working = _spawn(partial(user.work, calm.is_set))
        while not (cluster.work / "ledger").stat().st_size and now() < evidence.began + 30:
            time.sleep(0.05)  # however slow the machine, the first fault finds work to strike
        # A node has one fault at a time, and so have the scheduler and the broker together.
        lanes: dict[str, list[Planned]] = {}
        for fault in faults:
            lanes.setdefault("" if fault.kind.central else fault.target, []).append(fault)
        striking = [_spawn(partial(self._strike, lane)) for lane in lanes.values()]
        self._wedged.wait(request.duration)
        if request.count is None:
            user.submit_until = now()
        for thread in striking:
            thread.join()
        user.submit_until, user.give_up_at = now(), now() + PATIENCE
        calm.set()
        self._say("all is healed; waiting for the jobs to end")
        while working.is_alive() and now() < user.give_up_at + PATIENCE / 2:
            for part in ("scheduler", *cluster.names):
                self._saboteur.revive(part)
            working.join(5)
        evidence.answered_at_last = False

        def ask() -> None:
            with contextlib.suppress(GaveUp):
                user.ask_for_everything()
                evidence.answered_at_last = True

        if not working.is_alive():
            user.give_up_at = now() + PATIENCE / 2 + len(evidence.jobs) / 2
            _spawn(ask).join(user.give_up_at - now() + PATIENCE / 2)
        if calling := user.calling:
            evidence.calls.append(Call(*calling, now()))
        # A node that has just returned may still be killing what it had frozen.
        for _ in range(20):
            evidence.left = sorted({e.attempt for e in cluster.table.scan() if e.attempt})
            if not evidence.left:
                break
            time.sleep(0.5)

    def _strike(self, lane: list[Planned]) -> None:
        began, request, rest = self._evidence.began, self._request, 0.0
        for fault in lane:
            due = max(began + fault.at, now() + rest)
            # A number that was asked for is kept to, and otherwise the time.
            if request.count is None and due > began + request.duration:
                return
            if self._wedged.wait(due - now()):
                return
            if not self._saboteur.strike(fault):
                self._wedged.set()  # more faults would show nothing more
            rest = _BETWEEN_OUTAGES if fault.kind.central else 0

    def _feel_pulse(self) -> None:
        """Measures how late the machine wakes a process, which is no fault of hopq's."""
        last = now()
        while not self._over.wait(_PULSE):
            if (woke := now()) - last > 2 * _PULSE:
                self._evidence.stalls.append((last + _PULSE, woke))
            last = woke

    def _watch_processes(self) -> None:
        evidence, sampled = self._evidence, 0.0
        while not self._over.wait(1):
            at = now()  # before the scan: what it finds was alive then or later
            entries = self._cluster.table.scan()
            evidence.sighted |= {each.attempt: at for each in entries if each.attempt}
            if at - sampled < self._request.duration / _MOST_SAMPLES:
                continue
            sampled = at
            # Parents win over children that have yet to exec.
            for name, process in {e.daemon: e.process for e in entries[::-1] if e.daemon}.items():
                with contextlib.suppress(psutil.Error):
                    found = psutil.Process(process[0])
                    sample = Sample(at, found.memory_info().rss, found.num_fds())
                    birth = self._births.setdefault(process, at)
                    evidence.lives.setdefault((name, birth), []).append(sample)

    def _say(self, text: str) -> None:
        _tell(f"{now() - self._evidence.began:7.1f}s  {text}")


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"{text}\n".encode())


def _spawn(work: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        try:
            work()
        except BaseException:  # with a witness missing, no verdict would be worth anything
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _keep(cluster: Cluster, folder: Path) -> None:
    for path in (*cluster.home.path.glob("logs/*"), *cluster.work.glob("ledger")):
        shutil.copy(path, folder)
    if cluster.home.journal.is_dir():
        shutil.copytree(cluster.home.journal, folder / "journal", dirs_exist_ok=True)


def _main(folder: str, asked: str, no_namespaces: str) -> None:
    request = Request.model_validate_json(asked)
    cluster = Cluster(Path(folder), request.names, no_namespaces)
    try:
        said = Drill(cluster, request).run().model_dump_json()
    except HopqError as error:
        said = str(error)
    if request.keep:
        try:
            _keep(cluster, Path(request.keep))
        except OSError as error:
            _tell(f"hopq: the logs could not all be kept: {error}")
    print(said, flush=True)
    os._exit(0)  # a thread may be stuck in a call that hangs


if __name__ == "__main__":
    _main(*sys.argv[1:])
