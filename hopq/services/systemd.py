"""Writes the systemd units.

A head has `hopq-scheduler`, and `hopq-broker` if its broker is hopq's own. A node has three units,
which start in this order and stop in the reverse:

    hopq-keepers    owns the cgroups of the keepers and their tasks, and is never restarted
    hopq-tasks      ends the tasks when it stops
    hopq-worker     can restart without touching the tasks
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence

from hopq.config.cluster_file import read_cluster_spec
from hopq.config.system import system_user
from hopq.errors import InvalidInput, Refused
from hopq.private_rabbit.server import HOW_TO_INSTALL, find_server
from hopq.services.plan import HOPQ, ServicePlan

assert sys.platform != "win32"

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")

_DAEMON = """\
{common}
ExecStart={start}
Restart=on-failure
RestartSec=5
# Status 2 means wrong flags or settings, which a restart would not fix.
RestartPreventExitStatus=2"""

_RELOAD = """\
ExecReload=kill -HUP $MAINPID
# A reload ends a daemon that is still starting, and systemd takes that signal for a clean exit.
RestartForceExitStatus=SIGHUP"""

_BROKER = """\
[Unit]
Description=hopq private broker
Wants=network-online.target
After=network-online.target
RequiresMountsFor={home}
StartLimitIntervalSec=0

[Service]
Type=notify
{daemon}
# hopq stops RabbitMQ in good order. systemd kills only what is left after that.
KillMode=mixed
TimeoutStartSec=300
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
"""

_SCHEDULER = """\
[Unit]
Description=hopq scheduler
Wants=network-online.target{broker}
After=network-online.target rabbitmq-server.service{broker}
RequiresMountsFor={home}
StartLimitIntervalSec=0

[Service]
Type=exec
{daemon}
{reload}

[Install]
WantedBy=multi-user.target
"""

_WORKER = """\
[Unit]
Description=hopq worker
Wants=network-online.target
Requires=hopq-tasks.service
Wants=hopq-keepers.service
After=network-online.target hopq-tasks.service hopq-keepers.service
StartLimitIntervalSec=0

[Service]
Type=exec
{daemon}
{reload}
# Keepers stay in this unit if they cannot move to hopq-keepers, as with cgroups of version 1. So
# only the worker is stopped, and a task that runs out of memory does not stop the unit.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
Delegate=yes
# This needs systemd 254, and an older one ignores it.
DelegateSubgroup=hopq-worker
# Tasks inherit these.
LimitNOFILE=65536:524288
LimitMEMLOCK=infinity

[Install]
WantedBy=multi-user.target
"""

_TASKS = """\
# At shutdown this stops after the worker and before the network, and ends the tasks in good order.
# If systemd's final signals killed them, they would fail instead of running again elsewhere.
[Unit]
Description=hopq tasks on this node
Wants=hopq-keepers.service
After=network-online.target remote-fs.target hopq-keepers.service
RequiresMountsFor={home}

[Service]
Type=oneshot
RemainAfterExit=yes
{common}
ExecStop={stop}
"""

_KEEPERS = """\
# Keepers move themselves into this unit, and make a cgroup here for each task. A restart would take
# the tasks' limits away, so it is refused. To end the tasks and this unit, stop hopq-tasks.
[Unit]
Description=hopq keepers and their tasks
RefuseManualStop=yes
StopWhenUnneeded=yes

[Service]
Type=exec
{account}
# systemd removes a unit's cgroup when it is empty. If this process is killed, the tasks run on.
ExecStart=-sleep infinity
RemainAfterExit=yes
Delegate=yes
OOMPolicy=continue
TasksMax=infinity
"""

# A process may move between two cgroups only if it may write to the nearest cgroup above both. For
# an account other than root, the units therefore get a slice of their own.
_SLICE = "Slice=system-hopq.slice"
_OPEN_SLICE = (
    "ExecStartPre=-+chown {user} /sys/fs/cgroup/system.slice/system-hopq.slice/cgroup.procs"
)


def units(plan: ServicePlan) -> dict[str, str]:
    """Returns the text of each unit, by the name of its file."""
    user = plan.user or _owner(plan)
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,255}", user):
        raise InvalidInput("give the name of a system account", "user")
    return _head_units(plan, user) if plan.role == "scheduler" else _node_units(plan, user)


def _head_units(plan: ServicePlan, user: str) -> dict[str, str]:
    home, spec = _quoted(str(plan.home.path)), read_cluster_spec(plan.home)
    common = f"User={user}\n{_environment(HOPQ_HOME=plan.home.path)}"
    found = {}
    if spec and spec.broker != "external":
        rabbit = f"\n{_rabbit_environment()}" if spec.broker == "rabbitmq" else ""
        daemon = _DAEMON.format(common=common + rabbit, start=_command(["broker"]))
        found["hopq-broker.service"] = _BROKER.format(daemon=daemon, home=home)
    daemon = _DAEMON.format(common=common, start=_command(["scheduler", *plan.flags]))
    # The scheduler only wants the broker, so that it runs on while the broker restarts.
    broker = " hopq-broker.service" if found else ""
    found["hopq-scheduler.service"] = _SCHEDULER.format(
        daemon=daemon, reload=_RELOAD, home=home, broker=broker
    )
    return found


def _node_units(plan: ServicePlan, user: str) -> dict[str, str]:
    is_root = user in ("root", "0")
    account = f"User={user}" if is_root else f"User={user}\n{_SLICE}"
    variables = _environment(HOPQ_HOME=plan.home.path, HOPQ_CGROUP="../hopq-keepers.service")
    common = f"{account}\n{variables}"
    daemon = _DAEMON.format(common=common, start=_command(["worker", *plan.flags]))
    stop = _command(["service", "end-tasks", *(["--spool", str(plan.spool)] if plan.spool else [])])
    folders = " ".join(_quoted(str(each)) for each in (plan.home.path, plan.spool) if each)
    if not is_root:
        account += f"\n{_OPEN_SLICE.format(user=user)}"
    return {
        "hopq-worker.service": _WORKER.format(daemon=daemon, reload=_RELOAD),
        "hopq-tasks.service": _TASKS.format(common=common, stop=stop, home=folders),
        "hopq-keepers.service": _KEEPERS.format(account=account),
    }


def _rabbit_environment() -> str:
    """Returns the setting with which a service finds the RabbitMQ and Erlang that we would."""
    if (server := find_server()) is None:
        raise Refused(HOW_TO_INSTALL)
    erlang = [os.path.dirname(os.path.abspath(found))] if (found := shutil.which("erl")) else []
    path = os.pathsep.join(dict.fromkeys([*erlang, *_SYSTEM_PATH]))
    return _environment(HOPQ_RABBITMQ_SERVER=server, PATH=path)


def _environment(**variables: object) -> str:
    return "Environment=" + " ".join(_quoted(f"{name}={each}") for name, each in variables.items())


def _owner(plan: ServicePlan) -> str:
    """Returns the owner of the home, or the current user if the home does not exist yet."""
    try:
        return plan.home.path.owner()
    except KeyError:
        return str(plan.home.path.stat().st_uid)
    except FileNotFoundError:
        return system_user()


def _command(words: Sequence[str]) -> str:
    program, *rest = (*HOPQ, *words)
    return " ".join([_quoted(program), *(_quoted(word.replace("$", "$$")) for word in rest)])


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InvalidInput(f"a unit cannot hold {word!r}; leave out control codes and line breaks")
    if re.fullmatch(r"[\w/=.,:@+-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'
