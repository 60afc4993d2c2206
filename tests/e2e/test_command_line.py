"""Help, completion, wrong usage, and what a terminal shows."""

import contextlib
import os
import pkgutil
import pty
import re
import shlex
import subprocess
import sys
from importlib import import_module

import click
import pytest

from broker.protocol.states import Cause, State
from hopq import cli
from hopq.cli import command
from hopq.cli.main import hopq as root
from tests.support.waiting import until


def every_command(group=root, path=()):
    for name, each in group.commands.items():
        if not each.hidden:
            yield (*path, name), each
            if isinstance(each, click.Group):
                yield from every_command(each, (*path, name))


def on_a_terminal(running, *words, env=None):
    master, slave = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": ""} | (env or {})
    process = running.spawn(*words, stdout=slave, stderr=slave, env=env)
    os.close(slave)
    printed = b""
    with open(master, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while data := screen.read(4096):
            printed += data
    assert process.wait(60) == 0
    return printed.decode()


@pytest.mark.parametrize(("path", "each"), list(every_command()), ids=lambda value: str(value)[:25])
def test_every_command_has_help_with_an_example_that_parses(path, each):
    assert "Example:\n  " in each.get_help(click.Context(each))
    assert f"hopq {' '.join(path)}" in each.example.splitlines()[0]
    commands = dict(every_command())
    for line in each.example.splitlines():  # later lines may show what to run next
        named = max((name for name in commands if f"hopq {' '.join(name)} " in f"{line} "), key=len)
        if "$(" not in line and "|" not in line:
            commands[named].make_context("hopq", shlex.split(line)[1 + len(named) :])


def test_every_command_that_a_module_defines_can_be_reached():
    modules = (
        import_module(f"hopq.cli.{each.name}") for each in pkgutil.iter_modules(cli.__path__)
    )
    defined = {
        c for module in modules for c in vars(module).values() if isinstance(c, click.Command)
    }
    reached = {root, *root.commands.values(), *(each for _, each in every_command())}
    assert {each.name for each in defined - reached if not each.hidden} == set()


NOT_FOR_A_CLIENT = {
    "actors", "asyncio", "broker.snapshots", "broker.protocol.node_messages", "difflib",
    "hopq.config.cluster_file", "hopq.daemons", "hopq.local", "hopq.private_rabbit",
    "kombu", "monitoring", "node_worker", "pika", "psutil", "rich", "subprocess",
}  # fmt: skip


def imported_by(running, program):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{program}"],
        env=running.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


@pytest.mark.parametrize(
    ("words", "own"), [(["submit", "true"], "submit"), (["jobs", "--all"], "queries")]
)
def test_a_command_imports_only_what_it_needs(running, words, own):
    """Imports are most of its time."""
    found = imported_by(running, f"sys.argv[1:] = {words}; from hopq.__main__ import main; main()")
    assert found & NOT_FOR_A_CLIENT == set()
    assert found & {each.callback.__module__ for each in root.commands.values()} == {
        f"hopq.cli.{own}"
    }


def test_a_program_that_uses_the_client_imports_only_what_it_needs(running):
    found = imported_by(running, "import hopq; hopq.Client().submit(['true'])")
    assert found & {*NOT_FOR_A_CLIENT, "click"} == set()


def test_an_action_that_changes_nothing_says_why_in_one_sentence(running):
    job = running.client.submit(["true"], array="1-2").wait().id
    assert running.hopq("cancel", job).stderr == f"hopq: job {job} is already finished\n"
    assert running.hopq("release", job).stderr == f"hopq: job {job} is not held\n"
    said = running.hopq("cancel", f"{job}_1").stderr
    assert said == f"hopq: {job}_1 has already ended or is stopping\n"
    assert running.hopq("node", "resume", "n1").stderr == "hopq: node n1 is not drained\n"


def test_a_bad_timeout_is_refused_before_anything_is_changed(running):
    job = running.client.submit(["true"], hold=True)
    for words in (["cancel", job.id], ["node", "drain", "n1", "--note", "x"]):
        assert "--timeout: 'soon'" in running.hopq(*words, "--timeout", "soon", status=2).stderr
    assert (job.info().state, running.client.node("n1").drained) == ("held", False)
    job.cancel()


def test_the_choices_in_the_help_are_the_real_ones():
    assert tuple(State) == command.STATES
    assert tuple(Cause) == command.CAUSES


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["submit", "--arary", "1-3", "true"], "Did you mean .*--array"),
        (["submit", "--array", "3-1", "true"], "--array: '3-1' runs backwards"),
        (["submit", "--time-limit", "soon", "true"], "--time-limit: 'soon' is not a duration"),
        (["submit", "--memory", "512", "true"], "--memory: .*give a unit"),
        (["submit", "--cpus", "0", "true"], "--cpus: .* 1"),
        (["submit", "--env", "NOVALUE", "true"], "--env.*NAME=VALUE"),
        (["submit", "--output", "{idx}", "true"], "--output: '{idx}' is not one of"),
        (["submit", "--name", "x" * 201, "true"], "--name: .*200"),
        (["submit", "--name", b"\xff", "true"], "--name: "),
        (["submit", "--warn-signal", "USR1", "true"], "--warn-signal: .*USR1@60s"),
        (
            ["submit", "--warn-signal", "USR1@5m", "--time-limit", "2", "true"],
            "--warn-signal: .*less",
        ),
        (["submit", "--", ""], "the command is empty"),
        (["submit"], "Missing argument"),
        (["sumbit"], "No such command"),
        (["cancel", "1", "--force", "--let-run"], "exclude one another"),
        (["cancel", "1", "--wait", "--timeout", "x"], "--timeout"),
        (["jobs", "--state", "runing"], "runing"),
        (["worker", "--name", "../x"], "--name: .*not a node name"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_wrong_usage_is_named_in_two_lines_and_does_nothing(running, words, error):
    before = running.client.jobs(all=True)
    done = running.hopq(*words, status=2)
    assert re.search(error, done.stderr), done.stderr
    assert (done.stdout, len(done.stderr.splitlines()) <= 2) == ("", True)
    assert running.client.jobs(all=True) == before


def test_bash_completes_commands_options_jobs_and_nodes(running):
    job = running.submit("true", hold=True)

    def complete(line):
        words = line.split(" ")
        script = (
            'eval "$(hopq completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
            '_hopq_completion hopq; echo "${COMPREPLY[@]}"'
        )
        return subprocess.check_output(
            ["bash", "-c", script, "-", *words], env=running.env, text=True
        ).split()

    assert complete("hopq sub") == ["submit"]
    assert complete("hopq submit --time") == ["--time-limit"]
    # A completion offers nothing if the cluster takes over a second to answer.
    assert until(lambda: complete("hopq cancel ")) == [str(job)]
    assert until(lambda: complete("hopq node drain n")) == ["n1", "n2"]
    for shell in ("zsh", "fish"):
        assert f"_HOPQ_COMPLETE={shell}_complete" in running.hopq("completion", shell).stdout


def test_colour_and_progress_appear_only_on_a_terminal(running):
    job = running.submit(["sleep", "0.5"], array="1-4", name="[bold]")
    assert "\u2501" in on_a_terminal(running, "wait", job)
    assert "\x1b[32mfinished" in on_a_terminal(running, "tasks", job)
    narrow = on_a_terminal(running, "jobs", "--all", env={"COLUMNS": "20"})
    assert re.search(rf"{job} +\[bold] +operator .* 4 finished", narrow)
    assert "\x1b" not in on_a_terminal(running, "tasks", job, env={"NO_COLOR": "1"})
    piped = running.hopq("wait", job)
    assert "\x1b" not in piped.stdout + piped.stderr + running.hopq("tasks", job).stdout
