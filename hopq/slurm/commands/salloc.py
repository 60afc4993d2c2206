"""salloc: holds a part of a node while a command runs here, in which `srun` reaches that node.

The allocation is an interactive job. Its task only waits to read the command's exit status from
salloc, and then exits with it. If salloc is killed, the detach timeout ends the job.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from broker.protocol import limits
from broker.protocol.specs import JobSpec
from broker.protocol.states import Cause, HoldKind, Reason, State
from broker.protocol.text import from_wire, printable
from broker.protocol.views import TaskInfo
from broker.transport import backoff
from hopq.client.client import Client
from hopq.errors import HopqError, InvalidInput, Refused, Unreachable
from hopq.slurm.errors import SlurmError, chosen_status, quoted
from hopq.slurm.mapping import variables
from hopq.slurm.mapping.attributes import SlurmAttributes
from hopq.slurm.notation import values
from hopq.slurm.options import input_variables
from hopq.slurm.options.getopt import print_help_or_version
from hopq.slurm.options.job_arguments import REJECTED, JobArguments, JobSyntax, unsupported
from hopq.slurm.options.layout import ONE_NODE
from hopq.slurm.submit.script import BatchScript
from hopq.slurm.submit.submission import Submission
from hopq.specs.options import without_job_variables
from hopq.terminal import describe
from hopq.terminal.foreground import interrupts_deferred
from hopq.terminal.process import interrupt_on_termination

assert sys.platform != "win32"

SYNTAX = JobSyntax(
    "salloc [OPTIONS...] [COMMAND [ARGUMENTS...]]",
    "immediate,I? kill-command,K? no-shell",
    "bell no-bell get-user-env? wait-all-nodes=",
    {
        "x11?": "there is no forwarding of X11",
        **dict.fromkeys(
            ("error,e=", "export=", "input,i=", "open-mode=", "output,o="), "give it to srun"
        ),
    },
)
_AWAIT_STATUS = ("/bin/sh", "-c", 'read -r status; exit "${status:-1}"')
_AWAIT_CANCEL = ("/bin/sh", "-c", "command -p sleep 2147483647")
_OF_A_RANK = {f"SLURM_{name}" for name in ["NODEID", "PROCID", "LOCALID", "GTIDS", "PRIO_PROCESS"]}
_LONGEST_POLL = 0.5
_RELEASED_WITHIN = 30.0


class _HungUp(BaseException):
    """salloc has lost its terminal."""


def main(words: list[str]) -> int:
    typed, command = SYNTAX.options.parse(words, mixed=False)
    if print_help_or_version(typed, SYNTAX.help):
        return 0
    if command[:1] == [":"]:
        raise unsupported("a heterogeneous job", ONE_NODE)
    args = JobArguments(SYNTAX, SYNTAX.from_variables(os.environ, input_variables.SALLOC), typed)
    try:
        allocation = _Allocation(args, command)
        with Client() as client:
            return allocation.run(client)
    except SlurmError as error:
        text = str(error).replace(REJECTED, "Job submit/allocate failed: ")
        raise SlurmError(text, error.exit_status) from None


class _Allocation:
    """One call of salloc. The constructor makes every check that needs no cluster."""

    def __init__(self, args: JobArguments, command: Sequence[str]) -> None:
        self._args = args
        self._command = command or [os.environ.get("SHELL") or "/bin/sh"]
        self._patience = float("inf")  # how long the job may wait
        if "immediate" in args:
            self._patience = args.read("immediate", values.amount) or 1
        self._kill_signal = args.read("kill-command", values.signal_number)
        if "kill-command" in args and not self._kill_signal:
            self._kill_signal = signal.SIGHUP if os.isatty(0) else signal.SIGTERM
        name = os.path.basename(command[0]) if command else "interactive"
        holder: Sequence[str] = _AWAIT_STATUS
        interactive: dict[str, object] = {"stdin": True}
        if "no-shell" in args:  # no client will ever be attached
            name, holder = "no-shell", _AWAIT_CANCEL
            interactive["detach_timeout"] = limits.SECONDS
        script = BatchScript(f"set -- {shlex.join(holder)}", is_inline=True)
        self._submission = Submission("salloc", args, script, (), name or "salloc", interactive)
        self._job = 0
        self._is_relinquished = self._is_revoked = False

    def run(self, client: Client) -> int:
        """Gets the allocation, runs the command, and returns salloc's exit status."""
        if "test-only" in self._args:
            self._submission.report_test(client)
            return 0
        spec = self._submission.spec(client)
        interrupt_on_termination("SIGQUIT")
        try:
            self._submit(client, spec)
            task = self._await_grant(client)
            self._say(f"Granted job allocation {self._job}")
            if "no-shell" in self._args:
                return 0
            process = self._start_command(self._environment(client, spec, task))
        except (KeyboardInterrupt, HopqError) as error:
            if self._job:
                self._cancel(client, str(error) or "interrupted")
                self._say(f"Job allocation {self._job} has been revoked.")
            raise
        return self._hold(client, process)

    def _submit(self, client: Client, spec: JobSpec) -> None:
        try:
            with interrupts_deferred():
                job = client.submit(spec)
                self._job = job.id
        except (InvalidInput, Refused) as error:
            raise self._submission.explained(error) from None
        self._submission.warn(job.warnings)

    def _await_grant(self, client: Client) -> TaskInfo:
        """Returns the job's task once it runs. Raises if it never will, or not soon enough."""
        deadline, delays, has_waited = time.monotonic() + self._patience, backoff(), False
        while True:
            try:
                task = client.task(self._job)
            except Unreachable:  # the job survives an outage; the client's timeout paces this loop
                if time.monotonic() > deadline:
                    raise
                continue
            if task.state is State.RUNNING:
                break
            if why := _why_hopeless(task):
                raise SlurmError(f"Unable to allocate resources: {why}")
            if task.state is State.HELD or (task.waiting and not task.node):
                if time.monotonic() > deadline:
                    busy = "Unable to allocate resources: Requested nodes are busy"
                    raise SlurmError(busy, chosen_status("SLURM_EXIT_IMMEDIATE"))
                if not has_waited:
                    self._say(f"Pending job allocation {self._job}")
                    self._say(f"job {self._job} queued and waiting for resources")
                has_waited = True
            time.sleep(min(next(delays) / 5, _LONGEST_POLL))
        if has_waited:
            self._say(f"job {self._job} has been allocated resources")
        return task

    def _environment(self, client: Client, spec: JobSpec, task: TaskInfo) -> dict[str, str]:
        """Returns the command's environment: salloc's own, and the variables of the job."""
        step = task.asked(client.job(self._job).steps[0])
        found = {
            "JOB_ID JOBID": self._job,
            "JOB_NODELIST NODELIST": task.node,
            "JOB_CPUS_PER_NODE": step.cpus or SlurmAttributes.of(spec.annotation or {}).cpus,
            "JOB_PARTITION": step.partition,
            "JOB_ACCOUNT": step.project,
        }
        env = variables.without_job(without_job_variables(variables.as_started()))
        for name, value in spec.steps[0].env.items():
            if name.startswith("SLURM_") and name not in _OF_A_RANK:
                env[name] = from_wire(value)
        return env | {
            f"SLURM_{name}": str(v) for names, v in found.items() if v for name in names.split()
        }

    def _start_command(self, env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        """Starts the command, which from now on decides what Ctrl-C and SIGTERM do."""
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)  # the command would inherit SIG_IGN
        try:
            # The command keeps the descriptors that salloc was given. Python's own are not passed.
            process = subprocess.Popen(
                self._command, env=env, cwd=self._args.text("chdir") or None, close_fds=False
            )
        except OSError as error:
            name = quoted(self._command[0])
            raise SlurmError(f"Unable to exec command {name}: {error.strerror}") from None
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return process

    def _hold(self, client: Client, process: "subprocess.Popen[bytes]") -> int:
        """Keeps the allocation until the command has ended, and returns the command's status."""
        reader, writer = os.pipe()
        holder = threading.Thread(target=self._stay_attached, args=(reader, process), daemon=True)
        try:
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                signal.signal(signal.SIGHUP, _hang_up)
            holder.start()
            code = process.wait()
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        except _HungUp:
            process.send_signal(signal.SIGHUP)
            code = -signal.SIGHUP
        status = code if code >= 0 else 128 - code
        interrupt_on_termination()
        if not self._is_revoked:
            self._is_relinquished = True
            self._say(f"Relinquishing job allocation {self._job}")
            os.write(writer, b"%d\n" % status)
        holder.join(_RELEASED_WITHIN)
        if holder.is_alive():
            self._cancel(client, "its command has ended")
        return status

    def _stay_attached(self, reader: int, process: "subprocess.Popen[bytes]") -> None:
        """Is the job's client until the job ends, and reports an end that salloc did not cause."""
        cause = None
        with Client() as client, open(os.devnull, "wb") as null:
            try:
                source = open(reader, "rb", buffering=0, closefd=False)  # noqa: SIM115
                ending = client.attach(
                    self._job, stdin=source, stdout=null, stderr=null, patient=True
                )
                cause = ending.cause
            except HopqError as error:
                _tell(f"error: {error}")
            if self._is_relinquished and cause in (None, Cause.EXIT_CODE):
                with contextlib.suppress(HopqError):  # so that the next command sees it ended
                    client.wait(self._job, timeout=_RELEASED_WITHIN)
                return
            self._is_revoked = True
            if cause is Cause.TIME_LIMIT:
                _tell(
                    f"Job {self._job} has exceeded its time limit "
                    "and its allocation has been revoked."
                )
            else:
                _tell(f"Job allocation {self._job} has been revoked.")
            if self._kill_signal:
                process.send_signal(self._kill_signal)
            self._cancel(client, "salloc has lost it")  # it may have been requeued

    def _cancel(self, client: Client, why: str) -> None:
        try:
            client.cancel(self._job, message=why[:1000], check=False)
        except Unreachable:
            _tell(f"error: Unable to clean up job allocation {self._job}; scancel ends it")

    def _say(self, text: str) -> None:
        if "quiet" not in self._args:
            _tell(text)


def _why_hopeless(task: TaskInfo) -> str | None:
    """Returns why a task that is not running will not start by itself, if that is so."""
    if task.state not in (State.QUEUED, State.HELD):
        return f"the job is {task.state}"
    if task.hold and task.hold.kind is HoldKind.SYSTEM:
        return describe.hold(task.hold)
    if task.waiting and task.waiting.reason is Reason.DEPENDENCY_FAILED:
        return f"Job dependency problem: {task.waiting.detail}"
    return None


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may have been closed
        print(f"salloc: {printable(text)}", file=sys.stderr, flush=True)


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise _HungUp
