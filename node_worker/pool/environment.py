"""Works out a step's environment on this node.

The submitter's variables arrive unchanged, except those that are true only on the submit host.
A variable that the user set for the job is never changed. Nothing here touches a file, so the
variables that name a folder are left for the keeper to check.
"""

import os
import re
import socket
import sys
from typing import NamedTuple

from broker.protocol import origin
from broker.protocol.node_messages import Launch
from broker.protocol.origin import Origin
from broker.protocol.text import from_wire
from node_worker.machine import threads

# A job that was submitted from inside a task must not inherit these variables from that task.
_NOT_INHERITED = (
    "HOPQ_ITEM",
    "HOPQ_KEEPER_PID",
    "HOPQ_RESULTS",
    "HOPQ_PIDS",
    "HOPQ_CAUSE",
    "HOPQ_EXEC",
    "HOPQ_SCRATCH",
    "HOPQ_PARTITION",
    "HOPQ_PROJECT",
)
_FOLDERS = ("TMPDIR", "TMP", "TEMP", "TEMPDIR", "XDG_RUNTIME_DIR")
# These lead to the sockets, terminals and tickets of a login session, which no other host has.
_OF_THE_SESSION = re.compile(
    r"(SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|GPG_(TTY|AGENT_INFO)|TMUX(_PANE)?|STY"
    r"|DBUS_SESSION_BUS_(ADDRESS|PID)|XDG_(SESSION_[A-Z]+|SEAT|VTNR)|WAYLAND_DISPLAY|WINDOWID)="
    r"|DISPLAY=(localhost|127\.0\.0\.1|unix)?:"
    r"|(KRB5CCNAME|XAUTHORITY)=(FILE:|DIR:)?/(tmp|run)/"
)
# Windows describes the machine in these.
_OF_THE_MACHINE = re.compile("COMPUTERNAME|NUMBER_OF_PROCESSORS|PROCESSOR_[A-Z0-9]+")


class StepEnvironment(NamedTuple):
    """The variables that all the attempts of a launch have in common."""

    variables: dict[str, str]
    folders: list[str]  # the names of those that name a folder on the submit host
    is_inherited: bool  # if not, the keeper adds the variables of the task's account


def of(launch: Launch, thread_count: int) -> StepEnvironment:
    """Returns a launch's environment. `thread_count` is as for `threads.fit`."""
    step = launch.step
    submitted, given = launch.env, step.env
    if submitted is None and origin.VARIABLE in given:
        submitted, given = given, {}  # a job for two operating systems has it in its steps
    env = dict(submitted or {})
    source = origin.take(env)
    given = {name: env.pop(name) for name in source.given if name in env} | given
    is_inherited = submitted is not None and not step.clean_env
    if is_inherited:
        _move_here(env, source)
    elif step.clean_env and sys.platform != "win32":
        env = {"PWD": step.cwd} if step.cwd else {}  # the keeper adds a login's variables
    else:
        env = _nodes_own()
    if step.cwd and "PWD" in env and (step.cwd != source.folder or not is_inherited):
        env["PWD"] = step.cwd
    folders = [name for name in _FOLDERS if is_inherited and name in env and name not in given]
    if step.pty:  # programs would believe these rather than the terminal, which can be resized
        env = {name: value for name, value in env.items() if name not in ("LINES", "COLUMNS")}
    threads.fit(env, thread_count)
    env |= given
    if "\0" in "".join(env) + "".join(env.values()):  # the wire's escapes begin with NUL
        env = {from_wire(name): from_wire(value) for name, value in env.items()}
    return StepEnvironment(env, folders, is_inherited)


def _nodes_own() -> dict[str, str]:
    """Returns the worker's variables that a task gets if it brings no environment."""
    if sys.platform == "win32":  # tasks run as the worker's account, and programs need many
        return {name: value for name, value in os.environ.items() if not name.startswith("HOPQ_")}
    return {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}


def _move_here(env: dict[str, str], source: Origin) -> None:
    """Changes the submitter's variables that would be wrong on this node."""
    for name in _NOT_INHERITED:
        env.pop(name, None)
    here = socket.gethostname()
    if "HOSTNAME" in env and not _is_same_host(env["HOSTNAME"], here):
        env["HOSTNAME"] = here
    if source.host in (None, here):
        return
    # zsh and tcsh keep the host's name in HOST, but compilers and servers use it for other things.
    if _is_same_host(env.get("HOST", ""), source.host or ""):
        env["HOST"] = here
    for name, value in list(env.items()):
        if _OF_THE_SESSION.match(f"{name}={value[:20]}"):
            del env[name]
    if sys.platform == "win32":
        env |= {k: v for k, v in os.environ.items() if _OF_THE_MACHINE.fullmatch(k)}


def _is_same_host(one: str, other: str) -> bool:
    return one.partition(".")[0].lower() == other.partition(".")[0].lower()
