"""Maps each kind of query to the code that answers it."""

from collections.abc import Callable
from typing import assert_never

from actors.access import full_disk, live_checks, privacy
from actors.access.quotas import Quotas
from actors.access.validation import find_job, may_read, validate
from actors.events.feed import EventFeed
from actors.journal.interface import JournalReader
from actors.live_actors import LiveActors
from actors.model.effects import Publish
from actors.model.messages import Now
from actors.model.records import Caller, JobRecord
from actors.queries import history_views, policy_views
from actors.queries.efficiency import ClusterFacts, EfficiencyReader
from actors.queries.job_views import JobViews
from actors.queries.node_views import list_nodes
from actors.queries.output import OutputQueries
from actors.queries.overview import OverviewBuilder
from actors.queries.reading import Chosen, Reading, in_background, job_at_hand, select_tasks
from actors.queries.running import list_running
from actors.queries.task_views import TaskViews
from actors.queries.timeline import read_timeline
from actors.queries.usage import charges_wanted, read_usage
from actors.scheduler.admission import admit
from broker.protocol import limits
from broker.protocol import requests as rq
from broker.protocol.addresses import Address
from broker.protocol.ids import JobId, Selector
from broker.protocol.specs import JobSpec

# Builds the reply to the ping with this id. The runtime supplies it, as it describes the process.
MakePong = Callable[[str, Caller, Now], rq.Pong]


class Answers:
    """Works out the answer to any query, as things stand at that moment."""

    def __init__(
        self, journal: JournalReader, actors: LiveActors, feed: EventFeed, pong: MakePong
    ) -> None:
        self._journal = journal
        self._actors = actors
        self._feed = feed
        self._pong = pong
        self._output = OutputQueries(journal, actors)

    def answer(
        self, query: rq.Query, caller: Caller, login: str, client: Address, now: Now
    ) -> Reading[Publish]:
        """Returns the reply to `client`, or an order to the worker that will reply.

        `login` is the caller's account on the broker. Raises Refuse.
        """
        journal, actors = self._journal, self._actors
        jobs, tasks = JobViews(journal, actors, now), TaskViews(journal, actors, now)
        if (subject := _job_named_by(query)) is not None:
            yield from job_at_hand(subject, journal.state, actors)
        reply: rq.Reply
        match query:
            case rq.Ping():
                reply = self._pong(query.id, caller, now)
            case rq.CheckJob():
                reply = yield from self._check(query, caller, now)
            case rq.ListJobs():
                reply = yield from jobs.page(query)
            case rq.GetJob():
                job = self._job(query.job)
                reply = jobs.details(job, query, may_read(job, caller))
            case rq.GetProgress():
                yield from job_at_hand(query.of.job, journal.state, actors, with_tasks=False)
                progress = yield from jobs.progress(self._job(query.of.job), query.of)
                reply = rq.ProgressReply(id=query.id, progress=progress)
            case rq.ListTasks():
                job, chosen = yield from self._tasks(query.of)
                describe = tasks.page if query.attempt is None else tasks.attempt
                reply = describe(job, chosen, query, may_read(job, caller))
            case rq.ListRanges():
                job, chosen = yield from self._tasks(query.of)
                reply = tasks.ranges(job, chosen, query)
            case rq.ListAttempts():
                job, chosen = yield from self._tasks(query.of)
                reply = tasks.attempts(job, chosen, query, may_read(job, caller))
            case rq.GetOverview():
                reply = yield from OverviewBuilder(journal, actors, now, query, caller).page()
            case rq.ListNodes():
                reply = list_nodes(query, journal.state, actors, tasks)
            case rq.ListRunning():
                reply = list_running(query, journal.state, actors, now)
            case rq.GetUsageHistory():
                return self._output.forward_usage_history(query, caller, client)
            case rq.GetShares():
                reply = self._shares(query, now)
            case rq.ListPartitions():
                reply = policy_views.partitions(query, actors.scheduler.placer, now)
            case rq.ListProjects():
                reply = policy_views.projects(query, actors.scheduler.placer, now)
            case rq.ListReservations():
                reply = policy_views.reservations(query, actors.scheduler.placer, now)
            case rq.GetHistory():
                reply = yield from history_views.history_page(query, journal, actors)
            case rq.GetEvents():
                reply = yield from history_views.event_batch(query, journal.history, self._feed)
            case rq.GetTimeline():
                reply = yield from in_background(
                    lambda stored: read_timeline(query, stored.history)
                )
            case rq.GetUsage():
                wanted = charges_wanted(query, caller, actors.settings, now)
                reply = yield from in_background(
                    lambda stored: read_usage(query, wanted, stored.accounting, now)
                )
            case rq.GetEfficiency():
                facts = ClusterFacts.of(actors)
                reply = yield from in_background(
                    lambda stored: EfficiencyReader(query, caller, facts, stored).read(now)
                )
            case rq.FindOutput():
                reply = self._output.find(query, caller)
            case rq.ReadOutput():
                return self._output.forward_read(query, caller, client)
            case rq.Exec():
                return self._output.forward_exec(query, caller, client)
            case rq.GetTicket():
                return self._output.grant_ticket(query, caller, login, client)
            case _:
                assert_never(query)
        return Publish(client, privacy.screen(reply, query, caller, journal.state))

    def _job(self, job: JobId) -> JobRecord:
        return find_job(self._journal.state, job)

    def _tasks(self, selector: Selector) -> Reading[tuple[JobRecord, Chosen]]:
        self._job(selector.job)  # refuses an unknown job
        chosen = yield from select_tasks(selector, self._journal.state, self._actors)
        return self._job(selector.job), chosen

    def _shares(self, query: rq.GetShares, now: Now) -> rq.Shares:
        users, resources = self._actors.scheduler.shares(now)
        end = len(users) if query.after is None else query.after + limits.PAGE_ROWS
        more = end if end < len(users) else None
        return rq.Shares(
            id=query.id, users=users[query.after : end], resources=resources, next=more
        )

    def _check(self, query: rq.CheckJob, caller: Caller, now: Now) -> Reading[rq.Checked]:
        """Gives a job the refusal or the warnings that submitting it would."""
        if self._actors.health.space.is_full:
            full_disk.check(query)
        settings = self._actors.settings

        def check(journal: JournalReader) -> JobSpec:
            validate(query, caller, journal.state, settings)
            spec, _, size, unless_admin = admit(query.job, caller.user, settings)
            if unless_admin and not caller.admin:
                raise unless_admin
            Quotas(journal.state, settings.scheduling).charge(query, caller, size)
            return spec

        spec = yield from in_background(check)
        live_checks.check_job(spec, caller.user, self._actors, now)
        warnings = self._actors.scheduler.warnings(spec, caller, now)
        return rq.Checked(id=query.id, warnings=warnings)


def _job_named_by(query: rq.Query) -> JobId | None:
    """Returns the one job whose steps or tasks the answer needs, if there is one."""
    match query:
        case rq.GetJob():
            return query.job
        case rq.ListTasks() | rq.ListRanges() | rq.FindOutput() | rq.ReadOutput() | rq.Exec():
            return query.of.job
        case rq.ListAttempts() | rq.GetTicket() | rq.GetUsageHistory():
            return query.of.job
        case rq.GetProgress() | rq.GetHistory() if query.of and not query.of.is_job:
            return query.of.job
        case _:
            return None
