"""Starts a program as a shell would, and says plainly why one cannot be started."""

import errno
import os
import signal
import sys
from collections.abc import Callable
from functools import partial

from node_worker.keeper.linux import terminal
from node_worker.keeper.linux.inherited import Inherited
from node_worker.keeper.user_paths import Launch

assert sys.platform != "win32"

_SH = ["/bin/sh"]
# Without --norc, bash reads ~/.bashrc if the variables suggest that ssh has started it.
_BASH = ["/bin/bash", "--norc"] if os.access("/bin/bash", os.X_OK) else _SH
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# A task would otherwise inherit these signals as ignored, from Python or from the worker's parent.
_RESET_SIGNALS = [
    number
    for number in signal.valid_signals()
    if number in (signal.SIGPIPE, signal.SIGXFSZ) or signal.getsignal(number) == signal.SIG_IGN
]


_Streams = list[tuple[int, int]]  # each descriptor, with the number that the program knows it by
_Run = Callable[[str, list[str], dict[str, str], _Streams], int]


def start(
    what: Launch,
    command: str | list[str],
    env: dict[str, str],
    stdin: int | None,
    stdout: int,
    stderr: int,
) -> int:
    """Starts a command in a new session, and returns its pid. `stdin` defaults to the keeper's."""
    inherited = _inherited(what)
    run = partial(_spawn if inherited.is_harmless else _fork_and_exec, inherited)
    return _run_with(run, command, env, _streams(stdin, stdout, stderr))


def become(
    what: Launch,
    command: str | list[str],
    env: dict[str, str],
    stdin: int | None,
    stdout: int,
    stderr: int,
) -> int:
    """Replaces this process with the command, or else raises as `start` does."""
    return _run_with(
        partial(_exec, _inherited(what)), command, env, _streams(stdin, stdout, stderr)
    )


def program_of(command: str | list[str], env: dict[str, str]) -> tuple[str, str]:
    """Returns the name of a command's program, and the PATH on which to look for it."""
    words = shell_for(env) if isinstance(command, str) else command
    return words[0], env.get("PATH", _DEFAULT_PATH)


def shell_for(env: dict[str, str]) -> list[str]:
    """Returns sh, unless it could drop a variable for its name, as it does bash's functions."""
    return _SH if all(map(str.isidentifier, env)) and all(map(str.isascii, env)) else _BASH


def _inherited(what: Launch) -> Inherited:
    return Inherited(what.get("cpu_list", ()), what.get("limits", {}), what.get("terminal", False))


def _streams(stdin: int | None, stdout: int, stderr: int) -> _Streams:
    return [(stdout, 1), (stderr, 2), *([] if stdin is None else [(stdin, 0)])]


def _run_with(run: _Run, command: str | list[str], env: dict[str, str], streams: _Streams) -> int:
    argv = [*shell_for(env), "-c", command] if isinstance(command, str) else command
    program, search_path = program_of(argv, env)
    if "/" not in program:
        program = _find_program(program, search_path)
    try:
        return run(program, argv, env, streams)
    except OSError as error:
        if error.errno == errno.ENOENT:
            _blame_interpreter(program)
        if error.errno != errno.ENOEXEC or _looks_binary(program):
            raise
        shell = shell_for(env)  # for a script with no #! line
        return run(shell[0], [*shell, program, *argv[1:]], env, streams)


def _spawn(
    inherited: Inherited, program: str, argv: list[str], env: dict[str, str], streams: _Streams
) -> int:
    actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, *stream) for stream in streams]
    # A close that hangs inside the exec would make every reader of /proc/PID/stat hang with it.
    actions += [(os.POSIX_SPAWN_CLOSE, end) for end in dict(streams) if end > 2]
    try:
        with inherited:
            return os.posix_spawn(
                program,
                argv,
                env,
                file_actions=actions,
                setsid=True,
                setsigdef=_RESET_SIGNALS,
                setsigmask=(),
            )
    except NotImplementedError:  # a Python that was built for an old glibc, as conda's is
        return _fork_and_exec(inherited, program, argv, env, streams)


def _exec(
    inherited: Inherited, program: str, argv: list[str], env: dict[str, str], streams: _Streams
) -> int:
    for end, number in streams:
        os.set_inheritable(end, False)
        os.dup2(end, number)
        os.set_inheritable(number, True)
    if inherited.has_terminal:
        terminal.take_control()
    for each in (*_RESET_SIGNALS, signal.SIGTERM, signal.SIGINT):
        signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    inherited.apply()
    os.execve(program, argv, env)


def _fork_and_exec(
    inherited: Inherited, program: str, argv: list[str], env: dict[str, str], streams: _Streams
) -> int:
    """Does what `posix_spawn` does. A pipe closes at the exec, or carries its error number."""
    reader, writer = os.pipe()
    with open(reader, "rb") as errors:
        try:
            if (pid := os.fork()) == 0:
                try:
                    os.setsid()
                    _exec(inherited, program, argv, env, streams)
                except BaseException as error:
                    os.write(writer, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
                finally:
                    os._exit(127)
        finally:
            os.close(writer)
        if code := int(errors.read() or 0):
            os.waitpid(pid, 0)
            raise OSError(code, os.strerror(code), program)
    return pid


def _find_program(name: str, path: str) -> str:
    """Looks for a program on the task's own PATH, as a shell would."""
    first = None
    for folder in path.split(":"):
        file = f"{folder.rstrip('/') if folder else '.'}/{name}"
        if os.access(file, os.F_OK) and os.path.isfile(file):  # `access` is the cheaper test
            if os.access(file, os.X_OK):
                return file
            first = first or file
    if first:
        return first  # it is not executable, and the system's own error will say so
    raise FileNotFoundError(errno.ENOENT, "no such program on the task's PATH")


def _first_line(program: str) -> bytes:
    try:
        with open(program, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def _looks_binary(program: str) -> bool:
    head = _first_line(program)
    if head.startswith(b"\xef\xbb\xbf#!"):
        raise OSError(errno.ENOEXEC, "it starts with a byte order mark, which hides its #! line")
    return b"\0" in head


def _blame_interpreter(program: str) -> None:
    """Raises a clearer error for a script whose #! line is at fault.

    The system reports a missing interpreter as though the script itself were missing.
    """
    head = _first_line(program)
    if head.startswith(b"#!") and head.endswith(b"\r\n"):
        raise OSError(errno.ENOEXEC, "it has Windows line endings (CRLF), which spoil its #! line")
    if head.startswith(b"#!"):
        interpreter = os.fsdecode(head[2:].strip())
        raise FileNotFoundError(errno.ENOENT, f"its interpreter {interpreter!r} is missing")
