"""A keeper's main loop: takes orders from whichever worker is attached, and keeps the record."""

import contextlib
import errno
import os
import socket
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from broker.streams.frames import TASK_ENDED
from broker.streams.stream import Stream
from node_worker.keeper import layout, lines, system
from node_worker.keeper.account import OWN, SystemAccount
from node_worker.keeper.attachments import attachment_for
from node_worker.keeper.attempt_folders import AttemptFolders
from node_worker.keeper.attempt_processes import AttemptProcesses
from node_worker.keeper.errors import LaunchError, is_disk_full
from node_worker.keeper.exec_sessions import ExecSessions
from node_worker.keeper.forwards import Forwards
from node_worker.keeper.lifecycle import LIVE, Lifecycle, LifecyclePhase
from node_worker.keeper.live_usage import LiveUsage, has_room
from node_worker.keeper.memory_meter import MemoryMeter
from node_worker.keeper.protocol import (
    AdoptedLine,
    AdoptLine,
    AttemptOrder,
    ClientLine,
    EndedLine,
    ExecLine,
    ExitedLine,
    HelloLine,
    PlanLine,
    RecordLine,
    Reply,
    ResultFacts,
    RetireLine,
    RunLine,
    StartFacts,
    StartLine,
    TicketLine,
    ToKeeper,
    UsageHistoryLine,
    ignore_unknown,
)
from node_worker.keeper.step_context import StepContext
from node_worker.keeper.task_socket import TaskSocket
from node_worker.keeper.tickets import Tickets

_NEVER = float("inf")
_ATTACH_WITHIN = 10.0  # a new keeper exits if no worker has attached by then
_REPORT_START_AFTER = 0.01  # an attempt that has ended by then needs only its `ended` line
_SHUTDOWN_GRACE = 5.0
_TRUST_ACCOUNT_FOR = 30.0  # so that a long array follows a change to its user's groups
_FEATURES = ["exec", "same_env", "streams"]  # a worker uses these only if they are listed
_LAST_FLUSH = 2.0  # for streams, when the keeper has been asked to exit


class _CurrentAttempt(NamedTuple):
    seq: int
    processes: AttemptProcesses
    lifecycle: Lifecycle


class Keeper:
    """Connects the current attempt's lifecycle to the control socket, the record and the system.

    A keeper with an attempt never exits. An idle keeper exits when it is retired. It also exits
    when its worker has gone, unless it holds an unrecorded result that the next worker will need.
    Either way it first lets its streams deliver their last bytes.
    """

    def __init__(self, spool: str, name: str, tree: system.Tree) -> None:
        self._spool, self._name = spool, name
        self._tree = tree
        self._loop = system.Loop()
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._record_file = os.open(layout.record(spool, name), flags)
        self._record({"op": "keeper", "process": system.identify(os.getpid())})
        self._unrecorded: EndedLine | None = None  # the latest result, if recording it failed

        self._socket_path = layout.control_socket(spool, name)
        self._listener = system.listen(self._socket_path)
        self._loop.watch(self._listener, self._accept)
        self._peers: dict[socket.socket, lines.LineReader[ToKeeper]] = {}  # all open connections
        self._worker: socket.socket | None = None  # the peer that attached last
        self._task_socket: TaskSocket | None = None
        self._exec_sessions = ExecSessions(tree)
        self._forwards = Forwards(tree)
        self._tickets = Tickets(self._loop, self._open_stream)

        # The worker sends a plan before its first `run`. The context is made from the plan at a
        # `run`, and is reused until `_context_until`.
        self._plan: PlanLine
        self._context: StepContext
        self._context_until = 0.0

        self._current: _CurrentAttempt | None = None
        # The current attempt's CPUs are claimed here too, so that the claim outlasts the worker.
        self._claims = system.CpuClaims()
        self._claimed: Sequence[int] = ()
        self._meter = MemoryMeter(tree)
        self._usage = LiveUsage(tree)
        self._report_start_at: float | None = None  # None once the start has been reported
        self._reported_frozen = False
        self._reported_client: ClientLine | None = None  # to the present worker
        # Just after a start nothing can be due before this time, which saves a call of `_advance`.
        self._first_due: float | None = None

        self._exit_at = system.clock() + _ATTACH_WITHIN  # if it is idle, and has no worker
        self._retiring = False
        self._is_terminated = False

    def run(self) -> None:
        while True:
            if self._loop.take_termination():
                self._shut_down(system.clock())
            due = self._first_due or self._advance(system.clock())
            self._first_due = None
            if self._current is None:
                is_needed = self._worker or self._unrecorded
                is_done = self._retiring or (not is_needed and system.clock() >= self._exit_at)
                if is_done and (self._is_terminated or not self._tickets):
                    self._close_task_socket()
                    self._tickets.flush(_LAST_FLUSH)
                    self._exec_sessions.flush()
                    return
                due = _NEVER if is_needed or self._tickets else self._exit_at
                self._tree.get_ready()
            self._loop.wait(due - system.clock())

    # The control socket.

    def _accept(self) -> None:
        peer = system.accept(self._listener)
        if peer is not None:
            self._peers[peer] = lines.LineReader()
            self._loop.watch(peer, partial(self._read, peer))

    def _read(self, peer: socket.socket) -> None:
        try:
            data = peer.recv(2**16)
        except OSError:
            data = b""
        if not data:
            self._drop(peer)
            return
        for line in self._peers[peer].feed(data):
            match line["op"]:
                case "attach":
                    self._attach(peer)
                case "adopt":
                    _send(peer, self._adopt(line))
                case "srun":
                    self._usage.note_srun(line)
                case "get_usage_history":
                    _send(peer, self._usage.history(line["seq"]))
                case "exec":
                    self._exec(peer, line)
                case "input":
                    self._exec_sessions.feed(peer, line["data"])
                case "ticket":
                    self._hand_over(peer, line)
                    return
                case _:
                    if peer is self._worker:
                        self._take_order(line)

    def _drop(self, peer: socket.socket) -> None:
        self._loop.forget(peer)
        del self._peers[peer]
        self._exec_sessions.hang_up(peer)
        if peer is self._worker:
            self._worker, self._exit_at = None, 0

    def _attach(self, peer: socket.socket) -> None:
        # The previous worker's unread orders are dropped, so none of them can outdate the hello.
        if self._worker and self._worker is not peer:
            self._drop(self._worker)
        self._worker, self._reported_client = peer, None
        self._meter.report_again()
        hello: HelloLine = {"op": "hello", "unrecorded": self._unrecorded, "can": _FEATURES}
        hello["has_tickets"] = bool(self._tickets)
        if self._current:
            seq, processes, lifecycle = self._current
            hello |= {
                "seq": seq,
                "start": processes.facts if lifecycle.has_started else None,
                "frozen": lifecycle.is_frozen,
                "frozen_at": lifecycle.frozen_at,
                "stopping": lifecycle.stopping,
                "forced": lifecycle.forced,
            }
        self._tell(hello)

    def _tell(self, reply: Reply) -> None:
        """Sends a reply if a worker is attached. A later worker reads the hello and the record."""
        if self._worker:
            _send(self._worker, reply)

    # Orders.

    def _take_order(self, order: PlanLine | RunLine | RetireLine | AttemptOrder) -> None:
        match order["op"]:
            case "plan":
                if "env" not in order:
                    order["env"] = self._plan["env"]
                self._plan, self._context_until = order, 0.0
            case "run":
                self._begin(order)
            case "retire":
                self._retiring = True
            case "renew" | "stop" | "discard" | "evict" | "signal" | "limit":
                self._obey(order, system.clock())
            case _:
                ignore_unknown(order)

    def _obey(self, order: AttemptOrder, now: float) -> None:
        self._advance(now)  # a lease that has run out takes effect before any order
        if self._current is None or self._current.seq != order["seq"]:
            return
        if order["op"] == "evict":
            self._meter.report_again()
            if self._exec_sessions.kill_all("the node ran out of memory", even_as_task=False):
                return  # the task may be innocent, and is measured again
        if order["op"] == "renew" and order["thaw"]:
            self._reported_frozen = False  # the worker assumes a thaw, and must hear if none came
        self._current.lifecycle.obey(order, now)

    def _shut_down(self, now: float) -> None:
        self._retiring, self._is_terminated, self._first_due = True, True, None
        if self._current:
            self._current.lifecycle.lose("its node was shut down", _SHUTDOWN_GRACE, now)

    # Starting an attempt.

    def _begin(self, order: RunLine) -> None:
        now, lease = system.clock(), order["lease"]
        is_free = not (self._current or self._retiring)
        if is_free and now < lease and now >= self._context_until:
            try:
                self._context = self._make_context()
            except LaunchError as error:
                self._fail_launch(order, str(error), error.node_at_fault, error.is_shortage)
                return
            self._context_until = now + _TRUST_ACCOUNT_FOR
            now = system.clock()  # looking up the account may have taken long
        if not is_free or now >= lease:
            self._tell({"op": "declined", "seq": order["seq"]})
            return
        folders = None
        if self._context.folders:
            note = layout.folder_note(self._spool, self._name, order["seq"])
            folders = AttemptFolders(self._context, self._tree, note)
        attachment = attachment_for(self._plan, self._loop, self._tickets.call_soon)
        processes = AttemptProcesses(
            self._context, order, self._tree, self._loop, folders, attachment
        )
        try:
            if self._unrecorded:
                self._record(self._unrecorded)
            # This comes before the start, so that an attempt with no record has never run.
            self._record(_start_line(self._plan, order, processes.facts))
        except OSError as error:
            why = f"the spool cannot be written: {error.strerror}"
            self._fail_launch(order, why, True, is_disk_full(error))
            return
        self._unrecorded, self._reported_frozen = None, False
        self._claimed = order.get("cpu_list", ())
        self._claims.add(self._claimed)
        self._report_start_at = now + _REPORT_START_AFTER
        self._meter.begin(self._plan.get("memory", 0), now)
        self._usage.begin(order["seq"], now)
        self._tree.expect_by(lease if self._plan["freeze"] else _NEVER)
        lifecycle = Lifecycle(self._context.plan, order["time_limit"], lease, processes, now)
        self._current = _CurrentAttempt(order["seq"], processes, lifecycle)
        time_is_up = now + (lifecycle.time_limit or _NEVER)
        if lifecycle.has_started:
            self._first_due = min(self._report_start_at, lease, time_is_up)
        elif lifecycle.phase is LifecyclePhase.LAUNCH:
            self._first_due = min(self._tree.look_for_launch_at(now), lease, time_is_up)

    def _make_context(self) -> StepContext:
        wanted = self._plan["account"]
        account = system.find_account(wanted) if wanted else OWN
        return StepContext(self._plan, account, self._socket_for(account))

    def _socket_for(self, account: SystemAccount) -> str:
        """Returns the path for HOPQ_KEEPER, and opens a task socket there if `account` needs it."""
        if account.uid is None:
            return self._socket_path
        path = os.path.join(self._plan["public"], os.path.basename(self._socket_path))
        existing = self._task_socket
        if existing is None or (existing.path, existing.uid) != (path, account.uid):
            self._close_task_socket()
            try:
                self._task_socket = TaskSocket(
                    path, account, self._loop, self._adopt, self._usage.note_srun
                )
            except OSError as error:
                why = f"cannot create {path}: {error.strerror}"
                raise LaunchError(why, node_at_fault=True) from error
        return path

    def _close_task_socket(self) -> None:
        if self._task_socket:
            self._task_socket.close()
            self._task_socket = None

    def _fail_launch(self, order: RunLine, why: str, node_at_fault: bool, shortage: bool) -> None:
        """Reports a failure that came before the `start` line, and so is not recorded either."""
        facts: ResultFacts = {
            "seq": order["seq"],
            "task": order["task"],
            "attempt": order["attempt"],
            "started": time.time(),
            "ended": time.time(),
            "cause": "launch_failed",
            "error": why,
            "node_fault": why if node_at_fault else None,
            "shortage": shortage,
        }
        self._tell({"op": "ended", "facts": facts})

    # Following an attempt to its end.

    def _advance(self, now: float) -> float:
        """Brings the current attempt up to date, and returns when that must next be done."""
        self._first_due = None
        if self._current is None:
            self._tree.reap()  # an abandoned child may have exited, or the launcher have died
            return _NEVER
        _, processes, lifecycle = self._current
        self._reap(self._current, now)
        due = lifecycle.advance(now)
        self._tree.expect_by(min(lifecycle.freeze_due, due + self._plan["kill_timeout"]))
        if lifecycle.phase is LifecyclePhase.DONE:
            self._finish(processes.finish(lifecycle.result))
            return due
        due = min(due, self._report_changes(self._current, now))
        if processes.attachment:
            due = min(due, processes.attachment.advance(now))
        if lifecycle.phase in LIVE:
            due = min(due, self._meter.due)
        if lifecycle.phase is LifecyclePhase.LAUNCH:
            due = min(due, self._tree.look_for_launch_at(now))
        is_stopping = lifecycle.phase is not LifecyclePhase.RUNNING
        return min(due, now + self._tree.poll_interval(is_stopping))

    def _reap(self, attempt: _CurrentAttempt, now: float) -> None:
        """Passes on the outcome of a launch and the exits of processes, and enforces memory."""
        _, processes, lifecycle = attempt
        exits, sessions = self._tree.reap(), self._exec_sessions
        launch = processes.take_launch()
        if isinstance(launch, LaunchError):
            lifecycle.launch_failed(launch, now)
        elif launch is not None:
            lifecycle.launched(launch)
        is_measuring = lifecycle.phase in LIVE and now >= self._meter.due
        # The limit comes first, since it may be the cause of the exits.
        if lifecycle.phase in LIVE and self._meter.is_over_limit(now, bool(exits)):
            lifecycle.out_of_memory(self._plan["over_memory"], now)
        sample = self._usage.measured(now, lifecycle.is_frozen) if is_measuring else None
        if sample and self._worker and has_room(self._worker):
            self._tell(sample)
        for pid, exit_code, signal in exits:
            failure = processes.failure_of(pid)
            if pid in sessions.running:
                sessions.exited(pid, exit_code, signal, failure)
            else:
                lifecycle.exited(pid, exit_code, signal, now, failure)
        if sessions.running and not lifecycle.task_is_alive:
            # Whatever counts as the task's own gets the stop signal and the grace period first.
            sessions.kill_all("its task has ended", even_as_task=lifecycle.phase not in LIVE)

    def _report_changes(self, attempt: _CurrentAttempt, now: float) -> float:
        """Tells the worker of a start, a freeze or a change in memory. Returns when more is due."""
        seq, processes, lifecycle = attempt
        due = _NEVER
        if lifecycle.has_started and self._report_start_at is not None:
            if now < self._report_start_at:
                due = self._report_start_at
            else:
                self._report_start_at = None
                self._tell({"op": "started", "facts": processes.facts})
        if lifecycle.is_frozen and not self._reported_frozen:
            self._tell({"op": "frozen", "seq": seq, "at": lifecycle.frozen_at})
        self._reported_frozen = lifecycle.is_frozen
        if (attachment := processes.attachment) and self._report_start_at is None:
            line: ClientLine = {"op": "client", "seq": seq, "is_detached": attachment.is_detached}
            if line != self._reported_client:
                self._reported_client = line
                self._tell(line)
        if (used := self._meter.take_change(lifecycle.phase in LIVE)) is not None:
            self._tell({"op": "measured", "seq": seq, "memory": used})
        return due

    def _finish(self, facts: ResultFacts) -> None:
        self._current = None
        self._claims.remove(self._claimed)
        self._exec_sessions.attempt_ended()
        self._forwards.attempt_ended()
        self._tickets.attempt_ended()
        if steps := self._usage.final_steps(facts["ended"]):
            facts["srun_steps"] = steps
        # A process that could not be killed would count as part of the next attempt.
        self._retiring |= facts.get("stopped") == "unkillable"
        line: EndedLine = {"op": "ended", "facts": facts, "retiring": self._retiring}
        data = lines.pack(line)  # once for both uses, since this is the longest line of a task
        try:
            self._append_to_record(data)
        except OSError:
            self._unrecorded = line
        if self._worker:
            _send_packed(self._worker, data)

    def _record(self, line: RecordLine) -> None:
        self._append_to_record(lines.pack(line))

    def _append_to_record(self, data: bytes) -> None:
        data = b"\n" + data  # the line break ends any line that a full disk has torn
        if os.write(self._record_file, data) < len(data):
            raise OSError(errno.ENOSPC, "No space left on device")

    # Streams.

    def _hand_over(self, peer: socket.socket, line: TicketLine) -> None:
        self._loop.forget(peer)
        del self._peers[peer]
        is_current = self._current is not None and self._current.seq == line["seq"]
        self._tickets.connect(peer, line["id"], is_current)

    def _open_stream(self, stream: Stream, request: dict[str, Any]) -> None:
        """Connects a new stream to its endpoint. `request` is whatever a client has sent."""
        self._advance(system.clock())
        if self._current is None:
            raise LaunchError(TASK_ENDED)
        match request.get("kind"):
            case "exec":
                self._exec_sessions.begin_on_stream(stream, request, self._running_processes())
            case "attach":
                _, processes, lifecycle = self._current
                if not (processes.attachment and lifecycle.has_started):
                    raise LaunchError("its task is not interactive, or has not started")
                processes.attachment.attach(stream, request)
            case "watch":
                self._forwards.watch(stream)
            case "connect" if self._current.lifecycle.phase in LIVE:
                self._forwards.connect(stream, request.get("port"), self._context.account)
            case "connect":
                raise LaunchError("its task is not running")
            case _:
                raise LaunchError("its node does not know this kind of stream; upgrade the node")

    def _running_processes(self) -> AttemptProcesses:
        """Returns the current attempt's processes, provided that another may start beside them."""
        attempt = self._current
        if attempt is None or not attempt.lifecycle.task_is_alive or attempt.lifecycle.is_frozen:
            raise LaunchError("its task is frozen, or is not running", 0)
        return attempt.processes

    # `hopq exec` of release 0.1.0, and `hopq adopt`.

    def _exec(self, peer: socket.socket, request: ExecLine) -> None:
        self._advance(system.clock())
        try:
            if self._current is None or self._current.seq != request["seq"]:
                raise LaunchError(TASK_ENDED, 0)
            self._exec_sessions.begin(peer, request, self._running_processes())
        except LaunchError as error:  # an exit code of 0 marks a refusal, which has no status
            _send(peer, {"op": "exited", "exit_code": error.exit_code or None, "error": str(error)})

    def _adopt(self, request: AdoptLine) -> AdoptedLine:
        return {"op": "adopted", "error": self._try_to_adopt(request.get("pid"))}

    def _try_to_adopt(self, pid: object) -> str | None:
        """Returns None, or why the process was not adopted. `pid` is whatever a task has sent."""
        if not isinstance(pid, int) or not 0 < pid < 2**31:
            return "that is not a process id"
        in_time = (LifecyclePhase.PROLOG, LifecyclePhase.LAUNCH, *LIVE)
        if self._current is None or self._current.lifecycle.phase not in in_time:
            return "its task has ended"
        account, self._first_due = self._context.account, None
        try:
            process = self._tree.adopt(pid, account)
        except OSError as error:
            return error.strerror or str(error)
        with contextlib.suppress(OSError):
            user = [] if account.uid is None else [account.uid]
            self._record({"op": "adopted", "process": [*process, *user]})
        return None


def _start_line(plan: PlanLine, order: RunLine, facts: StartFacts) -> StartLine:
    line: StartLine = {
        "op": "start",
        "facts": facts,
        "needed": order.get("needed"),
        "holding": plan["holding"],
        "stop_within": plan["stop_within"],
    }
    if gpus := order.get("gpus"):
        line["gpus"] = gpus
    if cpu_list := order.get("cpu_list"):
        line["cpu_list"] = cpu_list
    return line


def _send(peer: socket.socket, line: Reply | AdoptedLine | ExitedLine | UsageHistoryLine) -> None:
    _send_packed(peer, lines.pack(line))


def _send_packed(peer: socket.socket, data: bytes) -> None:
    try:
        peer.sendall(data)
    except OSError:
        return  # the peer has gone, which the next read will show


def main(spool: str, name: str, containment: str) -> None:
    tree = system.contain(name, use_cgroup=containment == "cgroup")
    Keeper(spool, name, tree).run()
