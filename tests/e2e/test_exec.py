"""`hopq exec`: a command beside a running task."""

import io
import os
import signal
import subprocess
import threading

import pytest

import hopq
from broker.protocol import execs
from broker.protocol import requests as rq
from tests.support.cluster import wait_for_file
from tests.support.processes import is_running
from tests.support.waiting import PATIENCE, until

SLEEPER = "echo $$ >> guests; exec sleep 600"


def start(cluster, **options):
    job = cluster.submit(f"echo $$ > task; echo out; {wait_for_file('go')}", **options)
    return cluster.until_task(job, state="running").id


def call(cluster, task, session, command, **fields):
    fields = {"session": session, "command": command, "offsets": {"stdout": 0}, **fields}
    return cluster.client._connection.ask(
        rq.Exec, rq.ExecReply, of=task, attempt=1, call=fields, wait=0.5
    ).state


def test_it_runs_where_the_task_does_and_passes_on_its_streams_and_status(running, tmp_path):
    task = start(running, env={"MODE": "fast"})
    script = "echo $PWD $MODE $HOPQ_TASK_ID; echo $HOPQ_PIDS; cat; echo trouble >&2; exit 7"
    done = running.hopq(
        "exec", task, "--", "sh", "-c", script, cwd="/", stdin=None, input="typed\n", status=7
    )
    where, pids, typed = done.stdout.splitlines()
    assert (where, typed, done.stderr) == (f"{tmp_path} fast {task}", "typed", "trouble\n")
    assert running.lines("task")[0] in pids.split()
    assert "no such program" in running.hopq("exec", task, "--", "nonesuch", status=127).stderr
    assert running.hopq("exec", task, "--", "", status=2).stderr == "hopq: the command is empty\n"
    assert running.client.exec(task, "echo $MODE $MORE", env={"MORE": "so"}).stdout == b"fast so\n"
    for wrong in ({"A=B": ""}, {"": "x"}, {"A": "\0"}):
        with pytest.raises(hopq.Refused, match="those are not variables"):
            running.client.exec(task, "true", env=wrong)
    running.write("go", "")
    assert running.ended_task(task).state == "finished"
    assert running.output(task) == b"out\n"
    assert "needs a running task" in running.hopq("exec", task, "--", "true", status=1).stderr


def test_megabytes_of_any_bytes_pass_through_both_ways(running):
    data = os.urandom(5 * 2**20)
    result = running.client.exec(start(running), "tee /dev/stderr", stdin=data)
    assert (result.exit_code, result.stdout == data, result.stderr == data) == (0, True, True)


def test_only_the_owner_or_an_administrator_may(running):
    with pytest.raises(hopq.Forbidden):
        running.client_of("bob").exec(start(running), "echo > ran")
    assert not running.lines("ran")


def test_it_is_no_part_of_the_tasks_result_or_its_memory_limit(running):
    task = start(running, memory="40M")
    hog = "python3 -c 'import time; held = b\"x\" * 200_000_000; time.sleep(0.8)'"
    assert running.client.exec(task, hog).exit_code == 0
    running.write("go", "")
    ended = running.ended_task(task)
    assert ended.state == "finished"
    assert ended.peak_memory < 40 * 2**20


def test_it_dies_with_the_task_which_does_not_wait_for_it(running):
    task = start(running, grace="10m")
    client = running.spawn(
        "exec", task, "--shell", f"trap '' TERM; {SLEEPER}", stderr=subprocess.PIPE, text=True
    )
    (guest,) = running.processes_in("guests")
    running.write("go", "")
    assert running.ended_task(task).state == "finished"
    assert not is_running(guest)
    assert client.wait(PATIENCE) == 137
    assert "its task has ended" in client.stderr.read()


def test_ctrl_c_ends_it_with_all_that_it_started_and_spares_the_task(running):
    task = start(running)
    client = running.spawn("exec", task, "--shell", f"(setsid sh -c '{SLEEPER}' &); {SLEEPER}")
    guests = running.processes_in("guests", 2)
    client.send_signal(signal.SIGINT)
    assert client.wait(PATIENCE) == 130
    until(lambda: not any(map(is_running, guests)), timeout=execs.SILENCE - 3)
    assert is_running(*running.processes_in("task"))


def test_a_vanished_client_ends_it_and_a_slow_reader_does_not(running):
    task, read_on = start(running), threading.Event()

    class Slow:
        size = 0

        def write(self, data):
            assert not data or read_on.wait(PATIENCE)
            self.size += len(data)

        def flush(self):
            pass

    slow, flood = Slow(), "echo $$ > flood; exec head -c 20000000 /dev/zero"
    reader = threading.Thread(
        target=running.client.exec, args=(task, flood), kwargs={"stdout": slow}
    )
    reader.start()
    (flooder,) = running.processes_in("flood")
    client = running.spawn("exec", task, "--shell", SLEEPER)
    (guest,) = running.processes_in("guests")
    client.kill()
    until(lambda: not is_running(guest))
    assert flooder.io_counters().write_chars < 4 * 2**20  # nothing has piled up on the way
    read_on.set()
    reader.join(PATIENCE)
    assert slow.size == 20_000_000


def test_a_repeated_call_starts_nothing_twice_even_after_the_worker_restarts(running):
    task = start(running, on_node="n1")
    for _ in range(3):
        assert call(running, task, "one", f"echo hello; {SLEEPER}").running
    assert until(lambda: call(running, task, "one", "true").data["stdout"]) == b"hello\n"
    (guest,) = running.processes_in("guests")
    running.kill("n1")
    until(lambda: not is_running(guest))
    running.hopq("up")
    state = until(lambda: (state := call(running, task, "one", SLEEPER)).error and state)
    assert "the worker restarted" in state.error
    assert running.client.exec(task, ["echo", "again"]).stdout == b"again\n"
    assert len(running.lines("guests")) == 1


def test_text_is_refused_as_stdin_before_anything_runs(running):
    task = start(running)
    for text in ("typed", io.StringIO("typed")):
        with pytest.raises(hopq.InvalidInput, match="bytes"):
            running.client.exec(task, "echo > ran", stdin=text)
    assert not running.lines("ran")
