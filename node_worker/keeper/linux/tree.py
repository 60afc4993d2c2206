"""All the processes beneath a keeper, and those that its task has adopted.

The keeper is a child subreaper, so a process that loses its parent becomes the keeper's child.
Neither `setsid` nor a double fork leads out, and the tree is empty exactly when the keeper has no
child left but its launcher, and the launcher has no task.

A task whose paths are all local is started by the keeper, and any other by the launcher.
While the launcher starts a task it counts as one of the task's processes, so a launch that hangs is
frozen and killed as they are. At other times it is a part of the keeper: it is spared, and if
someone else kills or stops it, the keeper exits and leaves the rest to its guard.

Moving between cgroups is slow, and on many kernels waits milliseconds for a lock. So the keeper and
the launcher wait for work inside their tasks' cgroup, and leave only once a task has lasted or must
be acted on.
"""

import contextlib
import errno
import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

from node_worker.keeper import loopback, user_paths
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.linux import connector, launch, memory, procfs, terminal
from node_worker.keeper.linux.cgroup import Cgroup
from node_worker.keeper.linux.cpuset import Cpuset
from node_worker.keeper.linux.exec_processes import ExecProcesses
from node_worker.keeper.linux.launcher import Exit, ForkedCommand, Launcher, wait_for
from node_worker.keeper.linux.local_paths import LocalPaths
from node_worker.keeper.linux.measurement import Measurement
from node_worker.keeper.linux.procfs import Process, Stat
from node_worker.keeper.linux.watchdog import Watchdog
from node_worker.keeper.protocol import StreamFacts, StreamName, UsageFacts
from node_worker.keeper.user_paths import Launch, Launching, LaunchOutcome, Pipes, UserFiles

assert sys.platform != "win32"

_FREEZE_ROUNDS = 100
_HANG_UP_AGAIN_AFTER = 1.0
_SHELLS_STOP_WITHIN = 0.25  # well within what the scheduler waits after a lease
_PROMPT_LAUNCH = 0.005  # a quicker launch does not wake the keeper, which looks a little later
_ABANDON_AFTER = 1.0  # see `Tree._doomed`


class Tree:
    """The processes of a keeper's current attempt. One tree serves all its attempts in turn."""

    def __init__(self, name: str | None, cgroup: Cgroup | None, watchdog: Watchdog) -> None:
        """`name` is the keeper's name, or None if the keeper may not make cgroups."""
        self._name = name  # None also once `_limit` has been created, which is tried only once
        self._limit: memory.MemoryLimit | None = None
        self._cpuset_name = name  # likewise for `_cpuset`
        self._cpuset: Cpuset | None = None
        self._is_limit_prepared = False  # from a launch with a limit until its outcome
        self._watchdog = watchdog
        self.expect_by = watchdog.expect_by
        self._local_paths = LocalPaths()
        self._launcher: Launcher | None = None  # started when it is first needed
        self._outcome: LaunchOutcome | None = None  # of the task's launch, until it is taken
        self._look_at = 0.0
        self._is_closing = False  # whether the launcher is measuring output or removing folders
        self._removed: bool | None = None
        self._measured: dict[StreamName, StreamFacts] | None = None
        self._forked: dict[int, ForkedCommand] = {}  # by pid, until its failure has been taken
        # The processes that were killed before they ran any command, with when. A dead mount may
        # keep one from ever exiting. It can run nothing more, so after a while it does not count.
        # The short-lived children of `connect` run no command either, and are listed here too.
        self._doomed: dict[int, float] = {}
        self._execs = ExecProcesses()
        self._memory_of: dict[int, int] = {}  # the last figure for each live pid
        self._offered: set[int] = set()  # the live pids that were offered to the OOM killer
        self._cgroup = cgroup
        self._cgroups = [cgroup] if cgroup else []  # with that of a cpuset of version 1
        self._has_children = False  # True from a spawn until `reap` finds no child
        self._adopted: set[Process] = set()  # with their descendants, as last traced
        self._adopter: int | None = None  # the task's user id, unless that is the keeper's
        self._stopped: list[Process] = []  # frozen with SIGSTOP, parents first
        self._cgroup_frozen = False
        self._is_launcher_frozen = False  # from a freeze during a launch, until the thaw
        self._has_terminal = False  # whether any command of the task was launched on a terminal
        self._hang_up: terminal.HangUp | None = None  # from its stop signal until that is done
        self._hang_up_again_at: float | None = None
        self._cpu_time = 0.0
        self._peak_memory = 0
        self._measurement: Measurement | None = None  # the latest of this attempt
        self._memory_used = 0  # by the task, at that measurement

    def get_ready(self) -> None:
        """Enters the cgroup ahead of time, so that the next start need not wait for that."""
        if self._limit:
            self._limit.lift()  # the keeper must never be inside a limit
        if not self._set_cgroup_frozen(False):
            for cgroup in self._cgroups:
                cgroup.enter()
                if self._launcher:
                    cgroup.enter(self._launcher.pid)

    def launch(self, what: Launch, account: SystemAccount, pipes: Pipes, limit: int) -> None:
        """Begins to start the task. `take_launch` has the outcome. `limit` is for memory."""
        if limit and self._name:
            self._limit, self._name = memory.MemoryLimit.create(self._name, self._cgroup), None
        self._restrict_cpus(what)
        self._has_terminal = "terminal" in what
        is_local = self._local_paths.covers(what, account)
        launcher = None if is_local else self._launcher_for(account)
        self.get_ready()
        self._has_children = True
        self._look_at = procfs.clock() + 2 * _PROMPT_LAUNCH
        if limit and self._limit:
            self._limit.prepare(launcher.pid if launcher else 0, limit)
            self._is_limit_prepared = True
        if launcher:
            wake_after = 0 if self._is_limit_prepared else self._look_at - _PROMPT_LAUNCH
            launcher.launch(what, pipes, wake_after)
        else:
            with contextlib.closing(Launching(what, account, pipes)) as launching:
                self._note_outcome(launching.start(partial(launch.start, what)), 0)

    def look_for_launch_at(self, now: float) -> float:
        """Returns when to call `reap` for the outcome of a launch that may not wake the keeper."""
        return self._look_at if now < self._look_at else float("inf")

    def take_launch(self) -> LaunchOutcome | None:
        """Returns the outcome of `launch`, once: at once, or after `reap` has learned it."""
        outcome, self._outcome = self._outcome, None
        return outcome

    def spawn(self, what: Launch, account: SystemAccount, pipes: Pipes) -> int:
        """Starts a script, and returns its pid. If it cannot run, `take_failure` says why."""
        self._restrict_cpus(what)
        self.get_ready()
        return self._fork(what, account, pipes)

    def spawn_exec(self, what: Launch, account: SystemAccount, pipes: Pipes, as_task: bool) -> int:
        """Starts a command for `hopq exec`, as `spawn` does.

        The command is frozen and killed with the task. Only with `as_task` does it get the task's
        signals, and count toward the task's usage and the memory that `memory` measures.
        """
        self._leave_cgroup()
        pid = self._fork(what, account, pipes)
        self._execs.add(pid, what["env"]["HOPQ_EXEC"], as_task)
        self._has_terminal |= as_task and "terminal" in what
        return pid

    def connect(self, port: int, account: SystemAccount) -> Callable[[], socket.socket]:
        """Begins to connect to a port on the loopback, as `account`.

        It returns a call that waits for the connection, on another thread. Both raise OSError.
        """
        if account.uid is None:
            return partial(loopback.connect, port)
        self._leave_cgroup()
        pid, wait = connector.start(port, account)
        self._doomed[pid] = procfs.clock()
        return wait

    def take_failure(self, pid: int) -> LaunchError | None:
        """Returns why a child that has exited could not run its command, if it could not."""
        if forked := self._forked.pop(pid, None):
            with contextlib.closing(forked):
                return forked.failure()
        return None

    def measure(self, files: UserFiles, with_tail: bool, account: SystemAccount) -> None:
        """Begins to measure the task's output files. `take_measurement` has the outcome."""
        if self._local_paths.are_local(*(file["path"] for file in files.values())):
            self._measured = user_paths.measure(files, with_tail, account)
        else:
            self._launcher_for(account).measure(files, with_tail)
            self._is_closing = True

    def take_measurement(self) -> dict[StreamName, StreamFacts] | None:
        measured, self._measured = self._measured, None
        return measured

    def remove_folders(self, wrappers: list[str], account: SystemAccount) -> None:
        """Begins to remove the attempt's private folders. `take_removal` has the outcome."""
        self._launcher_for(account).remove_folders(wrappers)
        self._is_closing = True

    def take_removal(self) -> bool | None:
        """Returns whether the folders are all gone, once. None means that it is not known yet."""
        removed, self._removed = self._removed, None
        return removed

    def kill_exec(self, pid: int) -> None:
        """Kills a command that `spawn_exec` started, and all that the command has started."""
        self._doom_if_preparing(pid)
        self._execs.kill(pid)

    def memory(self) -> tuple[int, int]:
        """Returns the bytes that the task uses now, and the bytes that its exec sessions use."""
        self._leave_cgroup()  # the task has lasted, and its cgroup's fate must spare the keeper
        family = procfs.descendants([os.getpid()])
        members = self._members(family)
        execs = self._execs.beside_task(members)
        pids = {each.pid for each in members}
        for pid in pids - self._offered:
            memory.offer_to_oom_killer(pid)
        self._offered = pids
        self._memory_of = {pid: use for pid, use in self._memory_of.items() if pid in pids}
        deadline = self._watchdog.deadline
        used = memory.used_by(pids.difference(execs), self._memory_of, deadline)
        self._peak_memory = max(self._peak_memory, used)
        others = {self._launcher and self._launcher.pid, *self._execs.pids}
        own = (each for each in family if each.pid not in others)
        self._measurement = Measurement(own, self._memory_of, self._measurement)
        self._memory_used = used
        return used, memory.used_by(execs, self._memory_of, deadline)

    def use_so_far(self) -> tuple[float, int, int]:
        """Returns the task's CPU time, memory and peak memory, as `memory` has just found them."""
        unreaped = self._measurement.cpu_time() if self._measurement else 0
        return self._cpu_time + unreaped, self._memory_used, self._peak_memory

    def use_of_children(self, pid: int) -> list[tuple[float, int]] | None:
        """Returns the CPU time and the memory beneath each child of a process, likewise.

        Returns None if the task has no such process.
        """
        return self._measurement.of_children(pid) if self._measurement else None

    def hit_memory_limit(self) -> bool:
        return self._limit is not None and self._limit.was_hit()

    def reap(self) -> list[tuple[int, int | None, int | None]]:
        """Returns the pid, exit code and signal of each child that exited since the last call."""
        if not (self._has_children or self._launcher or self._doomed or self._execs.being_killed):
            return []
        exits = self._wait_for_children() + self._hear_launcher()
        ended: list[tuple[int, int | None, int | None]] = []
        for pid, status, cpu_time, peak_memory in exits:
            if pid in self._execs.pids:
                self._execs.pids.remove(pid)
            else:
                self._cpu_time += cpu_time
                self._peak_memory = max(self._peak_memory, peak_memory)
            code = os.waitstatus_to_exitcode(status)
            ended.append((pid, code, None) if code >= 0 else (pid, None, -code))
        if self._has_children and (self._launcher or self._doomed):
            self._has_children = self._any_child_counts()
        if self._execs.being_killed:
            self._execs.keep_killing()
        if self._hang_up and self._hang_up.is_due():
            self._hang_up, self._hang_up_again_at = None, procfs.clock() + _HANG_UP_AGAIN_AFTER
            self.signal("HUP")
        elif self._hang_up_again_at and procfs.clock() >= self._hang_up_again_at:
            self._hang_up_again_at = None
            terminal.hang_up_shells(self._task_members())
        return ended

    def alive(self) -> bool:
        return bool(self._adopted and self._trace_adopted()) or self._has_children

    def poll_interval(self, stopping: bool) -> float:
        """Returns how long the keeper may sleep before it looks at the tree again.

        An adopted process sends no SIGCHLD, and its children must be traced before it exits.
        """
        if not (self._adopted or self._hang_up):
            return 1.0
        return 0.01 if stopping else 0.2

    def pids(self) -> list[int]:
        return [each.pid for each in self._task_members()]

    def signal(self, name: str, *, wake: bool = False, only: int | None = None) -> None:
        """Signals every process of the task, or `only` that pid. `wake` continues stopped ones.

        Only the stop signal has `wake`. On a terminal, a hang-up follows it.
        """
        number = getattr(signal, f"SIG{name}", signal.SIGTERM)  # BREAK is Windows's word for it
        me, members = os.getpid(), self._task_members()
        if wake and self._has_terminal:
            self._hang_up = terminal.HangUp(members)
        for each in members:
            if only not in (None, each.pid):
                continue
            if each.parent == me:  # its pid is not reused until this process has reaped it
                with contextlib.suppress(PermissionError):
                    os.kill(each.pid, number)
            else:
                procfs.send(each.process, number)
            if wake and each.state == "T":  # or it could not act on the signal
                procfs.send(each.process, signal.SIGCONT)

    def kill(self) -> None:
        adopted = self._trace_adopted()
        if (launcher := self._launcher) and (launcher.is_launching or self._is_launcher_frozen):
            self._dismiss_launcher()
        for pid in self._forked:
            self._doom_if_preparing(pid)
        if self._cgroup:
            self._leave_cgroup()
            self._cgroup.kill()
        kill_descendants(spared=self._launcher.pid if self._launcher else None)
        for each in adopted:
            procfs.kill(each.process)

    def freeze(self) -> None:
        """Freezes the cgroup if there is one, and sends SIGSTOP to every process outside it."""
        self._is_launcher_frozen = bool(self._launcher and self._launcher.is_launching)
        self._leave_cgroup()
        frozen = self._cgroup.pids() if self._set_cgroup_frozen(True) and self._cgroup else set()
        seen: set[Process] = set()
        patient_until = procfs.clock() + _SHELLS_STOP_WITHIN
        for _ in range(_FREEZE_ROUNDS):  # until no new process has appeared
            fresh = [m for m in self._members() if m.process not in seen and m.pid not in frozen]
            if not fresh:
                return
            for each in fresh:
                seen.add(each.process)
                if each.state != "T":  # a process that was stopped already stays so after a thaw
                    self._stopped.append(each.process)
                    procfs.send(each.process, signal.SIGSTOP)
                    terminal.let_shell_stop(each.pid, patient_until)

    def thaw(self) -> None:
        # Children first, or a shell would wake to find its child stopped, and go on without it.
        while self._stopped:
            procfs.send(self._stopped.pop(), signal.SIGCONT)
        self._set_cgroup_frozen(False)
        self._is_launcher_frozen = False

    def adopt(self, pid: int, account: SystemAccount) -> Process:
        """Adds an outside process to the tree. Raises OSError with a reason for the user."""
        found = procfs.stat(pid)
        if found is None or found.is_dead:
            raise OSError(errno.ESRCH, "there is no such process")
        self._adopter = account.uid
        if not procfs.is_owned_by(pid, os.getuid() if account.uid is None else account.uid):
            raise OSError(errno.EPERM, "it belongs to another user")
        ancestor = procfs.stat(self._launcher.pid if self._launcher else os.getpid())
        while ancestor:
            if ancestor.pid == pid:
                raise OSError(errno.EPERM, "the task itself runs beneath it")
            ancestor = procfs.stat(ancestor.parent)
        if pid == 1 or not found.group:  # the kernel's threads are in no group
            raise OSError(errno.EPERM, "it is part of the system")
        self._adopted.add(found.process)
        return found.process

    def finish(self) -> UsageFacts:
        """Returns what the attempt used, and resets the tree for the next attempt."""
        usage: UsageFacts = {"cpu_time": round(self._cpu_time, 6), "peak_memory": self._peak_memory}
        self._cpu_time, self._peak_memory, self._measurement = 0.0, 0, None
        if self._is_closing or self._is_launcher_frozen:
            self._dismiss_launcher()
        if self._doomed:  # the next attempt must not wait for them, nor inherit a pid that is free
            self._doomed = dict.fromkeys(procfs.own_children().intersection(self._doomed), 0.0)
        while self._forked:
            self._forked.popitem()[1].close()
        self._outcome = self._measured = self._removed = self._hang_up = None
        self._has_terminal, self._hang_up_again_at = False, None
        self._stopped.clear()
        self._adopted.clear()
        self._offered.clear()
        if self._execs.marks:
            self._execs = ExecProcesses()
        return usage

    def _restrict_cpus(self, what: Launch) -> None:
        """Sets the cpuset, if there can be one, for a command that is about to start in it."""
        cpus = what.get("cpu_list", ())
        if cpus and self._cpuset_name:
            self._cpuset, self._cpuset_name = Cpuset.create(self._cpuset_name, self._cgroup), None
            if self._cpuset and self._cpuset.cgroup is not self._cgroup:
                self._cgroups.append(self._cpuset.cgroup)
        if self._cpuset:
            self._cpuset.restrict(cpus)

    def _launcher_for(self, account: SystemAccount) -> Launcher:
        if self._launcher and (self._launcher.account != account or self._is_launcher_frozen):
            self._dismiss_launcher()
        self._launcher = self._launcher or Launcher(account)
        self.get_ready()
        return self._launcher

    def _dismiss_launcher(self) -> None:
        """Kills the launcher, and the launch that it may be stuck in."""
        launcher, self._launcher = self._launcher, None
        self._is_closing = self._is_launcher_frozen = False
        if launcher is None:
            return
        if self._is_limit_prepared and self._limit:
            self._limit.forget(launcher.pid)
        self._is_limit_prepared = False
        for cgroup in self._cgroups:
            cgroup.inside.discard(launcher.pid)
        unborn = procfs.descendants([launcher.pid]) if launcher.is_launching else []
        launcher.kill()
        self._doomed[launcher.pid] = procfs.clock()
        self._doomed |= {e.pid: procfs.clock() for e in unborn if e.parent == launcher.pid}

    def _doom_if_preparing(self, pid: int) -> None:
        if pid in self._forked and self._forked[pid].is_preparing():
            self._doomed.setdefault(pid, procfs.clock())

    def _fork(self, what: Launch, account: SystemAccount, pipes: Pipes) -> int:
        forked = ForkedCommand(what, account, pipes)
        self._forked[forked.pid], self._has_children = forked, True
        return forked.pid

    def _wait_for_children(self) -> list[Exit]:
        exits: list[Exit] = []
        for _ in range(1_000):  # a fork loop must not keep it here
            try:
                ended = wait_for(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                self._has_children = False
                break
            pid, is_stop = ended[0], os.WIFSTOPPED(ended[1])
            if not pid:
                break
            if self._launcher and pid == self._launcher.pid:
                if not (is_stop and self._is_launcher_frozen):
                    raise SystemExit
            elif not is_stop and (self._doomed.pop(pid, None) is None or pid in self._forked):
                exits.append(ended)
        return exits

    def _hear_launcher(self) -> list[Exit]:
        launcher = self._launcher
        if launcher is None:
            return []
        exits = launcher.read()
        if launcher.outcome:
            self._note_outcome(launcher.outcome, launcher.pid)
        if launcher.measured:
            self._measured, self._is_closing = launcher.measured, False
        if launcher.removed is not None:
            self._removed, self._is_closing = launcher.removed, False
        launcher.outcome = launcher.measured = launcher.removed = None
        return exits

    def _note_outcome(self, outcome: LaunchOutcome, starter: int) -> None:
        self._outcome = outcome
        if self._is_limit_prepared and self._limit:
            self._is_limit_prepared = False
            self._leave_cgroup()
            self._limit.impose(starter)

    def _any_child_counts(self) -> bool:
        """Returns whether the attempt has a process left, apart from those it has adopted."""
        launcher = self._launcher
        if launcher and (launcher.is_launching or launcher.has_task):
            return True
        children = procfs.own_children() - {launcher and launcher.pid}
        abandoned = procfs.clock() - _ABANDON_AFTER
        return any(self._doomed.get(pid, abandoned) >= abandoned for pid in children)

    def _leave_cgroup(self) -> None:
        """Moves the keeper out of the cgroup, and the launcher too unless it is launching."""
        for cgroup in self._cgroups:
            cgroup.leave()
            if self._launcher and not self._launcher.is_launching:
                cgroup.leave(self._launcher.pid)

    def _task_members(self) -> list[Stat]:
        """Returns the live processes, except those of exec sessions beside the task."""
        members = self._members()
        execs = self._execs.beside_task(members)
        return [each for each in members if each.pid not in execs]

    def _members(self, family: list[Stat] | None = None) -> list[Stat]:
        """Returns the live processes. `family` is the keeper's descendants, if they are at hand."""
        family = procfs.descendants([os.getpid()]) if family is None else family
        found = {each.pid: each for each in family + self._trace_adopted()}
        if self._launcher and not self._launcher.is_launching:
            found.pop(self._launcher.pid, None)
        return [m for m in found.values() if not m.is_dead and m.pid not in self._doomed]

    def _trace_adopted(self) -> list[Stat]:
        """Updates the adopted processes with their new descendants, and returns the live ones."""
        if not self._adopted:
            return []
        known = sorted(
            filter(None, map(procfs.current, self._adopted)), key=lambda each: each.start
        )
        known += [each for each in procfs.descendants(k.pid for k in known) if not each.is_dead]
        if self._adopter is not None:  # root must not signal another user's process for this user
            known = [each for each in known if procfs.is_owned_by(each.pid, self._adopter)]
        self._adopted = {each.process for each in known}
        return known

    def _set_cgroup_frozen(self, frozen: bool) -> bool:
        """Tries to freeze or thaw the cgroup, and returns whether it is frozen now."""
        if self._cgroup and frozen != self._cgroup_frozen and self._cgroup.set_frozen(frozen):
            self._cgroup_frozen = frozen
        return self._cgroup_frozen


def kill_descendants(spared: int | None = None) -> None:
    """Does one round of killing. The caller, a subreaper, repeats it until no child is left."""
    me = os.getpid()
    found = [each for each in procfs.descendants([me]) if each.pid != spared]
    # A whole group dies at once, however fast it forks. Until it is reaped, even a dead child
    # keeps its group's id from being reused, and only its own session can have joined that group.
    for group in {each.group for each in found if each.parent == me} - {os.getpgrp()}:
        if group > 1:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
    for each in found:
        procfs.kill(each.process)
