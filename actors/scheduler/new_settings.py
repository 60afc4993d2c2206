"""Warns an administrator of what new partitions and projects will do to the cluster as it is now.

A file can be valid and still strand work, as when a partition is renamed but the labels of its
nodes are not. Only what the change brings about is told, so no warning repeats at the next reload.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from actors.model import policy
from actors.model.settings import SchedulerSettings
from actors.scheduler.placement.filters import NodeTraits
from actors.scheduler.placer import Placer
from broker.protocol.ids import JobId
from broker.protocol.units import counted

_MOST_WARNINGS = 20
_NAMES_LISTED = 5


def warnings_about(new: SchedulerSettings, placer: Placer) -> list[str]:
    """Returns a sentence for each harm that would come of replacing the placer's settings."""
    old = placer.settings
    if (old.partitions, old.projects) == (new.partitions, new.projects):
        return []
    nodes = placer.filter_cache.table.traits.values()
    found = [
        *_about_default(old, new),
        *_about_nodes(old, new, nodes),
        *_about_jobs(old, new, placer),
        *_about_reservations(old, new, placer),
    ]
    if more := len(found[_MOST_WARNINGS:]):
        found[_MOST_WARNINGS:] = [f"and {counted(more, 'more warning')}"]
    return found


def _about_default(old: SchedulerSettings, new: SchedulerSettings) -> Iterator[str]:
    def needs_a_name(settings: SchedulerSettings) -> bool:
        return bool(settings.partitions) and settings.default_partition is None

    if needs_a_name(new) and not needs_a_name(old):
        yield "no partition has `default = true`, so a job that names no partition is refused"


def _about_nodes(
    old: SchedulerSettings, new: SchedulerSettings, nodes: Collection[NodeTraits]
) -> Iterator[str]:
    if not nodes or not new.partitions:
        return
    before, after = _members(old, nodes), _members(new, nodes)
    for name, rules in new.partitions.items():
        if not after[name] and (name not in before or before[name]):
            labels = ", ".join(map("=".join, rules.node_labels(name).items()))
            yield f"partition {name} has no nodes, because no node is labelled {labels}"
    used = set[str]().union(*before.values()) if before else {node.name for node in nodes}
    if idle := sorted(used.difference(*after.values())):
        yield f"no partition has {_listed('node', idle)}, so no new task starts there"


def _members(settings: SchedulerSettings, nodes: Collection[NodeTraits]) -> dict[str, set[str]]:
    """Returns the names of each partition's nodes."""
    by_labels = defaultdict(list)
    for node in nodes:
        by_labels[node.labels].append(node.name)
    members: dict[str, set[str]] = {}
    for name, rules in settings.partitions.items():
        wanted = frozenset(rules.node_labels(name).items())
        members[name] = set().union(*(names for has, names in by_labels.items() if wanted <= has))
    return members


def _about_jobs(old: SchedulerSettings, new: SchedulerSettings, placer: Placer) -> Iterator[str]:
    stranded, unbound = defaultdict[str, set[JobId]](set), defaultdict[str, set[JobId]](set)
    for tenant, jobs in placer.queue.jobs_by_tenant().items():
        before, after = policy.resolve(tenant, old), policy.resolve(tenant, new)
        if breach := policy.access_breach(after, new):
            if policy.access_breach(before, old) is None:
                stranded[breach.detail] |= jobs
        elif before.project and not after.project:
            unbound[before.project] |= jobs
    for reason, jobs in stranded.items():
        yield f"the queued tasks of {_listed('job', sorted(jobs))} cannot start, because {reason}"
    for project, jobs in unbound.items():
        yield (
            f"project {project} is gone, so the queued tasks of {_listed('job', sorted(jobs))} "
            "can start without its limits and budgets"
        )


def _about_reservations(
    old: SchedulerSettings, new: SchedulerSettings, placer: Placer
) -> Iterator[str]:
    gone = old.projects.keys() - new.projects.keys() if new.projects else set()
    for reservation in placer.calendar.coming.values():
        for project in sorted(gone.intersection(reservation.projects)):
            yield (
                f"project {project} is gone, but the reservation {reservation.name} "
                "still keeps nodes for it"
            )


def _listed(noun: str, names: Collection[object]) -> str:
    """Returns words like "job 7", or "jobs 1, 2, 3, 4, 5 and 20 more"."""
    listed, more = ", ".join(map(str, islice(names, _NAMES_LISTED))), len(names) - _NAMES_LISTED
    return f"{noun}{'s' * (len(names) > 1)} {listed}" + f" and {more:,} more" * (more > 0)
