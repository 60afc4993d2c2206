"""Turns launches and the actor's orders into the lines that a keeper understands."""

import functools
import os
import sys
from typing import assert_never

from broker.protocol.ids import CLEANUP_STEP, HOOK_STEPS
from broker.protocol.node_messages import Launch, StopOrder
from broker.protocol.specs import StepSpec, fill_path, varies_by_task
from broker.protocol.states import StopKind
from broker.protocol.text import from_wire
from broker.protocol.units import format_size
from node_worker.actor.effects import (
    ChangeTimeLimit,
    DiscardProcesses,
    KeeperOrder,
    KillForMemory,
    RenewLease,
    SignalProcesses,
    StartProcesses,
    StopProcesses,
)
from node_worker.actor.results_fetcher import name_for
from node_worker.keeper.protocol import (
    AttemptOrder,
    CommandLine,
    PlanLine,
    RunLine,
    StopLine,
    StreamName,
    TimedScript,
    WantedAccount,
)
from node_worker.keeper.step_context import BATCH_END
from node_worker.pool import environment
from node_worker.settings import WorkerSettings

_REASONS = {StopKind.CANCEL: "canceled", StopKind.FINISH: "finished", StopKind.REQUEUE: "requeued"}
_varies_by_task = functools.lru_cache(maxsize=64)(varies_by_task)


def plan(
    launch: Launch, settings: WorkerSettings, outputs: str, account: WantedAccount | None = None
) -> PlanLine:
    """Returns what a keeper must know about a launch's step."""
    step, node, spool = launch.step, settings.node, settings.spool
    grace, warning = step.grace or 0, step.warn_signal
    epilog_time = node.epilog_timeout + launch.kill_timeout if node.epilog else 0
    forced_stop_time = launch.kill_timeout + epilog_time + (step.on_stop_timeout or 0)
    is_pinned = node.pin_cpus and step.pin is not False
    env = environment.of(launch, (step.cpus or 0) if is_pinned else 0)
    line: PlanLine = {
        "op": "plan",
        "job": launch.job,
        "command": command(step.command),
        "cwd": step.cwd and from_wire(step.cwd),
        "owner": launch.owner,
        "account": account,
        "personalize": not env.is_inherited,
        "env": env.variables,
        "umask": launch.umask,
        "grace": grace,
        "stop_signal": step.stop_signal or "TERM",
        "warn_signal": {"signal": warning.signal, "before": warning.before} if warning else None,
        "kill_timeout": launch.kill_timeout,
        "launch_timeout": node.launch_timeout,
        "abandon_after": launch.abandon_after,
        "freeze": step.on_isolation != "continue",
        "outputs": outputs,
        "caps": {"stream": spool.max_stream, "job": spool.max_job, "floor": 2 * spool.min_free},
        "stop_within": [forced_stop_time, grace],
        "holding": {
            "job": launch.job,
            "generation": launch.generation,
            "cpus": step.cpus or 0,
            "memory": step.memory or 0,
            "is_cleanup": step.name == CLEANUP_STEP,
            "always": bool(step.always),
            "resources": step.resource or {},
            "results": name_for(launch),
        },
    }
    if line["warn_signal"] and step.warn_target:
        line["warn_signal"]["target"] = step.warn_target
    if step.pty:
        line["terminal"] = step.terminal_size
    elif step.stdin:
        line["stdin"] = True
    if step.scratch:
        line["scratch"] = True
    if step.clean_env and sys.platform != "win32":
        line["login"] = True
    if env.folders:
        line["folder_variables"] = env.folders
    if launch.soft_limits:
        line["limits"] = launch.soft_limits
    if discard := [name for name, template in _templates(step) if _is_null(template)]:
        line["discard"] = discard
    if step.memory:
        line["memory"] = step.memory
        line["over_memory"] = (
            f"it needed more than its {format_size(step.memory)} of memory; raise --memory"
        )
    if step.on_stop is not None:
        line["on_stop"] = _script(step.on_stop, step.on_stop_timeout or 0)
    if node.prolog is not None and step.name not in HOOK_STEPS:
        line["prolog"] = _script(node.prolog, node.prolog_timeout)
    if node.epilog is not None and step.name not in HOOK_STEPS:
        line["epilog"] = _script(node.epilog, node.epilog_timeout)
    return line


def _script(words: tuple[str, ...] | str, timeout: float) -> TimedScript:
    return {"command": command(words), "timeout": timeout}


def run(start: StartProcesses, node: str) -> RunLine:
    """Returns what a keeper must know about one attempt, beyond its plan."""
    launch, item, step = start.launch, start.item, start.launch.step
    line: RunLine = {
        "op": "run",
        "seq": item.seq,
        "task": item.task,
        "attempt": item.attempt,
        "time_limit": item.time_limit or step.time_limit,
        "lease": start.lease,
        "variables": {
            "HOPQ_JOB_ID": str(launch.job),
            "HOPQ_TASK_ID": item.task,
            "HOPQ_INDEX": str(item.index),
            "HOPQ_ATTEMPT": str(item.attempt),
            "HOPQ_NODE": node,
            "HOPQ_CPUS": str(step.cpus or 1),
        },
    }
    if step.partition:
        line["variables"]["HOPQ_PARTITION"] = step.partition
    if step.project:
        line["variables"]["HOPQ_PROJECT"] = step.project
    if BATCH_END in (launch.env or ()):  # from these, the launcher of `sbatch` sets Slurm's
        line["variables"]["HOPQ_BATCH_SECONDS"] = str(round(line["time_limit"] or 0))
        line["variables"]["HOPQ_BATCH_MEBIBYTES"] = str((step.memory or 0) // 2**20)
        line["variables"]["HOPQ_BATCH_RESERVATION"] = step.reservation or ""
    if item.item is not None:
        line["variables"]["HOPQ_ITEM"] = from_wire(item.item)
    if start.gpus is not None:
        line["gpus"] = start.gpus
    line["variables"] |= start.variables
    if start.cpu_list:
        line["cpu_list"] = start.cpu_list
    for name, template in _templates(step):
        if template and not _is_null(template):
            path = fill_path(
                template,
                job=launch.job,
                task=item.task,
                index=item.index,
                attempt=item.attempt,
                node=node,
            )
            path = os.path.join(step.cwd or "", path)
            is_unshared = launch.tasks == 1 or _varies_by_task(template)
            line[name] = {
                "path": from_wire(path),
                "name": path,
                "truncate": is_unshared and item.attempt == 1,
            }
    return line


def _templates(step: StepSpec) -> tuple[tuple[StreamName, str | None], ...]:
    """Returns each stream with the template for its path. None means the spool."""
    return ("stdout", step.output), ("stderr", step.error or step.output)


def _is_null(template: str | None) -> bool:
    if sys.platform == "win32" and template:
        template = template.lower()
    return template in ("/dev/null", os.devnull)


def order(effect: KeeperOrder) -> AttemptOrder:
    match effect:
        case RenewLease(seq, lease, thaw):
            return {"op": "renew", "seq": seq, "lease": lease, "thaw": thaw}
        case StopProcesses(seq, how):
            return _stop(seq, how)
        case DiscardProcesses(seq, why):
            return {"op": "discard", "seq": seq, "why": why}
        case KillForMemory(seq, why):
            return {"op": "evict", "seq": seq, "why": why}
        case SignalProcesses(seq, signal):
            return {"op": "signal", "seq": seq, "signal": signal}
        case ChangeTimeLimit(seq, time_limit):
            return {"op": "limit", "seq": seq, "time_limit": time_limit}
        case _:
            assert_never(effect)


def _stop(seq: int, how: StopOrder) -> StopLine:
    line: StopLine = {
        "op": "stop",
        "seq": seq,
        "reason": "preempted" if how.preempted else _REASONS[how.kind],
        "force": how.force,
        "grace": how.grace,
    }
    if how.preempted:
        line["warn"] = True
    if how.stage_limit is not None:
        line["stage_limit"] = how.stage_limit
    return line


def command(words: tuple[str, ...] | str) -> CommandLine:
    """Decodes a command from the wire's text to the system's."""
    return from_wire(words) if isinstance(words, str) else [from_wire(word) for word in words]
