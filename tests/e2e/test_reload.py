"""`hopq reload` and SIGHUP, on real daemons."""

import fcntl
import os
import pty
import signal
import termios

import pytest

import hopq
from hopq.doctor import examine
from tests.support.cluster import wait_for_file
from tests.support.processes import is_running
from tests.support.waiting import PATIENCE, until


def remarks(cluster):
    findings = examine(home=cluster.home).findings
    return [each.detail for each in findings if each.check == "settings" and each.fix]


def test_a_reload_reaches_the_scheduler_and_the_workers_and_disturbs_no_task(cluster):
    cluster.up(nodes=2, cpus=1, settings="[scheduling]\nmax_cpus = 1\n")
    job = cluster.submit(f"echo $$ >> pids; {wait_for_file('go')}", array="1-2")
    (first,) = cluster.processes_in("pids")
    assert cluster.hopq("reload").stdout.startswith("Nothing changed")

    prolog = f"echo secret >> {cluster.work}/prologs"
    text = f'[scheduling]\nmax_cpus = 2\n[node]\nprolog = "{prolog}"\n[liveness]\nlease = "40s"\n'
    cluster.write("settings.toml", f"{text}[stop]\ngarce = 1\n")
    refusal = cluster.hopq("reload", status=2).stderr
    assert f"{cluster.work}/settings.toml, line 8: stop.garce: there is no such" in refusal

    cluster.write("settings.toml", text)
    foreseen = cluster.json("reload", "--check")
    assert [(each["key"], each["daemons"]) for each in foreseen["changed"]] == [
        ("scheduling.max_cpus", ["scheduler"]),
        ("node.prolog", ["worker n1", "worker n2"]),
    ]
    assert "in force in scheduling.max_cpus, node.prolog" in cluster.hopq("up").stderr
    with pytest.raises(hopq.Forbidden, match="only an administrator"):
        cluster.client_of("bob").reload(check=True)
    assert len(cluster.lines("pids")) == 1

    printed = cluster.hopq("reload").stdout
    assert "scheduling.max_cpus: 1 -> 2\n" in printed and "liveness.lease: 30s -> 40s" in printed
    assert len(cluster.processes_in("pids", 2)) == 2 and is_running(first)
    assert (cluster.home / "settings.toml").read_text() == text
    again = cluster.client.reload()
    assert (again.changed, [each.key for each in again.needs_restart]) == ((), ["liveness.lease"])
    assert remarks(cluster) == ["it differs from what is in force in liveness.lease"]
    (event,) = (each for each in cluster.client.events() if each.kind == "settings.reloaded")
    assert event.by == cluster.client.user and "node.prolog" in event.message
    logs = "".join(path.read_text() for path in cluster.home.glob("logs/*.log"))
    assert "changed scheduling.max_cpus: 1 -> 2" in logs and "secret" not in logs + event.message

    # The copy may be edited instead, and the signal does what the command does.
    admins = f'[access]\nadmins = ["{cluster.client.user}", "bob"]\n'
    (cluster.home / "settings.toml").write_text(text + admins)
    cluster.process("scheduler").send_signal(signal.SIGHUP)
    until(lambda: cluster.client_of("bob").is_admin)

    cluster.process("scheduler").terminate()
    until(lambda: "started scheduler" in cluster.hopq("up", status=None).stderr)
    assert not remarks(cluster)
    cluster.write("go", "")
    cluster.wait(job)
    assert [(task.state, task.attempt) for task in cluster.client.tasks(job)] == [
        ("finished", 1)
    ] * 2
    before = len(cluster.lines("prologs"))
    cluster.wait(cluster.submit("true"))
    assert len(cluster.lines("prologs")) == before + 1


def test_a_worker_in_a_terminal_reloads_at_sighup_and_ends_with_the_terminal(cluster):
    cluster.up(nodes=0, broker="embedded")
    other = cluster.write("other.toml", "stop.grace = 1")
    assert "in force in stop.grace" in cluster.hopq("up", "--config", other).stderr
    config = cluster.write("own.toml", '[node]\nhealth_interval = "1h"\n')
    outside, inside = pty.openpty()
    worker = cluster.spawn(
        *("worker", "--name", "n1", "--config", config, "--log-file", cluster.work / "log"),
        stdin=inside,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(inside)
    until(cluster.client.nodes)

    cluster.write("own.toml", "[node")
    worker.send_signal(signal.SIGHUP)
    until(lambda: any("were not reloaded" in line for line in cluster.lines("log")))
    assert "the worker n1 keeps its settings" in cluster.hopq("reload", status=1).stderr

    cluster.write("own.toml", '[node]\nhealth_check = "false"\n')
    assert not cluster.client.reload().failures
    cluster.until_node("n1", drained=True)
    os.close(outside)
    assert worker.wait(PATIENCE) == 0
