"""`srun` inside a job: one step, whose ranks run within what the job was given."""

import os
import sys
import threading
from collections.abc import Mapping, Sequence

from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.mapping import variables
from hopq.slurm.notation import hostlist, patterns, values
from hopq.slurm.options import layout
from hopq.slurm.options.job_arguments import JobArguments
from hopq.slurm.steps import relay
from hopq.slurm.steps.accounting import StepAccount
from hopq.slurm.steps.allocation import Allocation, Holding
from hopq.slurm.steps.binding import Binding
from hopq.slurm.steps.ranks import Ranks

assert sys.platform != "win32"

_SILENT_WAIT = 1.0  # seconds


class SrunStep:
    """One call of `srun` on its job's node. `own` is the environment of the call."""

    def __init__(self, args: JobArguments, command: Sequence[str], own: Mapping[str, str]) -> None:
        self._args = args
        self._command = command
        self._own = own
        self._job = own.get("SLURM_JOB_ID") or own["HOPQ_JOB_ID"]
        self._node = own["HOPQ_NODE"]
        self._allocation = Allocation(own)
        self._check_place()
        self._layout = layout.from_arguments(args)
        self._mode = args.read("open-mode", values.open_mode)
        self._opened: dict[str, int] = {}
        self._number = 0

    def run(self) -> int:
        """Waits for the step's CPUs and GPUs, runs its ranks, and returns srun's exit status."""
        args, plan, allocation = self._args, self._layout, self._allocation
        seconds = (args.read("time", values.minutes) or 0) * 60
        kill_on_bad_exit = "kill-on-bad-exit" in args and args.text("kill-on-bad-exit") != "0"
        exported = variables.export(args.text("export"), self._own).variables
        if plan.cpus > allocation.cpus:
            raise self._impossible("More processors requested than permitted")
        if plan.gpus > len(allocation.gpus):
            raise self._impossible("Invalid generic resource (gres) specification")
        if "test-only" in args:
            return 0
        # A step inside another step would wait for ever for the CPUs that the outer one holds.
        overlaps = "overlap" in args or "SLURM_STEP_ID" in self._own
        held = allocation.overlap(plan.gpus) if overlaps else self._wait_for_room()
        binding = Binding(args, plan, held.cpus, self._own)
        if not binding.is_honoured:
            self._warn_of("cpu-bind", "hopq chooses the CPUs")
        is_typed = "ntasks-per-node" in args and not args["ntasks-per-node"].variable
        if is_typed and plan.ranks > (args.read("ntasks-per-node", values.count) or 0):
            self._warn_of("ntasks-per-node", f"{args.written('ntasks')} takes precedence")
        self._number = allocation.next_step()
        if folder := args.text("chdir"):
            os.chdir(folder)

        keeper, warning = (self._own.get(f"HOPQ_SLURM_JOB_{name}") for name in ("KEEPER", "NOTICE"))
        keeper = os.environ.get("HOPQ_KEEPER_PID", keeper)  # release 0.1.0 does not set this
        step = f"{self._job}.{self._number}"
        ranks = Ranks(step, self._node, int(keeper or _find_keeper()), int(warning or 0))
        account = StepAccount(self._own)
        name = args.text("job-name") or os.path.basename(self._command[0])
        account.begin(self._number, name, plan.cpus, plan.ranks)
        merger = relay.LineMerger()
        stdin_pipes: list[int] = []
        try:
            for rank in range(plan.ranks):
                rank_ends: list[int] = []
                if "pty" in args:  # as in Slurm, only rank 0 has input and output
                    streams = [self._null(rank_ends)] * 3 if rank else [0, 1, 2]
                else:
                    streams = [self._stdin(rank, stdin_pipes, rank_ends)]
                    streams += (self._output(n, rank, merger, rank_ends) for n in (1, 2))
                env = exported | self._variables(rank, held.gpus)
                binding.fit(rank, env)
                takes_terminal = "pty" in args and not rank
                ranks.start(rank, self._command, env, streams, binding.cpus(rank), takes_terminal)
                for end in rank_ends:
                    os.close(end)
        except (OSError, SlurmError):
            ranks.kill_all()
            raise
        merger.start()
        if stdin_pipes:
            relay.broadcast(0, stdin_pipes)
        ranks.wait(seconds, kill_on_bad_exit, args.read("wait", values.amount))
        merger.finish()
        account.end(ranks.collect())
        status = ranks.report()
        merger.check()
        return status

    def _wait_for_room(self) -> Holding:
        """Takes the step's CPUs and GPUs. Someone who may be watching is told of a long wait."""
        if "HOPQ_EXEC" not in self._own and not os.isatty(2):
            return self._allocation.take(self._layout.cpus, self._layout.gpus)
        busy = f"srun: waiting for other steps of job {self._job}; --overlap would not wait"
        notice = threading.Timer(_SILENT_WAIT, print, [busy], {"file": sys.stderr, "flush": True})
        notice.start()
        try:
            return self._allocation.take(self._layout.cpus, self._layout.gpus)
        finally:
            notice.cancel()
            notice.join()

    def _check_place(self) -> None:
        args = self._args
        if (nodes := args.read("nodes", values.fewest_nodes) or 1) > 1:
            raise SlurmError(f"Only allocated 1 nodes asked for {nodes}")
        if set(hostlist.expand(args.text("nodelist"))) - {self._node} or (
            self._node in hostlist.expand(args.text("exclude"))
        ):
            raise self._impossible("Requested node configuration is not available")

    def _stdin(self, rank: int, stdin_pipes: list[int], rank_ends: list[int]) -> int:
        """Returns the descriptor for a rank's stdin.

        A pipe that srun must feed is added to `stdin_pipes`. A descriptor that srun must close once
        the rank has started is added to `rank_ends`.
        """
        source = self._args.text("input") or "all"
        if source.lower() == "all" or source == str(rank):
            is_only_reader = self._layout.ranks == 1 or source == str(rank)
            # A rank has a process group of its own, so it would be stopped for reading a terminal.
            if (is_only_reader and not os.isatty(0)) or relay.is_null(0):
                return 0
            end, ours = os.pipe()
            stdin_pipes.append(ours)
        else:
            is_none = source.lower() == "none" or source.isdigit()
            end = os.open(os.devnull if is_none else self._path(source, rank), os.O_RDONLY)
        rank_ends.append(end)
        return end

    def _null(self, rank_ends: list[int]) -> int:
        rank_ends.append(os.open(os.devnull, os.O_RDWR))
        return rank_ends[-1]

    def _output(
        self, number: int, rank: int, merger: relay.LineMerger, rank_ends: list[int]
    ) -> int:
        """Returns the descriptor for a rank's stdout (`number` 1) or stderr (2)."""
        args, count = self._args, self._layout.ranks
        pattern = (number == 2 and args.text("error")) or args.text("output") or "all"
        if pattern.lower() == "all" or pattern == str(rank):
            sink, is_shared = number, count > 1
        elif pattern.lower() == "none" or pattern.isdigit():
            return self._open(os.devnull)
        else:
            path = self._path(pattern, rank)
            sink, is_shared = self._open(path), count > 1 and path == self._path(pattern, rank + 1)
        label = f"{rank:{len(str(count - 1))}}: " if "label" in args else ""
        if label or (is_shared and "unbuffered" not in args):
            rank_ends.append(merger.pipe_to(sink, label))
        elif relay.is_file(sink):
            rank_ends.append(merger.passage_to(sink, rank))
        else:
            return sink
        return rank_ends[-1]

    def _open(self, path: str) -> int:
        if path not in self._opened:
            appends = (self._mode or self._own.get("SLURM_OPEN_MODE", ""))[:1] == "a"
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
            try:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                self._opened[path] = os.open(path, flags, 0o666)
            except OSError as error:
                raise SlurmError(f"Could not open {quoted(path)}: {error.strerror}") from None
        return self._opened[path]

    def _path(self, pattern: str, rank: int) -> str:
        own = self._own
        index = int(own.get("SLURM_ARRAY_TASK_ID") or patterns.NO_INDEX)
        values = {
            "j": self._job,
            "J": f"{self._job}.{self._number}",
            "A": own["HOPQ_JOB_ID"],
            "a": index,
            "b": index % 10,
            "s": self._number,
            "t": rank,
            "n": 0,
            "N": self._node,
            "r": own.get("SLURM_RESTART_COUNT", 0),
            "u": own.get("SLURM_JOB_USER") or own.get("USER", ""),
            "x": own.get("SLURM_JOB_NAME") or os.path.basename(self._command[0]),
        }
        return patterns.fill(pattern, values)

    def _variables(self, rank: int, gpus: list[str]) -> dict[str, str]:
        """Returns the variables that Slurm sets for one rank."""
        plan = self._layout
        groups = {
            "JOB_ID JOBID": self._job,
            "STEP_ID STEPID": self._number,
            "PROCID LOCALID": rank,
            "NODEID": 0,
            "STEP_NUM_TASKS STEP_TASKS_PER_NODE": plan.ranks,
            "STEP_NUM_NODES NNODES JOB_NUM_NODES": 1,
            "STEP_NODELIST NODELIST JOB_NODELIST": self._node,
            "GTIDS": ",".join(map(str, range(plan.ranks))),
        }
        # These are for a job from `hopq submit`, which has no launcher to set them.
        for name, own in (("JOB_PARTITION", "HOPQ_PARTITION"), ("JOB_ACCOUNT", "HOPQ_PROJECT")):
            groups |= {name: self._own[own]} if own in self._own else {}
        if "preserve-env" not in self._args:
            groups["NTASKS NPROCS TASKS_PER_NODE"] = plan.ranks
        if "cpus-per-task" in self._args:
            groups["CPUS_PER_TASK"] = plan.cpus_per_rank
        found = {f"SLURM_{name}": str(v) for names, v in groups.items() for name in names.split()}
        found |= {"SLURMD_NODENAME": self._node, "HOPQ_JOB_VARIABLES": variables.OF_A_JOB}
        if gpus:
            each = plan.gpus_per_rank
            found["SLURM_STEP_GPUS"] = ",".join(gpus)
            visible = ",".join(gpus[rank * each :][:each] if each else gpus)
            found["CUDA_VISIBLE_DEVICES"] = visible
            if "ROCR_VISIBLE_DEVICES" in self._own:  # AMD's libraries prefer these two
                found["HIP_VISIBLE_DEVICES"] = found["GPU_DEVICE_ORDINAL"] = visible
        return found

    def _warn_of(self, ignored: str, why: str) -> None:
        option = quoted(self._args.written(ignored))
        print(f"srun: warning: {option} is ignored; {why}", file=sys.stderr)

    def _impossible(self, why: str) -> SlurmError:
        return SlurmError(f"Unable to create step for job {self._job}: {why}")


def _find_keeper() -> int:
    """Finds the keeper of a task that sbatch did not submit: the session leader's parent."""
    try:
        with open(f"/proc/{os.getsid(0)}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        return os.getppid()
