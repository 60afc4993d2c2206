"""Every way in which a task is stopped leaves none of its processes."""

import pytest

from tests.support.waiting import until
from tests.windows.node import shell_task, task
from tests.windows.wine import PYTHON, program

FAMILY = ("a", "a-child", "a-group", "a-orphan")
FOR_EVER = "1h"


@pytest.fixture(scope="module")
def working_node(module_node):
    module_node.start_worker(stand_in=True)
    return module_node


def test_a_stop_handler_runs_in_each_process_and_ends_the_grace(win):
    running = win.submit(task("polite", "a", "b"), grace=FOR_EVER)
    other = win.submit(task("stubborn", "other"))
    win.until_ready("a", "b", "other")
    win.cluster.client.cancel(running)
    ended = win.cluster.ended_task(running)
    assert (ended.cause, ended.exit_code) == ("canceled", 7)
    assert win.cluster.lines("a.breaks") == win.cluster.lines("b.breaks") == ["break"]
    win.cluster.write("other.go", "")
    assert win.cluster.ended_task(other).state == "finished"
    assert not win.cluster.lines("other.breaks")


def test_what_outlasts_the_grace_is_killed(win):
    running = win.submit(task("family", "a"), grace="0.5s")
    win.until_ready(*FAMILY)
    win.cluster.client.cancel(running)
    ended = win.cluster.ended_task(running)
    assert (ended.cause, ended.exit_code, ended.signal) == ("canceled", None, 9)
    win.until_none_is_left()


def test_force_cuts_the_grace_short(win):
    running = win.submit(task("family", "a"), grace=FOR_EVER)
    win.until_ready(*FAMILY)
    win.cluster.client.cancel(running)
    win.cluster.until_lines("a.breaks")
    win.cluster.until_lines("a-child.breaks")
    assert win.cluster.client.task(running).state == "stopping"
    win.cluster.client.cancel(running, force=True)
    assert win.cluster.ended_task(running).signal == 9
    win.until_none_is_left()


def test_force_skips_the_grace_and_on_stop(win):
    running = win.submit(task("stubborn", "a"), grace=FOR_EVER, on_stop="echo>hook")
    win.until_ready("a")
    win.cluster.client.cancel(running, force=True)
    assert win.cluster.ended_task(running).cause == "canceled"
    assert [path.name for path in win.cluster.work.iterdir()] == ["a.pid"]


@pytest.mark.parametrize("part", ["break_away", "family"])
def test_nothing_gets_out_through_a_launcher_or_by_asking_to(win, part):
    running = win.submit([PYTHON, program("task.py"), part, "a"])
    win.until_ready("a", "a-child")
    win.cluster.client.cancel(running, force=True)
    win.cluster.wait(running)
    win.until_none_is_left()


def test_the_leftovers_of_a_task_that_exits_are_asked_to_stop(win):
    assert win.run(task("abandon", "polite", "a"), grace=FOR_EVER).state == "finished"
    assert win.cluster.lines("a.breaks") == ["break"]


def test_the_leftovers_of_a_task_that_exits_are_killed(win):
    assert win.run(task("abandon", "stubborn", "a"), grace="0.2s").state == "finished"
    win.until_none_is_left()


def test_a_time_limit_stops_a_task(win):
    assert win.run(task("stubborn", "a"), time_limit="1s", grace=0).cause == "time_limit"
    win.until_none_is_left()


def test_on_stop_is_told_the_pids_and_the_cause(win):
    hook = shell_task("record", "hook", "HOPQ_CAUSE", "HOPQ_PIDS")
    running = win.submit(task("polite", "a", "b"), on_stop=hook)
    pids = win.until_ready("a", "b")
    win.cluster.client.cancel(running)
    win.cluster.wait(running)
    cause, *told = win.cluster.lines("hook")[0].split()
    assert (cause, sorted(map(int, told))) == ("canceled", sorted(pids))


def test_a_preempted_task_is_warned_with_break_and_on_stop_runs_after_it_has_gone(win):
    hook = shell_task("record", "hook", "HOPQ_CAUSE")
    options = {"warn_signal": "BREAK@1h", "stop_signal": "KILL", "on_stop": hook}
    victim = win.submit(task("polite", "a"), preemptible=True, cpus=4, **options)
    win.until_ready("a")
    assert win.run(task("exit_with", "0")).state == "finished"
    first = win.cluster.client.task(victim, attempt=1)
    assert (first.cause, first.exit_code) == ("preempted", 7)
    assert win.cluster.lines("hook") == ["preempted"]


def test_a_stop_signal_that_windows_lacks_is_sent_as_break(win):
    running = win.submit(task("polite", "a"), grace=FOR_EVER, stop_signal="USR1")
    win.until_ready("a")
    win.cluster.client.cancel(running)
    assert win.cluster.ended_task(running).exit_code == 7


def test_signal_sends_break_or_kills(win):
    running = win.submit(task("stubborn", "a"))
    win.until_ready("a")
    win.cluster.until_task(running, state="running")
    for count, name in enumerate(["BREAK", "TERM", "INT"], 1):
        win.cluster.client.signal(name, running)
        win.cluster.until_lines("a.breaks", count)
    win.cluster.client.signal("KILL", running)
    ended = win.cluster.ended_task(running)
    assert (ended.cause, ended.signal) == ("signal", 9)


def test_a_signal_that_windows_lacks_is_reported_and_stops_nothing(win):
    running = win.submit(task("stubborn", "a"))
    win.until_ready("a")
    win.cluster.until_task(running, state="running")
    win.cluster.client.signal("USR1", running)
    until(lambda: b"SIGUSR1 was not sent" in win.cluster.output(running, stderr=True))
    win.cluster.write("a.go", "")
    assert win.cluster.ended_task(running).state == "finished"
    assert not win.cluster.lines("a.breaks")


def test_the_tests_meant_for_windows_itself_pass_with_the_stand_in(win):
    done = win.wine.run(PYTHON, program("stand_in.py"), "tests.windows.real_ctrl_break")
    assert b"\nOK" in done.stderr
