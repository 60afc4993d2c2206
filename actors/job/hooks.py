"""A job's hooks: `node_setup` before its first task on a node, and `node_cleanup` at its end."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from actors.job.context import JobContext
from actors.job.event_buffer import Details
from actors.job.outcomes import describe_failure
from actors.model.records import Attempt, HookRun, HookState
from broker.protocol.attempts import Result
from broker.protocol.ids import CLEANUP_STEP, SETUP_STEP, task_id
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.states import Cause


class HookLaunch(NamedTuple):
    """What a node needs to run a hook, which it does as if the hook were a task."""

    node: str
    spec: StepSpec
    attempt: Attempt


class Hooks:
    """The runs of a job's hooks. The public fields are stored in the job's record."""

    def __init__(self, context: JobContext, spec: JobSpec, steps: Mapping[str, StepSpec]) -> None:
        self._context = context
        self._spec = spec
        self._steps = steps  # with the changes that `hopq update` has made
        record = context.record
        self.runs = list(record.hooks)  # every run so far, at its own index
        self.setups = dict(record.setups)  # by node, the index of the set-up that counts there
        self.lost_setups = record.lost_setups
        self.to_clean = list(record.to_clean)
        # By node that is being set up, the step that was granted room there and for how many
        # tasks. Those tasks wait for that node, and do not ask for another.
        self._reserved: dict[str, tuple[str, int]] = {}
        self.setup_changes = 0  # rises whenever a set-up begins, ends or is forgiven

    def running(self) -> list[HookRun]:
        return [run for run in self.runs if run.state == "running"]

    def attempt(self, run: HookRun) -> Attempt:
        job = self._context.record.id
        return Attempt(job, run.step, run.index, 1, task_id(job, run.step, run.index))

    def nodes_where_setup(self, state: HookState) -> frozenset[str]:
        return frozenset(node for node, at in self.setups.items() if self.runs[at].state == state)

    def reserved(self, step: str) -> int:
        """Returns how many of a step's tasks wait for a set-up that is running."""
        return sum(count for name, count in self._reserved.values() if name == step)

    def needs_setup(self, node: str) -> bool:
        return self._spec.node_setup is not None and node not in self.nodes_where_setup("finished")

    def begin_setup(self, node: str, step: StepSpec, granted: int) -> HookLaunch | None:
        """Begins the set-up of a node on which `step` has been granted room for some tasks."""
        if node in self.setups:  # another step has just begun it
            return None
        self.setups[node] = len(self.runs)
        self._reserved[node] = (step.name, granted)
        self.setup_changes += 1
        needs = {"cpus": step.cpus, "memory": step.memory, "always": step.always}
        return self._begin(SETUP_STEP, node, step, **needs)

    def begin_cleanups(self) -> list[HookLaunch]:
        nodes, self.to_clean = self.to_clean, []
        first = next(iter(self._steps.values()))
        return [self._begin(CLEANUP_STEP, node, first) for node in nodes]

    def skip_cleanups(self, why: str) -> None:
        for launch in self.begin_cleanups():
            self._end(launch.attempt, "skipped", why)

    def forgive_failed_setups(self) -> None:
        """Lets the set-up be tried again where it has failed, after a user's release."""
        self.lost_setups = 0
        self.setup_changes += 1
        for node in self.nodes_where_setup("failed"):
            del self.setups[node]

    def forget_setups(self) -> None:
        """Makes every node be set up again, after a requeue of the job."""
        self.setups.clear()
        self.lost_setups = 0

    def owe_cleanup(self, node: str) -> None:
        if self._spec.node_cleanup is not None and node not in self.to_clean:
            self.to_clean.append(node)

    def started(self, node: str, attempt: Attempt) -> None:
        if self.runs[attempt.array_index].state != "running":
            return
        if attempt.step == SETUP_STEP:
            self.owe_cleanup(node)
        self.add_event(attempt, "started", Details(node=node))

    def ended(self, attempt: Attempt, result: Result) -> None:
        self._end(attempt, "failed" if result.cause else "finished", describe_failure(result))
        if attempt.step == SETUP_STEP and result.cause is Cause.CANCELED:
            # The node is not at fault, and an `always` step may yet need to run there.
            node = self.runs[attempt.array_index].node
            if self.setups.get(node) == attempt.array_index:
                del self.setups[node]

    def interrupted(self, node: str, attempt: Attempt, why: str | None) -> None:
        """Ends a run that left no result. With no `why` it never started, and is tried again."""
        if self.runs[attempt.array_index].state != "running":
            return
        self._end(attempt, "skipped", why or "it did not start")
        stop = self._context.record.stop
        if attempt.step == SETUP_STEP:
            self.setups.pop(node, None)
            self.lost_setups += why is not None
        elif why is None and not (stop and stop.force):
            self.owe_cleanup(node)

    def _begin(self, hook: str, node: str, like: StepSpec, **options: Any) -> HookLaunch:
        """Adds a run of `hook`, in the folder and the environment of the step `like`."""
        run = HookRun(hook, len(self.runs), node)
        self.runs.append(run)
        spec = StepSpec(
            name=hook,
            command=getattr(self._spec, hook),
            time_limit=self._spec.hook_timeout,
            cwd=like.cwd,
            env=like.env,
            clean_env=like.clean_env,
            grace=like.grace,
            lost_after=0,
            partition=like.partition,
            project=like.project,
            reservation=like.reservation,
            **options,
        )
        return HookLaunch(node, spec, self.attempt(run))

    def _end(self, attempt: Attempt, state: HookState, message: str | None) -> None:
        run = self.runs[attempt.array_index]
        if run.state == "running":
            self.runs[run.index] = replace(run, state=state, message=message)
            if run.step == SETUP_STEP:
                self._reserved.pop(run.node, None)
                self.setup_changes += 1
            self.add_event(attempt, state, Details(node=run.node, message=message))

    def add_event(self, attempt: Attempt, what: str, details: Details) -> None:
        """Records an event about one run of a hook."""
        hook, index = attempt.step, attempt.array_index
        self._context.events.add_for_tasks(
            f"{hook}.{what}", details, hook, [range(index, index + 1)], indexed=True
        )
