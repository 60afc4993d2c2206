"""Finds the records that a command's ids and filters choose."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Self

from broker.protocol.ids import JobId, Selector
from broker.protocol.indices import IndexSet
from broker.protocol.overview import Overview, TaskGroup
from broker.protocol.views import TaskInfo
from hopq.client.client import Client
from hopq.slurm.listing.records import SlurmRecord, SubmittedStep, restarts_of
from hopq.slurm.mapping import job_states
from hopq.slurm.mapping.attributes import stored_name
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import hostlist, ids
from hopq.slurm.notation.display import user_named
from hopq.slurm.options.arguments import Arguments

MIN_JOB_AGE = 300  # the seconds for which a job that has ended counts as recent


def selector_of(word: str) -> tuple[Selector, str | None] | None:
    """Parses a Slurm or hopq id into a selector and a Slurm step. Returns None if it is no id."""
    slurms = ids.parse(word)
    try:
        return Selector.parse(slurms.target if slurms else word), slurms.step if slurms else None
    except ValueError:
        return None


@dataclass
class JobSearch:
    """The ids and filters of a command. An empty filter matches everything."""

    selectors: Sequence[Selector] = ()
    states: Collection[str] = ()
    since: float | None = None  # leaves out what ended before then
    users: Collection[str] = ()
    names: Collection[str] = ()
    partitions: Collection[str] = ()
    accounts: Collection[str] = ()
    reservations: Collection[str] = ()
    qos: Collection[str] = ()
    wckeys: Collection[str] = ()
    nodes: Collection[str] = ()
    brief: bool = False  # these two are as for `Client.overview`
    forecast: bool = False
    with_earlier: bool = False  # each task's earlier attempts come before its record

    @classmethod
    def from_arguments(
        cls, args: Arguments, selectors: Sequence[Selector], states: Collection[str]
    ) -> Self:
        """Reads the filters that squeue, sacct and scancel share. sacct has two in the plural."""
        return cls(
            selectors=selectors,
            states=states,
            users=[user_named(word) for word in args.items("user")],
            names=args.items("name"),
            partitions=args.items("partition"),
            accounts=args.items("account") + args.items("accounts"),
            reservations=args.items("reservation"),
            qos=args.items("qos"),
            wckeys=args.items("wckey") + args.items("wckeys"),
            nodes=set(hostlist.expand(args.value("nodelist") or "")),
        )

    def run(self, client: Client, site: SiteSettings) -> Iterator[SlurmRecord]:
        """Yields the matching records, job by job.

        Within an array, each task that has started comes first. The others follow, merged by
        status.
        """
        with_ended = not self.states or not job_states.LIVE.issuperset(self.states)
        overviews = client.overview(
            *map(str, _once_each(self.selectors)),
            user=_only(self.users),
            name=_only(self.names),
            # Whatever an earlier attempt came to, its task may be in any state by now.
            state=None if self.with_earlier and with_ended else job_states.sources(self.states),
            all=with_ended,
            since=self.since if with_ended else None,
            brief=self.brief,
            forecast=self.forecast,
        )
        policy = Policy(client)
        for _, parts in groupby(overviews, lambda each: each.job.id):
            records = (self._records(client, site, policy, part) for part in parts)
            yield from _merge_unstarted(chain.from_iterable(records))

    def _records(
        self, client: Client, site: SiteSettings, policy: Policy, overview: Overview
    ) -> Iterator[SlurmRecord]:
        steps = {step.name: step for step in overview.steps}
        # By step and by the options that tasks have in place of the step's. None if not wanted.
        variants: dict[tuple[str, str], SubmittedStep | None] = {}
        for group, is_earlier in _groups(client, overview, self.with_earlier):
            if (key := (group.step, repr(group.first.options))) not in variants:
                made = SubmittedStep(client, site, overview, group.first.asked(steps[group.step]))
                variants[key] = made if self._wants(made) else None
            if (common := variants[key]) is None:
                continue
            if is_earlier:
                state, reason = job_states.of_earlier_attempt(group.first)
            else:
                state, reason = job_states.state_and_reason(
                    overview.job, group.first, common.step.reservation, policy.is_maintenance
                )
            if self.states and state not in self.states:
                continue
            record = SlurmRecord(
                common, group.first, group.indices, group.time_limit, state, reason, is_earlier
            )
            if self.nodes and record.node not in self.nodes:
                continue
            if not (self.since and record.ended and record.ended.timestamp() < self.since):
                yield record

    def _wants(self, each: SubmittedStep) -> bool:
        tests = (
            (self.users, [each.job.owner]),
            ([*map(stored_name, self.names)], [each.job.name]),
            (self.partitions, each.partition.split(",")),
            ([*map(stored_name, self.wckeys)], [each.attributes.wckey]),
            ([stored_name(name).lower() for name in self.accounts], [each.account.lower()]),
            (self.reservations, [each.step.reservation]),
            ([stored_name(name).lower() for name in self.qos], [each.qos.lower()]),
        )
        return all(not wanted or any(map(wanted.__contains__, has)) for wanted, has in tests)


def _groups(
    client: Client, overview: Overview, with_earlier: bool
) -> Iterator[tuple[TaskGroup, bool]]:
    """Yields the groups of an overview, each with whether it is an earlier attempt.

    The attempts of a step are fetched together, and only for the tasks that have run again.
    """
    for step, each_group in groupby(overview.groups, lambda group: group.step):
        groups = list(each_group)
        rerun = [group for group in groups if with_earlier and restarts_of(group.first)]
        attempts = _attempts(client, overview, step, rerun)
        index, attempt = next(attempts, (0, None))
        for group in groups:
            while attempt and index in group.indices:
                if (attempt.attempt or 0) <= restarts_of(group.first):
                    own = IndexSet([range(index, index + 1)])
                    yield TaskGroup(step=step, indices=own, first=attempt), True
                index, attempt = next(attempts, (0, None))
            yield group, False


def _attempts(
    client: Client, overview: Overview, step: str, groups: Sequence[TaskGroup]
) -> Iterator[tuple[int, TaskInfo]]:
    """Yields the attempts of these groups' tasks that have ended, each after its index."""
    if not groups:
        return
    is_array = any(each.is_array for each in overview.steps if each.name == step)
    indices = IndexSet(piece for group in groups for piece in group.indices.pieces)
    for each in client.attempts(
        str(Selector(overview.job.id, step, indices if is_array else None))
    ):
        yield int(each.id.rpartition("_")[2]) if is_array else indices.at(0), each


def _only(choices: Collection[str]) -> str | None:
    """Returns a filter's value if it has exactly one. The scheduler cannot filter by several."""
    return stored_name(next(iter(choices))) if len(choices) == 1 else None


def _once_each(selectors: Iterable[Selector]) -> list[Selector]:
    """Sorts the selectors, and merges those that overlap."""
    chosen: dict[JobId, dict[str | None, list[range] | None]] = {}
    for each in selectors:
        steps = chosen.setdefault(each.job, {})
        pieces = steps.get(each.step, [])
        if each.indices is None or pieces is None:
            steps[each.step] = None
        else:
            steps[each.step] = [*pieces, *each.indices.pieces]
    return [
        Selector(job, step, IndexSet(pieces) if pieces else None)
        for job, steps in sorted(chosen.items())
        for step, pieces in steps.items()
        if step is None or None not in steps
    ]


def _merge_unstarted(records: Iterable[SlurmRecord]) -> Iterator[SlurmRecord]:
    alike: dict[object, tuple[SlurmRecord, list[range]]] = {}
    for record in records:
        if record.started or record.is_earlier or not record.step.is_array:
            yield record
        else:
            asked = record.own_limit, repr(record.task.options)
            key = record.step.name, record.state, record.reason, asked
            alike.setdefault(key, (record, []))[1].extend(record.indices.pieces)
    # Snakemake takes the last row with an array's number for those of its tasks that have no row.
    for first, pieces in sorted(alike.values(), key=lambda each: each[0].state in job_states.LIVE):
        yield replace(first, indices=IndexSet(pieces))
