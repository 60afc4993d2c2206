"""A real keeper under a real pool, with no broker and no actor."""

import asyncio
import contextlib
import errno
import os
import time
from pathlib import Path

import psutil
import pytest

from broker.protocol.attempts import Result, Start
from broker.protocol.node_messages import StopOrder
from node_worker.actor.effects import StartProcesses, StopProcesses
from node_worker.actor.messages import AttemptDeclined, AttemptFrozen, Shortage
from node_worker.keeper import lines, system
from node_worker.pool import keeper_link
from node_worker.pool.keeper_pool import KeeperPool
from node_worker.settings import NodeSettings, WorkerSettings
from node_worker.shutdown import end_keepers
from node_worker.spool.results_files import ResultsFiles
from node_worker.spool.store import Spool
from tests.support.launches import launch
from tests.support.waiting import until


class Worker:
    def __init__(self, folder, tasks):
        self.spool, self._heard = Spool(folder), asyncio.Queue()
        self.spool.begin_session("n1")
        settings = WorkerSettings(node=NodeSettings(own_users=[launch({}, 1).owner], cgroups=False))
        results, tell = ResultsFiles(self.spool), self._heard.put_nowait
        self.pool = KeeperPool(self.spool, results, "n1", lambda: settings, tell, tasks.create_task)

    def start(self, seq, command, lease=60):
        step = launch({"command": command, "grace": 30}, seq, job=seq)
        self.pool.run(StartProcesses(step, step.attempts[0], system.clock() + lease))

    async def hears(self, *kinds):
        while type(message := await self._heard.get()) not in kinds:
            pass
        return message


@contextlib.asynccontextmanager
async def running_worker(folder):
    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        try:
            yield Worker(folder, tasks)
        finally:
            await end_keepers(folder)


def test_a_keeper_and_its_worker_ignore_lines_and_keys_of_a_later_release(tmp_path):
    async def scenario():
        async with running_worker(tmp_path) as worker:
            worker.start(1, ["sleep", "60"])
            await worker.hears(Start)
            link, novelty = worker.pool.keeper_of(1), {"op": "checkpoint", "seq": 1}
            link.send(novelty, {"op": "limit", "seq": 1, "time_limit": 99, "soft": True})
            link.data_received(lines.pack(novelty))
            worker.spool.append(link.name, novelty)
            worker.pool.order(StopProcesses(1, StopOrder(kind="cancel")))
            result = await worker.hears(Result)
            assert (result.cause, result.signal, result.stopped) == ("canceled", 15, "within_grace")
            assert list(worker.spool.read(link.name).results) == [1]

    asyncio.run(scenario())


def test_an_attempt_whose_lease_has_run_out_is_neither_started_nor_recorded(tmp_path):
    async def scenario():
        async with running_worker(tmp_path) as worker:
            worker.start(1, ["touch", str(tmp_path / "ran")], lease=0)
            name = worker.pool.keeper_of(1).name
            assert await worker.hears(AttemptDeclined) == AttemptDeclined(1)
            assert not worker.spool.read(name).starts

    asyncio.run(scenario())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EAGAIN])
def test_a_keeper_that_cannot_start_is_reported_with_what_has_run_out(
    tmp_path, monkeypatch, number
):
    def refuse(argv):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(system, "start_keeper", refuse)

    async def scenario():
        async with running_worker(tmp_path) as worker:
            worker.start(1, ["true"])
            return (await worker.hears(Shortage)).result.error

    error = asyncio.run(scenario())
    assert f"the spool {tmp_path}" in error
    assert ("threads left" in error) == (number == errno.EAGAIN)


def patch_keepers(tmp_path, monkeypatch, code):
    """Makes each new keeper run `code` first."""
    script = tmp_path / "start.py"
    script.write_text(
        f"import runpy, sys, time; sys.path.append({str(Path(__file__).parents[2])!r})\n{code}"
        f"runpy.run_path({keeper_link._START_SCRIPT!r}, run_name='__main__')\n"
    )
    monkeypatch.setattr(keeper_link, "_START_SCRIPT", str(script))


def test_a_keeper_that_sleeps_past_the_lease_is_woken_to_freeze_its_task(tmp_path, monkeypatch):
    """The timeout of a wait does not count a suspend, so here each wait lasts a minute longer."""
    patch_keepers(
        tmp_path,
        monkeypatch,
        "from node_worker.keeper.linux.loop import Loop\n"
        "wait = Loop.wait\n"
        "Loop.wait = lambda self, timeout: wait(self, timeout + 60)\n",
    )

    async def scenario():
        async with running_worker(tmp_path / "spool") as worker:
            worker.start(1, ["true"])  # so that the keeper's start takes none of the short lease
            await worker.hears(Result)
            worker.start(2, ["sleep", "60"], lease=1)
            assert isinstance(await worker.hears(AttemptFrozen, Result), AttemptFrozen)

    asyncio.run(scenario())


@pytest.mark.parametrize("keeper_wakes", [True, False])
def test_a_guard_that_wakes_first_gives_its_keeper_only_a_moment(tmp_path, keeper_wakes):
    async def scenario():
        async with running_worker(tmp_path) as worker:
            worker.start(1, ["true"])  # so that the keeper's start takes none of the short lease
            await worker.hears(Result)
            worker.start(2, ["sleep", "60"], lease=1.5)
            await worker.hears(Start)
            keeper = psutil.Process(worker.spool.read(worker.pool.keeper_of(2).name).keeper[0])
            guard = keeper.parent()
            guard.suspend()
            until(lambda: guard.status() == psutil.STATUS_STOPPED)
            keeper.suspend()
            time.sleep(2)
            guard.resume()
            if keeper_wakes:
                time.sleep(0.05)
                keeper.resume()
            heard = await worker.hears(AttemptFrozen, Result)
            assert isinstance(heard, AttemptFrozen if keeper_wakes else Result)

    asyncio.run(scenario())


def test_a_task_whose_memory_is_slow_to_measure_is_frozen_and_not_killed(tmp_path, monkeypatch):
    """Huge processes would cost the test too much, so each exact figure is delayed instead."""
    patch_keepers(
        tmp_path,
        monkeypatch,
        "from node_worker.keeper.linux import procfs\n"
        "read = procfs.read_memory_file\n"
        "procfs.read_memory_file = lambda *file: time.sleep(0.1) or read(*file)\n",
    )

    async def scenario():
        async with running_worker(tmp_path / "spool") as worker:
            worker.start(1, ["true"])  # so that the keeper's start takes none of the short lease
            await worker.hears(Result)
            worker.start(2, "for _ in $(seq 60); do sleep 60 & done; wait", lease=2)
            assert isinstance(await worker.hears(AttemptFrozen, Result), AttemptFrozen)

    asyncio.run(scenario())


def test_a_record_is_read_back_as_far_as_the_oldest_result_that_is_not_stored(tmp_path):
    async def scenario():
        async with running_worker(tmp_path) as worker:
            for seq in range(1, 6):
                worker.start(seq, ["true"])
                await worker.hears(Result)
                if seq < 3:
                    worker.pool.forget([seq])
            (name,) = worker.spool.keeper_names()
            assert list(worker.spool.read(name).results) == [3, 4, 5]

    asyncio.run(scenario())


def test_the_names_that_a_running_task_of_the_first_release_imports_are_still_there():
    line = {"op": "adopted", "error": None}
    assert lines.Unpacker().feed(lines.pack(line)) == [line]
