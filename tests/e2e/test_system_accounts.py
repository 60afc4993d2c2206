"""A worker that is root runs each task as its owner, who gains nothing by it."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

import hopq
from broker.protocol import requests as rq
from tests.support.cluster import wait_for_file
from tests.support.open_folders import open_folder, work_beneath
from tests.support.privileges import require, require_root
from tests.support.processes import is_running
from tests.support.waiting import PATIENCE, until

ALICE, BOB, PROJECT = 61001, 61002, 61010
ALICES_IDS = f"{ALICE} {ALICE} {ALICE} {PROJECT}"
IDS = "echo $(id -ru) $(id -u) $(id -G)"
SYSTEM_PATH = {"PATH": "/usr/bin:/bin"}  # the tests' own Python may be out of a user's reach
SETTINGS = """
[node]
allow_root = false
run_as_self = false
prolog = 'echo $(id -u) $(id -G) $HOPQ_USER > {folder}/prolog'
epilog = 'echo $HOPQ_RESULTS >> {folder}/epilogs'
"""
# Sends a line to the task's door, and prints the answer.
KNOCK = (
    "perl -MIO::Socket::UNIX -e '$door = IO::Socket::UNIX->new($ARGV[0]) or die qq{$!\\n}; "
    "print $door $ARGV[1], qq{\\n}; print scalar <$door>'"
)


class Site:
    """The node "site", on which alice and bob have accounts that the machine itself lacks."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.alice, self.bob = cluster.client_of("alice"), cluster.client_of("bob")
        self.passwd, group = folder / "passwd", folder / "group"
        self.set_bob(BOB)
        group.write_text(f"root:x:0:\nproject:x:{PROJECT}:alice\n")
        (folder / "alice").mkdir(0o700)
        os.chown(folder / "alice", ALICE, ALICE)
        mounts = f"mount --bind {self.passwd} /etc/passwd && mount --bind {group} /etc/group"
        self._prefix = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
        (folder / "settings.toml").write_text(SETTINGS.format(folder=folder))
        self.start_worker()

    def start_worker(self):
        self.worker = self.cluster.start_worker(
            "site", "--config", self.folder / "settings.toml", prefix=self._prefix, cpus=4
        )

    def set_bob(self, uid):
        bob = "" if uid is None else f"bob:x:{uid}:{BOB}::/:/bin/sh\n"
        alice = f"alice:x:{ALICE}:{ALICE}::{self.folder}/alice:/bin/sh\n"
        self.passwd.write_text(f"root:x:0:0::/root:/bin/sh\n{alice}{bob}")

    def submit(self, command, user="alice", **options):
        options = {"on_node": "site", "env": SYSTEM_PATH} | options
        return self.cluster.submit(command, client=getattr(self, user), **options)

    def run(self, command, **options):
        self.cluster.wait(job := self.submit(command, **options))
        return (self.cluster.output(job) + self.cluster.output(job, stderr=True)).decode()

    def refusal(self, command="true", **options):
        hold = self.cluster.until_task(self.submit(command, **options), state="held").hold
        assert hold.cause == "launch_failed"
        return hold.message

    def until_started(self, command, **options):
        job = self.submit(f"{command}; echo > started; {wait_for_file('go')}", **options)
        self.cluster.until_lines("started")
        return self.cluster.until_task(job, state="running").id


@pytest.fixture(scope="module")
def module_site(module_cluster):
    require_root()
    with open_folder(module_cluster) as folder:
        site = Site(module_cluster, folder)
        yield site
        public = (module_cluster.home / "nodes/site/public").readlink()
        module_cluster.stop_worker(site.worker)
        assert not public.exists()


@pytest.fixture
def site(module_site, running):
    work_beneath(running, module_site.folder)
    module_site.set_bob(BOB)
    return module_site


def test_a_task_and_all_that_its_job_runs_are_its_owners_and_the_prolog_is_the_workers(site):
    cluster = site.cluster
    hooks = {name: f"{IDS} > {name}" for name in ("node_setup", "node_cleanup", "on_stop")}
    status = "grep -E '^(Uid|Gid|CapPrm|CapAmb)' /proc/self/status > /dev/stdout"
    task = site.until_started(f"{IDS} > task; {status}", memory="64M", **hooks)
    assert cluster.client.exec(task, IDS).stdout.decode().strip() == ALICES_IDS
    site.alice.cancel(task)
    cluster.wait(task.partition("_")[0])
    assert {name: cluster.lines(name) for name in (*hooks, "task")} == {
        name: [ALICES_IDS] for name in (*hooks, "task")
    }
    words = {word for word in cluster.output(task).decode().split() if ":" not in word}
    assert words == {str(ALICE), "0" * 16}
    own_groups = subprocess.check_output(["id", "-G"], text=True).strip()
    assert (site.folder / "prolog").read_text() == f"0 {own_groups} alice\n"


def test_a_forwarded_connection_is_made_as_the_owner_even_for_an_administrator(site):
    task = site.until_started("true")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        site.cluster.client.forward(task, server.getsockname()[1], local_port=0) as forward,
        socket.create_connection(("127.0.0.1", forward.port), PATIENCE) as near,
    ):
        server.settimeout(PATIENCE)
        far, (_, port) = server.accept()
        with far:
            far.sendall(b"hello")
            assert near.recv(5) == b"hello"
            rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
            ends = [f"0100007F:{each:04X}" for each in (port, server.getsockname()[1])]
            assert [row[7] for row in rows if row[1:3] == ends] == [str(ALICE)]


def test_a_terminal_belongs_to_the_tasks_owner_alone(site):
    shown = site.run("stat -c '%u %a' $(tty) > /dev/tty", pty=True)
    assert shown == f"{ALICE} 600\r\n"


def test_keepers_serve_one_user_each(site):
    keepers = [site.run("echo $PPID", user=user) for user in ("alice", "bob", "alice")]
    assert keepers[0] == keepers[2] != keepers[1]


def test_files_are_opened_as_the_owner(site):
    work = site.cluster.work
    assert site.run("echo mine", output=work / "out/log") == "mine\nmine\n"
    assert {(work / name).stat().st_uid for name in ("out", "out/log")} == {ALICE}
    (work / "roots").write_text("untouched")
    assert "Permission denied" in site.refusal(output=work / "roots")
    assert (work / "roots").read_text() == "untouched"
    assert "Permission denied" in site.refusal(user="bob", cwd=site.folder / "alice")


def test_an_output_file_that_is_swapped_for_a_link_shows_nothing_of_anothers(site):
    cluster = site.cluster
    (cluster.work / "secret").write_text("of root's")
    (cluster.work / "secret").chmod(0o600)
    ended = cluster.ended_task(
        site.submit("echo 123456; ln -sf secret log; false", output=cluster.work / "log")
    )
    assert not ended.stdout_tail
    for client in (site.alice, cluster.client):
        with pytest.raises(hopq.HopqError, match=r"alice cannot read .*Permission denied"):
            list(client.logs(ended.id))


def test_a_job_from_another_system_starts_in_its_owners_home(site):
    request = {
        "steps": [{"command": "echo $PWD $HOME $USER", "on_node": ["site"], "output": "log"}]
    }
    job = site.alice._connection.ask(rq.Submit, rq.Submitted, job=request).job
    site.cluster.wait(job)
    home = site.folder / "alice"
    assert (home / "log").read_text() == f"{home} {home} alice\n"


@pytest.mark.parametrize(
    ("uid", "why"),
    [(None, "no system account"), (2**32 - 1, "no system account"), (0, "allow_root")],
)
def test_an_unknown_account_or_a_root_one_is_refused_and_the_node_is_not_blamed(site, uid, why):
    site.set_bob(uid)
    assert why in site.refusal("echo > ran", user="bob")
    assert not site.cluster.lines("ran")


def test_results_are_for_their_owner_alone(site):
    cluster, read = site.cluster, 'echo "$HOPQ_RESULTS" >> paths; cat "$HOPQ_RESULTS"'
    hold_on = f"{read}; {wait_for_file('go')}"
    steps = [
        hopq.Step("a", ["true"], array="1"),
        hopq.Step("shared", hold_on, after="a"),
        hopq.Step("own", hold_on, after_each="a"),
    ]
    job = site.submit(steps)
    paths = cluster.until_lines("paths", 2)
    assert site.run(["cat", *paths], user="bob").count("Permission denied") == 2
    cluster.write("go", "")
    cluster.wait(job)
    for task in (f"{job}_shared", f"{job}_own_1"):
        assert [entry["id"] for entry in json.loads(cluster.output(task))] == [f"{job}_a_1"]
    assert (site.folder / "epilogs").read_text().isspace()


def test_a_tasks_door_adopts_its_users_processes_and_does_nothing_else(site):
    cluster = site.cluster
    task = site.until_started("echo $HOPQ_KEEPER > door")
    (door,) = cluster.lines("door")

    def knock(**line):
        return cluster.client.exec(task, f"{KNOCK} {door} '{json.dumps(line)}'").stdout.decode()

    with contextlib.ExitStack() as stack:
        own, bobs, roots = (
            stack.enter_context(subprocess.Popen(["sleep", "600"], user=uid))
            for uid in (ALICE, BOB, 0)
        )
        for process in (own, bobs, roots):
            stack.callback(process.kill)
        assert json.loads(knock(op="adopt", pid=own.pid))["error"] is None
        for other in (bobs, roots):
            assert "another user" in knock(op="adopt", pid=other.pid)
        assert "not a process id" in knock(op="adopt", pid="self")
        assert knock(op="attach") == ""
        assert "Permission denied" in site.run(f"{KNOCK} {door} '{{}}'", user="bob")
        cluster.write("go", "")
        assert cluster.ended_task(task).state == "finished"
        assert (own.poll(), bobs.poll(), roots.poll()) == (-15, None, None)


def test_the_keeper_and_the_spool_are_out_of_a_tasks_reach(site):
    spool = site.cluster.home / "nodes/site"
    tries = f"ls {spool} /proc/$PPID/fd $(dirname $HOPQ_KEEPER); cat /proc/$PPID/environ"
    assert site.run(tries).count("Permission denied") == 4
    assert site.run("ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_the_submitters_environment_reaches_its_task_and_nothing_else(site):
    cluster, secret = site.cluster, "s3cr3t-value"
    env = SYSTEM_PATH | dict.fromkeys(("LD_PRELOAD", "PYTHONHOME", "PYTHONPATH", "TOKEN"), secret)
    task = site.until_started("echo $TOKEN > token", env=env)
    assert cluster.lines("token") == [secret]
    assert secret not in site.refusal(["nonesuch"], env=env | {"PATH": f"/{secret}"})
    family = [psutil.Process(site.worker.pid), *psutil.Process(site.worker.pid).children(True)]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):  # one of the task's short sleeps
            if "python" in process.name() or "hopq" in process.name():
                assert secret not in str([process.cmdline(), process.environ()])
    cluster.write("go", "")
    cluster.wait(task)
    for file in [*cluster.home.glob("logs/*"), *cluster.home.glob("nodes/site/keepers/*.record")]:
        assert secret.encode() not in file.read_bytes(), file


def test_a_users_task_outlasts_the_worker_and_dies_with_its_keeper(site):
    cluster = site.cluster
    task = site.until_started("echo $$ >> pids; echo $PPID >> pids", no_rerun=True)
    process, keeper = cluster.processes_in("pids", 2)
    site.worker.kill()
    site.worker.wait()
    site.start_worker()
    assert cluster.client.exec(task, IDS).stdout.decode().strip() == ALICES_IDS
    keeper.kill()
    assert cluster.ended_task(task).cause == "node_lost"
    until(lambda: not is_running(process))


def test_a_tasks_umask_does_not_open_its_cgroup_to_other_users(site):
    require(":memory:" in Path("/proc/self/cgroup").read_text(), "the memory controller of v1")
    command = "stat -c %a /sys/fs/cgroup/memory$(grep :memory: /proc/self/cgroup | cut -d: -f3)"
    step = {"command": command, "on_node": ["site"], "memory": 2**26}
    job = site.bob._connection.ask(rq.Submit, rq.Submitted, job={"steps": [step], "umask": 0}).job
    site.cluster.wait(job)
    assert site.cluster.output(job) == b"755\n"


def test_a_user_who_has_run_out_of_processes_does_not_drain_the_node(site):
    keeper = psutil.Process(int(site.run("echo $PPID")))
    limits = keeper.rlimit(psutil.RLIMIT_NPROC)
    keeper.rlimit(psutil.RLIMIT_NPROC, (0, limits[1]))
    try:
        assert "too many processes" in site.refusal()
    finally:
        keeper.rlimit(psutil.RLIMIT_NPROC, limits)
    assert site.run("echo fine", user="bob") == "fine\n"
