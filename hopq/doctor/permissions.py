"""Checks that an account has every permission that its role needs, and no dangerous one."""

from collections.abc import Callable
from functools import partial

from broker import topology
from broker.protocol import addresses
from broker.rabbitmq.trials import Trials
from hopq.doctor.files import Login
from hopq.doctor.findings import Finding, FindingFactory

# For each action, in the words of a finding, a function that tries whether the broker allows it.
Rights = dict[str, Callable[[], bool]]

_NOBODY = "hopq-doctor"  # stands for some other node or user
_SCHEDULERS_LOCK = "hopq.lock.scheduler"
_RESET = (
    "in the scheduler's HOPQ_HOME, run `hopq init` again, or `hopq down` and `hopq up`: "
    "either sets every account's permissions anew"
)


def check(login: Login, trials: Trials) -> list[Finding]:
    """Tries the needed and the forbidden actions. Raises Alarm if the broker blocks publishing."""
    report = FindingFactory("permissions", login.endpoint.user)
    needed, forbidden = {"user": _user, "node": _node, "scheduler": _scheduler}[login.role](
        login, trials
    )
    found = []
    if missing := [what for what, allowed in needed.items() if not allowed()]:
        fix = "have the broker's operator grant them" if login.is_shared else _RESET
        found.append(report.problem(f"too few: it may not {', '.join(missing)}", fix))
    if extra := [what for what, allowed in forbidden.items() if allowed()]:
        detail = f"too many: it may {', '.join(extra)}"
        if login.is_shared:
            found.append(report.warning(detail, "`hopq init` gives each part its own account"))
        else:
            found.append(report.problem(detail, _RESET))
    return found or [report.ok(f"those of a {login.role}")]


def _send(trials: Trials, address: str) -> Callable[[], bool]:
    return partial(trials.may_publish, topology.exchange_for(address), address)


def _scheduler_only_rights(trials: Trials) -> Rights:
    return {
        "launch on nodes": _send(trials, addresses.worker(_NOBODY)),
        "read the scheduler's queues": partial(trials.may_read, _SCHEDULERS_LOCK),
        "delete the scheduler's queues": partial(trials.may_declare, "hopq.scheduler"),
    }


def _user(login: Login, trials: Trials) -> tuple[Rights, Rights]:
    own = addresses.client(login.endpoint.name or login.endpoint.user, "doctor")
    queue, others = f"hopq.{own}", addresses.client(_NOBODY, "doctor")
    needed: Rights = {
        "send requests": _send(trials, addresses.SCHEDULER),
        "make its reply queue": partial(trials.may_declare, queue),
        "read its reply queue": partial(trials.may_read, queue),
        "get replies": partial(trials.may_bind, queue, topology.REPLIES, own),
        "use streams": _send(trials, addresses.NO_STREAM),
    }
    return needed, _scheduler_only_rights(trials) | {
        "report for nodes": _send(trials, addresses.node(_NOBODY)),
        "forge replies": _send(trials, others),
        "get others' replies": partial(trials.may_bind, queue, topology.REPLIES, others),
        "read streams": partial(trials.may_bind, queue, topology.STREAMS, addresses.NO_STREAM),
    }


def _node(login: Login, trials: Trials) -> tuple[Rights, Rights]:
    name = login.endpoint.node or _NOBODY
    own = addresses.worker(name)
    lock = f"hopq.lock.{own}"
    needed: Rights = {
        "send heartbeats": _send(trials, addresses.heartbeat(name)),
        "send reports": _send(trials, addresses.node(name)),
        "send output": _send(trials, addresses.client(_NOBODY, "doctor")),
        "make its queue": partial(trials.may_declare, f"hopq.{own}"),
        "read its queues": partial(trials.may_read, lock),
        "get launches": partial(trials.may_bind, lock, topology.COMMANDS, own),
        "serve streams": partial(trials.may_declare, f"hopq.{addresses.stream(name)}.doctor"),
    }
    forbidden = _scheduler_only_rights(trials) | {"submit work": _send(trials, addresses.SCHEDULER)}
    if login.endpoint.node:
        other = f"not-{name}"
        forbidden["report for other nodes"] = partial(
            trials.may_use_key, topology.REPORTS, f"{addresses.node(other)}.nowhere"
        )
        forbidden["get other nodes' launches"] = partial(
            trials.may_bind, lock, topology.COMMANDS, addresses.worker(other)
        )
    return needed, forbidden


def _scheduler(_login: Login, trials: Trials) -> tuple[Rights, Rights]:
    needed: Rights = {
        "launch on nodes": _send(trials, addresses.worker(_NOBODY)),
        "reply": _send(trials, addresses.client(_NOBODY, "doctor")),
        "make its queues": partial(trials.may_declare, "hopq.scheduler"),
        "read its queues": partial(trials.may_read, _SCHEDULERS_LOCK),
        "get requests": partial(
            trials.may_bind, _SCHEDULERS_LOCK, topology.REQUESTS, addresses.SCHEDULER
        ),
    }
    return needed, {"delete queues that are not hopq's": partial(trials.may_declare, "doctor")}
