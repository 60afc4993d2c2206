"""One job in memory, and its life: from queued, through stopping, to an end or a new generation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from actors.effects import Effect, Publish, Tell
from actors.job.chronicle import Chronicle, Fact
from actors.job.controls import Selection, order_for
from actors.job.hooks import Hooks
from actors.job.step import Step
from actors.messages import Assign, Halt, Now
from actors.records import Attempt, JobRecord, Status
from broker.protocol import addresses
from broker.protocol.ids import SETUP_STEP
from broker.protocol.node_messages import CancelJob
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.states import JOB_MOVES, Change, State, StopKind, move
from broker.protocol.views import Stop

StoredRuns = Mapping[str, Iterable[tuple[int, Status]]]


class Job:
    def __init__(
        self, cluster: str, record: JobRecord, spec: JobSpec, runs: StoredRuns | None = None
    ) -> None:
        self._cluster = cluster
        self.record = record
        self.spec = spec
        self.chronicle = Chronicle(record.id)
        self.steps = {
            step.name: Step(record, step, self.chronicle, runs[step.name] if runs else None)
            for step in spec.steps
        }
        self.hooks = Hooks(record, spec, self.chronicle)
        self.out: list[Effect] = []

    def count(self, *states: State) -> int:
        return sum(step.table.counts[state] for step in self.steps.values() for state in states)

    def whole(self) -> list[Selection]:
        return [Selection(step, [step.everything]) for step in self.steps.values()]

    def assign(
        self, node: str, step: StepSpec, attempts: list[tuple[Attempt, float | None]]
    ) -> None:
        job = self.record
        assign = Assign(step, attempts, job.owner, self.spec.umask, job.generation, job.revision)
        self.out.append(Tell(addresses.node(node), assign))

    def halt(self, selections: list[Selection], *, broadcast: bool = False) -> None:
        """Tells the nodes of the attempts that a stop or a hold has affected."""
        for selection in selections:
            for (node, stop), attempts in selection.affected.items():
                order = order_for(stop) if stop else None
                self.out.append(Tell(addresses.node(node), Halt(attempts, order, broadcast)))

    def stop(self, stop: Stop) -> int:
        """Stops the whole job, and returns how many tasks that reaches on the nodes."""
        job, order = self.record, order_for(stop)
        job.stop = stop
        how = f"{'forced ' if stop.force else ''}{stop.kind}{', letting tasks run' * stop.let_run}"
        why = Fact("", by=stop.by, message=f"{how}: {stop.message}" if stop.message else how)
        if job.state is State.STOPPING:
            self.chronicle.about_job(why._replace(kind="job.stopping"))
        else:
            self._become(Change.STOPPING, why)
        selections = [
            Selection(step, [range(at, at + 1) for at in sorted(step.table.placed)])
            for step in self.steps.values()
        ]
        others: dict[str, list[Attempt]] = defaultdict(list)
        for run in self.hooks.running():
            if stop.force or run.step == SETUP_STEP:
                others[run.node].append(self.hooks.attempt(run))
        reached = 0
        for selection in selections:
            if stop.let_run:
                for at, status in selection.step.table.placed.items():
                    assert status.node is not None
                    others[status.node].extend(selection.step.attempts(range(at, at + 1), status))
            else:
                reached += selection.stop(stop, placed_only=True)
        self.halt(selections, broadcast=True)
        for node, attempts in others.items():
            self.out.append(Tell(addresses.node(node), Halt(attempts, order, broadcast=True)))
        if reached or others:
            cancel = CancelJob(
                cluster=self._cluster, job=job.id, generation=job.generation, order=order
            )
            self.out.append(Publish(addresses.ALL_WORKERS, cancel))
        return reached

    def reopen(self, stop: Stop) -> None:
        job = self.record
        job.generation += 1
        job.stop, job.ended, job.except_causes = None, None, ()
        job.setups.clear()
        job.lost_setups = 0
        for step in self.steps.values():
            step.record.barred.clear()
        self._become(Change.QUEUED, Fact("", by=stop.by, message=stop.message or "requeued"))

    def advance(self, now: Now) -> None:
        """Takes the steps toward the job's end that are now due."""
        job = self.record
        if job.state.ended or self.has_live_tasks():
            return
        if job.stop is None and self.count(State.QUEUED, State.HELD):
            return
        self.chronicle.turn_page()
        if job.stop and job.stop.force:
            self.hooks.skip_cleanups("the job was stopped with --force")
        if not any(run.step == SETUP_STEP for run in self.hooks.running()):
            for node, spec, attempt in self.hooks.begin_cleanups():
                self.assign(node, spec, [(attempt, None)])
        if self.hooks.running():
            if job.state is not State.STOPPING:
                self._become(Change.STOPPING, Fact("", message="cleaning up"))
        elif job.stop and job.stop.kind is StopKind.REQUEUE:
            stop, but = job.stop, job.except_causes
            self.reopen(stop)
            for selection in self.whole():
                selection.requeue(stop, [State.FAILED], but)
            self.advance(now)
        else:
            self._end(now)

    def settle(self) -> None:
        """Brings `queued`, `held` and `running` up to date, once for a batch so as not to flap."""
        state = self.record.state
        if state.ended or state is State.STOPPING:
            return
        between_tasks = (
            state is State.RUNNING and self.has_live_tasks() and self.count(State.QUEUED)
        )
        if self.count(State.RUNNING, State.STOPPING) or between_tasks:
            change = Change.STARTED
        else:
            change = Change.QUEUED if self.count(State.QUEUED) else Change.HELD
        if change in JOB_MOVES[state]:
            self._become(change, Fact(""))

    def has_live_tasks(self) -> bool:
        placed = (status for step in self.steps.values() for status in step.table.placed.values())
        return any(not status.abandoned for status in placed)

    def _end(self, now: Now) -> None:
        job = self.record
        job.ended = now.wall
        if job.stop:
            change = Change.CANCELED if job.stop.kind is StopKind.CANCEL else Change.FINISHED
            self._become(change, Fact("", by=job.stop.by, message=job.stop.message))
        else:
            self._become(Change.FAILED if self.count(State.FAILED) else Change.FINISHED, Fact(""))

    def _become(self, change: Change, why: Fact) -> None:
        self.record.state = move(JOB_MOVES, self.record.state, change)
        self.chronicle.about_job(why._replace(kind=f"job.{change}"))
        self.chronicle.turn_page()

    def mark_started(self, now: Now) -> None:
        job = self.record
        job.started = job.started or now.wall
        if job.state in (State.QUEUED, State.HELD):
            self._become(Change.STARTED, Fact(""))
