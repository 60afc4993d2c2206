"""A job or a node that cannot be read from the journal is set aside, and harms nothing else."""

import pytest

from actors.job.actor import JobActor
from actors.model.messages import Announce
from actors.model.settings import HistorySettings
from actors.runtime import resident_jobs
from broker.protocol import requests as rq
from tests.simulation.stage import Stage, step
from tests.simulation.world import SETTINGS

# The ways to spoil a job's rows: a table, the column that names the job, and the column to spoil.
ROWS = {
    "record": ("jobs", "id", "record"),
    "spec": ("specs", "job", "spec"),
    "step": ("steps", "job", "record"),
    "tasks": ("runs", "job", "status"),
}


class Site(Stage):
    def spoil(self, table, key, column, of):
        """Makes some rows invalid JSON, and returns a function that mends them."""
        journal = self.world.journal

        def change(value):
            journal.connection.execute(
                f"UPDATE {table} SET {column} = {value} WHERE {key} = ?", [of]
            )
            journal.state._recent_specs.clear()
            journal.state._specs_in_use.clear()

        change(f"'!' || {column}")
        return lambda: change(f"substr({column}, 2)")

    def restart(self):
        self.world.kill_scheduler()
        self.world.start_scheduler()
        self.world.run(1)

    def problems(self):
        return [each.kind for each in self.world.ask(rq.Ping).problems]

    def state(self, job):
        return self.world.journal.state.job(job).state


def assert_is_set_aside(site, job):
    assert site.problems() == ["job_set_aside"]
    listed = {each.id: each for each in site.world.ask(rq.ListJobs).jobs}
    for info in (
        listed[job],
        site.job(job),
        site.world.ask(rq.GetProgress, of=str(job)).progress.job,
    ):
        assert f"job {job} is set aside" in info.waiting.detail
        assert f"hopq cancel --force {job}" in info.waiting.advice
    assert "set aside" in site.do(rq.Cancel, job).error
    assert site.until_ended(site.submit(1), 10).state == "finished"
    assert not site.world.dead_letters


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_a_forced_cancel_stops_its_attempts_and_fails_its_dependents(rows):
    site = Site()
    job = site.submit(1000)
    needs, tidies = (
        site.submit_job(step(""), after=[job]),
        site.submit_job(step(""), after_any=[job]),
    )
    site.world.run(2)
    site.spoil(*rows, job)
    site.restart()
    assert_is_set_aside(site, job)
    (process,) = site.ran[f"{job}_0"]
    assert process.runs
    assert site.node(process.node).running == 1
    assert [each.job.id for each in site.world.ask(rq.GetOverview).jobs] == [job, needs, tidies]
    late = site.submit_job(step(""), after_any=[job])
    site.world.run(10)
    assert site.state(tidies) == site.state(late) == "queued"

    assert site.do(rq.Cancel, job, force=True).changed
    site.world.run(10)
    assert not process.runs
    assert [site.state(each) for each in (job, tidies, late)] == ["canceled", *["finished"] * 2]
    assert site.job(needs).waiting.reason == "dependency_failed"
    for _ in range(2):
        assert site.problems() == []
        assert site.job(job).state == "canceled"
        assert "discarded" in site.do(rq.Requeue, job).error
        site.restart()
    assert site.until_ended(site.submit_job(step(""), after_any=[job]), 10).state == "finished"


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_a_job_that_can_be_read_again_has_missed_nothing(rows):
    site = Site()
    parent = site.submit(8, array="1-1")
    job = site.submit_job(step("a", 8), step("b", 1, after=["a"]))
    follower = site.submit_job(step("", array="1-1"), after_each=[parent])
    site.world.run(2)
    mends = [site.spoil(*rows, each) for each in (job, follower)]
    site.restart()
    late = site.submit_job(step(""), after=[job])
    site.world.run(30)
    assert site.state(parent) == "finished"
    assert all(node.placed == 0 for node in site.world.ask(rq.ListNodes).nodes)
    for mend in mends:
        mend()
    site.restart()
    assert [site.until_ended(each, 20).state for each in (job, follower, late)] == ["finished"] * 3
    assert {len(attempts) for attempts in site.ran.values()} == {1}
    assert site.problems() == []
    assert site.world.journal.state.parked(job) == []


def test_a_bug_in_announcing_a_job_does_not_prevent_the_start(monkeypatch, caplog):
    site = Site()
    job, handle = site.submit(1, cpus=99), JobActor.handle

    def buggy(actor, message, now):
        if isinstance(message, Announce) and actor.job and actor.job.record.id == job:
            raise KeyError("a secret")
        return handle(actor, message, now)

    monkeypatch.setattr(JobActor, "handle", buggy)
    site.restart()
    assert_is_set_aside(site, job)
    assert "secret" not in site.job(job).waiting.detail and "a secret" in caplog.text


def test_a_job_that_cannot_be_read_in_a_rollback():
    site = Site()
    job = site.submit(1, cpus=99)
    site.spoil(*ROWS["tasks"], job)
    site.world.failing_commits = 1
    assert site.world.ask(rq.HoldTasks, ids=[str(job)]).code == "not_stored"
    site.world.failing_commits = 0
    site.world.run(61)
    assert_is_set_aside(site, job)


@pytest.mark.parametrize("woken_by", ["a grant", "a query", "a request"])
def test_a_resting_job_that_cannot_be_read(monkeypatch, woken_by):
    monkeypatch.setattr(resident_jobs, "_MAX_AWAKE", 0)
    site = Site(nodes=1, cpus=1)
    site.submit(10, time_limit=20)
    job, behind = site.submit(1, time_limit=20), site.submit(1, time_limit=20)
    assert site.world.host.system.is_resting(job)
    site.spoil(*ROWS["step"], job)
    if woken_by == "a query":
        site.job(job)
    elif woken_by == "a request":
        site.do(rq.HoldTasks, job)
    assert site.problems() == ["job_set_aside"] * (woken_by != "a grant")
    assert site.until_ended(behind, 15).state == "finished"
    assert_is_set_aside(site, job)


def test_a_job_whose_launch_cannot_be_read_is_not_placed_again_and_again():
    site = Site()
    job = site.submit_job(step(""), env={"A": "b"}, hold=True)
    site.spoil("environments", "job", "environment", job)
    site.do(rq.Release, job)
    site.world.run(20)
    assert_is_set_aside(site, job)
    assert all(node.placed == 0 for node in site.world.ask(rq.ListNodes).nodes)


def test_a_request_that_the_job_was_working_on_is_answered(monkeypatch):
    monkeypatch.setattr("actors.model.work.SLICE", 30)
    site = Site(nodes=0)
    job = site.submit(1, array="1-2000")
    request = site.world.request(rq.Cancel, ids=[f"{job}_[1-2000:2]"])
    assert site.world.run(5, until=site.world.journal.state.open_requests)
    site.world.kill_scheduler()
    mend = site.spoil(*ROWS["step"], job)
    site.restart()
    site.world.run(5)
    assert "set aside" in site.world.replies[request].outcomes[0].error
    mend()
    site.restart()
    site.do(rq.Cancel, job)
    assert site.until_ended(job, 20).state == "canceled"


def test_an_ended_job_that_is_set_aside_is_purged_like_any_other():
    site = Site(nodes=1, settings=SETTINGS.model_copy(update={"history": HistorySettings(keep=20)}))
    job = site.until_ended(site.submit(1)).id
    site.spoil(*ROWS["spec"], job)
    assert "set aside" in site.job(job).waiting.detail
    assert site.problems() == ["job_set_aside"]
    site.world.run(60)
    assert site.problems() == []


def test_bad_rows_of_history_spoil_no_listing():
    site = Site()
    old, other = (site.until_ended(site.submit(1)).id for _ in range(2))
    for rows in (ROWS["record"], ("events", "job", "event"), ("attempts", "job", "facts")):
        site.spoil(*rows, old)
    site.restart()
    assert [job.id for job in site.world.ask(rq.ListJobs, ended=True).jobs] == [old, other]
    events = site.world.ask(rq.GetEvents, after=0).events
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert "job.unreadable" in {event.kind for event in events}
    assert not isinstance(site.world.ask(rq.GetTimeline, since=0), rq.Refused)
    assert not site.world.dead_letters


@pytest.mark.parametrize("rows", [("nodes", "name", "record"), ("placements", "node", "placement")])
def test_a_nodes_tasks_run_again_only_when_its_worker_has_been_silent_for_a_lease(rows):
    site = Site(cpus=1)
    job = site.submit(100)
    site.world.run(2)
    (first,) = site.ran[f"{job}_0"]
    machine = site.world.machines[first.node]
    site.spoil(*rows, first.node)
    site.restart()
    assert site.until_ended(site.submit(1), 10).state == "finished"
    site.world.run(30)
    assert site.problems() == ["node_set_aside"]
    assert site.world.ask(rq.ListNodes, node=first.node).code == "unreadable"
    assert site.ran[f"{job}_0"] == [first]

    machine.kill_worker()
    assert site.world.run(30, until=lambda: len(site.ran[f"{job}_0"]) == 2)
    assert not first.runs
    charged = [row.cpu_seconds for row in site.world.ask(rq.GetUsage).usage.rows]
    assert charged == [pytest.approx(34 if rows[0] == "nodes" else 1, abs=1.5)]
    site.restart()
    assert site.problems() == []
    machine.start_worker()
    site.world.run(10)
    assert site.node(first.node).drained and not first.runs
    site.world.ask(rq.Resume, node=first.node)
    assert site.until_ended(site.submit(1, on_node=[first.node]), 10).state == "finished"
    assert site.until_ended(job).state == "finished"
    assert not site.world.dead_letters
