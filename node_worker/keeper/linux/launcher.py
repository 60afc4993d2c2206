"""The children that touch a user's paths for a keeper, which can kill them if a mount hangs.

Forking Python costs as much as all the rest of a short task. So tasks with a path on a mount that
can hang are started by one lasting child, the launcher, with `posix_spawn`. The launcher is then
the parent of the task's command, and passes its exit on. The rarer commands (prolog, epilog,
`on_stop` and `exec`) each get a `ForkedCommand`, a child that becomes the command.
"""

import contextlib
import gc
import marshal
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

from node_worker.keeper import task_folders, user_paths
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.linux import launch, login, procfs
from node_worker.keeper.protocol import CommandLine, StreamFacts, StreamName
from node_worker.keeper.user_paths import Launch, Launching, LaunchOutcome, Pipes, UserFiles

assert sys.platform != "win32"

Exit = tuple[int, int, float, int]  # a pid, its wait status, its CPU time and its peak memory
_PackedError = tuple[str, int, bool, int | None]  # the last is the errno of its cause

_LENGTH_BYTES = 4
_READ_BYTES = 2**16
_ERROR_LENGTH = 2_000  # in characters, so that an error fits in a pipe


def wait_for(pid: int, options: int) -> Exit:
    pid, status, usage = os.wait4(pid, options)
    return pid, status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


class _Channel:
    """Carries values and descriptors between a keeper and its launcher.

    Both run the same code, even after an upgrade, so the format need not be stable.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._unread = bytearray()

    def send(self, value: Any, descriptors: Iterable[int] = ()) -> None:
        body = marshal.dumps(value)
        data = len(body).to_bytes(_LENGTH_BYTES) + body
        if descriptors := list(descriptors):
            data = data[socket.send_fds(self.socket, [data], descriptors) :]
        if data:
            self.socket.sendall(data)

    def receive(self) -> tuple[Any, list[int]]:
        """Waits for the next value and its descriptors. Raises EOFError."""
        data, descriptors, _, _ = socket.recv_fds(self.socket, _READ_BYTES, 3)
        while data:
            self._unread += data
            if (value := self._take()) is not None:
                return value, descriptors
            data = self.socket.recv(_READ_BYTES)
        raise EOFError

    def received(self) -> Iterable[Any]:
        """Returns the values that have arrived, without waiting."""
        try:
            self._unread += self.socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
        except OSError:
            return ()
        return iter(self._take, None)

    def _take(self) -> Any:
        end = _LENGTH_BYTES + int.from_bytes(self._unread[:_LENGTH_BYTES])
        if len(self._unread) < end:
            return None
        value = marshal.loads(self._unread[_LENGTH_BYTES:end])
        del self._unread[:end]
        return value


class Launcher:
    """The keeper's end of a launcher, which serves one account and one request at a time.

    The keeper does not watch the channel. The launcher sends SIGCHLD when a reply cannot wait,
    so that a short task wakes the keeper only once.
    """

    def __init__(self, account: SystemAccount) -> None:
        self.account = account
        self.is_launching = False
        self.has_task = False  # from the launch until the task's exit has been passed on
        self.outcome: LaunchOutcome | None = None
        self.measured: dict[StreamName, StreamFacts] | None = None
        self.removed: bool | None = None
        ours, theirs = socket.socketpair()
        serve = partial(_serve, _Channel(theirs), account, os.getpid())
        with theirs:
            try:
                self.pid = fork_child([theirs.fileno()], serve)
            except OSError:
                ours.close()
                raise
        self._channel = _Channel(ours)

    def launch(self, what: Launch, pipes: Pipes, wake_after: float) -> None:
        """Asks for a launch. An outcome that comes after the time `wake_after` wakes the keeper."""
        self.is_launching = True
        self._ask(("launch", what, list(pipes), wake_after), pipes.values())

    def measure(self, files: UserFiles, with_tail: bool) -> None:
        self._ask(("measure", files, with_tail))

    def remove_folders(self, wrappers: list[str]) -> None:
        self._ask(("remove", wrappers))

    def read(self) -> list[Exit]:
        """Takes in the replies that have arrived. Returns the task's exit, if that is one."""
        exits = []
        for kind, *reply in self._channel.received():
            if kind == "launched":
                pid, error, files, changes = reply
                self.is_launching, self.has_task = False, not error
                self.outcome = LaunchOutcome(pid or _unpack(error), files, changes)
            elif kind == "exited":
                self.has_task = False
                exits.append(reply[0])
            elif kind == "removed":
                self.removed = reply[0]
            else:
                self.measured = reply[0]
        return exits

    def kill(self) -> None:
        with contextlib.suppress(PermissionError):
            os.kill(self.pid, signal.SIGKILL)
        self._channel.socket.close()

    def _ask(self, request: Any, descriptors: Iterable[int] = ()) -> None:
        with contextlib.suppress(ConnectionError):  # it has died, which the keeper is about to see
            self._channel.send(request, descriptors)


def _serve(channel: _Channel, account: SystemAccount, keeper: int) -> None:
    """Runs in the launcher, until the keeper has gone."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # the keeper acts on that
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            (kind, *request), descriptors = channel.receive()
            if kind == "launch":
                what, names, wake_after = request
                pipes = dict(zip(names, descriptors, strict=True))
                _run_task(channel, what, Launching(what, account, pipes), keeper, wake_after)
                for descriptor in descriptors:
                    os.close(descriptor)
            elif kind == "remove":
                channel.send(("removed", task_folders.remove_all(request[0], account) is None))
                os.kill(keeper, signal.SIGCHLD)
            else:
                files, with_tail = request
                channel.send(("measured", user_paths.measure(files, with_tail, account)))
                os.kill(keeper, signal.SIGCHLD)


def _run_task(
    channel: _Channel, what: Launch, launching: Launching, keeper: int, wake_after: float
) -> None:
    def spawn(command: CommandLine, env: dict[str, str], *streams: Any) -> int:
        if os.getppid() != keeper:  # it was killed while a mount hung, and its guard with it
            os._exit(0)
        return launch.start(what, command, env, *streams)

    result, files, changes = launching.start(spawn, login.environment)
    if isinstance(result, LaunchError):
        channel.send(("launched", 0, _pack(result), files, changes))
    else:
        channel.send(("launched", result, None, files, changes))
        if procfs.clock() > wake_after:
            os.kill(keeper, signal.SIGCHLD)
        channel.send(("exited", wait_for(result, 0)))
    os.kill(keeper, signal.SIGCHLD)
    launching.close()  # only now, because closing a file can hang too


class ForkedCommand:
    """A child of the keeper that prepares a launch and then becomes the command."""

    def __init__(self, what: Launch, account: SystemAccount, pipes: Pipes) -> None:
        self._errors, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)  # it closes at the exec
        self._said = b""

        def become() -> None:
            os.setsid()
            error = Launching(what, account, pipes).start(partial(launch.become, what)).pid_or_error
            assert isinstance(error, LaunchError)
            os.write(writer, marshal.dumps(_pack(error)))

        try:
            self.pid = fork_child([writer, *pipes.values()], become)
        except OSError:
            self.close()
            raise
        finally:
            os.close(writer)

    def is_preparing(self) -> bool:
        """Returns whether the child has neither run the command nor failed to."""
        try:
            self._said = self._said or os.read(self._errors, _READ_BYTES)
        except BlockingIOError:
            return True
        return False

    def failure(self) -> LaunchError | None:
        """Returns why the command could not be started. Call this when the child has exited."""
        self.is_preparing()
        return _unpack(marshal.loads(self._said)) if self._said else None

    def close(self) -> None:
        os.close(self._errors)


def _pack(error: LaunchError) -> _PackedError:
    number = getattr(error.__cause__, "errno", None)
    return str(error)[:_ERROR_LENGTH], error.exit_code, error.node_at_fault, number


def _unpack(packed: _PackedError) -> LaunchError:
    error = LaunchError(*packed[:3])
    error.__cause__ = OSError(packed[3], "")
    return error


def fork_child(kept: list[int], work: Callable[[], None]) -> int:
    """Starts a child that does `work` and exits, and returns its pid."""
    return os.fork() or _be_child(kept, work)


def _be_child(kept: list[int], work: Callable[[], None]) -> NoReturn:
    try:
        gc.freeze()  # the keeper's objects must not close descriptors whose numbers are reused
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # A child that hangs must not hold the keeper's sockets open, or other commands' pipes.
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
            with contextlib.suppress(OSError):  # the listing's own is closed already
                os.close(descriptor)
        work()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(127)
