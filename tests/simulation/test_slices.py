"""Long work is carried out in slices, and comes to what it would have in one commit."""

import json

import pytest

from actors.job import slices
from actors.job.task_table import TaskTable
from actors.journal.sqlite import schema
from actors.model import work
from actors.model.effects import SaveRuns
from actors.runtime.slicer import Slicer
from broker.protocol import limits
from broker.protocol import requests as rq
from tests.simulation.machine import Machine
from tests.simulation.stage import Stage, step

SMALL = 30


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(work, "SLICE", SMALL)


def commits_of(stage, monkeypatch):
    """Returns a list that gets the writes of each commit from now on."""
    state, seen = stage.world.journal.state, []
    commit = state.commit
    monkeypatch.setattr(state, "commit", lambda writes: seen.append(writes) or commit(writes))
    return seen


def rows(writes):
    return sum(len(each.runs) if isinstance(each, SaveRuns) else 1 for each in writes)


def settle(stage):
    state = stage.world.journal.state
    assert stage.world.run(30, until=lambda: not (state.jobs_with_work() or state.open_requests()))


def restart_after_every_commit(stage, monkeypatch):
    """Kills the scheduler whenever it has stored unfinished work."""
    world, real = stage.world, stage.world.run

    def run(seconds, until=lambda: False):
        end, state = world.now + seconds, world.journal.state
        seen = commits_of(stage, patch := pytest.MonkeyPatch())
        while world.now < end and not until():
            seen.clear()
            real(end - world.now, until=lambda: seen or until())
            if seen and (state.jobs_with_work() or state.open_requests()):
                world.kill_scheduler()
                world.start_scheduler()
        patch.undo()
        return until()

    monkeypatch.setattr(world, "run", run)


def story(stage):
    """Sends every kind of request to scattered tasks, and returns all that can be seen of it."""
    job = stage.submit_job(
        step("a", array="0-199"), step("b", after_each=["a"]), step("c", after=["b"]), hold=True
    )
    follower = stage.submit_job(*(step(f"s{n}") for n in range(12)), after_any=[job])
    seen = []
    for kind, ids, how in [
        (rq.Cancel, ["_a_[0-199:2]", "_a_[1-50:4]"], {}),
        (rq.Finish, ["_a_[0-199:3]"], {}),
        (rq.Release, ["_a", "_b_[0-199:5]", "_a_[500-600:2]"], {}),
        (rq.Requeue, ["_a_[0-99]"], {"hold": True}),
        (rq.Update, ["_b_[0-199:7]"], {"changes": {"time_limit": 9}}),
        (rq.Update, [""], {"changes": {"time_limit": 60, "priority": 1}}),
        (rq.HoldTasks, [""], {"only": {"states": ["queued"]}}),
        (rq.Cancel, [""], {}),
        (rq.Requeue, [""], {}),
    ]:
        seen.append(stage.world.ask(kind, ids=[f"{job}{each}" for each in ids], **how).outcomes)
        settle(stage)
        for each in (job, follower):
            tasks = [(t.id, t.state, t.waiting and t.waiting.reason) for t in stage.tasks(each)]
            seen += tasks, stage.job(each).state
    return seen


def test_requests_come_to_the_same_in_slices_and_in_one_commit(monkeypatch):
    monkeypatch.setattr(work, "SLICE", 10**6)
    whole = story(Stage(nodes=0))
    assert whole[0][0].tasks == 100
    monkeypatch.setattr(work, "SLICE", SMALL)
    assert story(Stage(nodes=0)) == whole


def test_a_restart_between_any_two_slices_loses_and_repeats_nothing(monkeypatch):
    whole = story(Stage(nodes=0))
    monkeypatch.setattr(work, "SLICE", 150)
    stage = Stage(nodes=0)
    restart_after_every_commit(stage, monkeypatch)
    assert story(stage) == whole


def test_no_commit_grows_with_the_request_the_workflow_or_the_dependents(small, monkeypatch):
    stage = Stage(nodes=0)
    seen = commits_of(stage, monkeypatch)
    array = stage.submit(1, array="0-3999")
    stage.world.ask(rq.Finish, ids=[f"{array}_[{n}000-{n}999:2]" for n in (3, 2, 1, 0)])
    for _ in range(60):
        stage.submit_job(step("", array="0-99"), after_each=[array])
        stage.submit_job(step(""), once=[f"{array}_1:ended"])
    workflow = stage.submit_job(*(step(f"s{n}") for n in range(300)), after_any=[array], hold=True)
    for kind, job in [(rq.Cancel, array), (rq.Release, workflow), (rq.Requeue, array)]:
        assert stage.do(kind, job).changed
        settle(stage)
    assert stage.do(rq.Cancel, workflow).changed
    assert stage.job(workflow).state == "canceled"
    assert max(map(rows, seen)) <= 3 * SMALL


@pytest.mark.parametrize("kind", [rq.Cancel, rq.HoldTasks])
def test_no_task_starts_once_the_first_slice_of_a_request_is_stored(kind, small, monkeypatch):
    stage = Stage(nodes=0)
    first, second, other = (stage.submit(1, array=size) for size in ("0-399", "0-1", "0-1"))
    stage.do(rq.Finish, f"{first}_[0-399:2]")
    state = stage.world.journal.state
    with monkeypatch.context() as patch:
        can_move = Slicer._can_move
        patch.setattr(
            Slicer, "_can_move", lambda *args: not state.open_requests() and can_move(*args)
        )
        patch.setattr(slices, "work", stall_after_one_slice(state))
        asked = stage.world.request(kind, ids=[f"{first}_[0-399]", f"{second}_[0-1]"])
        assert stage.world.run(1, until=state.open_requests)
        Machine(stage.world, "n1", 1, lambda process: stage.ran[process.task].append(process))
        assert stage.until_ended(other).state == "finished"
        assert "still working through" in stage.job(second).waiting.detail
        assert asked not in stage.world.replies
    settle(stage)
    stage.world.run(5)
    assert [each.tasks for each in stage.world.replies[asked].outcomes] == [200, 2]
    assert sorted(stage.ran) == [f"{other}_0", f"{other}_1"]


def stall_after_one_slice(state, real=slices.work):
    def stalled(job, *usual):
        if not state.work(job.record.id):
            real(job, *usual)

    return stalled


def test_a_later_request_waits_behind_one_that_names_its_job(small):
    stage = Stage(nodes=0)
    long, short = stage.submit(1, array="0-999"), stage.submit(1)
    stage.world.request(rq.HoldTasks, ids=[f"{long}_[0-999:2]", str(short)])
    assert stage.world.run(1, until=stage.world.journal.state.open_requests)
    assert stage.do(rq.Release, short).tasks == 1
    settle(stage)
    assert stage.job(short).state == "queued"


def test_a_repeat_of_an_open_request_changes_nothing_and_is_told_to_wait(small):
    stage = Stage(nodes=0)
    job, world = stage.submit(1, array="0-1999"), stage.world
    request = {"ids": [f"{job}_[0-1999:2]"], "id": "once"}
    world.request(rq.Cancel, **request)
    assert world.run(1, until=world.journal.state.open_requests)
    world.request(rq.Cancel, **request)
    world.request(rq.Cancel, **request, takes_working=True)
    settle(stage)
    world.run(1)
    replies = [json.loads(body) for _, body in world.published if b'"id":"once"' in body]
    assert [each["type"] for each in replies] == ["working", "done"]
    assert replies[-1]["outcomes"][0]["tasks"] == 1000


def test_followers_hear_of_tasks_that_finish_together_in_one_round(monkeypatch):
    stage = Stage(nodes=0)
    parent = stage.submit(1, array="0-49")
    followers = [stage.submit_job(step("", array="0-49"), after_each=[parent]) for _ in range(100)]
    monkeypatch.setattr(work, "SLICE", 200)
    changes, apply = [], TaskTable.apply_grouped
    monkeypatch.setattr(TaskTable, "apply_grouped", lambda *a: changes.append(1) or apply(*a))
    for index in range(50):
        stage.world.request(rq.Finish, ids=[f"{parent}_{index}"])
    stage.world.run(5)
    assert len(changes) < 50 * 100 / 5
    assert {t.waiting.reason for job in followers for t in stage.tasks(job)} == {
        "nodes_unavailable"
    }


def test_a_follower_that_joins_during_a_round_hears_of_each_task_once(small, monkeypatch):
    monkeypatch.setattr("actors.job.dependents._RUNS_PER_MESSAGE", 3)
    stage = Stage(nodes=0)
    a, b = stage.submit(1, array="0-59"), stage.submit(1, array="0-59")
    job = {"steps": [step("", array="0-59")], "after_each": [a, b]}
    for n in range(6):
        stage.world.request(rq.Finish, ids=[f"{a}_[{n}-59:6]"])
        stage.world.request(rq.Submit, job=job)
        stage.world.run(0.004)
    stage.do(rq.Finish, f"{b}_[0-29]")
    stage.world.run(5)
    for follower in range(b + 1, b + 7):
        runs = stage.world.journal.state.runs(follower, "")
        assert [(start, status.awaits) for start, status in runs] == [(0, 0), (30, 1)]


def test_a_large_job_that_has_ended_is_not_read_again_for_each_of_its_parents(monkeypatch):
    stage = Stage(nodes=0)
    parents = [stage.submit(1) for _ in range(200)]
    monkeypatch.setattr(work, "SLICE", 40)
    job = stage.submit_job(step(""), after=parents)
    stage.do(rq.Cancel, job)
    state, reads = stage.world.journal.state, []
    spec = state.spec
    monkeypatch.setattr(state, "spec", lambda job: reads.append(job) or spec(job))
    for parent in parents:
        stage.do(rq.Finish, parent)
    settle(stage)
    assert job not in reads
    assert set(state.job(job).parents.values()) == {"passed"}


def test_a_large_workflow_runs_although_its_steps_are_stored_only_as_they_change(small):
    stage = Stage(nodes=1)
    steps = [
        step("s0", array="0-2"),
        *(step(f"s{n}", after_each=[f"s{n - 1}"]) for n in range(1, 30)),
    ]
    stage.world.request(rq.Submit, job={"steps": steps})
    assert stage.world.run(1, until=stage.world.journal.state.jobs_with_work)
    stage.world.kill_scheduler()
    (job,) = stage.world.journal.state.jobs_with_work()
    assert stage.world.journal.state.work(job).unsettled
    stage.world.start_scheduler()
    assert stage.until_ended(job).counts["finished"] == len(stage.ran) == 90


def test_a_fan_out_that_release_0_1_0_left_unfinished_goes_on():
    stage = Stage(nodes=0)
    parent = stage.submit(1)
    child = stage.submit_job(step(""), after=[parent])
    db = stage.world.journal.connection
    (before,) = db.execute("SELECT record FROM jobs WHERE id = ?", (child,)).fetchone()
    stage.do(rq.Finish, parent)
    stage.world.kill_scheduler()
    db.execute("UPDATE jobs SET record = ? WHERE id = ?", (before, child))
    untold = json.dumps({parent: 0, 99: 0})
    db.execute("UPDATE cluster SET record = json_set(record, '$.untold', json(?))", (untold,))
    db.executescript("DROP TABLE work; DROP TABLE requests")
    migration = schema.MIGRATIONS[4]
    start = migration.index("CREATE TABLE work")
    db.executescript(migration[start : migration.index("'$.untold');\n", start) + 12])
    assert stage.world.journal.state.jobs_with_work() == [parent]
    stage.world.start_scheduler()
    Machine(stage.world, "n1", 1, lambda _: None)
    assert stage.until_ended(child).state == "finished"


def test_the_limit_on_pieces_is_for_the_whole_request(monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_PIECES", 100)
    interleaved = "1_[0-99:4,2-99:4]"
    rq.Cancel(id="r", ids=[interleaved] * 2)
    with pytest.raises(ValueError, match="at most 100 pieces"):
        rq.Cancel(id="r", ids=[interleaved] * 3)


def test_a_user_with_too_many_open_requests_is_refused(small, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_REQUESTS", 1)
    stage = Stage(nodes=0)
    job = stage.submit(1, array="0-1999")
    stage.world.request(rq.Cancel, ids=[f"{job}_[0-1999:2]"])
    assert stage.world.run(1, until=stage.world.journal.state.open_requests)
    assert "still being carried out" in stage.world.ask(rq.Cancel, ids=[str(job)]).reason
    settle(stage)
    assert stage.do(rq.Cancel, job).changed
