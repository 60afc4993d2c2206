"""Carries out an update. `updates.py` works out what that makes of the job's steps."""

from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from actors.job import updates
from actors.job.controls import Selection
from actors.job.event_buffer import Details
from actors.job.request_handler import RequestHandler
from actors.job.rules import check_rules
from actors.model import policy
from actors.model.effects import TellNode
from actors.model.messages import SetTimeLimit
from broker.protocol.base import explain
from broker.protocol.graph import first_missing
from broker.protocol.requests import Changes, Refuse, Update
from broker.protocol.specs import Annotations, given
from broker.protocol.states import State
from broker.protocol.views import Outcome

_UNFINISHED = frozenset(State) - {State.FINISHED}
_LABELS = {"rename", "annotation"}  # these change no task
_JOB_WIDE = {"begin", *_LABELS}
_ANNOTATIONS = TypeAdapter(Annotations)


class UpdateHandler(RequestHandler[Update]):
    @cached_property
    def _names_whole_steps(self) -> bool:
        wanted, step = self.selector.indices, self.selector.step
        if self.is_filtered:
            return False
        if wanted is None or step is None:
            return True
        own = self.job.step_specs[step].indices
        return len(wanted) >= len(own) and first_missing(own, wanted) is None

    @property
    def _shares_env(self) -> bool:
        return updates.shares_env(len(self.job.steps), whole_job=self.is_whole_job)

    def begin(self) -> Outcome | None:
        changes, record = self.request.changes, self.job.record
        names = given(changes, Changes).keys()
        self._check_scope(names)
        annotations = self._new_annotations()
        check_rules(self.steps, changes, self.is_admin, self.settings)
        if too_long := policy.hook_breach(self.job.spec, changes.partition or "", self.settings):
            raise too_long.refusal()
        self.job.begin_update(self.steps, changes, shared_env=self._shares_env)
        if changes.begin is not None:
            self.job.set_begin(changes.begin, self.act.at)
        if changes.rename or changes.annotation is not None:
            self.job.relabel(changes.rename or record.name, annotations)
            message = f"renamed from {record.name}" if changes.rename else "annotations"
            self.job.events.add_for_job("job.updated", Details(by=self.by, message=message))
            self.act = replace(self.act, changed=True)
        return self.outcome() if names <= _LABELS else None

    def _check_scope(self, names: Set[str]) -> None:
        """Raises Refuse unless the id names enough of the job for each of these options."""
        if not names:
            raise Refuse("invalid", "no option to change was given")
        is_the_only_step = len(self.job.steps) == 1 and self._names_whole_steps
        if (wide := names & _JOB_WIDE) and not (self.is_whole_job or is_the_only_step):
            job = self.job.record.id
            raise Refuse("invalid", f"{min(wide)} is for a whole job; name job {job} alone")
        if names != {"time_limit"} and not self._names_whole_steps:
            raise Refuse(
                "invalid", "only the time limit can differ within an array; name the job or step"
            )
        if "throttle" in names and not any(step.spec.array for step in self.steps):
            raise Refuse("invalid", "only an array can have a throttle")

    def _new_annotations(self) -> Mapping[str, str] | None:
        """Returns the job's annotations after the update, or raises Refuse if they are too many."""
        old, added = self.job.record.annotations, self.request.changes.annotation
        if not added:
            return old
        merged = {**(old or {}), **added}
        try:
            return _ANNOTATIONS.validate_python(
                {name: value for name, value in merged.items() if added.get(name) != ""}
            )
        except ValidationError as error:
            raise Refuse("invalid", f"annotation: {explain(error)}") from None

    def apply(self, selections: list[Selection]) -> None:
        job, changes, is_whole = self.job, self.request.changes, self._names_whole_steps
        limit, revision = changes.time_limit, job.next_revision()
        why = Details(by=self.by, message=updates.describe(changes))
        for selection in selections:
            if is_whole and selection.spans[0].start == 0:
                spec = updates.changed(selection.step.spec, changes, shared_env=self._shares_env)
                moved = policy.defaults_after_move(selection.step.spec, changes, self.settings)
                job.change_step(spec.model_copy(update=moved) if moved else spec)
            if limit:
                selection.set_time_limit(None if is_whole else limit)
                for (node, _), attempts in selection.affected.items():
                    job.emit(TellNode(node, SetTimeLimit(attempts, limit, revision)))
                selection.affected.clear()
            self.count(selection.add_event("task.updated", why, _UNFINISHED))
        job.halt(selections)  # an attempt in a backlog would start with the old options

    def finish(self) -> Outcome:
        return self.outcome("has finished")
