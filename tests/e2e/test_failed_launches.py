"""Failed launches are held for the right reason, blamed on the right party, and easy to release."""

import fcntl
import re
import signal

import pytest

import hopq
from tests.support.cluster import wait_for_file
from tests.support.waiting import until


def failing_prolog(cluster, more=""):
    """Settings under which a node's prolog fails while a file with its name exists."""
    return f"{more}\n[node]\nprolog = '! cat {cluster.work}/$HOPQ_NODE.broken'"


def test_the_node_whose_disk_died(cluster):
    cluster.up(nodes=2, cpus=2, settings=failing_prolog(cluster))
    job = cluster.submit("echo $HOPQ_INDEX >> ran; sleep 0.02", array="1-400")
    until(lambda: len(cluster.client.tasks(job, node="n1", state="finished")) >= 10)
    cluster.write("n1.broken", "/scratch: Input/output error")
    node = cluster.until_node("n1", drained=True, placed=0)
    until(lambda: cluster.client.job(job).state == "held")

    # The node took only what it had already begun, and its backlog ran elsewhere, unharmed.
    held = cluster.json("tasks", job, "--state", "held")
    assert 1 <= len(held) <= 2
    assert {task.attempt for task in cluster.client.tasks(job)} == {1}
    assert "Input/output error" in node.note
    task, hold = held[0]["id"], held[0]["hold"]
    assert (hold["kind"], hold["cause"], hold["node"]) == ("system", "launch_failed", "n1")
    assert "Input/output error" in hold["message"]
    assert "system hold after launch_failed on n1" in cluster.hopq("why", task).stdout

    cluster.client.drain("n2", "to look at the released tasks before they run")
    released = cluster.hopq("release", "--cause", "launch_failed", "--node", "n1").stdout
    assert f"{job} released" in released and "nodes_unavailable: n1, n2 drained" in released
    after = cluster.json("show", task)
    assert (after["state"], after["hold"], after["waiting"]["reason"]) == (
        "queued",
        None,
        "nodes_unavailable",
    )
    assert "nothing to release" in cluster.hopq("release", "--cause", "launch_failed").stderr
    cluster.client.resume("n2")
    assert cluster.wait(job).state == "finished"
    assert sorted(map(int, cluster.lines("ran"))) == list(range(1, 401))

    story = ["task.held", "task.released", "task.started", "task.finished"]
    events = cluster.json("history", task)
    assert [(e["kind"], e["subject"]) for e in events[1:]] == [(kind, task) for kind in story]
    logs = {
        name: (cluster.home / f"logs/{name}.log").read_text() for name in ("scheduler", "n1", "n2")
    }
    grep = {name: re.findall(rf"(?m)^.*\b{task}\b.*$", text) for name, text in logs.items()}
    assert [line.split()[3] for line in grep["scheduler"]] == story
    assert "Input/output error" in grep["n1"][0] and "finished" in grep["n2"][-1]


def test_a_spool_that_cannot_be_written_is_the_nodes_fault(cluster):
    cluster.up(nodes=1, cpus=2)
    keepers = cluster.home / "nodes/n1/keepers"
    blocker = cluster.submit(wait_for_file("go"))
    cluster.until_task(blocker, state="running")
    keepers.rename(aside := keepers.with_name("aside"))
    try:
        hold = cluster.until_task(cluster.submit("true"), state="held").hold
        assert cluster.client.node("n1").note == hold.message
    finally:
        aside.rename(keepers)


def test_auto_release_tries_other_nodes_up_to_its_count(cluster):
    cluster.up(nodes=4, settings=failing_prolog(cluster, "[launch]\nauto_release = 2"))
    for node in ("n1", "n2", "n3"):
        cluster.write(f"{node}.broken", "")
    job = cluster.submit("true")
    assert cluster.until_task(job, state="held").attempt == 3
    assert cluster.kinds(f"{job}_0").count("task.released") == 2
    assert [node.drained for node in cluster.client.nodes()] == [True, True, True, False]
    cluster.client.release(job)
    assert cluster.wait(job).state == "finished"


def test_a_jobs_own_fault_drains_nothing_and_update_mends_it(cluster):
    cluster.up(nodes=3, cpus=1)
    job = cluster.submit(["./simulate"], array="1-1000")
    cluster.until_counts(job, held=1000)
    assert cluster.client.job(job).state == "held"
    assert sum(task.attempt is not None for task in cluster.client.tasks(job)) == 3
    assert "cannot run './simulate'" in cluster.client.task(f"{job}_1000").hold.message
    assert not any(node.drained for node in cluster.client.nodes())
    assert "hopq update" in cluster.hopq("why", job).stdout
    cluster.hopq("update", job, "--command", "printenv 'MY NAME'", "--env", "MY NAME=mended")
    cluster.hopq("release", job)
    assert cluster.wait(job).state == "finished"
    assert cluster.output(f"{job}_1") == b"mended\n"


def test_a_folder_that_one_node_lacks_excludes_that_node_and_holds_no_other_task(cluster):
    cluster.up(nodes=2, cpus=1)
    (cluster.work / "n1").write_text("a file, where this node should have a mount")
    job = cluster.submit("true", array="1-50", output=cluster.work / "{node}/{index}")
    cluster.until_counts(job, finished=49, held=1)
    assert cluster.client.tasks(job, state="held")[0].hold.node == "n1"
    assert not cluster.client.node("n1").drained
    cluster.client.release(job)  # both nodes are free, and it prefers the other
    assert cluster.wait(job).state == "finished"


def test_run_prints_a_launch_error_exits_as_a_shell_would_and_leaves_nothing(cluster):
    cluster.up(nodes=1)
    cluster.write("plain", "").chmod(0o644)
    cluster.write("crlf", "#!/bin/sh\r\ntrue\r\n")
    cluster.write("bom", "\ufeff#!/bin/sh\ntrue\n")
    cluster.write("orphan", "#!/no/such/python\n")
    for words, status, error in [
        (["no-such-program"], 127, "cannot run 'no-such-program'"),
        (["--array", "1-100", "./absent"], 127, "No such file"),
        (["./orphan"], 127, "interpreter '/no/such/python' is missing"),
        (["./plain"], 126, "Permission denied"),
        (["./crlf"], 126, "Windows line endings"),
        (["./bom"], 126, "byte order mark"),
        (["--cwd", "nowhere", "true"], 126, "cannot enter the folder"),
        (["--output", "plain/out", "true"], 126, "cannot write to"),
    ]:
        assert error in cluster.hopq("run", *words, status=status).stderr
    assert (cluster.client.jobs(), cluster.client.node("n1").drained) == ([], False)
    assert cluster.hopq("run", cluster.write("no-shebang", "echo fine")).stdout == "fine\n"


def test_a_black_hole_is_avoided_and_drained_only_on_the_word_of_several_users(cluster):
    cluster.up(nodes=2, cpus=1)
    alice, bob = cluster.client_of("alice"), cluster.client_of("bob")
    cluster.wait(cluster.submit("true", client=bob))
    for _ in range(4):
        assert (
            cluster.wait(cluster.submit("false", array="1-20", client=alice)).counts["failed"] == 20
        )

    def swallowed(client):
        job = cluster.submit("[ $HOPQ_NODE = n2 ] && sleep 0.1", array="1-20", client=client)
        return cluster.wait(job).counts["failed"]

    assert [swallowed(alice) for _ in range(4)] == [5] * 4
    assert not cluster.client.node("n1").drained
    assert swallowed(bob) == 5
    assert "fail here, and succeed on other nodes" in cluster.client.node("n1").note


def test_holds_are_never_shown_as_one_another_and_an_owner_cannot_lift_an_admin_hold(cluster):
    cluster.up(nodes=0)
    alice = cluster.client_of("alice")
    job = cluster.submit("true", array="1-3", client=alice)
    alice.hold(f"{job}_[1-2]", message="mine")
    cluster.client.hold(f"{job}_[2-3]", message="quota")
    alice.hold(job)
    holds = [(task.hold.kind, task.hold.by, task.hold.message) for task in alice.tasks(job)]
    assert holds == [("user", "alice", "mine"), *[("admin", "operator", "quota")] * 2]
    assert alice.release(job)[0].note == "an admin hold keeps 2 tasks"
    with pytest.raises(hopq.Refused, match="only an administrator"):
        alice.release(f"{job}_2")
    alice.cancel(f"{job}_2")
    alice.requeue(f"{job}_2")
    assert [task.state for task in alice.tasks(job)] == ["queued", "held", "held"]
    with pytest.raises(hopq.Refused, match="only an administrator"):
        alice.hold(job, admin=True)
    assert cluster.client.release(job)[0].tasks == 2


def test_a_launch_that_hangs_is_held_and_drains_nothing(cluster):
    cluster.up(nodes=1, settings="[node]\nlaunch_timeout = 5")
    program = cluster.write("program", "#!/bin/sh\n")
    with open(program, "rb") as file:
        # While this lease is held, running the program waits, as it would on a dead mount.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        job = cluster.submit([program])
        assert "its launch hung" in cluster.until_task(job, state="held").hold.message
    assert not cluster.client.node("n1").drained
    cluster.client.release(job)
    assert cluster.wait(job).state == "finished"
