"""Works off what a job has yet to do for its own tasks, as far as the batch's budget goes.

Mass changes come first, since each finishes a change that the job has already decided on. Users'
requests follow in their order. A request is begun only when all before it has settled, and is
answered only when all that follows from it within the job has settled too.
"""

from actors.job import mass_changes, requests
from actors.job.job import Job
from actors.model.effects import TellScheduler
from actors.model.messages import ActionApplied, Now
from actors.model.settings import SchedulerSettings
from actors.model.work import Budget, Cursor


def work(job: Job, budget: Budget, settings: SchedulerSettings, now: Now) -> None:
    """Does what the budget allows. It always judges the steps whose tasks have just changed."""
    todo = job.work
    while True:
        job.advance(budget, now)
        act = todo.acts[0] if todo.acts else None
        if act and act.done and job.is_settled:
            assert act.outcome is not None
            job.emit(TellScheduler(ActionApplied(act.number, act.outcome)))
            del todo.acts[0]
        elif not budget:
            return
        elif todo.mass_changes:
            rest = mass_changes.go_on(job, todo.mass_changes[0], todo.cursor, budget)
            todo.cursor = rest or Cursor()
            if rest is None:
                del todo.mass_changes[0]
        elif act and not act.done and (act.cursor or job.is_settled):
            todo.acts[0] = requests.go_on(job, act, budget, settings, now)
        else:
            return
