"""The keeper's part of `hopq exec`: commands that run beside the current attempt.

A session is one command. Its client reaches it through a stream, or in the way of release 0.1.0,
with a connection of its own from the worker. Threads carry its input and output, so a slow reader
holds up the command and never the keeper.
"""

import base64
import contextlib
import os
import socket
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from broker.streams.stream import READ_BYTES, Channel, Stream, StreamEnded
from node_worker.keeper import lines, system, terminal_input
from node_worker.keeper.attempt_processes import AttemptProcesses, WantedExec
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.pipes import widen_if_busy
from node_worker.keeper.protocol import CommandLine, ExecLine, ExecOutput, ExitedLine, StreamName

_MAX_AT_ONCE = 16
_MAX_AS_TASK = 128  # these are the steps of `srun`, and are counted apart from the others
_MAX_PER_ATTEMPT = 100_000
_LIMITS = f"a task takes {_MAX_AT_ONCE} at once, and {_MAX_PER_ATTEMPT} in all"
_PATIENCE = 15.0  # a command on a stream is killed once its client has been silent for this long
_PATIENCE_ON_A_TERMINAL = 3600.0  # its user's laptop may be asleep
_LINE_BYTES = 2**15
_SIGKILL = 9
_FLUSH_TIMEOUT = 10.0
# A timeout that stands for "block": Windows lets a socket that the loop watches block no other way.
_FOR_EVER = 14 * 86_400


class _Client(Protocol):
    """The way to a session's client. Its methods block, and raise OSError or StreamEnded."""

    read_bytes: int  # the most that `send_output` takes

    def input(self, pipe: int) -> Iterator[bytes]:
        """Yields the input for `pipe`. Each piece has been written when the next is asked for."""

    def send_output(self, name: StreamName, data: bytes) -> None: ...

    def finish(self, ending: ExitedLine) -> None: ...


class _StreamClient:
    read_bytes = READ_BYTES

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def input(self, pipe: int) -> Iterator[bytes]:
        for record in self._stream:
            if record.channel == Channel.END_OF_DATA:
                return
            if record.channel == Channel.DATA:
                yield record.data

    def send_output(self, name: StreamName, data: bytes) -> None:
        self._stream.send(Channel.DATA if name == "stdout" else Channel.STDERR, data)

    def finish(self, ending: ExitedLine) -> None:
        self._stream.send_now(Channel.EXIT, {k: v for k, v in ending.items() if k != "op"})
        self._stream.close()


class _TerminalClient(_StreamClient):
    def input(self, pipe: int) -> Iterator[bytes]:
        return terminal_input.keys_from(self._stream, pipe)

    def send_output(self, name: StreamName, data: bytes) -> None:
        self._stream.wait_while_lagging()
        super().send_output(name, data)


class _PollingClient:
    """A client that polls the worker, which relays on a connection that lasts for the session."""

    read_bytes = _LINE_BYTES

    def __init__(self, peer: socket.socket) -> None:
        import queue
        import threading

        self.queued: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # the worker bounds its size
        self.all_sent, self.hung_up = threading.Event(), threading.Event()
        self._peer = peer
        self._peer_lock = threading.Lock()
        peer.settimeout(_FOR_EVER)

    def input(self, pipe: int) -> Iterator[bytes]:
        while data := self.queued.get():
            yield data
            self._send({"op": "taken", "size": len(data)})

    def send_output(self, name: StreamName, data: bytes) -> None:
        self._send({"op": name, "data": base64.b64encode(data).decode()})

    def finish(self, ending: ExitedLine) -> None:
        """Sends the exit status, and closes the connection when the worker has hung up."""
        with contextlib.suppress(OSError):
            self._send(ending)
        self.all_sent.set()
        self.hung_up.wait()
        with self._peer_lock:
            self._peer.close()

    def _send(self, line: ExecOutput) -> None:
        with self._peer_lock:
            self._peer.sendall(lines.pack(line))


class _ExecSession:
    """The threads that carry one command's input and output, and then its exit status."""

    def __init__(
        self, client: _Client, pid: int, pipes: tuple[int, int, int], as_task: bool
    ) -> None:
        # Imported here because most keepers never need them, and a node has a keeper for each CPU.
        import queue
        import threading

        self.pid: int | None = pid  # None once the command is no longer this session's to kill
        self.as_task = as_task
        self.why_killed: str | None = None
        self.ending: queue.SimpleQueue[ExitedLine] = queue.SimpleQueue()
        self._client = client
        stdin, stdout, stderr = pipes
        self._senders = [
            threading.Thread(target=self._send_output, args=each, daemon=True)
            for each in (("stdout", stdout), ("stderr", stderr))
        ]
        feeder = threading.Thread(target=self._feed_input, args=(stdin,), daemon=True)
        threads = [*self._senders, feeder, threading.Thread(target=self._finish, daemon=True)]
        for started, thread in enumerate(threads):
            try:
                thread.start()
            except RuntimeError:
                for pipe in (stdout, stderr, stdin)[started:]:  # each thread closes its own
                    os.close(pipe)
                raise

    def _send_output(self, name: StreamName, pipe: int) -> None:
        with open(pipe, "rb", buffering=0) as source, contextlib.suppress(OSError, StreamEnded):
            while data := source.read(self._client.read_bytes):
                widen_if_busy(pipe, len(data))
                self._client.send_output(name, data)

    def _feed_input(self, pipe: int) -> None:
        with contextlib.suppress(OSError, StreamEnded), open(pipe, "wb") as sink:
            for data in self._client.input(pipe):
                widen_if_busy(pipe, len(data))
                sink.write(data)
                sink.flush()

    def _finish(self) -> None:
        for sender in self._senders:
            sender.join()
        with contextlib.suppress(StreamEnded):
            self._client.finish(self.ending.get())


class ExecSessions:
    """All of a keeper's exec sessions. Only the keeper's main thread calls it."""

    def __init__(self, tree: system.Tree) -> None:
        self._tree = tree
        self.running: dict[int, _ExecSession] = {}  # by pid, until the command has been reaped
        # The sessions of polling clients, until the worker hangs up.
        self._by_peer: dict[socket.socket, tuple[_PollingClient, _ExecSession]] = {}
        self._seen: set[str] = set()  # the id of every such session of the current attempt

    def begin_on_stream(
        self, stream: Stream, request: dict[str, Any], processes: AttemptProcesses
    ) -> None:
        """Starts the command of a new stream. Raises LaunchError if it is refused."""
        command = checked_command(request.get("command"))
        terminal = terminal_input.wanted_in(request)
        env, as_task = _checked_variables(request.get("env", {})), request.get("as_task") is True
        wanted = WantedExec(command, terminal, env, as_task)
        client = _TerminalClient(stream) if terminal else _StreamClient(stream)
        if terminal:
            with contextlib.suppress(StreamEnded):
                stream.send_now(Channel.READY, {"is_first": True})
        try:
            session = self._start(client, wanted, stream.name, processes)
        except LaunchError as error:
            if not error.exit_code:
                raise
            with contextlib.suppress(StreamEnded):
                client.finish({"op": "exited", "exit_code": error.exit_code, "error": str(error)})
            return
        stream.patience = _PATIENCE_ON_A_TERMINAL if terminal else _PATIENCE
        stream.when_ended(partial(self._kill, session))

    def begin(self, peer: socket.socket, request: ExecLine, processes: AttemptProcesses) -> None:
        """Starts a polling client's command, unless its session has been seen before.

        Raises LaunchError.
        """
        if request["session"] in self._seen:
            raise LaunchError("it was ended when the worker restarted or lost touch with you", 0)
        if len(self._seen) >= _MAX_PER_ATTEMPT:
            raise LaunchError(_LIMITS, 0)
        self._seen.add(request["session"])
        client = _PollingClient(peer)
        try:
            session = self._start(
                client, WantedExec(request["command"]), request["session"], processes
            )
        except LaunchError:
            client.queued.put(b"")
            raise
        self._by_peer[peer] = client, session

    def feed(self, peer: socket.socket, data: str) -> None:
        """Queues base64 data for the command's stdin. Empty data marks the end of the input."""
        if peer in self._by_peer:
            self._by_peer[peer][0].queued.put(base64.b64decode(data))

    def exited(
        self, pid: int, exit_code: int | None, signal: int | None, failure: LaunchError | None
    ) -> None:
        """Reports a command's exit or its `failure` to start, and kills what it has left behind."""
        session = self.running.pop(pid)
        session.pid = None
        self._tree.kill_exec(pid)
        error = session.why_killed if signal == _SIGKILL else None
        if failure:
            exit_code, error = failure.exit_code, str(failure)
        session.ending.put(
            {"op": "exited", "exit_code": exit_code, "signal": signal, "error": error}
        )

    def hang_up(self, peer: socket.socket) -> None:
        """Closes any connection, and kills its command if it belongs to a session."""
        if peer not in self._by_peer:
            peer.close()
            return
        client, session = self._by_peer.pop(peer)
        with contextlib.suppress(OSError):  # the session closes it once no thread is using it
            peer.shutdown(socket.SHUT_RDWR)
        self._kill(session)
        client.queued.put(b"")
        client.hung_up.set()

    def kill_all(self, why: str, *, even_as_task: bool) -> bool:
        """Kills the commands beside the task, and returns whether there were any."""
        chosen = {pid: s for pid, s in self.running.items() if even_as_task or not s.as_task}
        for pid, session in chosen.items():
            session.why_killed = session.why_killed or why
            self._tree.kill_exec(pid)
        return bool(chosen)

    def flush(self) -> None:
        """Waits a while for the last lines to polling clients, before the keeper exits."""
        deadline = system.clock() + _FLUSH_TIMEOUT
        for client, _ in self._by_peer.values():
            client.all_sent.wait(max(deadline - system.clock(), 0))

    def attempt_ended(self) -> None:
        self._seen.clear()
        for session in self.running.values():  # these commands could not be killed
            session.pid = None
            session.ending.put({"op": "exited", "exit_code": None, "error": "its task has ended"})
        self.running.clear()

    def _start(
        self, client: _Client, wanted: WantedExec, name: str, processes: AttemptProcesses
    ) -> _ExecSession:
        alike = sum(each.as_task == wanted.as_task for each in self.running.values())
        if wanted.as_task and alike >= _MAX_AS_TASK:
            raise LaunchError(f"a task takes {_MAX_AS_TASK} such commands at once", 0)
        if not wanted.as_task and alike >= _MAX_AT_ONCE:
            raise LaunchError(_LIMITS, 0)
        pid, pipes = processes.spawn_exec(wanted, name)
        try:
            self.running[pid] = _ExecSession(client, pid, pipes, wanted.as_task)
        except RuntimeError as error:
            self._tree.kill_exec(pid)
            raise LaunchError("the node cannot start another thread", 0) from error
        return self.running[pid]

    def _kill(self, session: _ExecSession) -> None:
        if session.pid is not None:
            self._tree.kill_exec(session.pid)


def _checked_variables(variables: object) -> dict[str, str]:
    """Returns what a client has sent, provided that it is variables. Raises LaunchError."""
    with contextlib.suppress(TypeError, UnicodeError):
        if isinstance(variables, dict) and all(name and "=" not in name for name in variables):
            text = "".join([*variables, *variables.values()])
            if b"\0" not in os.fsencode(text):
                return variables
    raise LaunchError("those are not variables", 0)


def checked_command(command: object) -> CommandLine:
    """Returns what a client has sent, provided that it is a command. Raises LaunchError."""
    with contextlib.suppress(TypeError, UnicodeError):
        if isinstance(command, str | list) and command and command[0]:
            text = "".join(command)
            if b"\0" not in os.fsencode(text):
                return command
    raise LaunchError("that is not a command", 0)
