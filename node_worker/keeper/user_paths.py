"""The work that names a user's paths: starting a command in its folder, and measuring its output.

Any of these calls can block for hours on a dead mount. So a keeper's loop only describes the work,
in plain data, and the `Tree` of `linux` or `windows` decides where it is safe to do it.
"""

import _thread
import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from node_worker.keeper import output, results_file, task_folders
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.protocol import (
    CommandLine,
    OutputTarget,
    StreamFacts,
    StreamName,
    UpstreamResults,
)
from node_worker.keeper.task_folders import WantedFolder

_ROOT = os.path.abspath(os.sep)
# The open must not wait, or a FIFO that nobody reads would hang the launch.
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
# Under these names the keeper would open its own descriptors, and so could truncate its record or
# the worker's log.
_DESCRIPTOR = r"/+(dev/std(in|out|err)|(dev|proc/(thread-)?self)/fd/[0-9]+)"
_TEMPORARY = ("TMPDIR", "TMP", "TEMP")

# Takes a command, its environment, and its stdin, stdout and stderr. Returns the pid.
Spawn = Callable[[CommandLine, dict[str, str], int | None, int, int], int]
LogIn = Callable[[str], dict[str, str]]  # takes an account's home, and returns a login's variables
Pipes = Mapping[str, int]  # the child's ends, by the names stdin, stdout and stderr
Changes = dict[str, str | None]  # to an environment; None unsets a variable


class UserFile(TypedDict):
    """A file of the user's that a task writes to. Its output is what the file gains."""

    path: str
    name: str  # see `OutputTarget`
    start: int  # its length when it was opened
    identity: tuple[int, int]  # its device and inode


UserFiles = dict[StreamName, UserFile]


class Launch(TypedDict):
    """Describes how to start a command. An output stream with no pipe and no file is discarded."""

    command: CommandLine
    env: dict[str, str]
    cwd: NotRequired[str]
    umask: NotRequired[int]
    create: NotRequired[dict[StreamName, OutputTarget]]
    reopen: NotRequired[UserFiles]  # the task's files, for its `on_stop`
    results: NotRequired[UpstreamResults]  # what to put in the file at `env["HOPQ_RESULTS"]`
    login: NotRequired[bool]  # see `PlanLine`
    folders: NotRequired[list[WantedFolder]]  # to be made, and named in the environment
    folder_variables: NotRequired[list[str]]  # see `PlanLine`
    cpu_list: NotRequired[Sequence[int]]  # absent: any of the keeper's CPUs
    limits: NotRequired[Mapping[str, int]]  # see `PlanLine`
    terminal: NotRequired[bool]  # whether stdin is a terminal, which is to control the new session


class LaunchOutcome(NamedTuple):
    pid_or_error: int | LaunchError
    files: UserFiles
    changes: Changes  # what `login`, `folders` and `folder_variables` came to


class Launching:
    """One launch, and the files that it has opened. The caller must `close` them."""

    def __init__(self, launch: Launch, account: SystemAccount, pipes: Pipes) -> None:
        self._launch = launch
        self._account = account
        self._pipes = pipes
        self._files: UserFiles = {}
        self._descriptors: dict[StreamName, int] = {}
        self._changes: Changes = {}
        self._guards: list[int] = []  # see `task_folders.guard_from_cleaners`

    def start(self, spawn: Spawn, log_in: LogIn | None = None) -> LaunchOutcome:
        """Enters the folder, opens the output and starts the command, all as the account.

        A launch with `login` needs `log_in`.
        """
        try:
            return LaunchOutcome(self._start(spawn, log_in), self._files, self._changes)
        except LaunchError as error:
            return LaunchOutcome(error, self._files, self._changes)

    def close(self) -> None:
        for descriptor in {*self._descriptors.values(), *self._guards}:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _start(self, spawn: Spawn, log_in: LogIn | None) -> int:
        launch, command = self._launch, self._launch["command"]
        if "results" in launch:
            self._provide_results(launch["results"], launch["env"]["HOPQ_RESULTS"])
        umask = None
        try:
            with self._account.assumed():
                if log_in and launch.get("login"):
                    found = log_in(self._account.home)
                    self._changes |= {n: v for n, v in found.items() if n not in launch["env"]}
                for wanted in launch.get("folders", ()):
                    self._make_folder(wanted)
                if "umask" in launch:
                    umask = os.umask(launch["umask"])
                if "cwd" in launch:
                    _enter(launch["cwd"])
                for name in launch.get("folder_variables", ()):
                    self._check_variable(name)
                env = changed(launch["env"], self._changes)
                out, err = self._open("stdout"), self._open("stderr")
                return spawn(command, env, self._pipes.get("stdin"), out, err)
        except OSError as error:
            if isinstance(error, BlockingIOError) and self._user_is_at_process_limit():
                why = "its user has too many processes on this node (ulimit -u)"
                raise LaunchError(why) from error
            program = "the shell" if isinstance(command, str) else repr(command[0])
            failure = LaunchError.of(f"cannot run {program}", error)
            if error.errno == errno.ENOENT:
                failure.exit_code = 127
            raise failure from error
        finally:
            if umask is not None:
                os.umask(umask)
            os.chdir(_ROOT)  # so that the task's folder can be unmounted

    def _make_folder(self, wanted: WantedFolder) -> None:
        folder = self._changes[task_folders.VARIABLES[wanted["kind"]]] = task_folders.make(wanted)
        if (guard := task_folders.guard_from_cleaners(os.path.dirname(folder))) is not None:
            self._guards.append(guard)
        if wanted["kind"] == "scratch":
            env, is_windows = changed(self._launch["env"], self._changes), sys.platform == "win32"
            self._changes |= {n: folder for n in _TEMPORARY if n in env or is_windows}
            self._changes["TMPDIR"] = folder

    def _check_variable(self, name: str) -> None:
        """Replaces or unsets a variable whose folder the account cannot use on this node."""
        if name not in self._changes and not _is_writable_folder(self._launch["env"][name]):
            self._changes[name] = next(filter(_is_writable_folder, substitutes(name)), None)

    def _user_is_at_process_limit(self) -> bool:
        """Returns whether a failure to fork came from the user's own limit on processes.

        Root has no such limit, so the node is not full if root can start a thread.
        """
        if self._account.uid is not None:
            with contextlib.suppress(RuntimeError):
                _thread.start_new_thread(int, ())
                return True
        return False

    def _provide_results(self, given: UpstreamResults, path: str) -> None:
        """Makes `path` a file of upstream results that the account can read."""
        try:
            if given["own"]:
                results_file.combine(given["shared"], given["size"], given["own"], path)
            self._account.give(path)
        except OSError as error:
            fault = f"HOPQ_RESULTS cannot be written: {os.path.dirname(path)}: {error.strerror}"
            # EINVAL means that the file is too short to add to, so its user has truncated it.
            raise LaunchError(fault, node_at_fault=error.errno != errno.EINVAL) from error

    def _open(self, stream: StreamName) -> int:
        """Returns the descriptor through which the command writes one stream."""
        if stream in self._pipes:
            return self._pipes[stream]
        descriptors, targets = self._descriptors, self._launch.get("create", {})
        if stream == "stderr" and stream in targets and targets[stream] == targets.get("stdout"):
            descriptors[stream], self._files[stream] = descriptors["stdout"], self._files["stdout"]
        elif stream in targets:
            try:
                self._create(stream, targets[stream])
            except OSError as error:
                failure = LaunchError.of(f"cannot write to {targets[stream]['path']!r}", error)
                # Here EAGAIN means that another process holds a file lease (see fcntl(2)).
                failure.node_at_fault &= error.errno != errno.EAGAIN
                raise failure from error
        elif file := self._launch.get("reopen", {}).get(stream):
            with contextlib.suppress(OSError):  # `on_stop` must run, even if it cannot be heard
                descriptors[stream] = _open_to_append(file["path"], 0)
        if stream not in descriptors:
            descriptors[stream] = os.open(os.devnull, os.O_WRONLY)
        return descriptors[stream]

    def _create(self, stream: StreamName, target: OutputTarget) -> None:
        path, name = target["path"], target["name"]
        if path != os.devnull and not os.path.isabs(path):
            path, name = (os.path.join(self._account.home, each) for each in (path, name))
        if re.fullmatch(_DESCRIPTOR, os.path.normpath(path)):
            raise OSError(errno.EINVAL, "a task has no such stream; name a file, or leave it out")
        flags = os.O_CREAT | (os.O_TRUNC if target["truncate"] else 0)
        try:
            self._descriptors[stream] = _open_to_append(path, flags)
        except OSError:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            self._descriptors[stream] = _open_to_append(path, flags)
        facts = os.fstat(self._descriptors[stream])
        identity = facts.st_dev, facts.st_ino
        self._files[stream] = UserFile(
            path=path, name=name, start=_length(facts), identity=identity
        )


def changed(env: dict[str, str], changes: Changes) -> dict[str, str]:
    if not changes:
        return env
    return {name: value for name, value in {**env, **changes}.items() if value is not None}


def substitutes(variable: str) -> list[str]:
    """Returns the node's folders that can stand in for the one that a variable names."""
    return task_folders.temporary_places("/tmp", "/var/tmp") if variable in _TEMPORARY else []


def opened(file: UserFile) -> StreamFacts:
    """Returns the facts of a file whose size is not known."""
    return {"path": file["name"], "start": file["start"]}


def measure(
    files: UserFiles, with_tail: bool, account: SystemAccount
) -> dict[StreamName, StreamFacts]:
    """Returns what each file has gained. A file that was removed or replaced gets no size."""
    with account.assumed():
        by_path = {file["path"]: file for file in files.values()}
        facts = {path: _measure(file, with_tail) for path, file in by_path.items()}
    return {stream: facts[file["path"]] for stream, file in files.items()}


def _measure(file: UserFile, with_tail: bool) -> StreamFacts:
    facts = opened(file)
    with contextlib.suppress(OSError):
        found, tail = os.stat(file["path"]), output.Tail()
        if (found.st_dev, found.st_ino) == file["identity"]:
            size = facts["size"] = max(_length(found) - file["start"], 0)
            if with_tail and size:
                offset = file["start"] + max(size - output.TAIL_BYTES, 0)
                tail.write(output.read_part(file["path"], offset, output.TAIL_BYTES, found))
                facts["tail"] = tail.encoded()
    return facts


def _is_writable_folder(path: str) -> bool:
    return os.access(path, os.W_OK | os.X_OK) and os.path.isdir(path)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise LaunchError.of(f"cannot enter the folder {folder!r}", error) from error


def _open_to_append(path: str, flags: int) -> int:
    descriptor = os.open(path, _APPEND | flags, 0o666)
    if sys.platform != "win32":
        os.set_blocking(descriptor, True)
    return descriptor


def _length(facts: os.stat_result) -> int:
    return facts.st_size if stat.S_ISREG(facts.st_mode) else 0
