"""`salloc`, `srun --pty`, `srun --jobid`, and the stdin of `srun`."""

import contextlib
import signal
import subprocess
import sys

import pytest

from tests.support.cluster import wait_for_file
from tests.support.terminal import Terminal
from tests.support.waiting import PATIENCE, until

BASH = "bash", "--norc"
ENV = {"TERM": "xterm", "PS1": "ready$ ", "HISTFILE": "/dev/null"}


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal(50, 120)) as opened:
        yield opened


def last_job(slurm):
    return slurm.client.jobs(all=True, last=1)[0].id


def rows(slurm, job, fields="jobid,jobname,state,exitcode"):
    return slurm.run("sacct", "-nP", "-j", job, "-o", fields).stdout.splitlines()


def no_shell(slurm, *options):
    said = slurm.run("salloc", "--no-shell", *options, status=None).stderr
    assert said.splitlines()[-1].startswith("salloc: Granted job allocation "), said
    return int(said.split()[-1])


def test_srun_pty_gives_a_shell_in_which_steps_have_the_terminal_too(slurm, terminal):
    terminal.start(slurm.spawn, "srun", "-c2", "--pty", *BASH, env=ENV)
    terminal.shows("ready$")
    job = last_job(slurm)
    terminal.type('echo "$SLURM_JOB_ID.$SLURM_STEP_ID $(stty size)"\r')
    terminal.shows(f"{job}.0 50 120")

    terminal.type("srun sh -c 'echo reads$((1)); read word; echo got-$word'\r")
    terminal.shows("reads1")
    terminal.type("this\r")
    terminal.shows("got-this\nready$")

    terminal.type("srun --pty sh -c 'echo on$(tty); read word; echo got-$word'\r")
    terminal.shows("on/dev/pts")
    terminal.type("\x1a")  # Ctrl-Z must not leave the step stopped
    terminal.shows("^Z")
    terminal.type("that\r")
    terminal.shows("got-that\nready$")

    slurm.run("scancel", job)  # the shell ignores SIGTERM, and must not sit out its grace
    assert terminal.ends() and terminal.is_restored
    assert slurm.cluster.ended_task(job).exit_code == 128 + signal.SIGHUP


def test_srun_reads_only_the_input_that_it_should(slurm, terminal):
    data = bytes(range(256)) * 8192
    assert slurm.run("srun", "cat", input=data, text=False).stdout == data

    script = "srun --input=none cat; srun cat <&-; srun --pty echo plain </dev/null; cat"
    script += "; echo | srun yes | head -1"
    done = slurm.run("/bin/sh", "-c", script, input="left\n", status=None)
    assert done.stdout == "plain\nleft\ny\n"
    assert done.stderr == "srun: error: Not using a pseudo-terminal, disregarding --pty option\n"

    terminal.start(slurm.spawn, "/bin/bash", "--norc", env=ENV)
    terminal.type("srun sh -c 'echo runs$((1)); read word; echo got-$word' &\r")
    terminal.shows("runs1")
    terminal.type("jobs; fg\r")
    terminal.shows("Running")
    terminal.type("it\r")
    terminal.shows("got-it\nready$")


def test_salloc_runs_a_shell_here_and_its_steps_on_the_node(slurm, terminal):
    (slurm.work / "below").mkdir()
    env = ENV | {"SHELL": "/bin/sh"}
    terminal.start(slurm.spawn, "salloc", "-n2", "-w", "n2", env=env)
    terminal.shows("ready$")
    job = last_job(slurm)
    terminal.shows(f"salloc: Granted job allocation {job}")
    terminal.type('echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_NTASKS on ${HOPQ_NODE-login}"\r')
    terminal.shows(f"{job} n2 2 on login")

    terminal.type("cd below; NEW=yes srun -l sh -c 'echo $NEW ${PWD##*/} $HOPQ_NODE' | sort\r")
    terminal.shows("0: yes below n2\n1: yes below n2\nready$")
    terminal.type("srun --pty sh -c 'echo $SLURM_PROCID $(stty size)'\r")
    terminal.shows("0 50 120\nready$")
    terminal.type("srun sh -c 'echo sleeps$((1)); sleep 600'\r")
    terminal.shows("sleeps1")
    terminal.type("\x03")  # Ctrl-C ends the step, and frees its CPUs for the next
    until(lambda: terminal.text.rstrip().endswith("ready$"))
    terminal.type("srun sh -c 'echo next$SLURM_PROCID'\r")
    terminal.shows("next1")
    until(lambda: terminal.text.rstrip().endswith("ready$"))
    terminal.type("exit 3\r")

    assert terminal.ends() == 3
    terminal.shows(f"salloc: Relinquishing job allocation {job}")
    endings = "COMPLETED|0:0", "COMPLETED|0:0", "CANCELLED|0:9", "COMPLETED|0:0"
    steps = [f"{job}.{number}|sh|{ending}" for number, ending in enumerate(endings)]
    assert rows(slurm, job) == [f"{job}|interactive|FAILED|3:0", *steps]


def test_salloc_waits_for_room_or_gives_up_and_learns_of_a_cancel(slurm):
    whole = "-w", "n1", "-c4"
    blocker = no_shell(slurm, *whole)
    busy = slurm.run("salloc", "-I", *whole, "true", env={"SLURM_EXIT_IMMEDIATE": "9"}, status=9)
    assert "error: Unable to allocate resources: Requested nodes are busy" in busy.stderr
    assert slurm.client.job(last_job(slurm)).state == "canceled"

    salloc = slurm.spawn("salloc", "-K", *whole, "sleep", 600, stderr=subprocess.PIPE, text=True)
    pending = salloc.stderr.readline()
    job = last_job(slurm)
    assert pending == f"salloc: Pending job allocation {job}\n"
    assert "pending execution" in slurm.run("srun", f"--jobid={job}", "true", status=1).stderr
    slurm.run("scancel", blocker)
    assert [salloc.stderr.readline() for _ in range(3)] == [
        f"salloc: job {job} queued and waiting for resources\n",
        f"salloc: job {job} has been allocated resources\n",
        f"salloc: Granted job allocation {job}\n",
    ]
    slurm.run("scancel", job)
    assert salloc.stderr.readline() == f"salloc: Job allocation {job} has been revoked.\n"
    assert salloc.wait(PATIENCE) == 128 + signal.SIGTERM
    assert "has expired" in slurm.run("srun", f"--jobid={job}", "true", status=1).stderr


def test_an_allocation_does_not_outlast_a_salloc_that_fails_hangs_up_or_is_killed(slurm):
    assert "Unable to exec command" in slurm.run("salloc", "./missing", status=1).stderr
    assert slurm.cluster.ended_task(last_job(slurm)).cause == "canceled"

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}

    def hold(mark):
        salloc = slurm.spawn("salloc", "-Q", "sh", "-c", f"touch {mark}; cat", **pipes)
        until((slurm.work / mark).exists)
        return salloc, last_job(slurm)

    salloc, job = hold("first")
    salloc.send_signal(signal.SIGHUP)
    assert slurm.cluster.ended_task(job).exit_code == 128 + signal.SIGHUP

    salloc, job = hold("timed")
    slurm.client.update(job, time_limit=0.1)
    assert b"has exceeded its time limit" in salloc.stderr.readline()
    salloc.communicate(timeout=PATIENCE)
    assert salloc.returncode == 0  # its command has gone on, to the end of its input

    slurm.reload('[defaults]\ndetach_timeout = "1s"')
    try:
        kept = no_shell(slurm)
        salloc, job = hold("second")
    finally:
        slurm.reload("")
    salloc.kill()
    assert slurm.cluster.ended_task(job).cause == "canceled"
    assert slurm.client.task(kept).state == "running"


def test_srun_jobid_runs_a_step_of_a_running_job(slurm):
    script = f"srun -n2 sh -c 'touch began; {wait_for_file('never')}'"
    job = slurm.sbatch("-n2", "-J", "host", "--wrap", script)
    until((slurm.work / "began").exists)
    command = "read word; echo $word $SLURM_JOB_ID.$SLURM_STEP_ID $SLURM_JOB_NAME $SLURM_JOB_UID"
    words = (
        "srun",
        "--jobid",
        job,
        "--overlap",
        "sh",
        "-c",
        f"{command} $SLURM_CPUS_ON_NODE; exit 5",
    )
    said = slurm.run(*words, input="in\n", status=5).stdout
    assert said == f"in {job}.1 host {slurm.work.stat().st_uid} 2\n"
    assert f"{job}.1|sh|FAILED|5:0" in rows(slurm, job)

    stranger = {"HOPQ_CREDENTIALS": str(slurm.cluster.credentials_of("bob"))}
    refusal = slurm.run("srun", "--jobid", job, "true", env=stranger, status=1).stderr
    assert "Access/permission denied" in refusal
    assert "Invalid job id" in slurm.run("srun", "--jobid=999999", "true", status=1).stderr
    env = {"SLURM_JOB_ID": str(job), "SLURM_CLUSTER_NAME": "other"}
    assert "of the cluster 'other'" in slurm.run("srun", "true", env=env, status=1).stderr

    waiting = slurm.spawn("srun", "--jobid", job, "true", stderr=subprocess.PIPE)
    assert b"--overlap would not wait" in waiting.stderr.readline()


def test_a_step_from_outside_has_the_jobs_grace_and_memory_limit(slurm):
    job = no_shell(slurm)
    command = f"trap 'sleep 0.3; echo saved; exit' TERM; echo began; {wait_for_file('never')}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    srun = slurm.spawn("srun", "--jobid", job, "sh", "-c", command, **pipes)
    assert srun.stdout.readline() == b"began\n"
    slurm.run("scancel", job)
    assert srun.stdout.read() == b"saved\n"

    job = no_shell(slurm, "--mem=100M")
    greedy = "import time; data = b'x' * 200_000_000; time.sleep(600)"
    slurm.run("srun", "--jobid", job, sys.executable, "-c", greedy, status=137)
    assert slurm.cluster.ended_task(job).cause == "out_of_memory"
