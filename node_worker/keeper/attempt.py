"""One attempt's real processes: starts each with the right folder, environment and output."""

import _thread
import contextlib
import errno
import os
import time
from collections.abc import Iterator

from node_worker.keeper import layout, results, system
from node_worker.keeper.account import Account
from node_worker.keeper.custody import LaunchError
from node_worker.keeper.lines import Line
from node_worker.keeper.output import Spooled, Tail, UserFile

_PIDS_SHOWN = 10_000  # so that they fit in one variable
_ROOT = os.path.abspath(os.sep)
_STREAMS = ("stdout", "stderr")
# The node has run out of something. Any other error is about what the job asked for.
_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class Attempt:
    """The `Processes` of a Custody."""

    def __init__(
        self,
        door: str,
        plan: Line,
        order: Line,
        account: Account,
        tree: system.Tree,
        loop: system.Loop,
    ) -> None:
        self._account = account
        self._plan = plan
        self._order = order
        self._env = account.variables | plan["env"] if plan.get("personalize") else plan["env"]
        self._variables = order["variables"] | {"HOPQ_KEEPER": door}
        self._tree = tree
        self._loop = loop
        self._sinks: dict[str, Spooled | UserFile] = {}
        self._script_output = Tail()
        self._own_results: str | None = None
        self.facts: Line = {key: order[key] for key in ("seq", "task", "attempt")}
        self.facts["started"] = time.time()
        self.alive, self.pids = tree.alive, tree.pids
        self.kill, self.freeze, self.thaw = tree.kill, tree.freeze, tree.thaw

    def spawn(self, role: str, variables: dict[str, str]) -> int:
        pipes: list[int] = []
        try:
            if role in ("prolog", "epilog"):
                return self._spawn_for_site(role, pipes)
            return self._spawn_for_user(role, variables, pipes)
        except LaunchError as error:
            if role == "on_stop":
                self._complain(f"hopq: on_stop: {error}\n")
            raise
        except OSError as error:
            raise _launch_error("cannot start a process", error) from error
        finally:
            for pipe in pipes:
                os.close(pipe)

    def spawn_guest(
        self, command: str | list[str], session: str
    ) -> tuple[int, tuple[int, int, int]]:
        """For `hopq exec`. Its pid, and the keeper's ends of its stdin, stdout and stderr."""
        pids = " ".join(map(str, self.pids()[:_PIDS_SHOWN]))
        env = self._env | self._variables | {"HOPQ_PIDS": pids, "HOPQ_EXEC": session}
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            with _launching(command), self._in_its_folder(), self._account.assumed():
                given, kept = _three_pipes()
                for child_end, own_end in zip(given, kept, strict=True):
                    theirs.callback(os.close, child_end)
                    ours.callback(os.close, own_end)
                pid = self._tree.spawn_guest(command, env, given)
            ours.pop_all()
        return pid, kept

    def signal(self, name: str, *, wake: bool = False) -> None:
        try:
            self._tree.signal(name, wake=wake)
        except OSError as error:
            self._complain(f"hopq: SIG{name} was not sent: {error.strerror}\n")

    def last_words(self) -> str:
        self._loop.drain_pipes()
        return self._script_output.text()

    def finish(self, result: Line) -> Line:
        self._loop.drain_pipes()
        self._loop.close_pipes()
        if self._own_results:
            with contextlib.suppress(OSError):
                os.unlink(self._own_results)
        closed = {id(sink): sink for sink in self._sinks.values()}
        streams = {key: sink.close("cause" in result) for key, sink in closed.items()}
        facts = self.facts | {name: streams[id(sink)] for name, sink in self._sinks.items()}
        if result.get("stopped") == "unkillable":
            result["node_fault"] = f"task {self.facts['task']}: {result['node_fault']}"
        return facts | result | self._tree.finish() | {"ended": time.time()}

    def _spawn_for_site(self, role: str, pipes: list[int]) -> int:
        # Nothing that the submitter chose reaches these, so no job can make them fail.
        self._loop.drain_pipes()
        self._script_output = Tail()
        pipes.append(self._loop.pipe(self._script_output.write))
        env = dict(os.environ) | self._variables
        for name in ("HOPQ_ITEM", "HOPQ_RESULTS"):  # the task may have rewritten that file
            env.pop(name, None)
        env["HOPQ_USER"] = self._plan["owner"]
        with _launching(command := self._plan[role]["command"]):
            return self._tree.spawn(command, env, pipes[0], pipes[0])

    def _spawn_for_user(self, role: str, variables: dict[str, str], pipes: list[int]) -> int:
        plan = self._plan
        if role == "task" and "results" in self._order:
            self._provide_results(self._order["results"])
        with self._in_its_folder():
            ends = []
            with self._account.assumed():  # pipes too, or it could not open /dev/stdout
                if role == "task":
                    self.facts["started"] = time.time()
                    self._open_output()
                for sink in self._sinks.values():
                    if isinstance(sink, Spooled):
                        pipes.append(self._loop.pipe(sink.write))
                    ends.append(pipes[-1] if isinstance(sink, Spooled) else sink.descriptor)
            command = plan["command"] if role == "task" else plan[role]["command"]
            env = self._env | self._variables | variables
            memory = plan.get("memory", 0) if role == "task" else 0
            with _launching(command), self._blaming_its_user():
                return self._tree.spawn(command, env, ends[0], ends[1], memory, self._account)

    @contextlib.contextmanager
    def _blaming_its_user(self) -> Iterator[None]:
        """Root has no limit on processes, so if it can start a thread the node is not full."""
        try:
            yield
        except BlockingIOError as error:
            if self._account.uid is not None:
                with contextlib.suppress(RuntimeError):
                    _thread.start_new_thread(int, ())
                    why = "its user has too many processes on this node (ulimit -u)"
                    raise LaunchError(why) from error
            raise

    @contextlib.contextmanager
    def _in_its_folder(self) -> Iterator[None]:
        cwd = self._plan["cwd"] or self._account.home
        if not os.path.isabs(cwd):
            cwd = os.path.join(self._account.home, cwd)
        before = os.umask(self._plan["umask"])
        try:
            try:
                with self._account.assumed():
                    os.chdir(cwd)
            except OSError as error:
                raise _launch_error(f"cannot enter the folder {cwd!r}", error) from error
            yield
        finally:
            os.umask(before)
            os.chdir(_ROOT)  # so that it keeps no mount busy

    def _provide_results(self, given: Line) -> None:
        path = given["shared"]
        try:
            if given["own"]:
                path = self._own_results = results.own_path(path, self._order["seq"])
                results.combine(given["shared"], given["size"], given["own"], path)
            self._account.give(path)
        except OSError as error:
            fault = f"HOPQ_RESULTS cannot be written: {error.strerror}"
            # A file that is too short to add to was cut by its user.
            raise LaunchError(fault, node_at_fault=error.errno != errno.EINVAL) from error
        self._variables["HOPQ_RESULTS"] = path

    def _open_output(self) -> None:
        order, plan = self._order, self._plan
        for name in _STREAMS:
            target = order.get(name)
            if target is None:
                path = layout.output(
                    plan["outputs"], plan["job"], order["task"], order["attempt"], name
                )
                self._sinks[name] = Spooled(path, plan["caps"])
            elif name == "stderr" and target == order.get("stdout"):
                self._sinks[name] = self._sinks["stdout"]
            else:
                try:
                    self._sinks[name] = UserFile(target, self._account)
                except OSError as error:
                    failure = _launch_error(f"cannot write to {target['path']!r}", error)
                    failure.node_at_fault &= error.errno != errno.EAGAIN  # someone holds a lease
                    raise failure from error
            self.facts[name] = self._sinks[name].opened()

    def _complain(self, text: str) -> None:
        sink, data = self._sinks["stderr"], text.encode(errors="replace")
        if isinstance(sink, Spooled):
            sink.write(data)


@contextlib.contextmanager
def _launching(command: str | list[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        program = "the shell" if isinstance(command, str) else repr(command[0])
        failure = _launch_error(f"cannot run {program}", error)
        if error.errno == errno.ENOENT:
            failure.exit_code = 127
        raise failure from error


def _launch_error(what: str, error: OSError) -> LaunchError:
    return LaunchError(f"{what}: {error.strerror or error}", 126, error.errno in _EXHAUSTED)


def _three_pipes() -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The ends of stdin, stdout and stderr: the command's, and the keeper's."""
    with contextlib.ExitStack() as undo:
        ends = []
        for _ in range(3):
            for end in os.pipe():
                undo.callback(os.close, end)
                ends.append(end)
        undo.pop_all()
    return (ends[0], ends[3], ends[5]), (ends[1], ends[2], ends[4])
