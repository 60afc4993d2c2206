"""Every listing comes in bounded pages, and one user's queries hold up nobody else's."""

import itertools
import json
from concurrent.futures import Future

import pytest

from actors.journal.sqlite.database import Database
from actors.queries import long_poll, paging
from broker.protocol import addresses, codec, limits
from broker.protocol import requests as rq
from broker.transport import Delivery
from tests.simulation.crowd import Site
from tests.simulation.stage import Stage, step


def pages(stage, kind, **query):
    found = [stage.world.ask(kind, **query)]
    while found[-1].next is not None:
        found.append(stage.world.ask(kind, **query | {"after": found[-1].next}))
    return found


def test_nodes_and_their_tasks_are_paged_only_for_a_client_that_asks(monkeypatch):
    stage = Stage(nodes=11, cpus=7)
    stage.submit(100, array="1-7", on_node=["n1"])
    stage.world.run(2)
    monkeypatch.setattr(paging, "PAGE_WORK", 20)
    for part, query, count in [("nodes", {}, 11), ("tasks", {"node": "n1"}, 7)]:
        (whole,) = pages(stage, rq.ListNodes, **query)
        paged = pages(stage, rq.ListNodes, after=0, **query)
        assert len(getattr(whole, part)) == count
        assert len(paged) > 2
        assert tuple(each for page in paged for each in getattr(page, part)) == getattr(whole, part)
    assert stage.world.ask(rq.ListNodes, node="n1", tasks=False).tasks == ()


def test_a_listing_that_is_too_large_for_one_reply_is_refused_and_can_be_paged(monkeypatch):
    stage = Stage(nodes=20)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 4_000)
    monkeypatch.setattr(paging, "PAGE_CHARS", 1_000)
    assert "the limit is 3.9K" in stage.world.ask(rq.ListNodes).reason
    assert sum(len(page.nodes) for page in pages(stage, rq.ListNodes, after=0)) == 20


def test_shares_are_paged(monkeypatch):
    site = Site()
    for user in "abcde":
        site.submit_as(user, 1)
    monkeypatch.setattr(limits, "PAGE_ROWS", 2)
    assert [len(page.users) for page in pages(site, rq.GetShares)] == [5]
    assert [len(page.users) for page in pages(site, rq.GetShares, after=0)] == [2, 2, 1]


@pytest.mark.parametrize(("query", "first"), [({}, 1), ({"last": 150}, 11)])
def test_a_page_of_wordy_jobs_is_bounded_in_bytes(query, first):
    stage = Stage(nodes=0)
    jobs = [str(stage.submit(1)) for _ in range(160)]
    stage.world.ask(rq.HoldTasks, ids=jobs, message="\1" * limits.NOTE_CHARS)
    found = pages(stage, rq.ListJobs, **query)
    assert [job.id for page in found for job in page.jobs] == list(range(first, 161))
    assert max(len(codec.encode(page)) for page in found) < 1.1 * paging.PAGE_CHARS


def test_a_page_of_jobs_is_bounded_by_their_steps(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_WORK", 50)
    stage = Stage(nodes=0)
    stage.submit_job(*(step(f"s{n}") for n in range(200)))
    stage.submit(1), stage.submit(1)
    assert [len(page.jobs) for page in pages(stage, rq.ListJobs)] == [1, 2]


def test_a_job_with_huge_lists_of_nodes_does_not_break_the_listings(monkeypatch):
    """Release 0.1.0 accepted such a job."""
    monkeypatch.setattr(limits, "NODES_NAMED", 10**6)
    monkeypatch.setattr(limits, "JOB_BYTES", 2**30)
    stage, names = Stage(nodes=1), [f"n{n:062}" for n in range(65_000)]
    huge, small = stage.submit(1, on_node=names), stage.submit(1, cpus=9)
    stage.do(rq.Update, huge, changes={"not_on_node": names})
    listed = {each.job.id: each for page in pages(stage, rq.GetOverview) for each in page.jobs}
    assert [*listed] == [huge, small]
    assert listed[huge].steps[0].on_node == (*names[:1_000], "...")
    assert len(codec.encode(stage.world.ask(rq.ListJobs))) < 10_000


def test_a_reason_is_short_whatever_the_job_asks_for():
    stage = Stage(nodes=1)
    labels = {f"{n:0200}": "x" * 200 for n in range(100)}
    picky = stage.submit(1, label=labels)
    for waiting in (stage.job(picky).waiting, stage.task(picky).waiting):
        assert len(waiting.detail) + len(waiting.advice or "") < 10_000


@pytest.fixture
def rows_read(monkeypatch):
    counts, rows = [], Database.rows
    monkeypatch.setattr(
        Database, "rows", lambda *args: counts.append(len(found := rows(*args))) or found
    )
    return counts


def test_scattered_tasks_are_listed_without_reading_the_runs_between_them(rows_read):
    stage = Stage(nodes=0)
    job = stage.submit(1, array="0-9999")
    stage.do(rq.Cancel, f"{job}_[0-9999:2]")
    for stride, most in [(3, 11_000), (501, 1_000)]:
        rows_read.clear()
        found = pages(stage, rq.ListRanges, of=f"{job}_[0-9999:{stride}]")
        assert [(each.start, each.state) for page in found for each in page.ranges] == [
            (n, "queued" if n % 2 else "canceled") for n in range(0, 10_000, stride)
        ]
        assert sum(rows_read) < most


def test_attempts_are_paged_even_within_one_task(monkeypatch):
    stage = Stage()
    job = stage.submit(100, array="1-7:2")
    for _ in range(3):
        stage.world.run(5)
        stage.do(rq.Requeue, f"{job}_[1,3]")
    stage.world.run(5)
    stage.do(rq.Cancel, f"{job}_3")
    stage.world.run(5)
    monkeypatch.setattr(paging, "PAGE_WORK", 10)
    ended = [
        (f"{job}_{index}", number) for index, most in [(1, 3), (3, 4)] for number in range(most)
    ]
    for of, expected in {
        f"{job}": ended,
        f"{job}_[3,7]": ended[3:],
        f"{job}_[1,5]": ended[:3],
    }.items():
        found = pages(stage, rq.ListAttempts, of=of)
        assert max(len(page.attempts) for page in found) == 2
        assert [(each.id, each.attempt - 1) for page in found for each in page.attempts] == expected


def test_a_listing_reads_only_each_tasks_latest_attempt(rows_read):
    stage = Stage()
    job = stage.submit(0, code=1, array="1-4", retries=20, retry_delay=0)
    stage.until_ended(job)
    stage.world.run(2)
    rows_read.clear()
    assert [task.attempt for task in stage.tasks(job)] == [21] * 4
    assert sum(rows_read) < 20


class Slow:
    """A background in which a read is done only when the test says so."""

    def __init__(self, journal):
        self._journal, self.begun = journal, []

    def run(self, work):
        self.begun.append((Future(), work(self._journal)))
        return self.begun[-1][0]

    def finish(self):
        for future, result in self.begun:
            if not future.done():
                future.set_result(result)


@pytest.fixture
def site():
    site = Site()
    site.slow = site.world.host._queries._background = Slow(site.world.journal)
    return site


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        (rq.ListJobs, {"ended": True, "name_has": "1"}),
        (rq.GetOverview, {"ended": True}),
        (rq.GetHistory, {"of": "1"}),
        (rq.GetEvents, {"after": 0}),
        (rq.GetTimeline, {"since": 0}),
        (rq.GetProgress, {"of": "1_[1-5000]"}),
        (rq.ListTasks, {"of": "1_[1-5000:2]"}),
        (rq.GetOverview, {"of": ["1_[1-5000:2]"]}),
    ],
)
def test_the_scheduler_goes_on_while_history_is_read(site, kind, query):
    site.submit(1, array="1-5000")
    asked = [site.world.request(kind, id=id, **query) for id in ("alice-1", "alice-2", "bob-1")]
    assert site.submit(1) == 2
    site.world.run(5)  # in which the client asks again
    assert len(site.slow.begun) == 2  # one for each user
    assert not site.world.replies.keys() & asked
    for _ in range(2):
        site.slow.finish()
        site.world.run(1)
    assert all(site.world.replies[each].type != "refused" for each in asked)


def test_a_job_that_ends_during_a_search_is_not_listed_as_live(site):
    gone, kept = site.submit(1), site.submit(1)
    asked = site.world.request(rq.ListJobs)
    site.world.run(1)
    site.do(rq.Cancel, gone)
    site.slow.finish()
    site.world.run(1)
    assert [job.id for job in site.world.replies[asked].jobs] == [kept]


def flood(stage, users):
    """Delivers one query for each entry as one batch, and returns the replies sent at once."""
    world, sent = stage.world, len(stage.world.published)
    queries = (rq.ListNodes(id=f"{user}{n}", reply_to="me") for n, user in enumerate(users))
    deliveries = [
        Delivery(addresses.SCHEDULER, codec.encode(query), user)
        for query, user in zip(queries, users, strict=True)
    ]
    world.ack = lambda delivery: None
    world.host.process(deliveries, world.clock())
    return [json.loads(body) for _, body in world.published[sent:]]


def test_users_take_turns_within_a_slice_and_the_rest_is_answered_later():
    stage, readings = Stage(nodes=0), itertools.count()
    stage.world.host._queries._stopwatch = lambda: next(readings) * long_poll._SLICE_SECONDS / 3.5
    assert [reply["id"] for reply in flood(stage, "a" * 50 + "b")] == ["a0", "b50", "a1"]
    stage.world.rouse()
    stage.world.run(0.5)
    assert len(stage.world.replies) == 51


def test_a_user_cannot_fill_the_memory_with_waiting_queries(monkeypatch):
    monkeypatch.setattr(long_poll, "_USER_BYTES", 3 * long_poll._QUERY_BYTES)
    stage = Stage(nodes=0)
    refused = [each["id"] for each in flood(stage, "aaaaab") if each["type"] == "refused"]
    assert refused == ["a3", "a4"]
    assert [each["type"] for each in flood(stage, "aaa")] == ["nodes"] * 3
