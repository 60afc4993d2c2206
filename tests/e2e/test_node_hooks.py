"""A job's `node_setup` and `node_cleanup`."""

import pytest

from tests.support.cluster import wait_for_file

HOOKS = {
    "node_setup": "echo setup >> $HOPQ_NODE; echo ready on $HOPQ_NODE",
    "node_cleanup": "echo cleanup >> $HOPQ_NODE",
}


@pytest.mark.parametrize(("code", "state"), [(0, "finished"), (1, "failed")])
def test_each_runs_once_on_each_node_around_its_tasks(running, code, state):
    job = running.submit(
        f"echo task >> $HOPQ_NODE; {wait_for_file('go')}; exit {code}", array="1-30", **HOOKS
    )
    running.until_counts(job, running=4)
    running.write("go", "")
    assert running.wait(job).state == state
    for node in ("n1", "n2"):
        first, *tasks, last = running.lines(node)
        assert (first, set(tasks), last) == ("setup", {"task"}, "cleanup")
    setup = running.client.job(job).hooks[0]
    assert running.hopq("logs", setup.id).stdout == f"ready on {setup.node}\n"
    for kind in ("node_setup.finished", "node_cleanup.finished"):
        assert sorted(e.node for e in running.client.history(job) if e.kind == kind) == ["n1", "n2"]


def test_a_node_that_gets_no_task_gets_no_hook(running):
    running.wait(running.submit("echo task >> $HOPQ_NODE", **HOOKS))
    assert sorted([running.lines("n1"), running.lines("n2")]) == [[], ["setup", "task", "cleanup"]]


def test_a_failed_setup_excludes_its_node_which_is_still_cleaned(running):
    hooks = HOOKS | {"node_setup": "[ $HOPQ_NODE = n2 ]"}
    job = running.submit("true", array="1-20", **hooks)
    assert running.wait(job).state == "finished"
    assert {task.node for task in running.client.tasks(job)} == {"n2"}
    assert running.lines("n1") == running.lines("n2") == ["cleanup"]
    assert not running.client.node("n1").drained


def test_a_setup_that_fails_everywhere_holds_the_job_until_it_is_released(running):
    job = running.submit("true", node_setup="[ -e mended ] || sleep 600", hook_timeout="2s")
    hold = running.until_task(job, state="held").hold
    assert hold.kind == "system"
    assert "node_setup failed (it reached its time limit)" in hold.message
    running.write("mended", "")
    running.client.release(job)
    assert running.wait(job).state == "finished"


def test_a_job_is_stopping_until_its_cleanup_ends_which_cannot_fail_it(running):
    job = running.submit("true", node_cleanup=f"echo > began; {wait_for_file('go')}; exit 3")
    running.until_lines("began")
    assert running.client.job(job).state == "stopping"
    running.write("go", "")
    assert running.wait(job).state == "finished"
    assert "failed (exit code 3)" in running.hopq("show", job).stdout


def test_a_hung_cleanup_ends_at_its_timeout_or_with_force(running):
    assert running.wait(running.submit("true", node_cleanup="sleep 600", hook_timeout="1s")).done
    job = running.submit("true", node_cleanup="echo > began; sleep 600")
    running.until_lines("began")
    running.client.cancel(job, force=True)
    assert running.wait(job).state == "canceled"


def test_a_cancel_during_setup_stops_it_and_cleans_up(running):
    job = running.submit(
        "echo task >> n1", on_node="n1", **HOOKS | {"node_setup": "echo setup >> n1; sleep 600"}
    )
    running.until_lines("n1")
    running.client.cancel(job)
    assert running.wait(job).state == "canceled"
    assert running.lines("n1") == ["setup", "cleanup"]
