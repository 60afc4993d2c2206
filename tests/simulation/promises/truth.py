"""P6: what a user is told is true as it leaves the scheduler."""

from broker.protocol import codec
from broker.protocol import requests as rq
from broker.protocol.states import NodeState, Reason, State
from tests.simulation.promises.check import Check, job_of
from tests.simulation.users import JOINS, tasks_of

# A worker sends a sample for 8 s. A heartbeat may then be 3 s late, and counts for `suspect_after`.
_OLDEST_SAMPLE = 30


class WhatIsToldIsTrue(Check):
    name = "P6"

    def published(self, address, body):
        if address.startswith("client.") and b'"type":"tasks"' in body[:40]:
            page = codec.decode(body, rq.TaskPage)
            for task in () if page.id in self.world.about_the_past else page.tasks:
                self._judge(task)

    def changed(self, task, old, new):
        if new.state is State.RUNNING:
            ran = any(each.attempt == new.attempt for each in self.ledger.processes[task])
            self.require(ran, f"{task} is said to run, and has not started", task)

    def _judge(self, told):
        task, status = told.id, self.ledger.tasks[told.id]
        self.require(told.state is status.state, f"{task} is not {told.state}", task)
        if told.usage:
            self._judge_usage(told)
        if told.waiting:
            what = f"{task} does not wait for {told.waiting.reason} ({told.waiting.detail})"
            self.require(self._is_true(told.waiting.reason, task, status), what, task)
        elif status.state in (State.QUEUED, State.HELD):
            is_stopped = self.ledger.jobs[job_of(task)].stop
            self.require(is_stopped, f"{task} waits, and no reason is given", task)

    def _judge_usage(self, told):
        """A task's figures are those of its own attempt, and of a moment not long ago."""
        task, now = told.id, self.world.now
        (process,) = (each for each in self.ledger.processes[task] if each.attempt == told.attempt)
        ran = process.ran + (0 if process.since is None else now - process.since)
        behind = ran - told.usage.cpu_time / process.cpus
        what = f"{task} has run for {ran:.1f} s, and is said to have used {told.usage}"
        self.require(not told.state.ended and -0.01 <= behind < _OLDEST_SAMPLE, what, task)

    def _is_true(self, reason, task, status):
        nodes, job, step = self.ledger.nodes, job_of(task), self.users.steps[task]
        if (reason is Reason.HELD) != (status.state is State.HELD):
            return False
        if status.node and nodes[status.node].state is not NodeState.UP:
            return reason in (Reason.HELD, Reason.NODES_UNAVAILABLE)
        if status.state is not State.QUEUED:
            return reason is Reason.HELD
        if reason is Reason.DEPENDENCY and self.ledger.is_unsettled(job):
            return True
        usable = {name for name, node in nodes.items() if node.is_open}
        siblings = [self.ledger.tasks[each] for each in tasks_of(job, step)]
        match reason:
            case Reason.THROTTLE:
                most = int((step["array"] or "").partition("%")[2] or len(siblings) + 1)
                most = min([most, *filter(None, self.users.updates(job, "throttle"))])
                return sum(each.node is not None for each in siblings) >= most
            case Reason.BACKOFF if self.ledger.jobs[job].postponed:
                return bool(self.users.updates(job, "begin"))
            case Reason.BACKOFF if not status.attempt:
                return job in self.users.dates  # `JobsBeginOnTime` sees to how long
            case Reason.BACKOFF:
                return 0 < status.failures <= (step.get("retries") or 0) and not status.node
            case Reason.DEPENDENCY:
                return any(state != "finished" for state in self._upstream(job, step))
            case Reason.DEPENDENCY_FAILED:
                return self._may_be_dead_end(job, step)
            case Reason.NODES_UNAVAILABLE if self.world.host.system.health.stops_placement:
                return True
            case Reason.NODES_UNAVAILABLE | Reason.IMPOSSIBLE:
                return not usable - self._shunned(job, step)
            case Reason.RESOURCES | Reason.PRIORITY:
                return bool(status.node or usable) and self._is_free_to_start(job, step, status)
        return False

    def _upstream(self, job, step):
        """The states of all the tasks and jobs that it may be waiting for."""
        spec = self.users.specs[job]
        named = {name for join in JOINS for name in step.get(join, ())}
        for other in spec["steps"]:
            if other["name"] in named or (step.get("always") and not other["always"]):
                yield from (self.ledger.tasks[task].state for task in tasks_of(job, other))
                yield from self._upstream(job, other)
        yield from (self.ledger.jobs[parent].state for parent in self.users.parents(job))

    def _may_be_dead_end(self, job, step):
        """Something that it hangs on has failed or been stopped, or it waits for a failure."""
        jobs, parents = self.ledger.jobs, self.users.parents(job)
        if not (parents or step.get("max_failures") or any(map(step.get, JOINS))):
            return False
        return any(
            jobs[each].stop
            or jobs[each].counts[State.FAILED] + jobs[each].counts[State.CANCELED]
            or any(s.get("after_failure") for s in [self.users.specs[each], *steps])
            or any(c.endswith(":failed") for c in self.users.specs[each].get("once", ()))
            for each in self._family(job)
            for steps in [self.users.specs[each]["steps"]]
        )

    def _family(self, job):
        yield job
        for parent in self.users.parents(job):
            yield from self._family(parent)

    def _shunned(self, job, step):
        """The nodes where its launches, its tasks or its set-up have failed."""
        record = self.world.journal.state.steps(job, [step["name"]])[step["name"]]
        hooks = {run.node for run in self.ledger.jobs[job].hooks if run.state == "failed"}
        return {*record.barred, *record.avoided, *hooks}

    def _is_free_to_start(self, job, step, status):
        if status.node or step.get("always"):
            return True
        steps = {each["name"]: each for each in self.users.specs[job]["steps"]}
        above = [task for name in step.get("after", ()) for task in tasks_of(job, steps[name])]
        return not any(self.ledger.tasks[task].state is State.RUNNING for task in above)
