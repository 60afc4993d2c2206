"""A Windows node whose worker, keeper, network or power fails."""

import json

from tests.support.waiting import until
from tests.windows.node import task
from tests.windows.wine import windows_path


def test_tasks_outlive_their_worker_and_keep_their_true_exit_codes(own_win):
    win, cluster = own_win, own_win.cluster
    win.start_worker()
    ends, goes_on = (
        win.submit(task("stubborn", name, code), on_isolation="continue", lost_after="1h")
        for name, code in (("a", 3), ("b", 4))
    )
    win.until_ready("a", "b")
    win.kill_worker()
    cluster.write("a.go", "")
    until(lambda: not win.wine.processes("stubborn a"))
    win.start_worker()
    assert cluster.ended_task(ends).exit_code == 3
    assert cluster.output(ends) == b"a has ended\r\n"
    cluster.write("b.go", "")
    ended = cluster.ended_task(goes_on)
    assert (ended.exit_code, ended.attempt) == (4, 1)


def test_a_killed_keepers_processes_die_even_with_no_worker(own_win):
    win, cluster = own_win, own_win.cluster
    win.start_worker()
    running = win.submit(task("family", "a"), no_rerun=True)
    win.until_ready("a", "a-child", "a-group", "a-orphan")
    win.kill_worker()
    win.kill_keepers()
    win.until_none_is_left()
    win.start_worker()
    assert cluster.ended_task(running).cause == "node_lost"
    assert "node.rebooted" not in cluster.kinds("win")


def test_every_process_is_frozen_while_the_node_is_cut_off(short_lease_win):
    win, cluster = short_lease_win, short_lease_win.cluster
    cable = cluster.cable()
    win.start_worker(cable=cable)
    running = win.submit(task("tick", "a", "b"), lost_after="1h")
    win.until_ready("a", "b")
    cluster.until_task(running, state="running")
    cable.cut()
    until(lambda: "is frozen" in (cluster.home / "logs/win.log").read_text())
    cluster.until_node("win", state="down")

    def ticks():
        return [len(cluster.lines(f"{name}.ticks")) for name in "ab"]

    # A process that is not frozen ticks at the same pace as this one, which is outside the task.
    with win.wine.start(*task("tick", "clock"), cwd=cluster.work) as clock:
        try:
            win.until_ready("clock")
            frozen = ticks()
            cluster.until_lines("clock.ticks", len(cluster.lines("clock.ticks")) + 25)
            assert ticks() == frozen
        finally:
            clock.kill()
    cable.snap()
    cable.mend()
    until(lambda: all(now > then for now, then in zip(ticks(), frozen, strict=True)))
    cluster.write("stop.go", "")
    ended = cluster.ended_task(running)
    assert (ended.state, ended.attempt) == ("finished", 1)


def test_a_reboot_is_told_from_a_restart(own_win):
    win, cluster = own_win, own_win.cluster
    win.start_worker()
    running = win.submit(task("stubborn", "a"), no_rerun=True)
    win.until_ready("a")
    win.wine.power_off()
    win.wine.boot()
    win.start_worker()
    assert "node.rebooted" in cluster.kinds("win")
    assert cluster.ended_task(running).cause == "node_lost"


def test_down_ends_the_worker_its_keepers_and_their_tasks(own_win):
    win = own_win
    win.start_worker(stand_in=True)
    win.submit(task("polite", "a"), on_isolation="continue")
    win.until_ready("a")
    win.hopq("down")
    assert win.cluster.lines("a.breaks") == ["break"]
    until(lambda: not win.wine.processes("python.exe"))


def test_the_sites_scripts_run_around_a_task_and_a_failing_one_drains_the_node(own_win):
    win, cluster = own_win, own_win.cluster
    trail = windows_path(cluster.work / "trail")
    scripts = {
        "health_check": "exit 0",
        "prolog": f'echo prolog %HOPQ_TASK_ID%>>"{trail}"',
        "epilog": f'echo epilog>>"{trail}"& echo no licence& exit 2',
    }
    win.start_worker(
        settings="[node]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in scripts.items())
    )
    ended = win.run("echo task>>trail")
    assert cluster.lines("trail") == [f"prolog {ended.id}", "task", "epilog"]
    note = cluster.until_node("win", drained=True).note
    assert "the epilog failed (exit code 2): no licence" in note


def test_another_users_task_is_refused_unless_the_worker_is_told_to_run_it(own_win):
    own_win.start_worker(run_as_self=False)
    hold = own_win.cluster.until_task(own_win.submit(task("exit_with", 0)), state="held").hold
    assert "cannot become 'operator'; set run_as_self" in hold.message
    assert not own_win.cluster.client.node("win").drained
