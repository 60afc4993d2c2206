"""Starts the processes of an attempt, each with its folder, environment and output.

This module only describes each launch, and touches no path of the user's: see `user_paths`.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from node_worker.keeper import results_file, system, user_paths
from node_worker.keeper.account import OWN, SystemAccount
from node_worker.keeper.attachments import Attachment
from node_worker.keeper.attempt_folders import AttemptFolders
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.lifecycle import Role
from node_worker.keeper.output import SpooledStream, Tail
from node_worker.keeper.protocol import (
    CommandLine,
    EndFacts,
    ResultFacts,
    RunLine,
    ScriptRole,
    StartFacts,
    StreamName,
)
from node_worker.keeper.step_context import StepContext
from node_worker.keeper.terminal_input import WantedTerminal
from node_worker.keeper.user_paths import Changes, Launch, UserFiles

_PIDS_SHOWN = 10_000  # so that they fit in one variable
_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")

_Ends = tuple[int, int, int]  # of stdin, stdout and stderr


class WantedExec(NamedTuple):
    """What a client asks to have run beside the task."""

    command: CommandLine
    terminal: WantedTerminal | None = None
    env: Mapping[str, str] = {}  # added to the task's
    as_task: bool = False  # whether its processes count as the task's own


class AttemptProcesses:
    """The real processes of one attempt: the `ProcessControl` that its `Lifecycle` drives.

    `facts` describes the start, for the record and for the worker.
    """

    _script_tail: Tail | None = None
    _own_results: str | None = None  # a copy of HOPQ_RESULTS, which is deleted at the end
    _on_stop: int | None = None  # its pid
    _is_measuring = _is_measured = False

    def __init__(
        self,
        context: StepContext,
        order: RunLine,
        tree: system.Tree,
        loop: system.Loop,
        folders: AttemptFolders | None,
        attachment: Attachment | None,
    ) -> None:
        self.attachment = attachment  # an interactive attempt has one
        self._context = context
        self._order = order
        self._variables = order["variables"]
        self._tree = tree
        self._loop = loop
        self._folders = folders
        self._changes: Changes = {}  # what the task's launch did to its environment
        # A stream goes to the spool through a pipe, or to a file of the user's, or nowhere.
        self._spooled: dict[StreamName, SpooledStream] = {}
        self._pipes: dict[str, int] = {}
        self._files: UserFiles = {}
        self.facts: StartFacts = {
            "seq": order["seq"],
            "task": order["task"],
            "attempt": order["attempt"],
            "started": time.time(),
        }

    def spawn(self, role: Role, variables: dict[str, str]) -> int | None:
        try:
            if role == "task":
                self._launch_task()
                if isinstance(outcome := self.take_launch(), LaunchError):
                    raise outcome
                return outcome
            if role == "on_stop":
                return self._spawn_on_stop(variables)
            if role == "on_end":
                return self._spawn_on_end(variables)
            return self._spawn_for_site(role)
        except OSError as error:
            raise LaunchError.of("cannot start a process", error) from error

    def take_launch(self) -> int | LaunchError | None:
        """Returns the task's pid or why it did not start, once. None means that it is not known."""
        outcome = self._tree.take_launch()
        if outcome is None:
            return None
        self._files, self._changes = outcome.files, outcome.changes
        for stream, file in self._files.items():
            self.facts[stream] = user_paths.opened(file)
        return outcome.pid_or_error

    def failure_of(self, pid: int) -> LaunchError | None:
        """Returns why a script or an exec command that has exited never ran, if it did not."""
        error = self._tree.take_failure(pid)
        if error and pid == self._on_stop:
            self._complain(f"hopq: on_stop: {error}\n")
        return error

    def spawn_exec(self, wanted: WantedExec, session: str) -> tuple[int, _Ends]:
        """Starts a command for `hopq exec`. Returns its pid and the keeper's ends of its pipes."""
        pids = " ".join(map(str, self.pids()[:_PIDS_SHOWN]))
        variables = {**wanted.env, "HOPQ_PIDS": pids, "HOPQ_EXEC": session}
        launch = self._users_launch(wanted.command, variables)
        account, terminal = self._context.account, wanted.terminal
        if terminal:
            launch["terminal"] = True
            changes: Changes = {"TERM": terminal.kind, "LINES": None, "COLUMNS": None}
            launch["env"] = user_paths.changed(launch["env"], changes)
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            try:
                given, kept = _terminal_ends(terminal, account) if terminal else _three_pipes()
                for child_end, own_end in zip(given, kept, strict=True):
                    theirs.callback(os.close, child_end)
                    ours.callback(os.close, own_end)
                for child_end in given:
                    account.give_pipe(child_end)
                pipes = dict(zip(("stdin", *_STREAMS), given, strict=True))
                pid = self._tree.spawn_exec(launch, account, pipes, wanted.as_task)
            except OSError as error:
                raise LaunchError.of("cannot start a process", error) from error
            ours.pop_all()
        return pid, kept

    def alive(self) -> bool:
        return self._tree.alive()

    def pids(self) -> list[int]:
        return self._tree.pids()

    def kill(self) -> None:
        self._tree.kill()

    def freeze(self) -> None:
        self._tree.freeze()

    def thaw(self) -> None:
        self._tree.thaw()

    def signal(self, name: str, *, wake: bool = False, only: int | None = None) -> None:
        try:
            self._tree.signal(name, wake=wake, only=only)
        except OSError as error:
            self._complain(f"hopq: SIG{name} was not sent: {error.strerror}\n")

    def script_output(self) -> str:
        self._loop.drain_pipes()
        return self._script_tail.text() if self._script_tail else ""

    def close_output(self, failed: bool) -> bool:
        # A client that comes too late reads the spool instead, so it is awaited if that has a gap.
        is_awaited = self.attachment and not self.attachment.has_had_client
        if is_awaited and not all(each.is_whole for each in self._spooled.values()):
            return False
        self._is_measured = self._is_measured or self._measure(failed)
        return self._is_measured and (not self._folders or self._folders.remove(self._changes))

    def _measure(self, failed: bool) -> bool:
        """Begins or continues to measure the output files. Returns whether that is done."""
        if not self._files:
            return True
        if not self._is_measuring:
            try:
                self._tree.measure(self._files, failed, self._context.account)
            except OSError:  # no process can be started for it
                return True
            self._is_measuring = True
        measured = self._tree.take_measurement()
        for stream, facts in (measured or {}).items():
            self.facts[stream] = facts
        return measured is not None

    def finish(self, result: EndFacts) -> ResultFacts:
        """Closes the spool's files, and returns `result` with the attempt's other facts."""
        self._loop.finish_pipes()
        if self.attachment:
            self.attachment.finish(result)
        if self._own_results:
            with contextlib.suppress(OSError):
                os.unlink(self._own_results)
        facts = self.facts
        for stream, spooled in self._spooled.items():
            facts[stream] = spooled.close("cause" in result)
        for stream in self._context.plan.get("discard", ()):
            if stream in facts:
                facts[stream] = {"path": os.devnull, "size": 0}
        if result.get("stopped") == "unkillable":
            result["node_fault"] = f"task {facts['task']}: {result['node_fault']}"
        return {**facts, **result, **self._tree.finish(), "ended": time.time()}

    def _launch_task(self) -> None:
        plan, order, account = self._context.plan, self._order, self._context.account
        if results := order.get("results"):
            if results["own"]:
                self._own_results = results_file.own_path(results["shared"], order["seq"])
            self._variables["HOPQ_RESULTS"] = self._own_results or results["shared"]
        launch = self._users_launch(plan["command"], {})
        if results:
            launch["results"] = results
        if plan.get("login"):
            launch["login"] = True
        if self._folders:
            launch["folders"] = self._folders.announce()
        if self._context.folder_variables:
            launch["folder_variables"] = self._context.folder_variables
        launch["create"] = {}
        for stream in _STREAMS:
            if stream in plan.get("discard", ()):
                self.facts[stream] = {"path": os.devnull}
            elif stream in order:
                launch["create"][stream] = order[stream]
            else:
                self._spooled[stream] = SpooledStream(plan, order, stream)
        pipes = self._open_pipes(launch)
        self.facts["started"] = time.time()
        self._tree.launch(launch, account, pipes, plan.get("memory", 0))

    def _open_pipes(self, launch: Launch) -> dict[str, int]:
        """Returns the task's ends of its pipes. Its scripts share all of them but stdin."""
        account = self._context.account
        if self.attachment is None:
            for stream, spooled in self._spooled.items():
                self._pipes[stream] = self._loop.pipe(spooled.write)
                account.give_pipe(self._pipes[stream])
            return self._pipes
        if self.attachment.is_terminal:
            launch["terminal"] = True
        ends = self.attachment.open(self._spooled, account)
        self._pipes = {name: end for name, end in ends.items() if name != "stdin"}
        return ends

    def _spawn_on_stop(self, variables: dict[str, str]) -> int:
        launch = self._users_launch(self._context.plan["on_stop"]["command"], variables)
        launch["reopen"] = self._files
        try:
            self._on_stop = self._tree.spawn(launch, self._context.account, self._pipes)
        except (OSError, LaunchError) as error:
            self._complain(f"hopq: on_stop: {error}\n")
            raise
        return self._on_stop

    def _spawn_on_end(self, variables: dict[str, str]) -> int:
        """Starts `on_end`, which needs neither the task's folder nor its limits."""
        launch = self._users_launch(self._context.plan["on_end"]["command"], variables)
        del launch["cwd"], launch["limits"]
        launch["reopen"] = self._files
        return self._tree.spawn(launch, self._context.account, self._pipes)

    def _spawn_for_site(self, role: ScriptRole) -> int:
        """Starts the prolog or the epilog as the keeper's own user.

        Nothing that the submitter chose reaches the script, so no job can make it fail.
        """
        plan = self._context.plan
        self._loop.drain_pipes()
        self._script_tail = Tail()
        pipe = self._loop.pipe(self._script_tail.write)
        env = dict(os.environ) | self._variables
        for name in ("HOPQ_ITEM", "HOPQ_RESULTS"):  # the submitter controls both
            env.pop(name, None)
        env |= {"HOPQ_KEEPER": self._context.socket_path, "HOPQ_USER": plan["owner"]}
        launch: Launch = {"command": plan[role]["command"], "env": env}
        return self._tree.spawn(launch, OWN, dict.fromkeys(_STREAMS, pipe))

    def _users_launch(self, command: CommandLine, variables: dict[str, str]) -> Launch:
        context = self._context
        env = {**context.env, **self._variables, **variables}
        launch: Launch = {
            "command": command,
            "env": user_paths.changed(env, self._changes),
            "cwd": context.cwd,
            "umask": context.plan["umask"],
            "limits": context.plan.get("limits", {}),
        }
        if cpus := self._order.get("cpu_list"):
            launch["cpu_list"] = cpus
        return launch

    def _complain(self, text: str) -> None:
        """Adds a message of hopq's to the task's stderr, if the spool keeps that."""
        if stderr := self._spooled.get("stderr"):
            stderr.write(text.encode(errors="replace"))


def _three_pipes() -> tuple[_Ends, _Ends]:
    """Makes pipes for stdin, stdout and stderr. Returns the child's ends and the keeper's ends."""
    with contextlib.ExitStack() as undo:
        ends = []
        for _ in range(3):
            for end in os.pipe():
                undo.callback(os.close, end)
                ends.append(end)
        undo.pop_all()
    return (ends[0], ends[3], ends[5]), (ends[1], ends[2], ends[4])


def _terminal_ends(terminal: WantedTerminal, account: SystemAccount) -> tuple[_Ends, _Ends]:
    """Does what `_three_pipes` does, with a terminal. The keeper's end of stderr stays empty."""
    master, slave = system.open_terminal(terminal.size, account)
    with contextlib.ExitStack() as undo:

        def noted(end: int) -> int:
            undo.callback(os.close, end)
            return end

        noted(master)
        given = noted(slave), noted(os.dup(slave)), noted(os.dup(slave))
        kept = master, noted(os.dup(master)), noted(os.open(os.devnull, os.O_RDONLY))
        undo.pop_all()
    return given, kept
