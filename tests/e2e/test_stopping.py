"""The table of cancel, finish, hold and requeue, row by row, and the stop sequence."""

import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import wait_for_file
from tests.support.processes import is_running
from tests.support.waiting import until

CANCELED, FINISHED, QUEUED = ("failed", "canceled"), ("finished", None), ("queued", None)
RUNNING, HELD = ("running", None), ("held", None)
POLITE = (
    "trap 'echo term $HOPQ_INDEX >> log; exit 0' TERM; echo $HOPQ_INDEX.$HOPQ_ATTEMPT >> starts; "
    f"{wait_for_file('go')}"
)
STUBBORN = "trap 'echo term >> log' TERM; echo $$ >> pid; while :; do sleep 0.05; done"


@pytest.fixture
def job(running):
    """Tasks 1 and 2 run, and 3 and 4 are queued. All that stops them is written to `log`."""
    job = running.submit(
        POLITE,
        array="1-4%2",
        on_node="n1",
        on_stop="echo on_stop $HOPQ_INDEX $HOPQ_CAUSE >> log",
        node_cleanup="echo cleanup >> log",
        grace="10m",
    )
    running.until_lines("starts", 2)
    running.until_counts(job, running=2)
    return job


def graceful(cause, *indices):
    return sorted(
        f"{word} {index}{end}"
        for index in indices
        for word, end in (("on_stop", f" {cause}"), ("term", ""))
    )


def test_cancel_job(running, job):
    running.hopq("cancel", job, "--message", "wrong input", "--wait")
    assert running.client.job(job).state == "canceled"
    assert running.states(job) == [CANCELED, CANCELED, QUEUED, QUEUED]
    *stops, last = running.lines("log")
    assert (sorted(stops), last) == (graceful("canceled", 1, 2), "cleanup")
    assert stops.index("on_stop 1 canceled") < stops.index("term 1")
    for words in (["show", job], ["show", f"{job}_1"], ["history", job], ["history", f"{job}_1"]):
        printed = running.hopq(*words).stdout
        assert "wrong input" in printed and "operator" in printed
    running.hopq("wait", job, status=1)


def test_cancel_force_job(running, job):
    running.hopq("cancel", "--force", job, "--wait")
    assert running.client.job(job).state == "canceled"
    assert running.states(job) == [CANCELED, CANCELED, QUEUED, QUEUED]
    assert running.lines("log") == []
    assert running.client.task(f"{job}_1").signal == signal.SIGKILL


def test_finish_job(running, job):
    running.hopq("finish", job)
    running.hopq("wait", job)
    assert running.states(job) == [FINISHED, FINISHED, QUEUED, QUEUED]
    assert sorted(running.lines("log")) == ["cleanup", *graceful("finished", 1, 2)]


@pytest.mark.parametrize("force", [False, True])
def test_cancel_task(running, job, force):
    running.hopq("cancel", f"{job}_3", f"{job}_1", "--wait", *["--force"] * force)
    running.until_task(f"{job}_4", state="running")
    assert running.states(job) == [CANCELED, RUNNING, ("canceled", "canceled"), RUNNING]
    assert running.lines("log") == ([] if force else graceful("canceled", 1))
    running.write("go", "")
    assert running.wait(job).state == "failed"
    assert running.states(job)[1::2] == [FINISHED, FINISHED]


def test_finish_task(running, job):
    running.hopq("finish", f"{job}_[1,3]", "--wait")
    running.until_task(f"{job}_4", state="running")
    assert running.states(job) == [FINISHED, RUNNING, FINISHED, RUNNING]
    assert running.lines("log") == graceful("finished", 1)
    running.write("go", "")
    assert running.wait(job).state == "finished"
    assert sorted(running.lines("starts")) == ["1.1", "2.1", "4.1"]


def test_hold_job(running, job):
    running.hopq("hold", job)
    assert running.client.job(job).state == "running"
    assert running.states(job) == [RUNNING, RUNNING, HELD, HELD]
    running.write("go", "")
    until(lambda: running.client.job(job).state == "held")
    assert running.states(job) == [FINISHED, FINISHED, HELD, HELD]
    assert "is held" in running.hopq("wait", job, "--timeout", "0", status=124).stderr
    running.hopq("release", job)
    assert running.wait(job).state == "finished"


def test_requeue_job(running, job):
    running.hopq("requeue", job)
    running.until_lines("starts", 4)
    assert sorted(running.lines("log")) == ["cleanup", *graceful("requeued", 1, 2)]
    assert "job.queued" in running.kinds(job)
    running.write("go", "")
    assert running.wait(job).state == "finished"
    assert sorted(running.lines("starts")) == ["1.1", "1.2", "2.1", "2.2", "3.1", "4.1"]


@pytest.mark.parametrize(
    ("flags", "again"), [([], ["2", "3", "5"]), (["--except-cause", "canceled"], ["2", "5"])]
)
def test_requeue_runs_failed_and_queued_tasks_but_not_finished_or_canceled_ones(
    running, flags, again
):
    script = (
        "[ -e mended ] && echo $HOPQ_INDEX >> again && exit; "
        "case $HOPQ_INDEX in 2) exit 1;; 3) sleep 600;; esac"
    )
    job = running.submit(script, array="1-5%1")
    running.until_task(f"{job}_3", state="running")
    running.client.cancel(f"{job}_4", job)
    running.wait(job)
    assert "hopq requeue" in running.hopq("requeue", f"{job}_2", status=1).stderr
    running.write("mended", "")
    running.hopq("requeue", job, *flags)
    running.wait(job)
    assert running.lines("again") == again
    running.hopq("requeue", f"{job}_4")
    running.wait(job)
    assert running.lines("again") == [*again, "4"]


def test_let_run_starts_nothing_more_and_stops_nothing(running, job):
    running.hopq("cancel", "--let-run", job)
    assert running.client.job(job).state == "stopping"
    running.write("go", "")
    assert running.wait(job).state == "canceled"
    assert running.states(job) == [FINISHED, FINISHED, QUEUED, QUEUED]
    assert running.lines("log") == ["cleanup"]


def test_a_cancel_overrules_let_run(running, job):
    running.client.cancel(job, let_run=True)
    running.client.cancel(job)
    running.wait(job)
    assert running.states(job) == [CANCELED, CANCELED, QUEUED, QUEUED]


def test_repeating_a_request_is_harmless(running, job):
    for _ in range(3):
        running.client.cancel(job, job, f"{job}_1", message="first")
    running.wait(job)
    for verb in ("cancel", "finish", "hold"):
        assert "already canceled" in running.hopq(verb, job, "--message", "second").stderr
    assert running.client.job(job).stop.message == "first"
    assert sorted(running.lines("log")) == ["cleanup", *graceful("canceled", 1, 2)]


def test_several_ids_and_filters(running):
    spread = running.submit(["sleep", "600"], array="1-6")
    running.until_counts(spread, running=4)
    doomed = [running.submit("true", name="doomed", hold=True) for _ in range(2)]
    spared = running.submit("true", name="spared", hold=True)
    running.hopq("cancel", spread, "--state", "queued")
    running.hopq("cancel", "--node", "n2")
    running.until_counts(spread, running=2, failed=2, canceled=2)
    assert {task.node for task in running.client.tasks(spread, state="running")} == {"n1"}
    assert [
        each["id"] for each in running.json("cancel", "--name", "doomed", "--state", "held")
    ] == [*map(str, doomed)]
    done = running.hopq("cancel", 99999, spread, status=1)
    assert ("no job 99999" in done.stderr, running.wait(spread).state) == (True, "canceled")
    assert "give a filter" in running.hopq("cancel", status=2).stderr
    assert running.hopq("cancel", "--all").stdout == f"{spared} canceled\n"


def test_a_cancel_that_races_the_launch_always_wins(running):
    jobs = []
    for number in range(40):
        jobs.append(running.submit(["sleep", "600"], array="1-6"))
        running.client.cancel(f"{jobs[-1]}_[1-6]" if number % 2 else jobs[-1])
    for job in jobs:
        counts = running.wait(job).counts
        assert counts["failed"] + counts["canceled"] + counts["queued"] == 6


def test_what_ignores_the_signal_is_killed_after_the_grace(running):
    job = running.submit(STUBBORN, grace="10m")
    (process,) = running.processes_in("pid")
    running.hopq("cancel", job, "--grace", "1s")
    task = running.ended_task(job)
    assert (task.cause, task.signal, running.lines("log")) == ("canceled", signal.SIGKILL, ["term"])
    assert (task.ended - task.stop.at).total_seconds() >= 1
    assert not is_running(process)


def test_force_cuts_the_grace_short(running):
    job = running.submit(STUBBORN, grace="10m", node_cleanup="echo cleanup >> log")
    running.until_lines("pid")
    running.client.cancel(job)
    running.until_lines("log")
    assert running.client.task(job).state == running.client.job(job).state == "stopping"
    assert "--force" in running.hopq("why", job).stdout
    running.hopq("cancel", "--force", job, "--wait")
    assert running.lines("log") == ["term"]


def test_children_get_the_grace_even_when_their_parent_has_gone(running):
    running.write(
        "child",
        f"trap 'echo term >> log; {wait_for_file('go')}; echo saved >> log; exit' TERM; "
        "sleep 600 & echo $PPID > pid; wait",
    )
    job = running.submit("setsid sh child & wait", grace="10m")
    (parent,) = running.processes_in("pid")
    running.client.cancel(job)
    until(lambda: running.lines("log") and not is_running(parent))
    assert running.client.task(job).state == "stopping"
    running.write("go", "")
    running.wait(job)
    assert running.lines("log") == ["term", "saved"]


def test_on_stop_gets_the_pids_and_is_waited_for(running):
    hook = (
        f"echo $HOPQ_PIDS > told; {wait_for_file('go')}; echo hook done >> log; echo from the hook"
    )
    script = "trap 'echo term >> log; exit' TERM; sleep 600 & echo $$ $! > pids; wait"
    job = running.submit(script, on_stop=hook, on_stop_timeout="10m")
    pids = running.until_lines("pids")
    running.client.cancel(job)
    assert running.until_lines("told") == pids
    running.write("go", "")
    running.wait(job)
    assert running.lines("log") == ["hook done", "term"]
    assert running.output(job) == b"from the hook\n"


def test_a_hung_hook_cannot_extend_the_deadline(running):
    hook = "trap '' TERM; echo $$ > hook; sleep 600"
    job = running.submit(STUBBORN, on_stop=hook, on_stop_timeout="1s", grace="1s")
    running.until_lines("pid")
    running.client.cancel(job)
    assert running.wait(job).state == "canceled"
    assert running.lines("hook") and running.lines("log") == ["term"]


def test_the_stop_signal_can_be_chosen_and_reaches_a_stopped_process(running):
    job = running.submit(
        "trap 'exit 9' INT; echo $$ > pid; kill -STOP $$; sleep 600",
        stop_signal="SIGINT",
        grace="10m",
    )
    (process,) = running.processes_in("pid")
    until(lambda: process.status() == "stopped")
    running.client.cancel(job)
    assert running.ended_task(job).exit_code == 9


def test_signal_reaches_every_process_once(running):
    running.write("listener", f"trap 'echo $1 >> log' USR1; echo >> ready; {wait_for_file('go')}")
    job = running.submit("sh listener child & exec sh listener parent")
    running.until_lines("ready", 2)
    running.until_task(job, state="running")
    running.hopq("signal", "USR1", job)
    running.until_lines("log", 2)
    running.write("go", "")
    assert running.wait(job).state == "finished"
    assert sorted(running.lines("log")) == ["child", "parent"]
    assert "no running task" in running.hopq("signal", "-s", 10, job, status=1).stderr


def test_a_time_limit_warns_and_then_uses_the_stop_sequence(running):
    script = (
        "trap 'echo warned >> log' USR1; trap 'echo term >> log; exit 0' TERM; "
        "while :; do sleep 0.05; done"
    )
    flags = [
        "--time-limit",
        "3s",
        "--warn-signal",
        "USR1@1s",
        "--on-stop",
        "echo $HOPQ_CAUSE >> log",
    ]
    running.hopq("run", "--name", "slow", *flags, "--shell", script, status=124)
    task = running.client.task(running.client.jobs(all=True, name="slow")[0])
    assert (task.state, task.cause, task.exit_code) == ("failed", "time_limit", 0)
    assert running.lines("log") == ["warned", "time_limit", "term"]
    assert task.run_time >= 3


def test_the_time_limit_of_a_running_task_can_be_changed(running):
    job = running.submit(["sleep", "600"], array="1-2", time_limit="10m")
    running.until_counts(job, running=2)
    running.hopq("update", f"{job}_1", "--time-limit", "0.1s")
    assert running.ended_task(f"{job}_1").cause == "time_limit"
    assert running.client.task(f"{job}_2").state == "running"
    assert "name the job" in running.hopq("update", f"{job}_2", "--cpus", 2, status=1).stderr

    extended = running.submit(["sleep", "600"], time_limit="5s")
    running.until_task(extended, state="running")
    running.client.update(extended, time_limit="10m")
    running.wait(running.submit(["sleep", "600"], time_limit="5s"))
    assert running.client.task(extended).state == "running"


def test_the_example_of_processes_outside_the_tree(running):
    example = Path(__file__).parents[2] / "examples/outside_processes.sh"
    documented = re.search("hopq (submit .*)", example.read_text())[1]
    shutil.copy(example, running.work)
    with subprocess.Popen(["sleep", "600"]) as server:
        try:
            running.write("server.pid", str(server.pid))
            job = int(running.hopq(*shlex.split(documented)).stdout)
            until((running.work / f"{job}_0.checkout").exists)
            running.hopq("cancel", job, "--wait")
            assert server.poll() == -signal.SIGTERM
        finally:
            server.kill()
    assert not (running.work / f"{job}_0.checkout").exists()
