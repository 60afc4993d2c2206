"""What running tasks use: how the figures reach users, and when they are withheld."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.stage import Stage, step

MIB = 2**20


def running(stage, **filters):
    tasks, after, pages = [], ("", 0), 0
    while after is not None:
        page = stage.world.ask(rq.ListRunning, after=after, **filters)
        tasks, after, pages = [*tasks, *page.tasks], page.next, pages + 1
    return tasks, pages


@pytest.fixture
def stage():
    stage = Stage(nodes=1)
    stage.submit(10_000, cpus=2, memory=64 * MIB, lost_after=600)
    stage.world.run(5)
    return stage


def test_every_listing_has_the_figures_within_seconds(stage):
    usage = stage.task(1).usage
    assert (usage.cpus, usage.memory, usage.peak_memory) == (2, 32 * MIB, 32 * MIB)
    assert 2 <= usage.cpu_time <= 10
    ((top,), _), (job,) = running(stage), stage.world.ask(rq.GetOverview).jobs
    assert (top.id, top.cpus, top.memory, top.usage.cpus) == ("1_0", 2, 64 * MIB, 2)
    assert job.groups[0].first.usage.cpus == 2
    stage.do(rq.Cancel, 1)
    stage.until_ended(1)
    assert stage.task(1).usage is None
    assert running(stage)[0] == []


def test_sampling_writes_nothing_to_the_journal(stage, monkeypatch):
    def commits_in_two_minutes():
        state, commits = stage.world.journal.state, []
        commit = state.commit
        with monkeypatch.context() as patch:
            patch.setattr(state, "commit", lambda writes: (commits.append(writes), commit(writes)))
            stage.world.run(120)
        return [[type(write).__name__ for write in writes] for writes in commits]

    stage.world.run(30)
    before, sampled = stage.task(1).usage, commits_in_two_minutes()
    assert stage.task(1).usage.cpu_time > before.cpu_time + 200
    monkeypatch.setattr("tests.simulation.keeper.Keeper._sample", lambda self, now: None)
    unsampled = commits_in_two_minutes()
    assert stage.task(1).usage is None
    assert sampled == unsampled  # fair share and the node's last sighting are saved either way


def test_a_short_task_is_never_sampled():
    stage = Stage(nodes=1)
    stage.until_ended(stage.submit(0.9, array="1-20"))
    stage.until_ended(stage.submit(5))
    assert [task for task, (each,) in stage.ran.items() if each.keeper.sampler.history()] == ["2_0"]


@pytest.mark.parametrize(
    ("fault", "mend"),
    [
        (lambda node: node.cut_off(), lambda node: node.reconnect(mend=True)),
        (lambda node: node.kill_worker(), lambda node: node.start_worker()),
        (lambda node: node.pause(keepers=True), lambda node: node.resume()),
    ],
    ids=["a silent node", "a dead worker", "a stuck keeper"],
)
def test_stale_figures_are_withheld_and_fresh_ones_come_back(stage, fault, mend):
    before = stage.task(1).usage
    fault(stage.nodes[0])
    stage.world.run(11)
    assert (stage.task(1).state, stage.task(1).usage) == ("running", None)
    assert running(stage)[0][0].usage is None
    mend(stage.nodes[0])
    stage.world.run(8)
    assert stage.task(1).usage.cpu_time > before.cpu_time


def test_a_frozen_task_has_no_figures_and_its_freeze_is_no_part_of_the_next(stage):
    (node,) = stage.nodes
    node.cut_off()
    (process,) = stage.ran["1_0"]
    while process.runs:
        process.keeper.advance()  # a real keeper samples up to the freeze, with no renewals
        stage.world.run(0.5)
    _, receive = stage.hold_back(node, "answer")
    node.reconnect(mend=True)
    stage.world.run(3)
    ((task,), _) = running(stage)
    assert (task.node_state, task.frozen, task.usage) == ("up", True, None)
    node.receive = receive
    assert stage.world.run(10, until=lambda: process.runs)
    stage.world.run(5)
    assert stage.task(1).usage.cpus == 2


def test_figures_return_after_a_restart_and_not_from_heartbeats_that_waited(stage):
    stage.world.kill_scheduler()
    stage.world.run(3)
    stage.world.start_scheduler()
    stage.world.run(3)
    assert stage.task(1).usage.cpus == 2
    stage.world.kill_scheduler()
    stage.world.run(3)
    stage.nodes[0].kill_worker()
    stage.world.run(5)
    stage.world.start_scheduler()
    stage.world.run(0.5)
    assert stage.task(1).usage is None


def test_running_tasks_are_filtered_and_paged(monkeypatch):
    monkeypatch.setattr("actors.queries.paging.PAGE_WORK", 20)
    stage = Stage(nodes=3, cpus=4)
    stage.submit_job(step("a", 100, array="1-5"), step("b", 100, array="1-3"))
    stage.submit(100, array="1-30")
    stage.world.run(3)

    def ids(**filters):
        return sorted(task.id for task in running(stage, **filters)[0])

    tasks, pages = running(stage)
    assert pages > 2
    assert ids() == sorted(stage.ran)
    assert len(tasks) == 12
    assert ids(of=["1_a_[2-3]", "1_b"]) == ["1_a_2", "1_a_3", "1_b_1", "1_b_2", "1_b_3"]
    assert ids(node="n2") == sorted(task for task, (p,) in stage.ran.items() if p.node == "n2")
    assert (ids(owner=tasks[0].owner), ids(owner="nobody")) == (ids(), [])
    for unknown in ({"of": ["9"]}, {"node": "n9"}):
        assert stage.world.ask(rq.ListRunning, **unknown).code == "not_found"
