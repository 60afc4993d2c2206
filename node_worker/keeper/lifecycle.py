"""The state machine of one attempt: its prolog, its run, the stop sequence and its epilog.

    PROLOG -> LAUNCH -> RUNNING -> WARNING -> ON_STOP -> GRACE -> KILL
           -> ON_END -> EPILOG -> CLOSING -> DONE

A phase is skipped if it has nothing to do. An attempt goes to KILL from any phase when it must end
at once, and moves on as soon as it has no process left. What a later script leaves behind is killed
too. Being frozen is not a phase: it suspends the current phase, and stops the attempt's clock.

No call of `ProcessControl` waits for a user's file system. The work that may is begun by one call
and reported later, and has a phase with a deadline: LAUNCH and CLOSING.

This module makes no system call and reads no clock, so the simulation runs it unchanged.
"""

from enum import Enum, auto
from typing import Literal, Protocol, assert_never

from node_worker.keeper.errors import LaunchError, name_exhausted
from node_worker.keeper.protocol import (
    AttemptOrder,
    EndFacts,
    PlanLine,
    ScriptRole,
    StopLine,
    WarningSignal,
)

Role = Literal["task"] | ScriptRole

_NEVER = float("inf")
# The pause between two rounds of killing: in the first second, and after that.
_KILL_AGAIN = 0.01
_KILL_AGAIN_LATER = 0.25
# After this the size and the last lines of the output are lost, and the worker removes the folders.
_LONGEST_CLOSING = 3.0

_ASK_ABOUT_MOUNT = "is its folder, program or output on a dead mount?"
LAUNCH_HUNG = f"its launch hung; {_ASK_ABOUT_MOUNT}"
_LIMIT_IN_LAUNCH = f"it reached its time limit before its program had started; {_ASK_ABOUT_MOUNT}"


class ProcessControl(Protocol):
    """What a lifecycle can do to the processes of its attempt."""

    def spawn(self, role: Role, variables: dict[str, str]) -> int | None:
        """Starts the task's command or a script, and returns its pid. Raises LaunchError.

        For the task it may return None, and call `launched` or `launch_failed` later. Until then
        the launch counts as a live process, which can be frozen and killed.
        """

    def close_output(self, failed: bool) -> bool:
        """Goes on measuring the output and removing the folders. Returns whether that is done."""

    def script_output(self) -> str:
        """Returns the last lines that the latest prolog or epilog wrote."""

    def alive(self) -> bool:
        """Returns whether any process is left."""

    def pids(self) -> list[int]: ...

    def signal(self, name: str, *, wake: bool = False, only: int | None = None) -> None:
        """Signals every process, or `only` that pid.

        `wake` also continues stopped processes, so that they can exit.
        """

    def kill(self) -> None:
        """Does one round of killing, without thawing anything first."""

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...


class LifecyclePhase(Enum):
    PROLOG = auto()  # the site's prolog runs, or has ended and the task is about to start
    LAUNCH = auto()  # the task's folder is entered, its output opened and its program loaded
    RUNNING = auto()
    WARNING = auto()  # the task is being preempted, and has been sent its warning signal
    ON_STOP = auto()  # the step's `on_stop` command runs beside the task
    GRACE = auto()  # the stop signal has been sent
    KILL = auto()
    ON_END = auto()  # the plan's `on_end` runs, after a task that was stopped
    EPILOG = auto()
    CLOSING = auto()  # no process is left, and the output is measured and the folders removed
    DONE = auto()  # `result` is final


# The stages of the stop sequence, whose lengths the user chooses.
_STAGES = (LifecyclePhase.WARNING, LifecyclePhase.ON_STOP, LifecyclePhase.GRACE)
# The phases in which the user's processes are allowed to run.
LIVE = (LifecyclePhase.RUNNING, *_STAGES)
_BEFORE_START = (LifecyclePhase.PROLOG, LifecyclePhase.LAUNCH)
_BEFORE_STOP = (LifecyclePhase.RUNNING, LifecyclePhase.WARNING)
_ENDING = (LifecyclePhase.KILL, LifecyclePhase.CLOSING, LifecyclePhase.DONE)


class Lifecycle:
    """Takes one attempt from its start to its result. Creating it starts the first process.

    The caller reports each event (such as `launched`, `exited` or `obey`), and then calls
    `advance`. It also calls `advance` at the time that the previous call returned.
    """

    def __init__(
        self,
        plan: PlanLine,
        time_limit: float | None,
        lease: float,
        processes: ProcessControl,
        now: float,
    ) -> None:
        self.phase = LifecyclePhase.PROLOG
        self.time_limit = time_limit
        self.has_started = False  # whether the task's command has been started
        self.stopping = self.forced = False
        self.result: EndFacts = {}
        self._plan = plan
        self._processes = processes
        self._lease = lease
        self._frozen_at: float | None = None
        self._frozen_for = 0.0  # the total of the freezes that are over
        # These two are on the attempt's clock (see `_clock`).
        self._task_began = _NEVER
        self._deadline = _NEVER  # for the current phase; RUNNING has the time limit instead
        self._grace = plan["grace"]
        self._stage_limit = _NEVER  # the longest that each of `_STAGES` may take
        self._warned = False  # of its time limit
        self._task: int | None = None  # the pid of the task's command, until it exits
        self._script: tuple[int, ScriptRole] | None = None  # the latest script, until it exits
        self._end_reason: str | None = None  # why the running task was stopped, for `on_end`
        self._owes_epilog = "epilog" in plan
        self._is_user_done = False  # only the site's epilog may still run
        if "prolog" not in plan:
            self._start_task(now)
        elif not self._start_script("prolog", LifecyclePhase.PROLOG, now):
            self._wrap_up(now)

    @property
    def is_frozen(self) -> bool:
        return self._frozen_at is not None

    @property
    def frozen_at(self) -> float | None:
        return self._frozen_at

    @property
    def task_is_alive(self) -> bool:
        return self._task is not None and self.phase in LIVE

    @property
    def freeze_due(self) -> float:
        """The time by which `advance` must be called, or processes would outrun their lease."""
        return _NEVER if self.is_frozen or self.phase in _ENDING else self._freeze_time()

    # Events.

    def launched(self, pid: int) -> None:
        """Notes that the task's command has started. A launch that is being killed stays killed."""
        if self.phase is LifecyclePhase.LAUNCH:
            self._task, self.phase, self.has_started = pid, LifecyclePhase.RUNNING, True

    def launch_failed(self, error: LaunchError, now: float) -> None:
        if self.phase is LifecyclePhase.LAUNCH:
            why = str(error) + (name_exhausted(error.__cause__) if error.node_at_fault else "")
            self._never_started(why)
            self.result["exit_code"] = error.exit_code
            if error.node_at_fault:
                self.result |= {"node_fault": why, "shortage": error.is_shortage}
            self._begin_kill(now)

    def obey(self, order: AttemptOrder, now: float) -> None:
        """Carries out an order from the worker.

        Call `advance` first as well, so that a lapsed lease takes effect before the order.
        """
        match order["op"]:
            case "renew":
                self._renew(order["lease"], order["thaw"], now)
            case "stop":
                self._obey_stop(order, now)
            case "discard":
                self.lose(order["why"], None, now)
            case "evict":
                self.out_of_memory(order["why"], now)
            case "signal":
                if self.phase in LIVE and not self.is_frozen:
                    self._processes.signal(order["signal"])
            case "limit":
                self.time_limit = order["time_limit"]
            case _:
                assert_never(order)

    def exited(
        self,
        pid: int,
        exit_code: int | None,
        signal: int | None,
        now: float,
        failure: LaunchError | None = None,
    ) -> None:
        """Notes that a process has exited. Only the task's command and the latest script count.

        `failure` says why a script could not be run at all.
        """
        if pid == self._task:
            self.result |= {"exit_code": exit_code, "signal": signal}
            if exit_code != 0:
                self.result.setdefault("cause", "signal" if signal else "exit_code")
            self.result["run_time"] = self._clock(now) - self._task_began
            self._task = None
        elif self._script and pid == self._script[0]:
            role, self._script = self._script[1], None
            if exit_code != 0 and self.phase in (LifecyclePhase.PROLOG, LifecyclePhase.EPILOG):
                how = f"signal {signal}" if signal else f"exit code {exit_code}"
                self._script_failed(role, failure or how)
                self._begin_kill(now)

    def lose(self, why: str, grace: float | None, now: float) -> None:
        """Ends the attempt as lost, through no fault of its own. With no `grace` it is killed."""
        is_undisturbed = self.phase in (*_BEFORE_START, LifecyclePhase.RUNNING)
        if is_undisturbed and "cause" not in self.result:
            self._stop("node_lost", "node_lost", grace is None, min(grace or 0, self._grace), now)
            if self.result.get("cause") == "node_lost":
                self.result["error"] = why
        else:
            self._stop("node_lost", "node_lost", True, None, now)

    def out_of_memory(self, why: str, now: float) -> None:
        """Kills the attempt at once, since a grace period would let it take still more memory."""
        if self.phase is LifecyclePhase.RUNNING and self._task is not None:
            self.result |= {"cause": "out_of_memory", "error": why}
            self._end_reason = "out_of_memory"
        if self.phase in LIVE:
            if "stopped" in self.result:
                self.result["stopped"] = "killed"
            self._begin_kill(now)

    def advance(self, now: float) -> float:
        """Takes every step that is due, and returns the time at which the next step will be due."""
        while self.phase is not LifecyclePhase.DONE:
            before = self.phase, self._frozen_at
            due = self._step(now)
            if (self.phase, self._frozen_at) == before:
                return due
        return _NEVER

    # What the passing of time does.

    def _step(self, now: float) -> float:
        """Makes at most one move. If it makes none, it returns when the next move is due."""
        phase, clock, alive = self.phase, self._clock(now), self._processes.alive()
        if phase is LifecyclePhase.KILL:
            return self._keep_killing(alive, clock, now)
        if phase is LifecyclePhase.CLOSING:
            if self._processes.close_output("cause" in self.result) or clock >= self._deadline:
                self.phase = LifecyclePhase.DONE
            return self._deadline + self._frozen_for
        task_is_next = phase is LifecyclePhase.PROLOG and self._script is None
        is_warned = phase is LifecyclePhase.WARNING and not self.is_frozen and self._may_run(now)
        if is_warned:  # `on_stop` is still to come, even if the warning has ended every process
            return min(self._watch_warning(clock, now) + self._frozen_for, self._freeze_time())
        if not alive and not task_is_next:
            self._wrap_up(now)
        elif self._frozen_at is not None:
            abandon_at = self._frozen_at + self._plan["abandon_after"]
            if now < abandon_at:
                return abandon_at
            self.lose("it was frozen for longer than abandon_after", None, now)
        elif not self._may_run(now):
            self._processes.freeze()
            self._frozen_at = now
        elif task_is_next:
            self._start_task(now)
        elif phase is LifecyclePhase.LAUNCH:
            return min(self._watch_launch(clock, now) + self._frozen_for, self._freeze_time())
        elif phase is LifecyclePhase.RUNNING:
            return min(self._watch_task(clock, now) + self._frozen_for, self._freeze_time())
        elif clock < self._deadline and (self._script or phase is LifecyclePhase.GRACE):
            return min(self._deadline + self._frozen_for, self._freeze_time())
        else:
            self._end_waiting(now)
        return _NEVER

    def _watch_launch(self, clock: float, now: float) -> float:
        """Ends a launch that takes too long. Returns the next deadline, on `clock`."""
        limit = self._limit_due()
        if clock >= limit:
            self.result |= {"cause": "time_limit", "stopped": "killed", "error": _LIMIT_IN_LAUNCH}
            self.result["run_time"] = clock - self._task_began
            self._begin_kill(now)
        elif clock >= self._deadline:
            self._never_started(LAUNCH_HUNG)
            self._begin_kill(now)
        return min(limit, self._deadline)

    def _watch_task(self, clock: float, now: float) -> float:
        """Enforces the time limit and its warning. Returns the next deadline, on `clock`."""
        if self._task is None:  # the command has exited, and has left processes behind
            self._begin_grace(now)
            return _NEVER
        limit = self._limit_due()
        if clock >= limit:
            self.result["cause"] = self._end_reason = "time_limit"
            self._begin_stop("time_limit", now)
            return _NEVER
        if warning := self._plan.get("warn_signal"):
            warn_at = limit - warning["before"]
            if clock < warn_at:
                self._warned = False  # so that a limit which has been raised gets a new warning
                return warn_at
            if not self._warned:
                self._warned = True
                self._warn(warning)
        return limit

    def _watch_warning(self, clock: float, now: float) -> float:
        """Ends the warning period when it is due, or when the command has exited."""
        due = min(self._deadline, self._limit_due())
        if clock >= due or self._task is None:
            assert self._end_reason is not None
            self._begin_stop(self._end_reason, now)
        return due

    def _limit_due(self) -> float:
        return self._task_began + (self.time_limit or _NEVER)

    def _warn(self, warning: WarningSignal) -> None:
        if warning.get("target") == "command":
            self._processes.signal(warning["signal"], only=self._task)
        else:
            self._processes.signal(warning["signal"])

    def _end_waiting(self, now: float) -> None:
        """Leaves a phase whose script has exited or whose time is up, while processes remain."""
        if self.phase is LifecyclePhase.ON_STOP:
            self._begin_grace(now)
            return
        if self.phase is LifecyclePhase.GRACE:
            if "stopped" in self.result:
                self.result["stopped"] = "killed"
        elif self._script and self.phase is not LifecyclePhase.ON_END:
            self._script_failed(self._script[1], "it timed out")
        self._begin_kill(now)

    # Starting.

    def _start_task(self, now: float) -> None:
        self._enter(LifecyclePhase.LAUNCH, self._plan.get("launch_timeout", _NEVER), now)
        self._task_began = self._clock(now)
        try:
            if (pid := self._processes.spawn("task", {})) is not None:
                self.launched(pid)
        except LaunchError as error:
            self.launch_failed(error, now)

    def _start_script(
        self, role: ScriptRole, phase: LifecyclePhase, now: float, **variables: str
    ) -> bool:
        """Starts a script and enters `phase`. Returns False if the script could not be started."""
        try:
            pid = self._processes.spawn(role, variables)
        except LaunchError as error:
            if role in ("prolog", "epilog"):
                self._script_failed(role, error)
            return False
        assert pid is not None
        self._script = pid, role
        self._enter(phase, self._plan[role]["timeout"], now)
        return True

    def _script_failed(self, role: ScriptRole, how: str | LaunchError) -> None:
        """Blames the node for a failed prolog or epilog."""
        output = self._processes.script_output()
        fault = f"the {role} failed ({how})" + (f": {output}" if output else "")
        is_shortage = role == "prolog" and isinstance(how, LaunchError) and how.is_shortage
        self.result |= {"node_fault": fault, "shortage": is_shortage}
        if role == "prolog":
            self._never_started(fault)

    def _never_started(self, error: str, cause: str = "launch_failed") -> None:
        self.result |= {"cause": cause, "error": error}

    # The stop sequence, in order.

    def _obey_stop(self, order: StopLine, now: float) -> None:
        """Carries out a stop order. A repeat of one changes nothing."""
        self._stage_limit = min(self._stage_limit, order.get("stage_limit", _NEVER))
        if self.phase in _STAGES:
            self._deadline = min(self._deadline, self._clock(now) + self._stage_limit)
        warning = self._plan.get("warn_signal") if order.get("warn") else None
        can_react = self._task is not None and not self.is_frozen and not order["force"]
        if not (warning and can_react and self.phase in _BEFORE_STOP):
            self._stop("canceled", order["reason"], order["force"], order["grace"], now)
        elif self.phase is LifecyclePhase.RUNNING:
            self.stopping, self._end_reason = True, order["reason"]
            self.result |= {"cause": "canceled", "stopped": "within_grace"}
            self._warn(warning)
            self._enter(LifecyclePhase.WARNING, warning["before"], now)

    def _stop(self, cause: str, reason: str, force: bool, grace: float | None, now: float) -> None:
        """Begins the stop sequence, or hastens one that has begun.

        `cause` goes into the result, and `reason` goes to `on_stop` as HOPQ_CAUSE.
        """
        self.stopping, self.forced = True, self.forced or force
        if self.phase is LifecyclePhase.PROLOG:
            cause = cause if cause == "node_lost" else "launch_failed"
            self._never_started("it was stopped before it started", cause)
            self._begin_kill(now)
            return
        if self.phase is LifecyclePhase.LAUNCH:  # the command may have begun a moment ago
            self.result |= {"cause": cause, "stopped": "killed"}
            self._begin_kill(now)
            return
        if self.phase is LifecyclePhase.RUNNING and self._task is not None:
            self.result["cause"], self._end_reason = cause, reason
        elif self.phase is LifecyclePhase.WARNING:
            self._end_reason = reason
        if self.is_frozen or (force and cause == "node_lost"):
            self._end_reason = None  # the task may be running elsewhere, with the same output
        if self.phase not in LIVE:
            if self.is_frozen and self.phase is not LifecyclePhase.DONE:  # a frozen epilog
                self._begin_kill(now)
        elif force or self.is_frozen:
            self.result["stopped"] = "killed"
            self._begin_kill(now)
        else:
            self._grace = self._grace if grace is None else grace
            if self.phase in _BEFORE_STOP:
                self._begin_stop(reason, now)
            elif self.phase is LifecyclePhase.GRACE:
                self._deadline = min(self._deadline, self._clock(now) + self._grace)

    def _begin_stop(self, reason: str, now: float) -> None:
        self.result["stopped"] = "within_grace"  # until something has to be killed
        if "on_stop" in self._plan:
            pids = " ".join(map(str, self._processes.pids()))
            variables = {"HOPQ_PIDS": pids, "HOPQ_CAUSE": reason}
            if self._start_script("on_stop", LifecyclePhase.ON_STOP, now, **variables):
                return
        self._begin_grace(now)

    def _begin_grace(self, now: float) -> None:
        self._processes.signal(self._plan["stop_signal"], wake=True)
        self._enter(LifecyclePhase.GRACE, self._grace, now)

    def _begin_kill(self, now: float) -> None:
        self._restart_clock(now)  # frozen processes stay frozen, but `kill_timeout` must elapse
        self._enter(LifecyclePhase.KILL, self._plan["kill_timeout"], now)

    def _keep_killing(self, alive: bool, clock: float, now: float) -> float:
        """Does one round of killing, or gives up. Returns when the next round is due."""
        if not alive:
            self._wrap_up(now)
        elif clock >= self._deadline:
            pids = ", ".join(map(str, self._processes.pids()[:10]))
            self.result |= {"stopped": "unkillable", "node_fault": f"cannot kill pid {pids}"}
            self.result.setdefault("cause", "signal")
            if self._task is not None:
                self.result["run_time"] = clock - self._task_began
            self._begin_closing(now)
        else:
            self._processes.kill()
        in_first_second = self._deadline - clock > self._plan["kill_timeout"] - 1
        return now + (_KILL_AGAIN if in_first_second else _KILL_AGAIN_LATER)

    def _wrap_up(self, now: float) -> None:
        """Moves on once no process is left: to a script that is owed and may run, or CLOSING."""
        self._restart_clock(now)
        reason, self._end_reason = self._end_reason, None
        runs_on_end = "on_end" in self._plan and self._may_run(now)
        if reason and runs_on_end:
            self._start_script("on_end", LifecyclePhase.ON_END, now, HOPQ_CAUSE=reason)
            if self.phase is LifecyclePhase.ON_END:
                return
        self._note_overtime(now)
        runs_epilog = self._owes_epilog and self._may_run(now)
        self._owes_epilog = False
        if not (runs_epilog and self._start_script("epilog", LifecyclePhase.EPILOG, now)):
            self._begin_closing(now)

    def _note_overtime(self, now: float) -> None:
        """Notes for how long the user's processes outlasted the command, since that is charged."""
        if "run_time" in self.result and not self._is_user_done:
            overtime = self._clock(now) - self._task_began - self.result["run_time"]
            if overtime >= 1:
                self.result["overtime"] = overtime
        self._is_user_done = True

    def _begin_closing(self, now: float) -> None:
        self._note_overtime(now)
        self._enter(LifecyclePhase.CLOSING, min(self._plan["kill_timeout"], _LONGEST_CLOSING), now)

    def _enter(self, phase: LifecyclePhase, timeout: float, now: float) -> None:
        if phase in _STAGES:
            timeout = min(timeout, self._stage_limit)
        self.phase, self._deadline = phase, self._clock(now) + timeout

    # The lease and the attempt's clock.

    def _renew(self, lease: float, thaw: bool, now: float) -> None:
        """Extends the lease. A freeze ends only on `thaw`, and only if `lease` is still valid."""
        self._lease = max(self._lease, lease)
        if thaw and self.is_frozen and now < lease:
            self._restart_clock(now)
            self._processes.thaw()

    def _freeze_time(self) -> float:
        return self._lease if self._plan["freeze"] else _NEVER

    def _may_run(self, now: float) -> bool:
        return now < self._freeze_time()

    def _clock(self, now: float) -> float:
        """Returns the time on the attempt's clock, which stands still while it is frozen."""
        return (now if self._frozen_at is None else self._frozen_at) - self._frozen_for

    def _restart_clock(self, now: float) -> None:
        if self._frozen_at is not None:
            self._frozen_for += now - self._frozen_at
            self._frozen_at = None
