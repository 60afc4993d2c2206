"""The records that squeue, sacct and scontrol print, each of which Slurm would call a job."""

import math
import os
import re
import time
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from broker.protocol import limits
from broker.protocol.ids import Selector, task_id
from broker.protocol.indices import IndexSet
from broker.protocol.overview import Overview, StepOutline
from broker.protocol.specs import fill_path
from broker.protocol.states import Cause, HoldKind, State
from broker.protocol.text import from_wire
from broker.protocol.views import JobInfo, TaskInfo
from hopq.client.client import Client
from hopq.slurm.mapping.attributes import DEFAULT_QOS, SlurmAttributes, SlurmPaths
from hopq.slurm.mapping.job_states import CANCELLED, LIVE, MILESTONES, PENDING
from hopq.slurm.mapping.partitions import LABEL
from hopq.slurm.mapping.site import SiteSettings
from hopq.slurm.notation import display, ids, patterns

_OUT_OF_MEMORY = 125  # Slurm's stand-in for a signal
_STUCK = ("BadConstraints", "ReqNodeNotAvail", "AssociationResourceLimit")


class SubmittedStep:
    """What all the records of one hopq step, with the same options, have in common."""

    def __init__(
        self, client: Client, site: SiteSettings, overview: Overview, step: StepOutline
    ) -> None:
        self._client = client
        self.site = site
        self.overview = overview
        self.job = overview.job
        self.step = step
        self.attributes = SlurmAttributes.of(self.job.annotations)
        named = step.partition or self.attributes.partition or (step.label or {}).get(LABEL)
        self.partition = named or site.default_partition
        self.account = step.project or self.attributes.account
        self.qos = self.attributes.qos or DEFAULT_QOS

    @cached_property
    def files(self) -> SlurmPaths:
        """The job's paths, which cost a request. They are empty for another user's job."""
        if not self.attributes.command or self.step.cwd is None:
            return SlurmPaths()
        steps = self._client.job(self.job.id).steps
        return SlurmPaths(*map(from_wire, SlurmPaths.of(steps[0].env))) if steps else SlurmPaths()


@dataclass(slots=True)
class SlurmRecord:
    """One hopq task, or the tasks of an array that have not started and have the same status."""

    common: SubmittedStep
    task: TaskInfo  # the first of its tasks
    indices: IndexSet
    own_limit: float | None  # a time limit that overrides the step's
    state: str
    reason: str
    is_earlier: bool = False  # it is of an attempt after which the task was queued again

    @property
    def job(self) -> JobInfo:
        return self.common.job

    @property
    def step(self) -> StepOutline:
        return self.common.step

    @property
    def attributes(self) -> SlurmAttributes:
        return self.common.attributes

    @property
    def index(self) -> int | None:
        """The array index, if the record is a single task of an array."""
        return self.indices.at(0) if self.step.is_array and len(self.indices) == 1 else None

    @property
    def index_text(self) -> str:
        """The array indices, such as `7` or `3-9%2`. It is empty outside an array."""
        throttle = f"%{self.step.throttle}" if self.step.throttle and self.index is None else ""
        return (
            ",".join(map(_range_text, self.indices.pieces)) + throttle if self.step.is_array else ""
        )

    @property
    def id(self) -> str:
        """The id, such as `12`, `12_7` or `12_[3-9%2]`. A workflow's steps keep hopq's ids."""
        start = task_id(self.job.id, self.step.name, self.index)
        return f"{start}_[{self.index_text}]" if len(self.indices) > 1 else start

    @property
    def number(self) -> int:
        """The value of SLURM_JOB_ID."""
        return self.job.id if self.index is None else self.number_at(self.index)

    def number_at(self, index: int) -> int:
        if self.step.name or index >= ids.MAX_ARRAY_SIZE:
            return self.job.id
        is_old = bool(self.attributes.command) and not self.attributes.numbering
        return ids.number_of(self.job.id, index, first_numbering=is_old)

    @property
    def target(self) -> str:
        """The id in the form that hopq's client takes."""
        return str(Selector(self.job.id, self.step.name, self.indices))

    @property
    def sort_key(self) -> tuple[int, str, int]:
        return self.job.id, self.step.name, self.indices.at(0)

    @property
    def node(self) -> str:
        return (self.task.node or "") if self.started else ""

    @property
    def cpus(self) -> int:
        """The CPUs that the job takes on its node."""
        return self.step.cpus or 1

    @property
    def is_exclusive(self) -> bool:
        """Whether the job has --exclusive, and has not been given other CPUs since."""
        return bool(self.attributes.asked_cpus) and self.attributes.cpus == str(self.cpus)

    @property
    def asked_cpus(self) -> int:
        return (self.is_exclusive and _number(self.attributes.asked_cpus)) or self.cpus

    @property
    def shown_cpus(self) -> int:
        """Slurm's count of CPUs: the request until the job starts, and then the grant."""
        return self.cpus if self.started else self.asked_cpus

    @property
    def asked_memory(self) -> int:
        """The requested memory in bytes. 0 stands for all of a node's, or for no request."""
        asked = _number(self.attributes.asked_memory) if self._has_its_memory else None
        return (self.step.memory or 0) if asked is None else asked * display.MIB

    @property
    def mebibytes_per_cpu(self) -> int | None:
        """The value of --mem-per-cpu, unless the job has been given other memory since."""
        return _number(self.attributes.mem_per_cpu) if self._has_its_memory else None

    @property
    def _has_its_memory(self) -> bool:
        return self.attributes.memory == str((self.step.memory or 0) // display.MIB)

    @property
    def ranks(self) -> int:
        return _number(self.attributes.ntasks) or 1

    @property
    def cpus_per_rank(self) -> int:
        return min(_number(self.attributes.cpus_per_task) or self.cpus, self.cpus)

    @property
    def priority(self) -> int:
        """The priority, shifted to be positive, because in Slurm 0 means held."""
        return 0 if self.task.hold else limits.PRIORITY + 1 + (self.step.priority or 0)

    @property
    def restarts(self) -> int:
        return restarts_of(self.task)

    @property
    def eligible(self) -> datetime | None:
        """The time of the submit or of --begin, or None while the job waits for something else."""
        is_blocked = self.task.hold or self.reason.startswith(("Dependency", "BeginTime"))
        earliest = max(self.job.submitted, self.job.begin or self.job.submitted)
        return self._deferred_to or (None if is_blocked else earliest)

    @property
    def _deferred_to(self) -> datetime | None:
        """The time of --begin, while the job waits and that time has not come."""
        begin = self.job.begin if self.state == PENDING else None
        return begin if begin and begin.timestamp() > time.time() else None

    @property
    def expected_start(self) -> datetime | None:
        forecast = self.task.waiting.start if self.state == PENDING and self.task.waiting else None
        return self.started or forecast or self._deferred_to

    @property
    def started(self) -> datetime | None:
        return None if self.state == PENDING else self.task.started

    @property
    def ended(self) -> datetime | None:
        if self.state in LIVE:
            return None
        stop = self.task.stop or self.job.stop
        return self.task.ended or (stop.at if stop else self.job.ended or self.task.started)

    @property
    def elapsed(self) -> int:
        if self.started is None:
            return 0
        end = self.ended.timestamp() if self.ended else time.time()
        return max(int(end) - int(self.started.timestamp()), 0)

    @property
    def limit(self) -> int | None:
        """The time limit in seconds, rounded up to whole minutes."""
        seconds = self.own_limit or self.step.time_limit
        return (
            None if seconds is None or seconds >= limits.SECONDS else 60 * math.ceil(seconds / 60)
        )

    @property
    def expected_end(self) -> float | None:
        if self.ended:
            return self.ended.timestamp()
        start = self.expected_start
        return start.timestamp() + self.limit if start and self.limit else None

    @property
    def exit(self) -> tuple[int, int]:
        """The exit code, and the signal that ended the task."""
        if self.state in LIVE or (self.state == CANCELLED and not self.task.state.ended):
            return 0, 0
        if self.task.cause is Cause.OUT_OF_MEMORY:
            return 0, _OUT_OF_MEMORY
        if self.task.state is State.FINISHED:
            return 0, 0
        return self.task.exit_code or 0, self.task.signal or 0

    @property
    def dependency(self) -> str:
        """The job's dependencies in the notation of `--dependency`, while they still matter."""
        if not self.reason.startswith("Dependency") and not (self.task.hold and not self.restarts):
            return ""
        overview = self.common.overview
        parents = {
            "afterok": overview.after,
            "afterany": overview.after_any,
            "afternotok": overview.after_failure,
            "aftercorr": overview.after_each,
        }
        kinds = {milestone: kind for kind, milestone in MILESTONES.items()}
        named = [f"{kind}:{job}" for kind, jobs in parents.items() for job in jobs or ()]
        named += (f"{kinds[each.milestone]}:{each.target}" for each in overview.once or ())
        return ",".join(named)

    @property
    def trouble(self) -> str:
        """hopq's own explanation of what is wrong, which Slurm's reasons cannot express."""
        task = self.task
        is_stuck = self.reason in _STUCK or (task.hold and task.hold.kind is HoldKind.SYSTEM)
        if task.waiting and (is_stuck or task.waiting.rule):
            return task.waiting.detail
        return task.error or ""

    @property
    def gres(self) -> str:
        asked = self.attributes.gres or (f"gpu:{self.step.gpus}" if self.step.gpus else "")
        return ",".join(f"gres:{each}" for each in asked.split(",") if each)

    def at(self, index: int) -> "SlurmRecord":
        """Returns the record of just one of the tasks."""
        return replace(self, indices=IndexSet([range(index, index + 1)]))

    def tres(self, *, granted: bool) -> dict[str, object]:
        """Returns the granted or the requested resources, under Slurm's names."""
        cpus = self.cpus if granted else self.asked_cpus
        size = (not granted and self.asked_memory) or self.step.memory
        every = {"cpu": cpus, "mem": size and display.size(size), "node": 1, "billing": cpus}
        return {name: n for name, n in (every | {"gres/gpu": self.step.gpus}).items() if n}

    def path(self, pattern: str) -> str:
        """Fills in a stream's pattern. A placeholder whose value is not yet known stays."""
        name = self.common.files.name or self.job.name
        values = {"A": self.job.id, "x": name, "u": self.job.owner, "n": 0, "t": 0}
        if len(self.indices) == 1:
            index = patterns.NO_INDEX if self.index is None else self.index
            values |= {"j": self.number, "J": self.number, "a": index, "b": index % 10}
        values |= {"N": self.node, "r": self.restarts} if self.node else {}
        return patterns.fill(pattern, values)

    def streams(self) -> tuple[str, str, str]:
        """Returns the paths of stdin, stdout and stderr, as far as they are known."""
        files = self.common.files
        if not self.attributes.command:
            stdout, stderr = map(self._own_path, (self.step.output, self.step.error))
            return "/dev/null", stdout, stderr or stdout
        stdin = self.path(files.stdin) or "/dev/null"
        return stdin, self.path(files.stdout), self.path(files.stderr or files.stdout)

    def _own_path(self, template: str | None) -> str:
        """Fills in one of hopq's own path templates, if the task has started."""
        if not (template and self.started):
            return template or ""
        task, index = self.task, self.indices.at(0)
        values = {"job": self.job.id, "task": task.id, "attempt": task.attempt, "node": task.node}
        return os.path.join(self.step.cwd or "", fill_path(template, index=index, **values))


def restarts_of(task: TaskInfo) -> int:
    """Returns the number of earlier attempts. One that is on its way to a node does not count."""
    return max((task.attempt or 0) - bool(task.node), 0)


def _number(attribute: str) -> int | None:
    """Parses a numeric attribute. Annotations are the submitter's text, so it may be no number."""
    return int(attribute) if re.fullmatch("[0-9]{1,15}", attribute) else None


def _range_text(piece: range) -> str:
    """Formats a range. As in Slurm, a short range with a stride is written out in full."""
    if piece.step > 1 and (len(piece) <= 5 or piece[-1] - piece[0] <= 10):
        return ",".join(map(str, piece))
    return str(IndexSet([piece]))
