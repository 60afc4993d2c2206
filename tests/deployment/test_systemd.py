"""The units are valid, and their commands, run as plain processes, do what the units promise."""

import shlex
import shutil
import subprocess

import pytest

from tests.support.cluster import Cluster, wait_for_file
from tests.support.privileges import require
from tests.support.processes import is_running
from tests.support.waiting import PATIENCE, until

ODD = 'it\'s 100% $odd \\ "é"'


def setting(unit, key):
    (line,) = (line for line in unit.read_text().splitlines() if line.startswith(f"{key}="))
    words = shlex.split(line.removeprefix(f"{key}=").replace("%%", "%"))
    return [word.replace("$$", "$") for word in words] if key.startswith("Exec") else words


def start(unit, key):
    """With no more than systemd gives it."""
    env = dict(each.split("=", 1) for each in setting(unit, "Environment"))
    env["PATH"] = "/usr/bin:/bin"
    return subprocess.Popen(setting(unit, key), env=env, cwd="/", stdin=subprocess.DEVNULL)


def test_systemd_accepts_the_units_even_with_odd_paths(tmp_path):
    require(shutil.which("systemd-analyze"), "systemd-analyze, which `make packages` installs")
    host = Cluster(tmp_path / ODD)
    host.home.mkdir()
    (host.home / "cluster.json").write_text('{"broker": "rabbitmq"}')
    host.hopq("service", "install", "scheduler", "--to", tmp_path)
    assert "hopq-broker.service" in (tmp_path / "hopq-scheduler.service").read_text()
    flags = ("--spool=spool", "--credentials", "node.toml", "--label", "a=b")
    host.hopq("service", "install", "worker", "--to", tmp_path, "--user", "daemon", "--", *flags)
    assert setting(tmp_path / "hopq-worker.service", "ExecStart")[-6:] == [
        *("--spool", str(host.work / "spool"), "--credentials", str(host.work / "node.toml")),
        *("--label", "a=b"),
    ]
    units = sorted(tmp_path.glob("*.service"))
    assert len(units) == 5
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    complaints = [
        line
        for line in done.stderr.splitlines()
        if "hopq" in line and "DelegateSubgroup" not in line  # before systemd 254
    ]
    assert (done.returncode, complaints) == (0, [])


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (["--", "--cpu", "4"], 2, "--cpus"),
        (["--", "--label", "a=b\nUser=x"], 2, "line breaks"),
        (["--user", "a b"], 2, "system account"),
        ([], 1, "--force"),
    ],
)
def test_nothing_is_written_for_bad_flags_or_over_an_edited_unit(tmp_path, words, status, reason):
    host, edited = Cluster(tmp_path), tmp_path / "hopq-tasks.service"
    edited.write_text("mine")
    done = host.hopq("service", "install", "worker", "--to", tmp_path, *words, status=status)
    assert reason in done.stderr
    assert [unit.read_text() for unit in tmp_path.glob("*.service")] == ["mine"]


def test_a_service_that_would_find_no_credentials_is_installed_with_a_warning(tmp_path):
    host = Cluster(tmp_path)

    def install(*words):
        return host.hopq("service", "install", "--to", tmp_path, "--force", *words).stderr

    assert f"warning: no cluster is set up in {host.home}" in install("scheduler")
    worker = ("worker", "--", "--credentials", "node.toml")
    assert f"warning: there is no file {host.work / 'node.toml'}" in install(*worker)
    host.write("node.toml", "")
    assert "cannot start" not in install(*worker)


def test_a_restart_leaves_tasks_running_and_a_shutdown_has_them_run_again(cluster):
    cluster.up(nodes=0, settings="[monitoring]\nscheduler_port = 0\n").kill("scheduler")
    cluster.hopq("service", "install", "scheduler", "--to", ".")
    cluster.hopq("service", "install", "worker", "--to", ".", "--", "--name", "n1")
    unit, tasks = cluster.work / "hopq-worker.service", cluster.work / "hopq-tasks.service"
    # So systemd signals the main process alone, and stops `tasks` only after the worker.
    assert setting(unit, "KillMode") == ["process"]
    assert not (cluster.work / "hopq-broker.service").exists()  # the broker is not hopq's own
    assert tasks.name in set(setting(unit, "Requires")) & set(setting(unit, "After"))

    def stop(daemon):
        daemon.terminate()
        assert daemon.wait(PATIENCE) == 0

    scheduler = start(cluster.work / "hopq-scheduler.service", "ExecStart")
    worker = start(unit, "ExecStart")
    job = cluster.submit(f"echo $$ >> pids; {wait_for_file('go')}")
    (task,) = cluster.processes_in("pids")
    with open(cluster.home / "settings.toml", "a") as settings:
        settings.write("[spool]\nkeep = 600\n[stop]\ngrace = 1\n")
    for daemon, of in ((worker, unit), (scheduler, cluster.work / "hopq-scheduler.service")):
        differing = len(cluster.client.reload(check=True).changed)
        words = [word.replace("$MAINPID", str(daemon.pid)) for word in setting(of, "ExecReload")]
        subprocess.run(words, check=True)
        until(lambda left=differing - 1: len(cluster.client.reload(check=True).changed) == left)
    stop(worker)
    worker = start(unit, "ExecStart")
    until(lambda: "node.restarted" in cluster.kinds("n1"))
    assert start(tasks, "ExecStop").wait(PATIENCE) == 1  # never beneath a live worker
    assert is_running(task)
    stop(worker)
    assert start(tasks, "ExecStop").wait(PATIENCE) == 0
    assert not is_running(task)
    cluster.write("go", "")
    worker = start(unit, "ExecStart")
    ended = cluster.ended_task(f"{job}_0")
    assert (ended.state, ended.attempt) == ("finished", 2)
    stop(worker)
    stop(scheduler)
