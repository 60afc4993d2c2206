"""Bugs to plant in the product, each with the check that must catch it and a seed that does."""

from dataclasses import replace

from actors.access import full_disk
from actors.access.envelope import Envelope
from actors.job import outcomes, requests
from actors.job.conditions import Watchers
from actors.job.controls import Selection
from actors.job.graph import StepGraph
from actors.job.job import Job, system_cancel
from actors.job.prerequisites import Prerequisites
from actors.job.requeue_handler import RequeueHandler
from actors.job.step import Step
from actors.job.task_table import TaskTable
from actors.journal.sqlite.state import SqliteState
from actors.model.messages import SYSTEM
from actors.model.records import ClusterRecord, Verdict
from actors.model.task import Ready
from actors.model.transitions import Trigger
from actors.model.work import Budget
from actors.node import charging, dating, draining, orders, reconcile
from actors.node.actor import NodeActor
from actors.node.node import Node
from actors.queries.reasons import Reasons
from actors.runtime.clock import ClusterClock
from actors.runtime.failure_detector import FailureDetector
from actors.runtime.host import SchedulerHost
from actors.runtime.supervisor import Supervisor
from actors.runtime.timers import Timers
from actors.scheduler.open_requests import OpenRequests
from broker.protocol.conditions import Milestone
from broker.protocol.graph import Join
from broker.protocol.requests import Drain, Request, SubmitMany
from broker.protocol.views import Outcome, when
from node_worker.actor.attempt_table import AttemptTable
from node_worker.actor.lease import Lease
from node_worker.actor.worker import WorkerActor
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.lifecycle import Lifecycle, LifecyclePhase
from node_worker.machine.pinning import CpuPinner
from node_worker.spool import identity
from tests.simulation.faults import Faults

BUGS = []


def caught_by(check, seed, *faults):
    """A bug that shows only under a rare fault names the kinds that its storms are to have."""
    return lambda plant: BUGS.append((plant, check, seed, faults)) or plant


def wrap(patch, owner, name):
    """The decorated function takes that one's place, and is given the real one first."""
    real = getattr(owner, name)
    return lambda bug: patch.setattr(owner, name, lambda *args, **how: bug(real, *args, **how))


@caught_by("P1", 5)
def publishes_before_the_commit(patch):
    @wrap(patch, Supervisor, "_decide")
    def _(real, self, *args):
        plan = real(self, *args)
        for reply in [each for each in plan.messages if each.to.startswith("client.")]:
            plan.messages.remove(reply)
            self._outbox.send(reply.to, reply.message)
        return plan


@caught_by("P1", 0, Faults.scheduler_killed)
def does_not_store_the_last_id(patch):
    @wrap(patch, Supervisor, "_decide")
    def _(real, self, *args):
        plan = real(self, *args)
        plan.writes[:] = [each for each in plan.writes if not isinstance(each, ClusterRecord)]
        return plan


@caught_by("P1", 5)
def does_not_store_a_drain(patch):
    @wrap(patch, draining, "administer")
    def _(real, node, asked, *rest):
        outcome = real(node, asked, *rest)
        if isinstance(asked.request, Drain):
            node._saved = node.record
        return outcome


@caught_by("P1", 0)
def gives_every_submit_the_shared_environment(patch):
    @wrap(patch, SubmitMany, "each")
    def _(real, self):
        for submit in real(self):
            job = submit.job.model_copy(update={"env": self.env})
            yield submit.model_copy(update={"job": job})


@caught_by("P1", 182)
def answers_after_the_first_slice(patch):
    @wrap(patch, requests, "go_on")
    def _(real, job, act, *rest):
        act = real(job, act, *rest)
        if act.done:
            return act
        tasks = len(act.request.ids[0].indices or ())
        claimed = Outcome(id=str(act.request.ids[0]), changed=True, tasks=tasks)
        return replace(act, outcome=claimed, done=True)


@caught_by("P1", 0, Faults.scheduler_started_in_a_wrong_year)
def purges_by_the_wall_clock(patch):
    patch.setattr(ClusterClock, "surely_ago", lambda self, seconds, now: now.wall - seconds)


@caught_by("P2", 35, Faults.scheduler_crash_loop)
def reports_name_no_attempt(patch):
    def reported(node, facts):
        return next((each for each in node.live() if each.attempt.task == facts.task), None)

    patch.setattr(NodeActor, "_reported", staticmethod(reported))


@caught_by("P2", 28)
def thaws_on_a_late_answer(patch):
    @wrap(patch, Lease, "grant")
    def _(real, self, heartbeat, length, now):
        self._sent[heartbeat] = now
        return real(self, heartbeat, length, now)


@caught_by("P2", 1)
def takes_a_launch_twice(patch):
    @wrap(patch, WorkerActor, "_launch")
    def _(real, self, message, now):
        seen, self._seq = self._seq, min(self._seq, message.attempts[0].seq - 1)
        if not any(item.seq in self.attempts.all for item in message.attempts):
            real(self, message, now)
        self._seq = max(seen, self._seq)


@caught_by("P2", 11)
def declares_down_before_the_lease_ends(patch):
    patch.setattr(reconcile, "down_after", lambda lease: lease / 2)


@caught_by("P2", 251, Faults.lease_changed, Faults.partition)
def forgets_the_longer_lease(patch):
    @wrap(patch, reconcile, "judge_silence")
    def _(real, node, silence, settings, now):
        node.record = replace(node.record, lease=settings.lease)
        real(node, silence, settings, now)


@caught_by("P2", 7, Faults.node_cloned)
def takes_a_clone_for_a_reboot(patch):
    wrap(patch, identity, "for_next_session")(lambda real, stored, boot, _: real(stored, boot, ""))


@caught_by("P3", 14)
def never_freezes(patch):
    patch.setattr(Lifecycle, "_freeze_time", lambda self: float("inf"))


@caught_by("P3", 75, Faults.mount_hung, Faults.broker_restarted)
def ignores_the_lease_during_a_launch(patch):
    """So does a keeper that enters a task's folder itself, and blocks there."""

    @wrap(patch, Lifecycle, "_freeze_time")
    def _(real, self):
        return float("inf") if self.phase is LifecyclePhase.LAUNCH else real(self)


@caught_by("P3", 12)
def reports_before_the_kill_has_worked(patch):
    @wrap(patch, Lifecycle, "_keep_killing")
    def _(real, self, alive, clock, now):
        self._processes.kill()
        return real(self, False, clock, now)


@caught_by("P4", 0, Faults.partition)
def waits_for_a_dead_node(patch):
    patch.setattr(reconcile, "down_after", lambda lease: float("inf"))


@caught_by("P4", 0)
def never_repeats_a_report(patch):
    patch.setattr(AttemptTable, "repeat_reports", lambda *_: [])


@caught_by("P4", 1)
def does_not_answer_a_repeat(patch):
    @wrap(patch, SchedulerHost, "_answer_repeat")
    def _(real, self, envelope):
        unsigned = envelope.message.model_copy(update={"reply_to": None})
        return real(self, replace(envelope, message=unsigned))


@caught_by("P4", 0)
def drops_the_last_of_many_submits(patch):
    wrap(patch, Envelope, "split")(lambda real, self: real(self)[:-1] or real(self))


@caught_by("P4", 0, Faults.spool_full)
def stays_drained_when_the_disk_has_room_again(patch):
    @wrap(patch, draining, "_resume")
    def _(real, node, by, *rest):
        if by != SYSTEM:
            real(node, by, *rest)


@caught_by("P4", 12, Faults.mount_hung)
def waits_for_the_output_on_a_hung_mount(patch):
    @wrap(patch, Lifecycle, "_begin_closing")
    def _(real, self, now):
        self._enter(LifecyclePhase.CLOSING, float("inf"), now)


@caught_by("P4", 12, Faults.mount_hung)
def waits_for_a_launch_on_a_hung_mount(patch):
    patch.setattr(Lifecycle, "_watch_launch", lambda *_: float("inf"))


@caught_by("P5", 12, Faults.broker_restarted, Faults.scheduler_partitioned)
def counts_an_outage_as_silence(patch):
    @wrap(patch, FailureDetector, "probe_returned")
    def _(real, self, sent, now, nodes):
        self._last_probe = sent if self._last_probe or self._heard else None
        return real(self, sent, now, nodes)


@caught_by("P5", 51)
def kills_instead_of_freezing(patch):
    @wrap(patch, Lifecycle, "advance")
    def _(real, self, now):
        self._plan["abandon_after"] = 0
        return real(self, now)


@caught_by("P6", 14)
def stores_the_reason(patch):
    stored = {}

    @wrap(patch, Reasons, "_of_ready_step")
    def _(real, self, job, step):
        return stored.setdefault(step, real(self, job, step))


@caught_by("P6", 17, Faults.partition)
def hides_that_a_node_is_away(patch):
    patch.setattr(Reasons, "_unreachable", lambda *_: None)


@caught_by("P7", 0)
def a_failure_cancels_the_siblings(patch):
    @wrap(patch, Job, "_apply_failure_limits")
    def _(real, self, step, now):
        if step.table.own_failures and not self.record.stop and not self.record.state.ended:
            self.stop(system_cancel("a task has failed", now, whole_job=True))


@caught_by("P7", 5, Faults.launches_failing)
def a_failed_launch_holds_the_siblings(patch):
    @wrap(patch, outcomes, "ended")
    def _(real, step, node, tasks, results, settings, now):
        real(step, node, tasks, results, settings, now)
        if results[0].node_fault:
            hold = outcomes.system_hold(results[0].cause, node, "-", when(now.wall))
            outcomes.hold_queued_tasks(step, [step.everything], hold)


@caught_by("transitions", 11)
def frees_a_task_for_the_wrong_reason(patch):
    @wrap(patch, TaskTable, "apply")
    def _(real, self, trigger, *rest):
        return real(self, Trigger.RELEASE if trigger is Trigger.LOSE else trigger, *rest)


@caught_by("transitions", 0)
def dispatches_without_the_table(patch):
    @wrap(patch, TaskTable, "_transition")
    def _(real, self, tasks, old, trigger, new):
        if not isinstance(old.phase, Ready):
            return real(self, tasks, old, trigger, new)
        self._count(tasks, old, old.state, -1)
        return self._count(tasks, new, new.state, 1)


@caught_by("transitions", 1)
def does_not_store_a_stop_order(patch):
    wrap(patch, orders, "halt")(lambda real, node, halt: halt.broadcast or real(node, halt))


@caught_by("resources", 4)
def starts_its_whole_backlog(patch):
    patch.setattr("node_worker.actor.capacity.FreeCapacity.fits", lambda *_: True)


@caught_by("resources", 6, Faults.worker_killed)
def forgets_pinned_cpus_at_a_restart(patch):
    wrap(patch, CpuPinner, "__init__")(lambda real, *args: real(*args[:-1], running=()))


@caught_by("resources", 0)
def never_frees_a_pinned_cpu(patch):
    patch.setattr(CpuPinner, "observe", lambda *_: None)


@caught_by("dependencies", 37)
def takes_after_for_after_any(patch):
    @wrap(patch, Prerequisites, "add")
    def _(real, self, join, *rest):
        return real(self, Join.ANY if join == "after" else join, *rest)


@caught_by("dependencies", 7)
def frees_a_whole_array_for_one_task(patch):
    @wrap(patch, Step, "unblock")
    def _(real, self, spans):
        blocked = any(status.awaits for _, status in self.table.runs(self.everything))
        real(self, [self.everything] * blocked)


@caught_by("P6", 1)
def never_revives(patch):
    @wrap(patch, StepGraph, "_verdict")
    def _(real, self, step):
        return step.verdict if step.verdict is Verdict.FAILED else real(self, step)


@caught_by("slices", 18)
def does_all_the_work_at_once(patch):
    patch.setattr(Budget, "spend", lambda self, cost: None)


@caught_by("slices", 18)
def places_tasks_in_the_midst_of_a_cancel(patch):
    patch.setattr(Job, "is_bound", property(lambda self: not self.is_settled))
    patch.setattr(Job, "has_work", property(_has_work))
    patch.setattr(OpenRequests, "binds", lambda *_: False)


def _has_work(job):
    return bool(job.work.acts) or job.is_bound or job.dependents.next_to_tell() is not None


@caught_by("full journal", 5, Faults.journal_full)
def refuses_a_cancel_on_a_full_disk(patch):
    patch.setattr(full_disk, "Submit", Request)


@caught_by("drains", 9, Faults.spool_full)
def blames_the_node_for_a_full_disk(patch):
    patch.setattr(LaunchError, "is_shortage", False)


@caught_by("begin", 2)
def does_not_wait_for_the_date(patch):
    patch.setattr(Selection, "defer", lambda self, until: 0)


@caught_by("begin", 13, Faults.scheduler_clock_stepped)
def does_not_see_the_clock_being_set(patch):
    """The date becomes a time on the steady clock."""

    @wrap(patch, Timers, "take_due")
    def _(real, self, now):
        lead = vars(self).setdefault("lead", now.wall - now.steady)
        return real(self, now._replace(wall=now.steady + lead))

    @wrap(patch, Timers, "next")
    def _(real, self, now):
        return max(real(self, now), now.steady + 0.1)


@caught_by("begin", 10)
def does_not_wait_for_a_new_date(patch):
    patch.setattr(Step, "is_postponed", False)


@caught_by("revisions", 21)
def ignores_the_condition_on_the_state(patch):
    @wrap(patch, requests, "go_on")
    def _(real, job, act, *rest):
        request = act.request.model_copy(update={"if_state": ()})
        return real(job, replace(act, request=request), *rest)


@caught_by("revisions", 43)
def requeues_with_the_old_resources(patch):
    patch.setattr(RequeueHandler, "_change_options", lambda *_: None)


@caught_by("revisions", 32)
def keeps_the_old_name(patch):
    patch.setattr(Job, "relabel", lambda *_: None)


@caught_by("revisions", 395)
def ignores_the_throttle(patch):
    patch.setattr(Step, "throttle_room", property(lambda self: self.table.size))


@caught_by("once", 0)
def takes_an_end_for_a_success(patch):
    @wrap(patch, Watchers, "_judge")
    def _(real, self, task, milestone):
        return real(self, task, Milestone.ENDED if milestone == "succeeded" else milestone)


@caught_by("once", 11)
def tells_watchers_only_of_the_end(patch):
    patch.setattr(Watchers, "take_affected", lambda self: set())


@caught_by("history", 4, Faults.broker_restarted)
def leaves_out_freezes(patch):
    patch.setattr(reconcile, "note_freezes", lambda *_: None)


@caught_by("history", 28, Faults.scheduler_killed)
def dates_an_end_by_its_report(patch):
    patch.setattr(dating, "date_if_late", lambda *_: None)


@caught_by("history", 1)
def shows_the_latest_options(patch):
    patch.setattr(SqliteState, "old_options", lambda *_: {})


@caught_by("charges", 0)
def charges_only_the_attempts_that_succeed(patch):
    @wrap(patch, charging.Charges, "add_result")
    def _(real, self, assignment, result, *rest):
        real(
            self,
            assignment,
            result.model_copy(update={"run_time": 0.001}) if result.cause else result,
            *rest,
        )


@caught_by("charges", 28, Faults.partition)
def charges_a_reclaimed_attempt_twice(patch):
    @wrap(patch, Node, "mark_reclaimed")
    def _(real, self, assignment):
        real(self, replace(assignment, charged=assignment.charged and 0.0))


@caught_by("charges", 0, Faults.partition)
def does_not_charge_a_lost_attempt(patch):
    patch.setattr(Node, "_charge_so_far", lambda self, assignment: assignment)


@caught_by("charges", 0, Faults.reboot)
def charges_for_the_time_that_a_node_was_off(patch):
    @wrap(patch, charging.Charges, "add_estimate")
    def _(real, self, assignment, *rest):
        return real(self, replace(assignment, last_seen=None), *rest)


@caught_by("the right end", 4)
def tolerates_nothing(patch):
    patch.setattr(Step, "tolerance", 0)
