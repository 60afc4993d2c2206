"""Terminals and stdin: `shell`, `attach`, `run -i` and `--pty`, driven through a real terminal."""

import contextlib
import hashlib
import io
import os
import signal
import subprocess

import psutil
import pytest

from tests.support import processes
from tests.support.cable import Cable
from tests.support.cluster import Cluster, wait_for_file
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE, until

SETTINGS = """
[liveness]
heartbeat = "0.3s"
lease = "4s"
[spool]
max_stream = "1M"
[node]
cgroups = false  # so that tasks are frozen with signals, which a shell could notice
"""
ALTERNATE_SCREEN, NORMAL_SCREEN = b"\x1b[?1049h", b"\x1b[?1049l"


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, rabbit):
    """One node of one CPU. Every part reaches the broker through `cable`."""
    rabbit.clear()
    own = Cluster(tmp_path_factory.mktemp("cluster"), rabbit)
    own.env |= {"SHELL": "/bin/bash", "TERM": "xterm", "HOME": str(own.work)}
    own.write(".bashrc", "PS1='ready$ '")
    own.write(".vimrc", "set laststatus=2 statusline=%{&lines}x%{&columns} noswapfile viminfo=")
    own.line = Cable(rabbit.endpoints["operator"])
    try:
        yield own.up(1, 1, SETTINGS, broker=own.line.endpoint.url(with_password=True))
        own.close()
    finally:
        own.line.close()
        processes.fail_if_any_is_left(spared=rabbit.own_processes)


@pytest.fixture
def window(running):
    """Opens a terminal, and runs a hopq command in it."""
    with contextlib.ExitStack() as stack:

        def open_with(*words, size=(24, 80)):
            terminal = stack.enter_context(contextlib.closing(Terminal(*size)))
            return terminal.start(running.spawn, *words)

        yield open_with


def last_task(cluster):
    return cluster.client.task(max(job.id for job in cluster.client.jobs(all=True)))


def test_a_shell_has_job_control_follows_a_resize_and_runs_an_editor(running, window):
    terminal = window("shell", size=(30, 100))
    terminal.shows("ready$")
    terminal.type('echo "$TERM $(stty size) $HOPQ_NODE"\r')
    terminal.shows("xterm 30 100 n1")

    terminal.type("sh -c 'echo $$ > job; exec sleep 600'\r")
    (job,) = running.processes_in("job")
    terminal.type("\x1a")
    terminal.shows("Stopped")
    terminal.type("fg\r")
    until(lambda: job.status() != psutil.STATUS_STOPPED)
    terminal.type("\x03")
    until(lambda: not processes.is_running(job))

    terminal.type("vim note\r")
    terminal.shows("30x100")
    terminal.resize(20, 60)
    terminal.shows("20x60")
    terminal.type("ihéllo\x1b:wq\r")
    assert running.until_lines("note") == ["héllo"]
    terminal.shows("ready$")
    terminal.type("exit 7\r")
    assert (terminal.ends(), terminal.is_restored) == (7, True)
    assert last_task(running).exit_code == 7
    assert "the owner's shell" in running.hopq("show", last_task(running).id).stdout


def test_a_session_survives_every_outage(running, window):
    terminal = window("shell")
    terminal.type("sh -c 'echo $$ > job; exec cat'\r")
    (job,) = running.processes_in("job")

    def types_through(word, outage):
        with outage:
            terminal.type(f"{word}\r")
        terminal.shows(f"{word}\n{word}\n")  # the terminal's echo, and cat's

    @contextlib.contextmanager
    def restart_of(part):
        running.kill(part)
        yield
        running.hopq("up")

    @contextlib.contextmanager
    def broker_outage():
        running.line.cut()
        until(lambda: job.status() == psutil.STATUS_STOPPED, "the lease to run out")
        yield
        running.line.snap()
        running.line.mend()

    @contextlib.contextmanager
    def sleep():
        terminal.process.send_signal(signal.SIGSTOP)
        running.line.snap()
        yield
        terminal.process.send_signal(signal.SIGCONT)

    types_through("scheduler", restart_of("scheduler"))
    types_through("worker", restart_of("n1"))
    types_through("broker", broker_outage())
    types_through("laptop", sleep())
    assert b"Stopped" not in terminal.output
    terminal.type("\x04exit\r")
    assert terminal.ends() == 0
    assert last_task(running).attempt == 1


def test_attach_takes_up_an_editor_and_every_way_out_restores_the_terminal(running, window):
    first = window("shell")
    first.type("echo earlier-$((6 * 7)); vim note\r")
    first.shows("24x80")
    first.type("iunsaved\x1b")
    first.shows("unsaved")
    first.process.kill()
    task = last_task(running).id

    second = window("attach", task)
    until(lambda: second.text and second.output.count(b"unsaved") > 1, "a replay and a redraw")
    assert b"earlier-42" in second.output
    third = window("attach", task, size=(10, 50))
    assert (second.ends(), second.is_restored) == (0, True)
    second.shows("another client has attached")
    third.shows("10x50")
    third.process.terminate()
    assert (third.ends(), third.is_restored) == (128 + signal.SIGTERM, True)
    for left in (second, third):
        assert left.output.rfind(NORMAL_SCREEN) > left.output.rfind(ALTERNATE_SCREEN) > 0

    closed = window("attach", task)
    closed.shows("unsaved")
    closed.close()
    closed.process.wait(PATIENCE)

    last = window("attach", task)
    last.shows("unsaved")
    running.line.cut()
    last.type("\r~.")
    assert (last.ends(), last.is_restored) == (0, True)
    running.line.mend()
    last.shows(f"`hopq attach {task}` takes it up")
    assert running.client.task(task).state == "running"


def test_a_waiting_shell_says_why_and_one_without_a_client_ends_in_time(running, window):
    busy = running.submit(wait_for_file("go"))
    running.until_task(busy, state="running")
    canceled = window("shell")
    canceled.shows("waits: ")
    canceled.type("\x03")
    assert canceled.ends() == 130
    assert running.client.job(busy + 1).state == "canceled"

    refused = window("shell")
    refused.shows("waits: ")
    running.client.cancel(busy + 2, message="not today")
    assert refused.ends() == 1
    refused.shows("not today")

    killed = window("shell", "--detach-timeout", "1s", "--grace", "10m")
    killed.shows("waits: ")
    killed.process.kill()
    running.write("go", "")
    task = running.ended_task(busy + 3)
    assert (task.cause, task.signal) == ("canceled", signal.SIGHUP)
    assert "no client was attached for 1s" in running.hopq("history", task.id).stdout
    assert "has ended" in running.hopq("attach", task.id, status=1).stderr


def test_a_canceled_shells_job_gets_its_grace_period_before_the_hang_up(running, window):
    terminal = window("shell", "--grace", "10m")
    running.write("job", "trap 'sleep 0.3; echo saved > out; exit' TERM; echo > began; read line")
    terminal.type("sh job\r")
    running.until_lines("began")
    running.client.cancel(last_task(running), message="enough")
    assert (terminal.ends(), terminal.is_restored) == (128 + signal.SIGHUP, True)
    terminal.shows(": enough")
    assert running.lines("out") == ["saved"]


def test_a_shell_that_misses_the_hang_up_gets_another(running, window):
    deaf_once = "trap '' TERM TTOU; trap 'trap - HUP' HUP; echo > began; while :; do :; done"
    terminal = window("run", "--pty", "--grace", "10m", "--", "sh", "-c", deaf_once)
    running.until_lines("began")
    running.client.cancel(last_task(running))
    assert terminal.ends() == 128 + signal.SIGHUP


def test_exec_gets_a_terminal_of_its_own(running, window):
    task = running.until_task(running.submit("sleep 600", env={"TERM": "dumb"}), state="running")
    assert "has no terminal" in running.hopq("attach", task.id, status=1).stderr
    terminal = window("exec", task.id, "--pty", "--", "bash", size=(25, 90))
    terminal.type('echo "$TERM $(stty size </dev/tty) $HOPQ_TASK_ID"\r')
    terminal.shows(f"xterm 25 90 {task.id}")
    terminal.resize(15, 70)
    terminal.type("stty size; exit 3\r")
    assert (terminal.ends(), terminal.is_restored) == (3, True)
    terminal.shows("15 70")


@pytest.mark.parametrize("beside", [False, True])
def test_little_of_a_flood_is_left_to_draw_after_ctrl_c(running, window, beside):
    flood = "echo $$ > job; while printf '\\0%.0s' $(seq 4000); do echo >> written; done"
    start = ["run"]
    if beside:
        start = ["exec", running.until_task(running.submit("sleep 600"), state="running").id]
    terminal = window(*start, "--pty", "--", "sh", "-c", flood)
    running.processes_in("job")
    written, sizes = running.work / "written", []

    def is_held_back():  # nobody reads the screen
        sizes.append(written.stat().st_size if written.exists() else 0)
        return sizes[-1] > 10 and sizes[-10:] == sizes[-1:] * 10

    until(is_held_back)
    terminal.type("\x03")
    assert terminal.ends() == 130
    assert len(terminal.output) < 2**18


def test_a_terminal_serves_a_script_too(running):
    quick = running.hopq("run", "--pty", "--", "sh", "-c", "tty -s && echo yes; exit 4", status=4)
    assert quick.stdout == "yes\n"
    long = running.hopq("run", "--pty", "--", "seq", 300_000).stdout  # more than the spool keeps
    assert long.split() == [str(number + 1) for number in range(300_000)]
    assert "42" in running.hopq("shell", stdin=None, input="echo $((6 * 7))\n").stdout


def test_stdin_and_stdout_pass_exactly_and_beyond_the_spools_limit(running):
    data = os.urandom(2**20) * 20
    script = "tee copy; echo done >&2; exit 5"
    done = running.hopq(
        "run", "-i", "--shell", script, stdin=None, input=data, text=False, status=5
    )
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert done.stderr == b"done\n"

    with open("/dev/zero", "rb") as endless:
        assert running.hopq("run", "-i", "--", "head", "-c", 3, stdin=endless).stdout == "\0\0\0"
    with open(running.write("list", "a\nb\n")) as untouched:
        assert running.hopq("run", "--", "cat", stdin=untouched).stdout == ""
        assert os.lseek(untouched.fileno(), 0, os.SEEK_CUR) == 0


def test_a_killed_client_does_not_end_the_input_and_nobody_can_take_its_place(running):
    script = "cat > part; echo > whole"
    client = running.spawn("run", "-i", "--shell", script, stdin=subprocess.PIPE, bufsize=0)
    client.stdin.write(b"half\n")
    running.until_lines("part")
    client.kill()
    task = last_task(running)
    assert "only a terminal can change" in running.hopq("attach", task.id, status=1).stderr
    assert running.lines("whole") == []


def test_python_attaches_to_a_task_even_if_that_has_ended_already(running):
    output, client = io.BytesIO(), running.client
    job = running.submit(["tr", "a-z", "A-Z"], stdin=True)
    assert client.attach(job, stdin=b"loud", stdout=output).exit_code == 0
    running.wait(job := running.submit("echo ' and quick'; exit 2", stdin=True))
    result = client.attach(job, stdin=b"", stdout=output)
    assert (result.exit_code, result.cause) == (2, "exit_code")
    assert output.getvalue() == b"LOUD and quick\n"


def test_a_new_worker_hears_that_a_task_is_detached(running):
    job = running.submit("sleep 600", pty=True, detach_timeout="2s")
    running.until_task(job, state="running")
    running.kill("n1")
    running.hopq("up")
    assert "no client was attached" in running.ended_task(job).stop.message


def test_a_lost_node_ends_the_session_and_restores_the_terminal(running, window):
    terminal = window("run", "--pty", "--", "vim")
    terminal.shows("24x80")
    running.kill("n1")
    assert (terminal.ends(), terminal.is_restored) == (1, True)
    terminal.shows("failed: node_lost")
    assert terminal.output.rfind(NORMAL_SCREEN) > terminal.output.rfind(ALTERNATE_SCREEN)
    running.hopq("up")
    until(lambda: not any("vim" in processes.describe(each) for each in processes.alive_beneath()))
