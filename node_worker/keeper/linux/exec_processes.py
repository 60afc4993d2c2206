"""Tells the processes of `hopq exec` from the processes of the task."""

import contextlib
import os
import sys

from node_worker.keeper.linux import procfs
from node_worker.keeper.linux.procfs import Stat

assert sys.platform != "win32"


class ExecProcesses:
    """Finds the processes of each exec session among the keeper's descendants.

    An exec session is identified by its leader: the pid of its command, which leads a Unix session.
    A process belongs to the leader if it is in that Unix session, or if its parent belongs to the
    leader, or if it is an orphan whose environment has the leader's HOPQ_EXEC.
    """

    def __init__(self) -> None:
        self.marks: dict[int, bytes] = {}  # each leader's HOPQ_EXEC, as /proc shows it
        self.being_killed: set[int] = set()  # the leaders whose processes are being killed
        self.pids: set[int] = set()  # every process that was found beside the task, until reaped
        self._as_task: set[int] = set()  # the leaders whose processes count as the task's own

    def add(self, leader: int, session: str, as_task: bool) -> None:
        self.marks[leader] = b"\0HOPQ_EXEC=" + session.encode() + b"\0"
        self._as_task.discard(leader)  # the pid may have been an earlier leader's
        (self._as_task if as_task else self.pids).add(leader)

    def beside_task(self, family: list[Stat]) -> set[int]:
        """Returns the exec processes in `family` that do not count as the task's own."""
        return {pid for pid, leader in self.among(family).items() if leader not in self._as_task}

    def among(self, family: list[Stat]) -> dict[int, int]:
        """Maps each exec process in `family` to its leader. Parents must precede children."""
        leaders: dict[int, int] = {}
        for each in family if self.marks else ():
            if each.pid in self.marks:  # it may not have begun its session yet
                leaders[each.pid] = each.pid
            elif each.session in self.marks:
                leaders[each.pid] = each.session
            elif each.parent in leaders:
                leaders[each.pid] = leaders[each.parent]
            elif each.parent == os.getpid() and (leader := self._by_mark(each.pid)):
                leaders[each.pid] = leader
        self.pids.update(pid for pid, leader in leaders.items() if leader not in self._as_task)
        return leaders

    def kill(self, leader: int) -> None:
        """Begins to kill a session. Call `keep_killing` until `being_killed` is empty."""
        if leader in self.marks:
            self.being_killed.add(leader)
            self.keep_killing()

    def keep_killing(self) -> None:
        """Does one round of killing, and forgets the killed sessions that have no process left."""
        family = procfs.descendants([os.getpid()])
        leaders = self.among(family)
        for each in family:
            if leaders.get(each.pid) in self.being_killed:
                procfs.kill(each.process)
        for leader in self.being_killed.difference(leaders.values()):
            self.being_killed.remove(leader)
            self._as_task.discard(leader)
            del self.marks[leader]

    def _by_mark(self, pid: int) -> int | None:
        """Returns the leader whose HOPQ_EXEC is in the environment of `pid`, if there is one."""
        with contextlib.suppress(OSError):
            variables = b"\0" + procfs.read_memory_file(pid, "environ")
            return next((leader for leader, mark in self.marks.items() if mark in variables), None)
        return None
