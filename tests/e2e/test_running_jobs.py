"""Submitting, following and listing jobs, as a user does."""

import json
import os
import signal
import subprocess
import sys

import pytest

import hopq
from tests.support.cluster import wait_for_file
from tests.support.processes import is_running

JOB_KEYS = {"id", "name", "owner", "state", "counts", "waiting"}
TASK_KEYS = {
    "id", "state", "cause", "exit_code", "signal", "attempt", "node", "hold", "waiting", "started",
    "ended", "cpu_time", "peak_memory",
}  # fmt: skip


def most_at_once(lines):
    """From lines of `+` and `-` that tasks append as they start and end."""
    running = peak = 0
    for line in lines:
        running += 1 if line == "+" else -1
        peak = max(peak, running)
    return peak


def test_submit_prints_the_id_alone_and_the_job_runs(running):
    done = running.hopq("submit", "--name", "greeting", "--", "echo", "hello")
    job = int(done.stdout)
    assert (done.stdout, done.stderr) == (f"{job}\n", "")
    assert "finished" in running.hopq("wait", job).stdout
    assert running.hopq("logs", job).stdout == "hello\n"
    shown = running.json("show", job)
    assert shown.keys() >= JOB_KEYS
    assert (shown["id"], shown["name"], shown["owner"]) == (job, "greeting", "operator")
    (task,) = running.json("tasks", job)
    assert task.keys() >= TASK_KEYS
    assert task == running.json("show", f"{job}_0")
    assert (task["id"], task["exit_code"], task["attempt"], task["cause"]) == (
        f"{job}_0",
        0,
        1,
        None,
    )
    assert [e["kind"] for e in running.json("history", f"{job}_0")] == [
        "job.submitted",
        "task.started",
        "task.finished",
    ]


def test_five_thousand_tasks_run_exactly_once_over_two_workers(running):
    job = running.submit('echo "$HOPQ_INDEX $HOPQ_NODE" >> ran', array="1-5000")
    assert running.wait(job).counts["finished"] == 5000
    ran = dict(line.split() for line in running.lines("ran"))
    assert len(running.lines("ran")) == 5000
    assert sorted(map(int, ran)) == list(range(1, 5001))
    assert set(ran.values()) == {"n1", "n2"}
    reported = {t.id: (t.attempt, t.node) for t in running.client.tasks(job)}
    assert reported == {f"{job}_{index}": (1, node) for index, node in ran.items()}


def test_failures_keep_their_true_status_and_spare_their_siblings(running):
    job = running.submit("case $HOPQ_INDEX in 2) exit 7;; 3) kill -SEGV $$;; esac", array="1-4")
    assert "2 finished, 2 failed" in running.hopq("wait", job, status=1).stdout
    failed = running.json("tasks", job, "--state", "failed")
    assert [(t["cause"], t["exit_code"], t["signal"]) for t in failed] == [
        ("exit_code", 7, None),
        ("signal", None, signal.SIGSEGV),
    ]
    running.hopq("wait", f"{job}_[1,4]")
    running.hopq("wait", f"{job}_1", f"{job}_2", status=1)


def test_arguments_and_environment_arrive_unchanged(running):
    awkward = [b"", b" two  words ", b"$HOME `id` $(id) *", b"a\nb\r\t\x1b[31m", b"--help", b"--"]
    awkward += ["snow \u2603 \U0001f600".encode(), b"latin \xe9 \xff\xfe", b"\\u0000ff {job}"]
    dump = (
        "import os, sys; env = os.environb; "
        "print([list(map(os.fsencode, sys.argv[1:])), env[b'GIVEN'], env[b'OWN\\xff']])"
    )
    value = b"=".join(awkward)
    done = running.hopq(
        "run", "--env", b"GIVEN=" + value, "--", sys.executable, "-c", dump, *awkward,
        env={os.fsdecode(b"OWN\xff"): os.fsdecode(value)},
    )  # fmt: skip
    assert done.stdout == f"{[awkward, value, value]}\n"


def test_a_task_gets_the_submitters_world_and_its_own_variables(running):
    # The masks are read after an exec, since a shell blocks every signal while it starts a child.
    script = "pwd; umask; env | grep ^HOPQ_ | sort; cat; "
    script += 'exec grep -E "^Sig(Ign|Blk)" /proc/self/status'
    inherited = {"HOPQ_ITEM": "parent's", "HOPQ_INDEX": "99"}
    done = running.hopq(
        "run", "--array", "7", "--cpus", 2, "--shell", script, umask=0o027, env=inherited
    )
    folder, umask, *rest = done.stdout.splitlines()
    variables = dict(line.split("=", 1) for line in rest if "=" in line)
    job = variables["HOPQ_JOB_ID"]
    assert (folder, umask) == (str(running.work), "0027")
    assert variables["HOPQ_NODE"] == running.client.task(job).node
    expected = {
        "HOPQ_TASK_ID": f"{job}_7",
        "HOPQ_INDEX": "7",
        "HOPQ_ATTEMPT": "1",
        "HOPQ_CPUS": "2",
    }
    assert variables.items() >= expected.items()
    assert "HOPQ_ITEM" not in variables
    masks = [int(line.split()[1], 16) for line in rest if line.startswith("Sig")]
    assert [mask & 0x7FFFFFFF for mask in masks] == [0, 0]  # the C library keeps two beyond these


def test_relative_paths_are_resolved_at_submit_and_folders_are_made(running):
    here = running.work / "odd {folder}"
    (here / "sub").mkdir(parents=True)
    flags = ["--cwd", "sub", "--output", "out/{job}/{index}.txt", "--error", "err/{task}.{attempt}"]
    job = running.hopq(
        "submit", "--array", "1-2", *flags, "--shell", "pwd; echo oops >&2", cwd=here
    )
    job = int(job.stdout)
    running.wait(job)
    assert (here / f"out/{job}/2.txt").read_text() == f"{here}/sub\n"
    assert (here / f"err/{job}_2.1").read_text() == "oops\n"
    assert running.output(f"{job}_1", stderr=True) == b"oops\n"


def test_an_array_that_shares_an_output_file_is_warned_and_loses_nothing(running):
    done = running.hopq(
        "submit", "--array", "1-6", "--output", "all.txt", "--shell", "echo $HOPQ_INDEX"
    )
    assert "same output file" in done.stderr
    running.wait(int(done.stdout))
    assert sorted(running.lines("all.txt")) == list("123456")


def test_a_throttle_limits_how_many_run_at_once(running):
    job = running.submit(f"echo + >> log; {wait_for_file('go')}; echo - >> log", array="1-40%3")
    running.until_counts(job, running=3)
    assert running.client.task(f"{job}_40").waiting.reason == "throttle"
    running.write("go", "")
    running.wait(job)
    assert most_at_once(running.lines("log")) == 3


@pytest.mark.parametrize(("needs", "fit"), [({}, 2), ({"cpus": 2}, 1), ({"memory": "600M"}, 1)])
def test_a_node_is_never_over_committed(running, needs, fit):
    script = f"echo + >> $HOPQ_NODE; {wait_for_file('go')}; echo - >> $HOPQ_NODE"
    job = running.submit(script, array="1-300", **needs)
    running.until_counts(job, running=2 * fit)
    assert running.client.task(f"{job}_300").waiting.reason == "resources"
    running.until_lines("n1", fit)
    running.until_lines("n2", fit)
    running.write("go", "")
    running.wait(job)
    assert [most_at_once(running.lines(node)) for node in ("n1", "n2")] == [fit, fit]


def test_a_request_that_no_node_can_meet_says_so_and_blocks_nothing(running):
    done = running.hopq("submit", "--cpus", 64, "true")
    assert "fewer than 64 CPUs" in done.stderr
    assert running.wait(running.submit("true")).state == "finished"
    waited = running.hopq("wait", done.stdout.strip(), "--timeout", "0.2s", status=124)
    assert "blocked" in waited.stderr
    assert running.json("show", done.stdout.strip())["waiting"]["reason"] == "impossible"


def test_the_largest_array_is_kept_as_a_range(running):
    journal = running.home / "journal"
    before = sum(file.stat().st_size for file in journal.iterdir())
    job = running.submit("true", array="1-10000000", hold=True)
    running.client.cancel(f"{job}_[11-9999990]")
    running.client.release(job)
    assert running.wait(job).counts == dict.fromkeys(hopq.State, 0) | {
        "finished": 20,
        "canceled": 9999980,
    }
    assert sum(file.stat().st_size for file in journal.iterdir()) < before + 2**21
    assert len(running.client.tasks(job, state="finished")) == 20
    assert (
        "10,000,000 tasks"
        in running.hopq("submit", "--array", "0-10000000", "true", status=2).stderr
    )


def test_a_repeated_key_returns_the_same_job(running):
    first, second = (
        running.hopq("submit", "--key", "k1", "--shell", "echo x >> ran") for _ in "12"
    )
    assert first.stdout == second.stdout
    running.wait(int(first.stdout))
    assert running.lines("ran") == ["x"]
    assert [job["id"] for job in running.json("jobs", "--all", "--key", "k1")] == [
        int(first.stdout)
    ]


def test_listings_filter_and_page(running):
    client = running.client
    held = [running.submit("true", name="many", hold=True) for _ in range(300)]
    ran = running.submit("true", name="ran", on_node="n2")
    running.wait(ran)
    assert [job["id"] for job in running.json("jobs")] == held
    assert [job.id for job in client.jobs(name="ran", state="finished", node="n2")] == [ran]
    assert client.jobs(name="ran", all=True, node="n1") == client.jobs(user="nobody") == []
    assert len(client.cancel(name="many")) == 300
    assert running.hopq("jobs", "--json").stdout == "[]\n"


def test_nodes_and_status_have_their_keys(running):
    job = running.submit(["sleep", "600"], on_node="n1")
    running.until_task(job, state="running")
    nodes = running.json("nodes")
    assert [
        [n[key] for key in ("name", "state", "drained", "note", "cpus", "running")] for n in nodes
    ] == [
        ["n1", "up", False, None, 2, 1],
        ["n2", "up", False, None, 2, 0],
    ]
    status = running.json("status")
    assert status["scheduler"]["pid"] == running.process("scheduler").pid
    assert [(w["name"], w["pid"]) for w in status["workers"]] == [
        (n, running.process(n).pid) for n in ("n1", "n2")
    ]
    assert status["broker"]["kind"] == "rabbitmq"
    assert status["metrics_url"].startswith("http://127.0.0.1:")
    assert running.rabbit.endpoints["operator"].password not in json.dumps(status)


def test_run_streams_both_outputs_and_exits_with_the_tasks_status(running):
    done = running.hopq("run", "--shell", "echo out; echo err >&2; exit 42", status=42)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")
    running.hopq("run", "--shell", "kill -KILL $$", status=128 + signal.SIGKILL)
    assert running.hopq("run", "--array", "1-3", "printenv", "HOPQ_INDEX").stdout == "1\n2\n3\n"


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_interrupting_run_cancels_the_job(running, interrupt):
    run = running.spawn(
        "run", "--shell", "echo $$ > pid; echo $HOPQ_JOB_ID; exec sleep 600", stdout=subprocess.PIPE
    )
    job = int(run.stdout.readline())
    (task,) = running.processes_in("pid")
    run.send_signal(interrupt)
    assert run.wait(60) == 130
    assert running.client.job(job).state == "canceled"
    assert not is_running(task)


def test_run_cancels_the_job_when_nothing_reads_its_output(running):
    run = running.spawn(
        "run",
        "--name",
        "endless",
        "--shell",
        "while echo y; do sleep 0.01; done",
        stdout=subprocess.PIPE,
    )
    run.stdout.readline()
    run.stdout.close()
    assert run.wait(60) == 141
    assert running.client.jobs(all=True, name="endless")[0].state == "canceled"


def test_users_text_cannot_reach_a_terminal_as_control_codes(running):
    evil = "a\x1b[2J\x07\x9b\nb[red]"
    job = running.submit(
        ["sh", "-c", 'printf "$0"; exit 1', evil], name=evil, array="1-2%1", hold=True
    )
    running.client.cancel(f"{job}_2", message=evil)
    running.client.release(job, message=evil)
    running.wait(job)
    commands = [["jobs", "--all"], ["jobs", "--all", "--json"], ["tasks", job], ["show", job]]
    for words in [*commands, ["show", f"{job}_1"], ["history", job]]:
        printed = running.hopq(*words).stdout
        assert not {"\x1b", "\x07", "\x9b"} & set(printed)
        assert "[2J" in printed
    assert "\x1b" not in (running.home / "logs/scheduler.log").read_text()


def test_the_python_client_does_what_the_command_line_does(running, monkeypatch):
    monkeypatch.setenv("HOPQ_HOME", str(running.home))
    with hopq.Client() as client:
        job = client.submit(["true"], array=range(1, 21), output="/dev/null")
        assert job.wait(timeout=600).state == "finished"
        assert not client.cancel(job.id)[0].changed
        assert len(job.tasks()) == 20
        with pytest.raises(hopq.NotFound, match="there is no job 99999"):
            client.job(99999)
        with pytest.raises(hopq.InvalidInput, match="did you mean time_limit"):
            client.submit(["true"], timelimit="1s")
        with pytest.raises(hopq.InvalidInput, match="NUL"):
            client.submit(["echo", "a\0b"])
        with pytest.raises(hopq.InvalidInput, match="the limit is 4M"):
            client.submit(["echo", "x" * 2**22])
        with pytest.raises(hopq.WaitTimeout):
            client.submit(["true"], hold=True).wait(timeout=0.1)


def test_unknown_ids_are_refused_by_name(running):
    job = running.submit("true", array="1-3", hold=True)
    for command in ("show", "logs", "wait", "history", "tasks", "cancel", "why"):
        assert "no job 99999" in running.hopq(command, 99999, status=1).stderr
        assert f"has {job}_[1-3]" in running.hopq(command, f"{job}_4", status=1).stderr
    assert "is not an id" in running.hopq("show", "12_", status=2).stderr
