"""Random workflows in a storm, checked against what their processes really did.

`python -m tests.simulation.graphs FIRST LAST` runs a range of seeds.
"""

import sys
from functools import cache

from broker.protocol import requests as rq
from broker.protocol.ids import Selector
from broker.protocol.states import State
from tests.simulation.storm import Broken, Storm

JOINS = ("after", "after_any", "after_failure", "after_each")


class GraphStorm(Storm):
    """On even seeds no user interferes, and every job must end as `expected` works out."""

    def __init__(self, seed):
        super().__init__(seed)
        self.specs = {}  # by request
        self.fates = {}  # task: how many of its attempts fail
        self.mended = False
        for machine in self.world.machines.values():
            machine.script = self._script

    # What happens.

    def _script(self, task, attempt, command):
        if "node_" in task or self.mended:
            return command
        failures = self.fates.setdefault(task, self.random.choice([0] * 8 + [1, 99]))
        return [command[0], int(attempt <= failures)]

    def _submit(self):
        pick, steps = self.random.choice, []
        for number in range(self.random.randint(1, 7)):
            steps.append(self._step(f"s{number}", steps))
        job = {"steps": self.random.sample(steps, len(steps))}
        if pick([0, 0, 0, 1]):
            job["node_setup"] = ["0.1", "0"]
        known = self._jobs()
        for parent in self.random.sample(sorted(known), min(pick([0, 0, 1, 2]), len(known))):
            theirs = known[parent]["steps"]
            heads = [s for s in steps if not s.get("always") and not any(map(s.get, JOINS))]
            alike = len(theirs) == 1 and all(s["array"] == theirs[0]["array"] for s in heads)
            join = "after_each" if alike and theirs[0]["array"] else pick(JOINS[:3])
            job.setdefault(join, []).append(parent)
        request = self.world.request(rq.Submit, job=job)
        self.specs[request] = job
        self.requests.append(request)

    def _step(self, name, earlier):
        pick = self.random.choice
        step = {
            "name": name,
            "command": [pick(["0.005", "0.3", "2"]), "0"],
            "array": pick([None, "1-4", "1-4"]),
            "cpus": pick([1, 1, 2]),
            "tolerate": pick([None, None, 1, "50%"]),
            "retries": pick([None, None, 1]),
            "always": pick([False] * 7 + [True]),
        }
        if self.seed % 2:
            step |= {"max_failures": pick([None] * 4 + [1]), "critical": pick([False] * 7 + [True])}
        for above in self.random.sample(earlier, min(pick([0, 1, 1, 2, 3]), len(earlier))):
            joins = ["after", "after", "after_any"]
            if not step["always"]:
                joins += ["after_failure"] + ["after_each"] * 3 * bool(
                    step["array"] and above["array"]
                )
            if step["always"] or not above["always"]:
                step.setdefault(pick(joins), []).append(above["name"])
        return step

    def _interfere(self):
        pick, jobs = self.random.choice, self._jobs()
        if not jobs or self.seed % 2 == 0:
            return
        job = pick(sorted(jobs))
        self.touched.add(job)
        step = pick(jobs[job]["steps"])
        task = pick(self._tasks(job, step))
        kind, how = pick(
            [(rq.Cancel, {}), (rq.Cancel, {"force": True}), (rq.HoldTasks, {}), (rq.Release, {})]
            + [(rq.Requeue, {})] * 3
        )
        target = pick([str(job), task, f"{job}_{step['name']}"])
        self.requests.append(self.world.request(kind, ids=[target], **how))

    def _is_hopeless(self, job):
        return False

    def _is_blocked(self, job):
        """By a parent that has ended the wrong way, or that is itself blocked."""
        record, spec = self.world.journal.job(job), self._jobs()[job]
        waiting = self.world.ask(rq.GetJob, job=job).job.waiting
        if record.state.ended or waiting is None:
            return False
        parents = [parent for join in JOINS for parent in spec.get(join, ())]
        return waiting.reason == "dependency_failed" or any(map(self._is_blocked, parents))

    # The promises.

    def _on_start(self, process):
        if "node_" not in process.task:
            chosen = Selector.parse(process.task)
            if spec := self._jobs().get(chosen.job):
                self._check_dependencies(process, chosen, spec)
        self.processes[process.task].append(process)
        self.live.append(process)

    def _check_dependencies(self, process, chosen, spec):
        def require(holds, what):
            if not holds:
                raise Broken(f"{process.task} started {what}", process.task)

        job, steps = chosen.job, {step["name"]: step for step in spec["steps"]}
        step, calm = steps[chosen.step], not self.touched
        named = {name: join for join in JOINS for name in step.get(join, ())}
        if step["always"]:
            named = dict.fromkeys([*named, *(n for n in steps if not steps[n]["always"])], "last")
        for name, join in named.items():
            tasks = self._tasks(job, steps[name])
            if join == "after_each":
                mine = tasks[chosen.indices.at(0) - 1]
                require(self._succeeded(mine), f"before {mine} had succeeded")
                continue
            require(join != "after" or self._passed(job, steps[name]), f"though {name} had failed")
            busy = any(each.runs for task in tasks for each in self.processes[task])
            require(not (calm and busy), f"while {name} ran")
        for parent in spec.get("after", ()) if calm else ():
            require(self.world.journal.job(parent).state == "finished", f"before job {parent}")
        for parent in spec.get("after_each", ()) if not named and not step["always"] else ():
            mine = self._tasks(parent, self._jobs()[parent]["steps"][0])[chosen.indices.at(0) - 1]
            require(self._succeeded(mine), f"before {mine} had succeeded")
        if calm and named and not step["always"]:
            self._check_results_file(process, job, chosen, steps, named)

    def _check_results_file(self, process, job, chosen, steps, named):
        wanted = []
        for name, join in named.items():
            tasks = self._tasks(job, steps[name])
            wanted += [tasks[chosen.indices.at(0) - 1]] if join == "after_each" else tasks
        if sorted(entry.id for entry in process.results) != sorted(wanted):
            raise Broken(f"{process.task} got the wrong HOPQ_RESULTS", process.task)
        for entry in process.results:
            if entry.state == "finished" and not self._succeeded(entry.id):
                raise Broken(f"{process.task} was told that {entry.id} finished", process.task)

    def _check_the_jobs(self):
        if self.seed % 2 == 0:
            for job in self._jobs():
                self._check_against_expected(job)
        # Mended and requeued, parents first, everything runs that nobody has canceled.
        self.mended = True
        for job, spec in sorted(self._jobs().items()):
            self.touched.add(job)
            self.world.ask(rq.Requeue, ids=[str(job)])
            self._run_out()
            tasks = self.world.ask(rq.ListTasks, of=str(job)).tasks
            for task in tasks:
                if task.state is State.FAILED and not self._is_blocked(job):
                    raise Broken(f"{task.id} is still failed after a requeue", task.id)
                if task.state is State.QUEUED and task.waiting is None:
                    raise Broken(f"{task.id} waits for no reason", task.id)
            has_excuse = any(task.state is State.CANCELED for task in tasks)
            has_excuse |= any(map(spec.get, JOINS))
            has_excuse |= any(step.get("after_failure") for step in spec["steps"])
            if not has_excuse and any(task.state is not State.FINISHED for task in tasks):
                raise Broken(f"job {job} did not revive", str(job))

    def _check_against_expected(self, job):
        states, verdict = self.expected(job)
        found = {task.id: task.state for task in self.world.ask(rq.ListTasks, of=str(job)).tasks}
        if found != states:
            wrong = next(task for task in states if found[task] != states[task])
            raise Broken(f"{wrong} is {found[wrong]}, not {states[wrong]}", wrong)
        if self.world.journal.job(job).state != verdict:
            raise Broken(f"job {job} is not {verdict}", str(job))

    def expected(self, job):
        """Each task's state and the job's, by plain recursion over the graph."""
        spec = self._jobs()[job]
        steps = {step["name"]: step for step in spec["steps"]}
        parents = {j: [self.expected(parent) for parent in spec.get(j, ())] for j in JOINS}
        ends = {join: [state for _, state in parents[join]] for join in JOINS}
        allowed = (
            all(state == "finished" for state in ends["after"])
            and "queued" not in ends["after_any"] + ends["after_failure"]
            and (not ends["after_failure"] or "failed" in ends["after_failure"])
        )

        @cache
        def fare(name):
            step, tasks = steps[name], self._tasks(job, steps[name])
            above = {join: [fare(each) for each in step.get(join, ())] for join in JOINS}
            said = {join: [verdict for _, verdict in above[join]] for join in JOINS}
            each = above["after_each"]
            if step["always"]:
                said = {join: [] for join in JOINS} | {
                    "after_any": [fare(n)[1] for n in steps if not steps[n]["always"]]
                }
            elif not any(said.values()):
                each = [(list(states.values()), None) for states, _ in parents["after_each"]]
            never = ["queued"] * len(tasks)
            waits = [v for join in JOINS[:3] for v in said[join]]
            if not allowed or "pending" in waits:
                return never, "pending"
            is_pending = "pending" in said["after_each"]
            for verdict in ("failed", "skipped"):
                if verdict in said["after"]:
                    return never, "pending" if is_pending else verdict
            if said["after_failure"] and "failed" not in said["after_failure"]:
                return never, "pending" if is_pending else "skipped"
            states = [
                self._fate(task) if all(s[at] == "finished" for s, _ in each) else "queued"
                for at, task in enumerate(tasks)
            ]
            if "queued" in states and (is_pending or (each and not said["after_each"])):
                return states, "pending"
            if len(tasks) - states.count("finished") <= _tolerance(step):
                return states, "passed"
            only_skipped = "skipped" in said["after_each"] and "failed" not in said["after_each"]
            return states, "skipped" if only_skipped and "failed" not in states else "failed"

        states = {
            task: state
            for name, step in steps.items()
            for task, state in zip(self._tasks(job, step), fare(name)[0], strict=True)
        }
        if any(fare(name)[1] == "pending" for name in steps):
            return states, "queued"
        failed = any(fare(n)[0].count("failed") > _tolerance(step) for n, step in steps.items())
        return states, "failed" if failed else "finished"

    def _fate(self, task):
        """What its last attempt really did, provided that no retry was left out."""
        runs = self.processes[task]
        if not runs:
            return "to have run"
        if runs[-1].ending[0] == 0:
            return "finished"
        step = next(s for s in self._spec_of(task)["steps"] if f"_{s['name']}" in task)
        failures = sum(each.completed for each in runs)
        return "failed" if failures > (step["retries"] or 0) else "to have been retried"

    # Looking things up.

    def _jobs(self):
        replies = self.world.replies
        return {replies[key].job: spec for key, spec in self.specs.items() if key in replies}

    def _spec_of(self, task):
        return self._jobs()[Selector.parse(task).job]

    def _submits(self):
        return len(self.specs)

    @staticmethod
    def _tasks(job, step):
        name = f"{job}_{step['name']}"
        return [f"{name}_{index}" for index in range(1, 5)] if step["array"] else [name]

    def _succeeded(self, task):
        return any(each.completed and each.ending[0] == 0 for each in self.processes[task])

    def _passed(self, job, step):
        return sum(not self._succeeded(task) for task in self._tasks(job, step)) <= _tolerance(step)


def _tolerance(step):
    return {None: 0, 1: 1, "50%": 2 if step["array"] else 0}[step["tolerate"]]


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        GraphStorm(seed).run()
