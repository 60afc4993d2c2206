"""Walks one task through everything that can happen to it, and compares that with the table."""

from collections import deque
from functools import partial

from actors.job import task_table
from actors.job.actor import JobActor
from actors.journal.stored_status import StoredStatus
from actors.model import messages as m
from actors.model.records import Attempt, Caller, Verdict
from actors.model.settings import SchedulerSettings
from actors.model.task import Abandoned, Dispatched, Running, Stopping
from actors.model.transitions import TASK_TRANSITIONS, check_task_transition
from actors.model.work import Budget
from actors.scheduler.admission import admit
from broker.protocol import requests as rq
from broker.protocol.attempts import Result
from broker.protocol.specs import JobSpec
from broker.protocol.states import Cause

SETTINGS = SchedulerSettings.model_validate({"launch": {"auto_release": 1}})
OWNER = Caller("owner", False)
JOB, PARENT, NODE = 2, 1, "n1"
JOBS = {
    "plain": ({}, {}),
    "with a retry": ({}, {"retries": 1}),
    "with a retry at once": ({}, {"retries": 1, "retry_delay": 0}),
    "never rerun": ({}, {"no_rerun": True}),
    "to begin later": ({"begin": 2_000}, {}),
    "after an upstream task": ({"after_each": [PARENT]}, {}),
    "after two, and later": ({"after_each": [PARENT, 3], "begin": 2_000}, {}),
}
REQUESTS = [
    *(kind(id="r", ids=["2"]) for kind in (rq.Cancel, rq.Requeue, rq.HoldTasks, rq.Release)),
    *(kind(id="r", ids=["2_0"]) for kind in (rq.Cancel, rq.Finish, rq.Requeue)),
    rq.Cancel(id="r", ids=["2_0"], force=True),
    rq.Requeue(id="r", ids=["2_0"], hold=True),
    rq.Update(id="r", ids=["2_0"], changes={"time_limit": 60}),
]


class Walk:
    """A job of one task. The test plays its node, its users and its parents."""

    def __init__(self, spec, path):
        self.budget = Budget()
        self.actor, self.now = JobActor(JOB, "c", lambda: SETTINGS, None, {}, self.budget), 1_000.0
        self.unfinished_parents = list(spec.after_each or ())
        self.send(m.Create(admit(spec, OWNER.user, SETTINGS), OWNER, "key"))
        for _ in self.unfinished_parents:
            self.send(m.Continue())  # it makes itself known to a parent
        for move in path:
            move(self)

    def send(self, message):
        self.budget.refill()
        for each in (message, m.Flush()):
            self.actor.handle(each, m.Now(self.now, self.now))

    @property
    def status(self):
        return self.actor.job.steps[""].table[0]

    @property
    def attempt(self):
        return Attempt(JOB, "", 0, self.status.attempt, "2_0")

    def situation(self):
        """What tells situations apart. The walk goes on from the first of each that it meets."""
        status, job = self.status, self.actor.job.record
        phases = type(status.phase), type(status.visible_phase)
        stop = isinstance(status.phase, Stopping) and status.stop.model_dump_json(
            include={"kind", "force", "preempted_for"}
        )
        waits = status.awaits, status.not_before is None, status.hold is None
        return *phases, stop, waits, status.state, status.cause is Cause.NODE_LOST, not job.stop

    def moves(self):
        phase = self.status.phase
        yield from (partial(Walk.ask, request=each) for each in REQUESTS)
        yield from (Walk.grant, Walk.wait, Walk.reclaim)
        if self.unfinished_parents:
            yield Walk.finish_a_parent
        if self.status.node:
            yield partial(Walk.end, cause=Cause.LAUNCH_FAILED)
            yield partial(Walk.end, cause=Cause.LAUNCH_FAILED, node_fault="broken")
            yield partial(Walk.lose, how="lost")
            yield Walk.preempt
            if not isinstance(phase, Running):
                yield from (Walk.start, Walk.give_back)
            if not isinstance(phase, Dispatched):  # the node actor reports a start before an end
                yield from (partial(Walk.end, cause=cause) for cause in (None, Cause.EXIT_CODE))
            if isinstance(phase, Stopping) and phase.stop.force:
                yield partial(Walk.lose, how="abandoned")

    def ask(self, request):
        self.send(m.ApplyAction(1, request, OWNER))

    def grant(self):
        self.send(m.Grant("", NODE, 1))

    def wait(self):
        self.now += 2_000
        self.send(m.TimerFired())

    def finish_a_parent(self):
        self.send(m.ParentUpdate(self.unfinished_parents.pop(), Verdict.PENDING, ((0, 1),)))

    def reclaim(self):
        self.send(m.Reclaim(NODE, [(self.attempt, self.actor.job.record.generation)]))

    def result(self, **facts):
        return Result(seq=1, task="2_0", attempt=self.status.attempt, started=0, ended=0, **facts)

    def start(self):
        self.send(m.AttemptUpdates(NODE, started=[(self.attempt, self.result())]))

    def end(self, **facts):
        self.send(m.AttemptUpdates(NODE, ended=[(self.attempt, self.result(**facts))]))

    def preempt(self):
        self.send(m.Preempted([self.attempt], 9, "other"))

    def give_back(self):
        self.send(m.AttemptUpdates(NODE, returned=[self.attempt]))

    def lose(self, how):
        start = self.result() if isinstance(self.status.phase, Running) else None
        self.send(m.AttemptUpdates(NODE, **{how: [m.Loss(self.attempt, start, "gone")]}))


def explore(job, step):
    """Tries every move in every situation that can be reached."""
    steps = [{"command": ["true"], "cwd": "/", "array": "0-0", **step}]
    spec = JobSpec.model_validate({"steps": steps, **job})
    paths, seen = deque([()]), set()
    while paths:
        path = paths.popleft()
        walk = Walk(spec, path)
        assert StoredStatus.of(walk.status).status() == walk.status
        if walk.situation() not in seen:
            seen.add(walk.situation())
            paths.extend((*path, move) for move in walk.moves())


def test_the_table_has_exactly_the_transitions_that_can_happen(monkeypatch):
    taken = set()

    def check(old, trigger, new):
        check_task_transition(old, trigger, new)
        if not (isinstance(old, Abandoned) and isinstance(new, Abandoned)):
            taken.add((type(old), trigger, type(new)))

    monkeypatch.setattr(task_table, "check_task_transition", check)
    for options in JOBS.values():
        explore(*options)
    assert taken == {
        (phase, trigger, target)
        for phase, moves in TASK_TRANSITIONS.items()
        for trigger, targets in moves.items()
        for target in targets
    }
