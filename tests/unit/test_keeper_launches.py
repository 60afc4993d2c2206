"""What a real keeper gives each attempt, and takes back before the next."""

import asyncio
import contextlib
import os
import resource
import subprocess
from pathlib import Path

import pytest

from broker.protocol.node_messages import StopOrder
from node_worker.actor.effects import StartProcesses, StopProcesses
from node_worker.keeper import layout, system, task_folders
from node_worker.keeper.account import OWN
from node_worker.keeper.linux.cgroup import HIERARCHIES, Cgroup
from node_worker.pool import plans
from node_worker.pool.keeper_link import KeeperLink
from node_worker.settings import WorkerSettings
from node_worker.shutdown import end_keepers
from node_worker.spool.store import Spool
from tests.support.launches import launch
from tests.support.privileges import require, require_root
from tests.support.waiting import PATIENCE

CPUS = sorted(os.sched_getaffinity(0))
AFFINITY = "taskset -cp $$ | cut -d: -f2 | tr -d ' '"
# A plan with a scratch folder is started by the launcher, and any other by the keeper itself.
EITHER_STARTER = pytest.mark.parametrize("scratch", [False, True], ids=["keeper", "launcher"])


class Keeper:
    """One keeper, which is sent its plans directly."""

    def __init__(self, folder, use_cgroup):
        self.spool, self._replies, self._seq = Spool(folder / "spool"), asyncio.Queue(), 0
        self.spool.begin_session("n1")
        self._folder = folder
        self.link = KeeperLink.start(
            self.spool, use_cgroup, lambda _, reply: self._replies.put_nowait(reply)
        )

    async def run(self, command, run=None, variables=None, **plan):
        """Returns the words that the command prints. Its result is left in `facts`."""
        self._seq += 1
        step = launch({"command": command, "cwd": str(self._folder), "grace": 30}, self._seq)
        line = plans.plan(step, WorkerSettings(), self.spool.outputs) | plan
        line["env"] |= variables or {}
        start = StartProcesses(step, step.attempts[0], system.clock() + PATIENCE)
        self.link.send_run(line, plans.run(start, "n1") | (run or {}))
        while (reply := await self._replies.get())["op"] != "ended":
            pass
        self.facts = reply["facts"]
        output = Path(layout.output(self.spool.outputs, 1, self.facts["task"], 1, "stdout"))
        return output.read_text().split() if output.exists() else []

    async def order_when_ready(self, order):
        """Sends an order for the latest attempt, once its command has made the file `ready`."""
        while True:
            await asyncio.sleep(0.01)
            if (self._folder / "ready").exists():
                return self.link.send(order | {"seq": self._seq})


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """Calls a coroutine function with a keeper, whose folder for temporary files is `tmp`."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))

    async def with_keeper(scenario, use_cgroup):
        keeper = Keeper(tmp_path, use_cgroup)
        try:
            async with asyncio.timeout(PATIENCE):
                await keeper.link.attach()
                await scenario(keeper)
        finally:
            await keeper.link.clear_up()
            await end_keepers(tmp_path / "spool")

    return lambda scenario, use_cgroup=False: asyncio.run(with_keeper(scenario, use_cgroup))


@EITHER_STARTER
def test_each_attempt_has_its_own_cpus_and_the_keeper_keeps_all(drive, scratch):
    require(len(CPUS) > 1, "two CPUs")

    async def scenario(keeper):
        command = f"{AFFINITY}; nproc"
        for cpu in CPUS[:2]:
            seen = await keeper.run(command, {"cpu_list": [cpu]}, scratch=scratch)
            assert seen == [str(cpu), "1"]
        assert os.sched_getaffinity(keeper.spool.read(keeper.link.name).keeper[0]) == set(CPUS)
        for run in ({}, {"cpu_list": [1023]}):  # the second has gone offline, say
            seen = await keeper.run("env -u OMP_NUM_THREADS nproc", run, scratch=scratch)
            assert seen == [str(len(CPUS))]

    drive(scenario)


@EITHER_STARTER
def test_a_task_cannot_leave_its_cpuset(drive, scratch):
    require_root()
    require(len(CPUS) > 1, "two CPUs")
    widen = f"taskset -cp {CPUS[0]},{CPUS[1]} $$ >/dev/null; {AFFINITY}"
    cgroups = []

    async def scenario(keeper):
        for cpu in CPUS[:2]:
            assert await keeper.run(widen, {"cpu_list": [cpu]}, scratch=scratch) == [str(cpu)]
        cgroups.extend(filter(None, (Cgroup.of(keeper.link.name, v1) for v1 in HIERARCHIES)))
        assert await keeper.run(widen, scratch=scratch) == [f"{CPUS[0]},{CPUS[1]}"]

    drive(scenario, use_cgroup=True)
    assert not any(os.path.exists(cgroup.folder) for cgroup in cgroups)


@EITHER_STARTER
def test_soft_limits_stay_within_the_hard_ones_and_reach_no_other_attempt(drive, scratch):
    show = "ulimit -Ss; ulimit -Sn; ulimit -Sv; ulimit -St; ulimit -Hn"
    usual = subprocess.check_output(["sh", "-c", show], text=True).split()
    most_files = str(resource.getrlimit(resource.RLIMIT_NOFILE)[1])

    async def scenario(keeper):
        higher = {"stack": 2**24, "nofile": -1, "from_a_later_release": 1}
        seen = await keeper.run(show, limits=higher, scratch=scratch)
        assert seen == ["16384", most_files, *usual[2:]]
        # The keeper itself could not live with these.
        lower = {"stack": 2**18, "nofile": 12, "as": 2**23, "cpu": 1}
        seen = await keeper.run(show, limits=lower, scratch=scratch)
        assert seen == ["256", "12", "8192", "1", most_files]
        assert await keeper.run(show, scratch=scratch) == usual

    drive(scenario)


def test_a_variable_whose_folder_the_node_lacks_is_replaced_or_unset(drive, tmp_path):
    names = ["TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"]
    given = dict(zip(names, ["/no/such", "/bin/sh", str(tmp_path), "/no/such", "."], strict=True))

    async def scenario(keeper):
        command = "echo " + " ".join(f"${{{name}-unset}}" for name in names)
        own = str(tmp_path / "tmp")
        seen = await keeper.run(command, variables=given, folder_variables=names)
        assert seen == [own, own, str(tmp_path), "unset", "."]
        assert await keeper.run(command, variables=given, folder_variables=[]) == [*given.values()]

    drive(scenario)


@pytest.mark.parametrize(("target", "heard"), [("all", "child"), ("command", "")])
def test_a_warning_for_the_command_spares_its_children(drive, target, heard):
    # The warning is due once the limit is lowered, which happens when both traps are set.
    child = 'trap "echo child; exit" USR1; : >ready; until [ -e go ]; do sleep 0.01; done'
    command = f"trap 'echo parent; : >go' USR1; sh -c '{child}' & wait; wait"

    async def scenario(keeper):
        warning = {"signal": "USR1", "before": 1000, "target": target}
        running = asyncio.create_task(keeper.run(command, warn_signal=warning))
        await keeper.order_when_ready({"op": "limit", "time_limit": 999})
        assert sorted(await running) == f"{heard} parent".split()

    drive(scenario)


def test_each_attempt_gets_a_new_scratch_folder_which_is_gone_when_it_ends(drive, tmp_path):
    command = 'echo $HOPQ_SCRATCH $TMPDIR $TMP; stat -c %a "$TMPDIR"; ls -A "$TMPDIR"; mktemp >&2'

    async def scenario(keeper):
        folders = set()
        for _ in range(2):
            *paths, mode = await keeper.run(command, variables={"TMP": "/"}, scratch=True, umask=0)
            assert (len(paths), len(set(paths)), mode) == (3, 1, "700")
            assert Path(paths[0]).is_relative_to(tmp_path / "tmp")
            folders.add(paths[0])
            assert not os.listdir(tmp_path / "tmp")
        assert len(folders) == 2
        await keeper.run(["no-such-program"], scratch=True)
        assert keeper.facts["cause"] == "launch_failed"
        assert not os.listdir(tmp_path / "tmp")
        assert not os.listdir(layout.folder_notes(keeper.spool.path))
        assert await keeper.run("echo ${HOPQ_SCRATCH-none}") == ["none"]

    drive(scenario)


def test_a_login_adds_what_the_profile_sets_and_overrides_nothing(drive, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OF_THE_WORKER", "1")
    profile = tmp_path / ".profile"
    (tmp_path / ".zprofile").symlink_to(profile)
    profile.write_text("echo Welcome; export BEGAN=$PWD GIVEN=profile TMP=/; sleep 600 &\n")
    command = 'echo $BEGAN $GIVEN ${OF_THE_WORKER-unset}; [ "$TMP" = "$HOPQ_SCRATCH" ]'

    async def scenario(keeper):
        seen = await keeper.run(command, variables={"GIVEN": "job"}, login=True, scratch=True)
        assert (seen, keeper.facts["exit_code"]) == ([str(tmp_path), "job", "unset"], 0)
        assert await keeper.run("echo ${BEGAN-unset}") == ["unset"]
        profile.write_text("exit\n")
        await keeper.run("true", login=True)
        assert "the user's profile ends the login shell" in keeper.facts["error"]
        assert not keeper.facts.get("node_fault")
        profile.write_text("sleep 600\n")
        await keeper.run("true", login=True, launch_timeout=0.2)
        assert "launch hung" in keeper.facts["error"]
        assert await keeper.run("echo next", scratch=True) == ["next"]

    drive(scenario)


def test_the_end_of_a_batch_log_is_written_last_and_cannot_hold_up_the_task(drive, tmp_path):
    command = "trap 'echo last; exit' TERM; echo first; : >ready; sleep 600 & wait"

    async def stopped(keeper, order, end):
        (tmp_path / "ready").unlink(missing_ok=True)
        running = asyncio.create_task(keeper.run(command, variables={"HOPQ_BATCH_END": end}))
        await keeper.order_when_ready(order)
        return await running

    async def scenario(keeper):
        limit = {"op": "limit", "time_limit": 0.001}
        seen = await stopped(keeper, limit, "echo $HOPQ_CAUSE; sleep 600")
        assert seen == ["first", "last", "time_limit"]
        assert (keeper.facts["cause"], keeper.facts["stopped"]) == ("time_limit", "within_grace")
        assert not keeper.facts.get("node_fault")
        # The attempt that replaces a lost one may be writing to the same file.
        assert await stopped(keeper, {"op": "discard", "why": "lost"}, "echo end") == ["first"]
        assert not os.listdir(tmp_path / "tmp")

    drive(scenario)


@pytest.mark.parametrize(
    ("target", "on_warning", "printed", "stopped"),
    [
        ("all", "exit 0", ["USR1", "on_stop", "preempted"], "within_grace"),
        ("command", ":", ["USR1", "on_stop", "preempted", "child", "TERM"], "killed"),
    ],
)
def test_a_preemption_warns_first_and_caps_every_stage(drive, target, on_warning, printed, stopped):
    """Each stage would take longer than the test's patience. The warning kills any `sleep`."""
    command = (
        f"sleep 600 & echo $! >child; trap 'echo USR1; {on_warning}' USR1; "
        "trap 'echo TERM' TERM; : >ready; while :; do sleep 0.01; done"
    )
    hook = "echo on_stop $HOPQ_CAUSE; if kill -0 $(cat child); then echo child; sleep 600; fi"
    plan = {
        "warn_signal": {"signal": "USR1", "before": 600, "target": target},
        "on_stop": {"command": hook, "timeout": 600},
        "grace": 600,
    }
    limit = 600 if stopped == "within_grace" else 0.7
    order = StopOrder(kind="requeue", preempted=True, stage_limit=limit)

    async def scenario(keeper):
        running = asyncio.create_task(keeper.run(command, **plan))
        await keeper.order_when_ready(plans.order(StopProcesses(0, order)))
        assert await running == printed
        assert (keeper.facts["cause"], keeper.facts["stopped"]) == ("canceled", stopped)

    drive(scenario)


def test_removal_follows_no_link_and_minds_no_depth(tmp_path):
    wrapper, kept = tmp_path / "wrapper", tmp_path / "kept"
    for folder in (wrapper / "scratch", kept):
        folder.mkdir(parents=True)
    (kept / "file").touch()
    for link in (wrapper / "link", wrapper / "scratch/link", tmp_path / "replaced"):
        link.symlink_to(kept)
    os.mkfifo(wrapper / "scratch/fifo")
    with contextlib.chdir(wrapper / "scratch"):
        for _ in range(3_000):  # beyond PATH_MAX, the descriptors and Python's recursion
            os.mkdir("deep")
            os.chdir("deep")
    wrappers = [str(wrapper), str(tmp_path / "replaced"), str(tmp_path / "never made")]
    assert task_folders.remove_all(wrappers, OWN) is None
    assert not wrapper.exists()
    assert os.listdir(kept) == ["file"]
