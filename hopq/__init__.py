"""hopq: a batch job scheduler for clusters. The names in `__all__` are its whole public API.

    with hopq.Client() as client:
        job = client.submit(["./simulate"], array="1-200")
        assert job.wait().state == "finished"

Each folder imports only from the rows below its own:

    cli/                          the `hopq` command
    slurm/ chaos/ console/        Slurm's commands, the chaos drill, and the web console
    terminal/                     what the commands print
    local/ doctor/ services/      a cluster on one machine, `hopq doctor`, and service units
    daemons/                      starts the scheduler and the worker; backs up the journal
    accounts/                     the users' and the nodes' accounts on the broker
    client/ private_rabbit/       `Client`; the RabbitMQ that a local cluster runs for itself
    specs/                        turns options, steps and job files into a job's spec
    config/                       HOPQ_HOME, settings and credentials

Imports take most of a command's time, so an `__init__.py` that a client loads imports nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from broker.protocol.events import Announcement
    from broker.protocol.overview import Overview, StepOutline, TaskGroup
    from broker.protocol.policy import (
        Limits,
        MemberShare,
        Overlap,
        PartitionInfo,
        ProjectInfo,
        ReservationInfo,
    )
    from broker.protocol.reloads import ReloadReport, SettingChange
    from broker.protocol.samples import TaskUsage, UsagePoint
    from broker.protocol.states import Cause, HoldKind, NodeState, Reason, State, StopKind
    from broker.protocol.usage import (
        Efficiency,
        StepEfficiency,
        Suggestion,
        Usage,
        UsageRow,
        Utilisation,
    )
    from broker.protocol.views import (
        Event,
        Exclusion,
        Hold,
        HookInfo,
        JobDetails,
        JobInfo,
        NodeInfo,
        Outcome,
        Progress,
        ResourceInfo,
        RunningTask,
        Share,
        SrunStepInfo,
        Stop,
        Straggler,
        Stretch,
        TaskInfo,
        TaskRange,
        UsageHistory,
        Waiting,
    )
    from hopq.accounts.client import AccountInfo, Accounts, Issued
    from hopq.client.adoption import adopt
    from hopq.client.attaching import AttachResult
    from hopq.client.client import Client, Job
    from hopq.client.exec_session import ExecResult
    from hopq.client.forwarding import Forward
    from hopq.client.results import Reserved, Shares, Timeline
    from hopq.client.status import Status
    from hopq.daemons.backups import Restoration, backup, restore
    from hopq.errors import (
        Forbidden,
        HopqError,
        InvalidInput,
        NoCluster,
        NotFound,
        Refused,
        Unreachable,
        Unsupported,
        WaitTimeout,
    )
    from hopq.local.cluster import LocalCluster
    from hopq.specs.workflow import Step

__all__ = [
    "AccountInfo",
    "Accounts",
    "Announcement",
    "AttachResult",
    "Cause",
    "Client",
    "Efficiency",
    "Event",
    "Exclusion",
    "ExecResult",
    "Forbidden",
    "Forward",
    "Hold",
    "HoldKind",
    "HookInfo",
    "HopqError",
    "InvalidInput",
    "Issued",
    "Job",
    "JobDetails",
    "JobInfo",
    "Limits",
    "LocalCluster",
    "MemberShare",
    "NoCluster",
    "NodeInfo",
    "NodeState",
    "NotFound",
    "Outcome",
    "Overlap",
    "Overview",
    "PartitionInfo",
    "Progress",
    "ProjectInfo",
    "Reason",
    "Refused", "ReloadReport",
    "ReservationInfo",
    "Reserved",
    "ResourceInfo",
    "Restoration",
    "RunningTask",
    "SettingChange", "Share",
    "Shares",
    "SrunStepInfo",
    "State",
    "Status",
    "Step",
    "StepEfficiency",
    "StepOutline",
    "Stop",
    "StopKind",
    "Straggler",
    "Stretch",
    "Suggestion",
    "TaskGroup",
    "TaskInfo",
    "TaskRange",
    "TaskUsage",
    "Timeline",
    "Unreachable",
    "Unsupported",
    "Usage",
    "UsageHistory",
    "UsagePoint",
    "UsageRow",
    "Utilisation",
    "WaitTimeout",
    "Waiting",
    "adopt",
    "backup",
    "restore",
]  # fmt: skip

# A public name is looked for in these modules, in order, when it is first used. The cheapest come
# first, so that a program imports little more than it needs.
_MODULES = (
    "hopq.errors",
    "hopq.client.adoption",
    "broker.protocol.states",
    "broker.protocol.views",
    "broker.protocol.events",
    "broker.protocol.overview",
    "broker.protocol.policy",
    "broker.protocol.reloads",
    "broker.protocol.usage",
    "hopq.client.results",
    "hopq.specs.workflow",
    "hopq.client.exec_session",
    "hopq.client.client",
    "hopq.client.attaching",
    "hopq.client.status",
    "hopq.client.forwarding",
    "hopq.local.cluster",
    "hopq.accounts.client",
    "hopq.daemons.backups",
)


def _load(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hopq' has no attribute {name!r}")
    import_module("hopq.shadowing").check()
    found = next(vars(m)[name] for m in map(import_module, _MODULES) if name in vars(m))
    globals()[name] = found
    return found


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelt name
    __getattr__ = _load
