"""The names of jobs, steps, tasks and nodes, and the ids by which users select them."""

import re
from dataclasses import dataclass
from typing import Annotated, NewType, Self

from pydantic import AfterValidator, Field

from broker.protocol import limits
from broker.protocol.base import as_text, quote
from broker.protocol.indices import IndexSet

JobId = NewType("JobId", int)
TaskId = NewType("TaskId", str)

# A job's hooks run like tasks, and are named like the tasks of these two steps.
SETUP_STEP = "node_setup"
CLEANUP_STEP = "node_cleanup"
HOOK_STEPS = (SETUP_STEP, CLEANUP_STEP)

_STEP = "[A-Za-z][A-Za-z0-9_-]{0,63}"
_SELECTOR = re.compile(
    rf"([0-9]{{1,15}})(?:_({_STEP}?))??(?:_(?:([0-9]{{1,18}})|\[([^\]]*)\]))?", re.DOTALL
)


def task_id(job: JobId, step: str, index: int | None) -> TaskId:
    """Returns an id such as `12_7`, `12_sim_7`, or `12_summary` for a step with no array."""
    return TaskId(f"{job}{'_' if step else ''}{step}{'' if index is None else f'_{index}'}")


def check_step_name(name: str) -> str:
    if name and (not re.fullmatch(_STEP, name) or re.search("_[0-9]+$", name)):
        raise ValueError(
            f"{quote(name)} is not a step name: start with a letter, use up to 64 letters, "
            "digits, - and _, and do not end in _ and digits"
        )
    return name


def check_node_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_-]{0,62}", name):
        raise ValueError(
            f"{quote(name)} is not a node name: start with a letter, and use up to 63 letters, "
            "digits, - and _"
        )
    return name


@dataclass(frozen=True, slots=True)
class Selector:
    """A job, one of its steps, or some of its tasks: `12`, `12_sim`, `12_7`, `12_[3-9]`."""

    job: JobId
    step: str | None = None  # None selects the whole job, and "" is the step without a name
    indices: IndexSet | None = None  # None selects all of the step's tasks

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _SELECTOR.fullmatch(text.strip())
        if not match:
            raise ValueError(
                f"{quote(text)} is not an id; write 12 for a job, and 12_7 or 12_[3-9] for tasks"
            )
        job, step, indices = JobId(int(match[1])), match[2], match[3] or match[4]
        if indices is None:
            return cls(job, step)
        return cls(job, step or "", IndexSet.parse(indices))

    @property
    def is_job(self) -> bool:
        return self.step is None

    def selects(self, step: str, index: int) -> bool:
        """Says whether the selection includes this task of its job."""
        return self.step in (None, step) and (self.indices is None or index in self.indices)

    def __str__(self) -> str:
        prefix = task_id(self.job, self.step or "", None)
        if self.indices is None:
            return prefix
        return (
            f"{prefix}_{self.indices}" if len(self.indices) == 1 else f"{prefix}_[{self.indices}]"
        )


JobIdField = Annotated[JobId, Field(ge=0, le=limits.NUMBER)]
TaskIdField = Annotated[TaskId, Field(pattern="^[0-9]{1,16}_[A-Za-z0-9_-]{1,80}$")]
StepName = Annotated[str, AfterValidator(check_step_name)]
NodeName = Annotated[str, AfterValidator(check_node_name)]
SelectorField = Annotated[Selector, as_text(Selector, Selector.parse)]
